"""Locks and reads runs that wait or are waited for, and moves them out of their waits."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Run
from dueline_server.domain.waits import AFTER, Waiter
from dueline_server.store.db.statement import (
    Row,
    Rows,
    Statement,
    any_row,
    columns_of,
    in_list,
    key_is,
    update_rows,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    id_in,
)
from dueline_server.store.tables import dependencies, run_states, signals, steps
from dueline_server.store.workflows.dependencies import IS_UNFINISHED, IS_UNSUCCESSFUL
from dueline_server.store.workflows.signals import oldest_unconsumed

_run = run_states.c


class Brief(NamedTuple):
    """A run, without its large columns."""

    seq: int
    id: str
    phase: int
    lane_id: int
    tenant_id: int | None
    parent_id: str | None
    awaited: int
    cancel_cause: int | None


_briefs = sa.select(*columns_of(Brief, run_states))
_FIND = Statement(_briefs.where(id_in("ids")), returns=Brief)
_LOCK = {
    key: Statement(_briefs.where(among).order_by(_run.seq).with_for_update(), returns=Brief)
    for key, among in (("id", id_in("keys")), ("seq", in_list(_run.seq, "keys")))
}
_MARK_AWAITED: Statement[Row] = Statement(
    run_states.update().where(in_list(_run.seq, "seqs")).values(awaited=1)
)


def _waiters() -> sa.Select[Any]:
    position = sa.func.coalesce(_run.waits_on, AFTER)

    # Each is a probe of an index. As a join or EXISTS, PostgreSQL may read the whole table.
    def has_link(condition: Any) -> Any:
        link = dependencies.c
        query = sa.select(link.ended_as).where(link.run_seq == _run.seq, link.step == position)
        return any_row(query.where(condition).order_by(link.ended_as).correlate(run_states))

    def of_step(value: Any) -> Any:
        query = sa.select(value).select_from(steps)
        query = query.where(steps.c.run_seq == _run.seq, steps.c.position == position)
        return query.correlate(run_states).scalar_subquery()

    signal = oldest_unconsumed(signals.c.sent_at, steps.c.run_seq, steps.c.name)
    columns = columns_of(
        Waiter,
        run_states,
        any_unfinished=has_link(IS_UNFINISHED),
        any_unsuccessful=has_link(IS_UNSUCCESSFUL),
        kind=of_step(steps.c.kind),
        began_at=of_step(steps.c.created_at),
        deadline_at=of_step(steps.c.deadline_at),
        arrival=sa.null(),
        signalled_at=of_step(signal.correlate(steps).scalar_subquery()),
    )
    return sa.select(*columns).where(in_list(_run.seq, "seqs"))


_WAITERS = Statement(_waiters(), returns=Waiter)


class Release(NamedTuple):
    run_seq: int
    phase: int
    run_at: int
    start_deadline_at: int | None
    # It is only scheduled for its wait's deadline, and a signal may still wake it.
    is_asleep: bool


_released = Rows(
    run_seq=sa.BigInteger,
    phase=sa.BigInteger,
    run_at=sa.BigInteger,
    start_deadline_at=sa.BigInteger,
    is_asleep=sa.Boolean,
)
_RELEASE: Statement[Row] = Statement(
    run_states.update()
    .where(key_is(_run.seq, _released.c.run_seq))
    .values(
        phase=_released.c.phase,
        wait_reason=None,
        run_at=_released.c.run_at,
        start_deadline_at=_released.c.start_deadline_at,
        waits_on=sa.case((_released.c.is_asleep, _run.waits_on)),
    ),
    rows=_released,
)
_PROGRESS = (
    "attempts",
    "redeliveries",
    "step_count",
    "step_bytes",
    "failed_step",
    "waits_on",
    "undos_owed",
    "try_timeout_ms",
    "step_retries",
)
_SAVE_PROGRESS = update_rows(_run.seq, _PROGRESS)


def find(tx: Transaction, ids: Collection[str]) -> list[Brief]:
    return tx.run(_FIND, ids=ids) if ids else []


def lock(tx: Transaction, key: str, values: Collection[str | int]) -> list[Brief]:
    """Locks runs by "id" or by "seq", finished or not. Leaves out those that are not stored."""
    return tx.run(_LOCK[key], keys=values) if values else []


def mark_awaited(tx: Transaction, runs: Collection[Brief]) -> None:
    """Only a run with this mark looks for dependents when it finishes or is revived."""
    if seqs := [run.seq for run in runs if not run.awaited]:
        tx.send(_MARK_AWAITED, seqs=seqs)


def waiters(tx: Transaction, seqs: Collection[int]) -> list[Waiter]:
    return sorted(tx.run(_WAITERS, seqs=seqs))


def release(tx: Transaction, runs: Sequence[Release]) -> None:
    tx.send(_RELEASE, runs)


def save_progress(tx: Transaction, runs: Sequence[Run]) -> None:
    tx.send(_SAVE_PROGRESS, list(map(attrgetter("seq", *_PROGRESS), runs)))
