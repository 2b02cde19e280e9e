"""Locks and reads runs that wait or are waited for, and moves them out of their waits."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Run
from dueline_server.domain.waits import AFTER, Waiter
from dueline_server.store.db.statement import (
    Param,
    Row,
    Rows,
    Statement,
    any_row,
    columns_of,
    in_list,
    key_is,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import dependencies, finished_runs, live_runs, signals, steps
from dueline_server.store.workflows.dependencies import IS_UNFINISHED, IS_UNSUCCESSFUL
from dueline_server.store.workflows.signals import oldest_unconsumed

_TABLES = (live_runs, finished_runs)
_run = live_runs.c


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


def _briefs(table: sa.Table, key: str) -> sa.Select[Any]:
    return sa.select(*columns_of(Brief, table)).where(in_list(table.c[key], "keys"))


_FIND = {
    key: Statement(sa.union_all(*(_briefs(table, key) for table in _TABLES)), returns=Brief)
    for key in ("id", "seq")
}
_LOCK = {
    key: [
        Statement(_briefs(table, key).order_by(table.c[key]).with_for_update(), returns=Brief)
        for table in _TABLES
    ]
    for key in _FIND
}
_MARK_AWAITED: list[Statement[Row]] = [
    Statement(table.update().where(in_list(table.c.seq, "seqs")).values(awaited=1))
    for table in _TABLES
]


def _waiters(table: sa.Table) -> sa.Select[Any]:
    is_live, run = table is live_runs, table.c
    position = sa.func.coalesce(run.waits_on, AFTER) if is_live else sa.literal(AFTER)

    # Each is a probe of an index. As a join or EXISTS, PostgreSQL may read the whole table.
    def has_link(condition: Any) -> Any:
        link = dependencies.c
        query = sa.select(link.ended_as).where(link.run_seq == run.seq, link.step == position)
        return any_row(query.where(condition).order_by(link.ended_as).correlate(table))

    def of_step(value: Any) -> Any:
        query = sa.select(value).select_from(steps)
        query = query.where(steps.c.run_seq == run.seq, steps.c.position == position)
        return query.correlate(table).scalar_subquery() if is_live else sa.null()

    signal = oldest_unconsumed(signals.c.sent_at, steps.c.run_seq, steps.c.name)
    columns = columns_of(
        Waiter,
        table,
        keeps_slot=run.keeps_slot if is_live else sa.literal(0),
        start_deadline_at=run.start_deadline_at if is_live else sa.null(),
        any_unfinished=has_link(IS_UNFINISHED),
        any_unsuccessful=has_link(IS_UNSUCCESSFUL),
        kind=of_step(steps.c.kind),
        began_at=of_step(steps.c.created_at),
        deadline_at=of_step(steps.c.deadline_at),
        signalled_at=of_step(signal.correlate(steps).scalar_subquery()),
    )
    return sa.select(*columns).where(in_list(run.seq, "seqs"))


_WAITERS = Statement(sa.union_all(*map(_waiters, _TABLES)), returns=Waiter)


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
    live_runs.update()
    .where(key_is(_run.seq, _released.c.run_seq))
    .values(
        phase=_released.c.phase,
        run_at=_released.c.run_at,
        start_deadline_at=_released.c.start_deadline_at,
        waits_on=sa.case((_released.c.is_asleep, _run.waits_on)),
    ),
    rows=_released,
)
_PROGRESS = ("attempts", "redeliveries", "step_count", "step_bytes", "failed_step", "waits_on")
_SAVE_PROGRESS: Statement[Row] = Statement(
    live_runs.update()
    .where(_run.seq == Param("seq"))
    .values({name: Param(name) for name in _PROGRESS})
)


def find(tx: Transaction, ids: Collection[str]) -> list[Brief]:
    return tx.run(_FIND["id"], keys=ids) if ids else []


def lock(tx: Transaction, key: str, values: Collection[str | int]) -> list[Brief]:
    """Locks runs by "id" or by "seq", finished or not. Leaves out those that are not stored."""
    locked: list[Brief] = []
    missing = set(values)
    while missing:
        replies = [tx.send(statement, keys=missing) for statement in _LOCK[key]]
        locked += (run for reply in replies for run in reply.rows)
        missing.difference_update(getattr(run, key) for run in locked)
        # A run that moves from one table to the other can be missed in both.
        missing = (
            {getattr(run, key) for run in tx.run(_FIND[key], keys=missing)} if missing else set()
        )
    return locked


def mark_awaited(tx: Transaction, runs: Collection[Brief]) -> None:
    """Only a run with this mark looks for dependents when it finishes or is revived."""
    if seqs := [run.seq for run in runs if not run.awaited]:
        for statement in _MARK_AWAITED:
            tx.send(statement, seqs=seqs)


def waiters(tx: Transaction, seqs: Collection[int]) -> list[Waiter]:
    return sorted(tx.run(_WAITERS, seqs=seqs))


def release(tx: Transaction, runs: Sequence[Release]) -> None:
    tx.send(_RELEASE, runs)


def save_progress(tx: Transaction, run: Run) -> None:
    tx.send(_SAVE_PROGRESS, seq=run.seq, **{name: getattr(run, name) for name in _PROGRESS})
