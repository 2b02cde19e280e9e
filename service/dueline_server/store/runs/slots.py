"""Concurrency slots.

A ready or running run holds its slot. So do a job's suspended run, and a handler that goes on after
its timeout.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.runs import Phase
from dueline_server.store.changes import SlotLimit
from dueline_server.store.db.statement import Row, Rows, Statement, any_row, in_list, key_is
from dueline_server.store.db.transaction import Conflict, Reply, Transaction
from dueline_server.store.runs import cascades
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
)
from dueline_server.store.runs.pending import blocked_in_order
from dueline_server.store.tables import overruns, run_states, slots

_run, _slot = run_states.c, slots.c


class Usage(NamedTuple):
    slot_key: str
    limit: int
    holders: int
    # A job's edit or a lowered limit has yet to reach all its runs, so none of them may start.
    is_held_back: bool
    # Its first blocked run, if it has one.
    next_seq: int | None = None
    next_lane_id: int | None = None


_limits = Rows(slot_key=sa.Text, slot_limit=sa.BigInteger)
# Without a WHERE, SQLite would read ON CONFLICT as part of a join.
_in_key_order = sa.select(_limits).where(sa.true()).order_by(_limits.c.slot_key)
_ADD_MISSING: Statement[Row] = Statement(
    sqlite=sqlite.insert(slots).from_select(_slot.keys(), _in_key_order).on_conflict_do_nothing(),
    postgresql=postgresql.insert(slots)
    .from_select(_slot.keys(), _in_key_order)
    .on_conflict_do_nothing(),
    rows=_limits,
)


def _add_or_replace(dialect: Any) -> Any:
    insert = dialect.insert(slots).from_select(_slot.keys(), _in_key_order)
    new_limit = {"slot_limit": insert.excluded.slot_limit}
    return insert.on_conflict_do_update(index_elements=[_slot.slot_key], set_=new_limit)


_ADD_OR_REPLACE: Statement[Row] = Statement(
    sqlite=_add_or_replace(sqlite), postgresql=_add_or_replace(postgresql), rows=_limits
)
_among_keys = in_list(_slot.slot_key, "keys")
_locked = sa.select(_slot.slot_key).where(_among_keys).order_by(_slot.slot_key).with_for_update()
_LOCK: Statement[Row] = Statement(
    postgresql=sa.select(sa.func.count()).select_from(_locked.subquery())
)
_SET_LIMITS: Statement[Row] = Statement(
    slots.update()
    .where(key_is(_slot.slot_key, _limits.c.slot_key), _slot.slot_limit != _limits.c.slot_limit)
    .values(slot_limit=_limits.c.slot_limit),
    rows=_limits,
)


def _count(*conditions: Any) -> sa.ScalarSelect[int]:
    of_slot = sa.select(sa.func.count()).where(_run.slot_key == _slot.slot_key, *conditions)
    return of_slot.scalar_subquery()


_holders = _count(_run.phase.between(Phase.READY, Phase.RUNNING), NOT_FINISHED)
# Mostly no run at all keeps its slot, which is found out once rather than for each slot.
_any_keeper = any_row(sa.select(_run.keeps_slot).where(_run.keeps_slot == 1))
# `phase + 0` keeps the planner off the slot's other runs.
_keepers = sa.case(
    (_any_keeper, _count(_run.keeps_slot == 1, _run.phase + 0 < Phase.READY.value)), else_=0
)
_overruns = (
    sa.select(sa.func.count()).where(overruns.c.slot_key == _slot.slot_key).scalar_subquery()
)
_first_blocked = blocked_in_order(_slot.slot_key).limit(1).correlate(slots)


def _usage(next_run: sa.FromClause, is_next: sa.ColumnElement[bool]) -> sa.ClauseElement:
    counts = _slot.slot_limit, _holders + _keepers + _overruns, cascades.holds_back(_slot.slot_key)
    query = sa.select(_slot.slot_key, *counts, next_run.c.seq, next_run.c.lane_id)
    return query.select_from(slots.outerjoin(next_run, is_next)).where(_among_keys)


_found = run_states.alias("found")
USAGE = Statement(
    sqlite=_usage(_found, _found.c.seq == _first_blocked.scalar_subquery()),
    postgresql=_usage(_first_blocked.add_columns(_run.lane_id).lateral("found"), sa.true()),
    returns=Usage,
)


def set_limit(tx: Transaction, key: str, limit: int) -> None:
    """It is stored when the slot is settled, so that all slots are locked at once."""
    tx.changes.slot_limits[key] = SlotLimit(limit, overrides=True)
    tx.changes.unsettled_slots.add(key)


def store_new(tx: Transaction, limits: Mapping[str, int]) -> None:
    """For slots that no run waits for yet, and which therefore need no settling."""
    for key in limits.keys() & tx.changes.slot_limits.keys():
        del tx.changes.slot_limits[key]
    tx.send(_ADD_OR_REPLACE, list(limits.items()))


def restore_limit(tx: Transaction, key: str, limit: int) -> None:
    """Sets a limit only if the slot has none."""
    tx.changes.slot_limits.setdefault(key, SlotLimit(limit, overrides=False))
    tx.changes.unsettled_slots.add(key)


def send_lock_and_count(
    tx: Transaction, keys: Collection[str], limits: Mapping[str, SlotLimit]
) -> Reply[Usage]:
    """Holders are counted after the lock, so the count sees whoever had the lock before."""
    tx.send(_ADD_MISSING, [(key, given.limit) for key, given in limits.items()])
    tx.send(_LOCK, keys=keys)
    tx.send(_SET_LIMITS, [(key, given.limit) for key, given in limits.items() if given.overrides])
    return tx.send(USAGE, keys=keys)


def check_none_pruned(found: Collection[Usage], limits: Collection[str]) -> None:
    if limits and not {usage.slot_key for usage in found}.issuperset(limits):
        raise Conflict("a slot was pruned just before it was locked")


def usage(tx: Transaction, key: str) -> Usage:
    return next(iter(tx.run(USAGE, keys=[key])), Usage(key, 0, 0, False))
