"""Copies a run's steps, and its record of its children, to the run that repeats it."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Run
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.tables import child_calls, dependencies, listeners, run_states, steps


class Outline(NamedTuple):
    """A step without its value."""

    position: int
    kind: int
    name: str
    number: int
    item: str
    state: int
    finished_at: int | None
    child_count: int
    has_undo: int | None
    started_after: int
    size: int


def outline(tx: Transaction, run: Run) -> list[Outline]:
    step = steps.c
    query = sa.select(
        *step[Outline._fields[:-2]],
        sa.func.coalesce(step.started_after, step.position - 1),
        sa.func.length(step.value) + sa.func.coalesce(sa.func.length(step.arguments), 0),
    )
    found = tx.execute(query.where(step.run_seq == run.seq).order_by(step.position))
    return list(map(Outline._make, found))


def has_pruned_children(tx: Transaction, run: Run, waits: Collection[int]) -> bool:
    link = dependencies.c
    is_stored = sa.exists().where(run_states.c.seq == link.dependency_seq)
    query = sa.select(link.seq).where(link.run_seq == run.seq, link.step.in_(waits), ~is_stored)
    return tx.execute(query.limit(1)).first() is not None


def copy_steps(tx: Transaction, old: Run, new: Run, positions: Collection[int]) -> None:
    """A wait takes along its links to its children, and its note of the event that it got."""
    _copy(tx, steps, old, new, steps.c.position.in_(positions))
    _copy(tx, dependencies, old, new, dependencies.c.step.in_(positions))
    _copy(tx, listeners, old, new, listeners.c.position.in_(positions))


def copy_child_calls(
    tx: Transaction, old: Run, new: Run, started_after: int, of_steps: Collection[str]
) -> None:
    """Copies the calls of these steps, and the handler's own up to that answer."""
    call = child_calls.c
    is_handlers = call.step.is_(None) & (call.started_after <= started_after)
    _copy(tx, child_calls, old, new, is_handlers | call.step.in_(of_steps))


def _copy(tx: Transaction, table: sa.Table, old: Run, new: Run, condition: Any) -> None:
    columns = [column for column in table.c if column.name not in ("seq", "run_seq")]
    rows = sa.select(sa.literal(new.seq, sa.BigInteger), *columns)
    rows = rows.where(table.c.run_seq == old.seq, condition).order_by(*table.primary_key)
    tx.execute(table.insert().from_select(["run_seq", *(each.name for each in columns)], rows))
