"""Ends tries, and moves runs to history and back."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import CancelCause, FinishedRun, Phase, Run
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Rows,
    Statement,
    columns_of,
    in_list,
    key_is,
    record_maker,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lease import holds_lease
from dueline_server.store.tables import finished_runs, live_runs

_run = live_runs.c
# What a run takes with it between the two tables.
_CARRIED = [column.name for column in _run if column.name in finished_runs.c]
_finished_fields = attrgetter(*FinishedRun._fields)


class Success(NamedTuple):
    """A tally of runs that have just succeeded, or one of them that a reaction has a use for."""

    # The fields of a `FinishedRun`. A tally has only the lane.
    id: str | None
    seq: int | None
    phase: int | None
    cancel_cause: int | None
    lane_id: int
    slot_key: str | None
    job_name: str | None
    debounce_key: str | None
    awaited: int | None

    started_at: int
    # Zero unless it is a tally.
    runs: int


def _copy(source: sa.FromClause, target: sa.Table, *conditions: Any, **changed: Any) -> sa.Insert:
    values = {name: source.c[name] for name in _CARRIED} | changed
    query = sa.select(*values.values()).where(*conditions)
    return target.insert().from_select(list(values), query, include_defaults=False)


_results = Rows(run_id=_run.id.type, token=sa.BigInteger, result=sa.LargeBinary)
_succeeded = sa.literal(Phase.SUCCEEDED.value)
_AS_SUCCEEDED = {"phase": _succeeded, "finished_at": NOW}


def _successes(source: sa.FromClause, *conditions: Any) -> sa.CompoundSelect[Any]:
    """Returning every run as a row would make a plain one a tenth dearer."""
    run = source.c
    has_effects = sa.or_(
        sa.func.coalesce(run.slot_key, run.job_name, run.debounce_key).is_not(None),
        run.awaited != 0,
    )
    each = sa.select(*columns_of(Success, source, **_AS_SUCCEEDED, runs=sa.literal(0)))
    blanks = {name: sa.null() for name in FinishedRun._fields if name != "lane_id"}
    tallies = sa.select(*columns_of(Success, source, **blanks, runs=sa.func.count()))
    return sa.union_all(
        each.where(has_effects, *conditions),
        tallies.where(*conditions).group_by(run.lane_id, run.started_at),
    )


def _succeed_at_once() -> sa.CompoundSelect[Any]:
    removal = live_runs.delete().where(*holds_lease(_results))
    done = removal.returning(*_run, _results.c.result).cte("done")
    kept = _copy(done, finished_runs, info=done.c.result, **_AS_SUCCEEDED).cte("kept")
    return _successes(done).add_cte(kept)


_SUCCEED = Statement(
    postgresql=_succeed_at_once(),
    sqlite=_copy(
        live_runs, finished_runs, *holds_lease(_results), info=_results.c.result, **_AS_SUCCEEDED
    ),
    rows=_results,
    returns=Success,
)
# SQLite cannot delete and insert in one statement, and RETURNING would double the insert's cost.
_just_succeeded = _run.seq.in_(
    sa.select(finished_runs.c.seq).where(
        finished_runs.c.phase == Phase.SUCCEEDED, finished_runs.c.finished_at == NOW
    )
)
_READ_SUCCEEDED = Statement(sqlite=_successes(live_runs, _just_succeeded), returns=Success)
_DELETE_SUCCEEDED: Statement[Row] = Statement(sqlite=live_runs.delete().where(_just_succeeded))
_SUCCEEDED_AMONG: Statement[tuple[str, int, int]] = Statement(
    sa.select(finished_runs.c.id, finished_runs.c.lease_token, finished_runs.c.phase).where(
        in_list(finished_runs.c.id, "ids")
    )
)

# The fields of a `Run` that the end of a try changes.
_AFTER_TRY = (
    "lane_id",
    "phase",
    "run_at",
    "attempts",
    "redeliveries",
    "tries",
    "cancel_cause",
    "waits_on",
    "keeps_slot",
    "mismatch_since",
)
_ended = Rows(**{name: _run[name].type for name in ("seq", "lease_token", *_AFTER_TRY)})
_END_TRY: Statement[Row] = Statement(
    live_runs.update()
    .where(key_is(_run.seq, _ended.c.seq), _run.lease_token == _ended.c.lease_token)
    .values({name: _ended.c[name] for name in _AFTER_TRY})
    .values(worker_id=None, lease_token=None, lease_ms=None, expires_at=None, cancel_requested=0),
    rows=_ended,
)
_histories = Rows(seq=sa.BigInteger, tries=sa.LargeBinary)
_SET_TRIES: Statement[Row] = Statement(
    live_runs.update().where(key_is(_run.seq, _histories.c.seq)).values(tries=_histories.c.tries),
    rows=_histories,
)
_among_seqs = in_list(_run.seq, "seqs")
_COPY_TO_FINISHED: Statement[Row] = Statement(
    _copy(
        live_runs,
        finished_runs,
        _among_seqs,
        phase=Param("phase"),
        finished_at=NOW,
        cancel_cause=sa.func.coalesce(Param("cause"), _run.cancel_cause),
    )
)
_DELETE_LIVE: Statement[Row] = Statement(live_runs.delete().where(_among_seqs))
_ASK_TO_STOP: Statement[Row] = Statement(
    live_runs.update().where(_among_seqs).values(cancel_requested=1, cancel_cause=Param("cause"))
)
_RECORD_CAUSE: Statement[Row] = Statement(
    finished_runs.update()
    .where(in_list(finished_runs.c.seq, "seqs"))
    .values(cancel_cause=Param("cause"))
)

_revived = Rows(run_seq=sa.BigInteger, lane_id=sa.BigInteger, phase=sa.BigInteger)
_COPY_TO_LIVE: Statement[Row] = Statement(
    _copy(
        finished_runs,
        live_runs,
        key_is(finished_runs.c.seq, _revived.c.run_seq),
        lane_id=_revived.c.lane_id,
        phase=_revived.c.phase,
        run_at=NOW,
        attempts=sa.literal(0),
        redeliveries=sa.literal(0),
        cancel_cause=sa.null(),
    ),
    rows=_revived,
)
_DELETE_FINISHED: Statement[Row] = Statement(
    finished_runs.delete().where(in_list(finished_runs.c.seq, "seqs"))
)


class Cancellable(NamedTuple):
    """An unfinished run, without its large columns."""

    id: str
    seq: int
    phase: int
    lane_id: int
    slot_key: str | None
    job_name: str | None
    debounce_key: str | None
    awaited: int
    step_count: int
    lease_token: int | None
    cancel_cause: int | None
    children: int


_LOCK_FOR_CANCEL = Statement(
    sa.select(*columns_of(Cancellable, live_runs))
    .where(in_list(_run.id, "ids"))
    .order_by(_run.id)
    .with_for_update(),
    returns=Cancellable,
)
_LOCK_PAST_DEADLINE = Statement(
    sa.select(*columns_of(Cancellable, live_runs))
    .where(_run.start_deadline_at <= NOW)
    .order_by(_run.start_deadline_at)
    .limit(Param("most"))
    .with_for_update(skip_locked=True),
    returns=Cancellable,
)


def succeed(tx: Transaction, results: Sequence[tuple[str, int, bytes]]) -> list[Success]:
    """Takes (run id, lease token, info), and ends the runs whose lease that was."""
    replies = tx.send(_SUCCEED, results), tx.send(_READ_SUCCEEDED)
    tx.send(_DELETE_SUCCEEDED)
    return [success for reply in replies for success in reply.rows]


def succeeded_tries(tx: Transaction, ids: Collection[str]) -> set[tuple[int, str]]:
    """The (lease token, run id) of each of these runs that has succeeded."""
    found = tx.run(_SUCCEEDED_AMONG, ids=ids)
    return {(token, run_id) for run_id, token, phase in found if phase == Phase.SUCCEEDED}


def end_tries(tx: Transaction, ended: Sequence[Run]) -> None:
    """Stores runs as they stand after a try that did not succeed, each still with its token."""
    tx.send(_END_TRY, list(map(attrgetter(*_END_TRY.row_columns), ended)))


def set_tries(tx: Transaction, runs: Sequence[Run]) -> None:
    tx.send(_SET_TRIES, [(run.seq, run.tries) for run in runs])


def move_to_history(
    tx: Transaction, seqs: Collection[int], phase: Phase, cause: CancelCause | None = None
) -> None:
    tx.send(_COPY_TO_FINISHED, seqs=seqs, phase=phase.value, cause=cause and cause.value)
    tx.send(_DELETE_LIVE, seqs=seqs)


def lock_for_cancel(tx: Transaction, ids: Collection[str]) -> list[Cancellable]:
    return tx.run(_LOCK_FOR_CANCEL, ids=ids) if ids else []


def lock_past_deadline(tx: Transaction, most: int) -> list[Cancellable]:
    return tx.run(_LOCK_PAST_DEADLINE, most=most)


def ask_to_stop(tx: Transaction, seqs: Collection[int], cause: CancelCause | None) -> None:
    """Without a cause, the runs will be pending again once their workers have stopped."""
    tx.send(_ASK_TO_STOP, seqs=seqs, cause=cause and cause.value)


def record_cause(tx: Transaction, seqs: Collection[int], cause: CancelCause) -> None:
    tx.send(_RECORD_CAUSE, seqs=seqs, cause=cause.value)


def move_from_history(tx: Transaction, revived: Sequence[Run]) -> None:
    """Each takes the lane and phase that it is given here, and is due now with fresh retries."""
    tx.send(_COPY_TO_LIVE, [(run.seq, run.lane_id, run.phase) for run in revived])
    tx.send(_DELETE_FINISHED, seqs=[run.seq for run in revived])


def as_finished(
    run: Run | Cancellable, phase: Phase, cause: CancelCause | None = None
) -> FinishedRun:
    finished = FinishedRun._make(_finished_fields(run))
    return finished._replace(phase=phase.value, cancel_cause=cause or run.cancel_cause)


def as_succeeded(runs: Sequence[Success]) -> list[FinishedRun]:
    with_effects = filter(attrgetter("id"), runs)
    return list(map(record_maker(FinishedRun), map(_finished_fields, with_effects)))
