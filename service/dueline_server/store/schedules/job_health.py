"""The health of jobs, as stored in their rows."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter

import sqlalchemy as sa

from dueline_server.domain import health
from dueline_server.domain.jobs import StoredJob
from dueline_server.store.db.statement import NOW, Param, Row, Statement, in_list, update_rows
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.paging import within_budget
from dueline_server.store.schedules.jobs import BATCH_BUDGET_BYTES, note_next_due
from dueline_server.store.tables import jobs, log_chunks

_job = jobs.c

_LOCK: Statement[Row] = Statement(
    postgresql=sa.select(sa.null())
    .select_from(jobs)
    .where(in_list(_job.job_name, "names"))
    .order_by(_job.job_name)
    .with_for_update()
)
_NOTE_ROUTINE_SUCCESS: Statement[tuple[str]] = Statement(
    jobs.update()
    .where(in_list(_job.job_name, "names"), _job.first_seq <= Param("oldest_seq"))
    .where(_job.health == health.OK, _job.overdue_at.is_(None))
    .values(last_success_at=NOW, failures=0)
    .returning(_job.job_name)
)
_WITH_LOGS: Statement[tuple[str]] = Statement(
    sa.select(log_chunks.c.run_id).where(in_list(log_chunks.c.run_id, "ids")).distinct()
)
_SAVED = ("schedule_error", "last_success_at", "health", "failures", "overdue_at")
_SAVE = update_rows(_job.job_name, _SAVED)
_names_and_sizes = sa.select(_job.job_name, sa.func.length(_job.definition)).limit(Param("most"))
_OVERDUE: Statement[tuple[str, int]] = Statement(
    _names_and_sizes.where(_job.overdue_at <= NOW)
    .order_by(_job.overdue_at)
    .with_for_update(skip_locked=True)
)
_BROKEN: Statement[tuple[str, int]] = Statement(
    _names_and_sizes.where(_job.schedule_error.is_not(None))
    .where(_job.job_name > Param("after", sa.Text))
    .order_by(_job.job_name)
    .with_for_update(skip_locked=True)
)


def lock_and_note_successes(
    tx: Transaction, names: Collection[str], succeeded: Collection[str], oldest_seq: int
) -> set[str]:
    """Locks the jobs, and notes each success that cannot change its job's health.

    Returns the names of those jobs, which need not be read. Most successes are of this kind. A job
    that is newer than the oldest of the runs is left out, as its run may be a deleted namesake's.
    """
    tx.send(_LOCK, names=names)
    return {
        name for (name,) in tx.run(_NOTE_ROUTINE_SUCCESS, names=succeeded, oldest_seq=oldest_seq)
    }


def ask_which_logged(tx: Transaction, run_ids: Collection[str]) -> Callable[[], set[str]]:
    """Returns a function that gives the answer, so that asking costs no round trip of its own."""
    reply = tx.send(_WITH_LOGS, ids=run_ids)
    return lambda: {run_id for (run_id,) in reply.rows}


def save(tx: Transaction, assessed: Sequence[StoredJob]) -> None:
    tx.send(_SAVE, list(map(attrgetter(*_SAVE.row_columns), assessed)))
    note_next_due(tx, assessed)


def lock_overdue(tx: Transaction, most: int) -> list[str]:
    """The names of healthy jobs whose time for a success has run out."""
    return within_budget(tx.run(_OVERDUE, most=most), most, BATCH_BUDGET_BYTES)[0]


def lock_broken(tx: Transaction, after: str, most: int) -> list[str]:
    """The names, in order, of jobs that have been set aside."""
    return within_budget(tx.run(_BROKEN, after=after, most=most), most, BATCH_BUDGET_BYTES)[0]
