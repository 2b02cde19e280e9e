"""Ends tries and runs, and revives finished runs."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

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
    rows_of,
    update_rows,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lease import holds_lease
from dueline_server.store.runs.lookup import (
    id_in,
)
from dueline_server.store.tables import run_states

_run = run_states.c
_finished_fields = attrgetter(*FinishedRun._fields)


class Success(NamedTuple):
    """A run that has just succeeded."""

    lane_id: int
    started_at: int
    # The rest is null for a plain run, which makes it cheaper to return. See `FinishedRun`.
    id: str | None
    seq: int | None
    cancel_cause: int | None
    slot_key: str | None
    job_name: str | None
    debounce_key: str | None
    awaited: int | None

    @property
    def phase(self) -> int:
        return Phase.SUCCEEDED.value


# These columns mean something only while a run is unfinished.
_AS_FINISHED = {
    "finished_at": NOW,
    "keeps_slot": 0,
    "is_resuming": 0,
    "cancel_requested": 0,
    **dict.fromkeys(("lease_ms", "expires_at", "extra_ms", "start_deadline_at")),
    **dict.fromkeys(("wait_reason", "waits_on", "mismatch_since")),
}

_must_undo = _run.undo_goal.is_not(None) | ((_run.undos_owed > 0) & _run.cancel_cause.is_not(None))
_results = Rows(run_id=_run.id.type, token=sa.BigInteger, result=sa.LargeBinary)
_among_seqs = in_list(_run.seq, "seqs")
_has_effects = sa.or_(
    sa.func.coalesce(_run.slot_key, _run.job_name, _run.debounce_key).is_not(None),
    _run.awaited != 0,
)
_unless_plain = {name: sa.case((_has_effects, _run[name])) for name in ("id", "seq", "awaited")}
_SUCCEED = Statement(
    run_states.update()
    .where(*holds_lease(_results), ~_must_undo)
    .values(phase=Phase.SUCCEEDED, info=_results.c.result, **_AS_FINISHED)
    .returning(*columns_of(Success, run_states, **_unless_plain)),
    rows=_results,
    returns=Success,
)
_TOKENS_AND_PHASES: Statement[tuple[str, int, int]] = Statement(
    sa.select(_run.id, _run.lease_token, _run.phase).where(id_in("ids"))
)

# The fields of a `Run` that the end of a try changes.
_AFTER_TRY = (
    "lane_id",
    "phase",
    "wait_reason",
    "run_at",
    "attempts",
    "redeliveries",
    "tries",
    "cancel_cause",
    "waits_on",
    "keeps_slot",
    "blocked_by",
    "is_resuming",
    "mismatch_since",
    "extra_ms",
    "undo_goal",
    "info",
)
_ended = rows_of(run_states, ("seq", "lease_token", *_AFTER_TRY))
_END_TRY: Statement[Row] = Statement(
    run_states.update()
    .where(key_is(_run.seq, _ended.c.seq), _run.lease_token == _ended.c.lease_token)
    .values({name: _ended.c[name] for name in _AFTER_TRY})
    .values(worker_id=None, lease_token=None, lease_ms=None, expires_at=None, cancel_requested=0)
    .values(try_timeout_ms=None, step_retries=None),
    rows=_ended,
)
_histories = Rows(seq=sa.BigInteger, tries=sa.LargeBinary, spec=sa.LargeBinary)
_SET_TRIES_AND_SPECS: Statement[Row] = Statement(
    run_states.update()
    .where(key_is(_run.seq, _histories.c.seq))
    .values(tries=_histories.c.tries, spec=_histories.c.spec),
    rows=_histories,
)
_FINISH: Statement[Row] = Statement(
    run_states.update()
    .where(_among_seqs)
    .values(phase=Param("phase"), cancel_cause=sa.func.coalesce(Param("cause"), _run.cancel_cause))
    .values(_AS_FINISHED)
)
_ASK_TO_STOP: Statement[Row] = Statement(
    run_states.update().where(_among_seqs).values(cancel_requested=1, cancel_cause=Param("cause"))
)
_RECORD_CAUSE: Statement[Row] = Statement(
    run_states.update().where(_among_seqs).values(cancel_cause=Param("cause"))
)

_UNDOING = ("phase", "wait_reason", "waits_on", "cancel_cause", "undo_goal", "blocked_by")
_BEGIN_UNDOING = update_rows(_run.seq, _UNDOING, run_at=NOW, attempts=0, redeliveries=0)

_REVIVED = ("lane_id", "phase", "wait_reason", "blocked_by")
_REVIVE = update_rows(
    _run.seq, _REVIVED, run_at=NOW, attempts=0, redeliveries=0, cancel_cause=None, finished_at=None
)


class Cancellable(NamedTuple):
    """What a cancel needs to know of a run."""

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
    undos_owed: int
    undo_goal: int | None


_LOCK_FOR_CANCEL = Statement(
    sa.select(*columns_of(Cancellable, run_states))
    .where(id_in("ids"))
    .order_by(_run.seq)
    .with_for_update(),
    returns=Cancellable,
)
_LOCK_PAST_DEADLINE = Statement(
    sa.select(*columns_of(Cancellable, run_states))
    .where(_run.start_deadline_at <= NOW)
    .order_by(_run.start_deadline_at)
    .limit(Param("most"))
    .with_for_update(skip_locked=True),
    returns=Cancellable,
)


def succeed(tx: Transaction, results: Sequence[tuple[str, int, bytes]]) -> list[Success]:
    """Takes (run id, lease token, info), and ends the runs whose lease that was."""
    return tx.run(_SUCCEED, results)


def succeeded_tries(tx: Transaction, ids: Collection[str]) -> set[tuple[int, str]]:
    """The (lease token, run id) of each of these runs that has succeeded."""
    found = tx.run(_TOKENS_AND_PHASES, ids=ids)
    return {(token, run_id) for run_id, token, phase in found if phase == Phase.SUCCEEDED}


def end_tries(tx: Transaction, ended: Sequence[Run]) -> None:
    """Stores the runs after tries that did not succeed. Each still has its try's token."""
    tx.send(_END_TRY, list(map(attrgetter(*_END_TRY.row_columns), ended)))


def set_tries_and_specs(tx: Transaction, runs: Sequence[Run]) -> None:
    tx.send(_SET_TRIES_AND_SPECS, [(run.seq, run.tries, run.spec) for run in runs])


def finish(
    tx: Transaction, seqs: Collection[int], phase: Phase, cause: CancelCause | None = None
) -> None:
    tx.send(_FINISH, seqs=seqs, phase=phase.value, cause=cause and cause.value)


def lock_for_cancel(tx: Transaction, ids: Collection[str]) -> list[Cancellable]:
    """Locks these runs, and returns the unfinished ones."""
    return [run for run in lock_in_any_phase(tx, ids) if run.phase <= Phase.RUNNING]


def lock_in_any_phase(tx: Transaction, ids: Collection[str]) -> list[Cancellable]:
    return tx.run(_LOCK_FOR_CANCEL, ids=ids) if ids else []


def lock_past_deadline(tx: Transaction, most: int) -> list[Cancellable]:
    return tx.run(_LOCK_PAST_DEADLINE, most=most)


def ask_to_stop(tx: Transaction, seqs: Collection[int], cause: CancelCause | None) -> None:
    """Marks running runs as cancelled. With no cause, they are tried again once they stop."""
    tx.send(_ASK_TO_STOP, seqs=seqs, cause=cause and cause.value)


def begin_undoing(tx: Transaction, runs: Sequence[Run]) -> None:
    tx.send(_BEGIN_UNDOING, list(map(attrgetter(*_BEGIN_UNDOING.row_columns), runs)))


def record_cause(tx: Transaction, seqs: Collection[int], cause: CancelCause) -> None:
    tx.send(_RECORD_CAUSE, seqs=seqs, cause=cause.value)


def revive(tx: Transaction, revived: Sequence[Run]) -> None:
    """Makes finished runs due now with fresh retries, in the lanes and phases given."""
    tx.send(_REVIVE, list(map(attrgetter(*_REVIVE.row_columns), revived)))


def as_finished(
    run: Run | Cancellable, phase: Phase, cause: CancelCause | None = None
) -> FinishedRun:
    finished = FinishedRun._make(_finished_fields(run))
    return finished._replace(phase=phase.value, cancel_cause=cause or run.cancel_cause)


def with_effects(done: Sequence[Success]) -> list[FinishedRun]:
    return list(
        map(record_maker(FinishedRun), map(_finished_fields, filter(attrgetter("id"), done)))
    )
