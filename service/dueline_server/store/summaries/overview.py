"""Summaries for the dashboard and for metrics. None reads more of history than it counts."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.health import OK
from dueline_server.domain.run_state import UNFINISHED_PHASES
from dueline_server.domain.runs import Phase
from dueline_server.domain.scoped_keys import job_slot_key
from dueline_server.store.db.statement import Param, Statement, columns_of
from dueline_server.store.db.text import contains_in_any_case
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    IN_SLOT_INDEX,
)
from dueline_server.store.schedules.jobs import IS_TICKING
from dueline_server.store.tables import job_revisions, jobs, run_states, skips


class BriefRun(NamedTuple):
    # Its tick, or when it was made if it has none.
    at: int
    seq: int
    id: str
    phase: int
    lane_id: int
    tenant_id: int | None
    scheduled_for: int | None
    from_tick: int


class BriefSkip(NamedTuple):
    first_at: int
    last_at: int
    ticks: int | None
    reason: int
    recorded_at: int


_run, _job = run_states.c, jobs.c
_name, _most = Param("name", sa.Text), Param("most")
_count = sa.func.count
_at = sa.func.coalesce(_run.scheduled_for, _run.added_at)
_brief_runs = sa.select(*columns_of(BriefRun, run_states, at=_at.label("at")))


def _latest_of_job(query: sa.Select[Any], table: sa.Table) -> sa.Select[Any]:
    # A range of one name, and sorted by it: given an equality, PostgreSQL may walk all of history
    # backwards in the hope of meeting the job soon.
    name = table.c.job_name
    return query.where(name.between(_name, _name)).order_by(name.desc(), table.c.seq.desc())


def _latest_in_phase(phase: Phase) -> sa.Select[Any]:
    # The phase is a subquery, which rules out the indexes that hold every run in one phase.
    query = _brief_runs.where(
        IN_SLOT_INDEX,
        _run.slot_key == Param("key", sa.Text),
        _run.phase == sa.select(sa.literal(phase.value)).scalar_subquery(),
    )
    last_first = _run.priority, _run.run_at.desc(), _run.seq.desc()
    return sa.select(query.order_by(*last_first).limit(_most).subquery())


# How many of a job's newest runs are searched for those of a backfill.
_MOST_RUNS_READ = 20_000
_newest = (
    _latest_of_job(sa.select(_run.scheduled_for, _run.from_tick), run_states)
    .limit(_most)
    .subquery()
    .c
)
_BACKFILLED: Statement[tuple[int]] = Statement(
    sa.select(_newest.scheduled_for).where(
        _newest.from_tick == 0, _newest.scheduled_for.is_not(None)
    )
)
_FINISHED_BETWEEN: Statement[tuple[int]] = Statement(
    sa.select(_count()).where(
        _run.phase == Param("phase"),
        _run.finished_at >= Param("start"),
        _run.finished_at < Param("until"),
    )
)
_is_blocked = _run.phase == Phase.BLOCKED
_BACKLOG: Statement[tuple[int]] = Statement(
    sa.select(
        sa.select(_count()).where(_run.phase == Phase.READY).scalar_subquery()
        + sa.select(_count()).where(_is_blocked).scalar_subquery()
    )
)
_NEWEST_RUNS = Statement(_latest_of_job(_brief_runs, run_states).limit(_most), returns=BriefRun)
_LATEST_UNFINISHED = Statement(
    sa.union_all(*map(_latest_in_phase, UNFINISHED_PHASES)), returns=BriefRun
)
_FIRST_SEQ: Statement[tuple[int]] = Statement(
    sa.select(_job.first_seq).where(_job.job_name == _name)
)
_LATEST_SKIPS = Statement(
    _latest_of_job(sa.select(*columns_of(BriefSkip, skips)), skips).limit(_most), returns=BriefSkip
)
_JOB_COUNTS: Statement[tuple[int, int, int]] = Statement(
    sa.select(
        _count(),
        _count().filter(~_job.enabled),
        _count().filter(_job.enabled, _job.schedule_error.is_not(None)),
    ).select_from(jobs)
)
_EARLIEST_TICK: Statement[tuple[int | None]] = Statement(
    sa.select(sa.func.min(_job.next_run_at)).where(IS_TICKING, _job.next_run_at.is_not(None))
)
_HEALTH_COUNTS: Statement[tuple[int, int]] = Statement(
    sa.select(_job.health, _count()).group_by(_job.health)
)
_is_ok = _job.health == OK
_UNHEALTHY: Statement[tuple[str, int]] = Statement(
    sa.select(_job.job_name, _job.health).where(~_is_ok).order_by(_job.job_name).limit(_most)
)
_since = sa.func.coalesce(_job.last_success_at, _job.created_at)
_is_unwatched, _has_no_tick = _job.overdue_at.is_(None), _job.next_run_at.is_(None)
_LONGEST_WITHOUT_SUCCESS: Statement[tuple[str, int]] = Statement(
    sa.select(_job.job_name, _since)
    .where(_job.enabled, ~_has_no_tick | _job.last_success_at.is_not(None))
    .order_by(_is_ok, _is_unwatched, _has_no_tick, _since, _job.job_name)
    .limit(_most)
)


def finished_between(tx: Transaction, phase: Phase, start: int, until: int) -> int:
    return int(tx.run(_FINISHED_BETWEEN, phase=int(phase), start=start, until=until)[0][0])


def backlog(tx: Transaction) -> int:
    """The runs that are due and have not started."""
    return int(tx.run(_BACKLOG)[0][0])


def latest_runs(tx: Transaction, job_name: str, most: int) -> list[BriefRun]:
    """Runs of an earlier, deleted job of this name are left out."""
    newest = tx.send(_NEWEST_RUNS, name=job_name, most=most)
    unfinished = tx.send(_LATEST_UNFINISHED, key=job_slot_key(job_name), most=most)
    first_seq = next((seq for (seq,) in tx.run(_FIRST_SEQ, name=job_name)), 0)
    return sorted(run for run in {*newest.rows, *unfinished.rows} if run.seq >= first_seq)[-most:]


def backfilled_ticks(tx: Transaction, job_name: str) -> list[int]:
    """The ticks that a backfill or a repeat made runs for, in order."""
    found = tx.run(_BACKFILLED, name=job_name, most=_MOST_RUNS_READ)
    return sorted({tick for (tick,) in found})


def gone_jobs(tx: Transaction, prefix: str, words: Collection[str], most: int) -> list[str]:
    """The names of deleted and retired jobs whose history is still kept."""
    name = job_revisions.c.job_name
    query = sa.select(name).distinct().where(job_revisions.c.orphaned_at.is_not(None))
    query = query.where(
        sa.func.substr(name, 1, len(prefix)) == prefix,
        *(contains_in_any_case(name, word) for word in words),
        ~sa.exists().where(_job.job_name == name),
    )
    return list(tx.execute(query.order_by(name).limit(most)).scalars())


def latest_skips(tx: Transaction, job_name: str, most: int) -> list[BriefSkip]:
    return tx.run(_LATEST_SKIPS, name=job_name, most=most)


def jobs_by_state(tx: Transaction) -> dict[str, int]:
    [(total, paused, broken)] = tx.run(_JOB_COUNTS)
    return {"active": total - paused - broken, "paused": paused, "broken": broken}


def jobs_by_health(tx: Transaction) -> dict[int, int]:
    return dict(tx.run(_HEALTH_COUNTS))


def unhealthy_jobs(tx: Transaction, most: int) -> dict[str, int]:
    """The health of each, by name."""
    return dict(tx.run(_UNHEALTHY, most=most))


def earliest_tick(tx: Transaction) -> int | None:
    tick: int | None = tx.run(_EARLIEST_TICK)[0][0]
    return tick


def longest_without_success(tx: Transaction, most: int) -> dict[str, int]:
    """Since when, by job name. Paused jobs are left out.

    Unhealthy jobs come first, then those that can become overdue, then those with a next tick.
    """
    return dict(tx.run(_LONGEST_WITHOUT_SUCCESS, most=most))
