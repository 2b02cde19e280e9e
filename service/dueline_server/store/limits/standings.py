"""Defines, locks, reads and prunes the rows of limits."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.granting import Standing
from dueline_server.domain.runs import Limit, LimitKind
from dueline_server.domain.times import DAY
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Rows,
    Statement,
    any_row,
    in_list,
    key_is,
    rows_of,
    unless_empty,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.limits import waiters
from dueline_server.store.runs import cascades
from dueline_server.store.runs.lookup import IN_SLOT_INDEX, NOT_FINISHED
from dueline_server.store.tables import jobs, limits, overruns, pauses, run_states

_run, _limit = run_states.c, limits.c
_among_names = in_list(_limit.name, "names")


def _exists(*conditions: Any) -> sa.ColumnElement[bool]:
    return any_row(sa.select(sa.literal(1)).where(*conditions))


_given = rows_of(limits, Limit._fields)
_NEW_COLUMNS = [*Limit._fields, "taken", "used_at"]
# Without a WHERE, SQLite would read ON CONFLICT as part of a join.
_new = sa.select(*_given.c, sa.literal(0), NOW).where(sa.true()).order_by(_given.c.name)


def _define(dialect: Any) -> Any:
    insert = dialect.insert(limits).from_select(_NEW_COLUMNS, _new)
    terms = {name: insert.excluded[name] for name in ("kind", "capacity", "per_ms")}
    differs = sa.or_(*(_limit[name] != value for name, value in terms.items()))
    # While a key has ordered runs, all its runs are ordered.
    may_change = differs & (_limit.kind != LimitKind.ORDERED.value)
    return insert.on_conflict_do_update(index_elements=["name"], set_=terms, where=may_change)


def _add_missing(dialect: Any) -> Any:
    # ON CONFLICT alone would wait for a server that is changing the row.
    missing = _new.where(~_exists(limits.alias("stored").c.name == _given.c.name))
    return dialect.insert(limits).from_select(_NEW_COLUMNS, missing).on_conflict_do_nothing()


_DEFINE: Statement[Row] = Statement(
    sqlite=_define(sqlite), postgresql=_define(postgresql), rows=_given
)
_ADD_MISSING: Statement[Row] = Statement(
    sqlite=_add_missing(sqlite), postgresql=_add_missing(postgresql), rows=_given
)
_locking = sa.select(_limit.name).where(_among_names).with_for_update(skip_locked=True)
_TRY_LOCKS: Statement[tuple[str]] = Statement(postgresql=_locking)


_is_ordered = _limit.kind == LimitKind.ORDERED.value


def _standings(first: sa.FromClause, is_first: sa.ColumnElement[bool]) -> sa.ClauseElement:
    overrunning = sa.select(sa.func.count()).where(overruns.c.slot_key == _limit.name)
    is_paused = _exists(pauses.c.name == _limit.pause, pauses.c.until_at > NOW)
    in_line = waiters.in_line(_limit.name).limit(1).correlate(limits).scalar_subquery()
    query = sa.select(
        *_limit[Limit._fields],
        _limit.taken + unless_empty(overruns.c.slot_key, overrunning.scalar_subquery(), 0),
        cascades.holds_back(_limit.name),
        unless_empty(pauses.c.name, is_paused, False),
        _is_ordered,
        sa.case((_is_ordered, in_line), else_=first.c.seq),
        *first.c["priority", "run_at"],
    )
    return query.select_from(limits.outerjoin(first, is_first)).where(_among_names)


_first = waiters.blocked_in_order(_limit.name).where(~_is_ordered).limit(1).correlate(limits)
_found = run_states.alias("found")
STANDINGS = Statement(
    sqlite=_standings(_found, _found.c.seq == _first.scalar_subquery()),
    postgresql=_standings(
        _first.add_columns(_run.priority, _run.run_at).lateral("found"), sa.true()
    ),
    returns=Standing,
)
_ORDERED_AMONG: Statement[tuple[str]] = Statement(
    sa.select(_limit.name).where(_among_names, _is_ordered)
)
_counts = Rows(limit_name=sa.Text, units=sa.BigInteger)
_COUNT: Statement[Row] = Statement(
    limits.update()
    .where(key_is(_limit.name, _counts.c.limit_name))
    .values(taken=_limit.taken + _counts.c.units, used_at=NOW),
    rows=_counts,
)
_has_no_runs = ~_exists(_run.concurrency_key == _limit.name, NOT_FINISHED)
_END_ORDER: Statement[Row] = Statement(
    limits.update().where(_among_names, _has_no_runs).values(kind=LimitKind.CONCURRENCY.value)
)

_is_idle = sa.and_(
    _limit.taken == 0,
    _has_no_runs,
    ~_exists(_run.slot_key == _limit.name, IN_SLOT_INDEX),
    ~any_row(waiters.blocked_in_order(_limit.name)),
    ~_exists(jobs.c.job_name == sa.func.substr(_limit.name, 2)),
    ~_exists(pauses.c.name == _limit.name),
    # No index finds the scheduled runs of a rate. If it is pruned, the next run defines it again.
    (_limit.kind != LimitKind.RATE.value) | (_limit.used_at < NOW - DAY),
)
_NEXT_LIMITS: Statement[tuple[str, bool]] = Statement(
    sa.select(_limit.name, _is_idle)
    .where(_limit.name > Param("after", sa.Text))
    .order_by(_limit.name)
    .limit(Param("most"))
)
_LOCK_TO_PRUNE: Statement[tuple[str]] = Statement(_locking)
_PRUNE: Statement[Row] = Statement(limits.delete().where(_among_names, _is_idle))


def define(tx: Transaction, limit: Limit) -> None:
    """It is stored when the limit is settled, so that all limits are locked at once."""
    earlier = tx.changes.defined_limits.get(limit.name)
    if earlier is None or earlier.kind != LimitKind.ORDERED:
        tx.changes.defined_limits[limit.name] = limit
    tx.changes.unsettled_limits.add(limit.name)


def store(tx: Transaction, defined: Collection[Limit]) -> None:
    """Waits for their locks. Without `define`, it suits only limits that no run waits for."""
    for limit in defined:
        tx.changes.defined_limits.pop(limit.name, None)
    tx.send(_DEFINE, list(defined))


def add_missing(tx: Transaction, defined: Collection[Limit]) -> None:
    tx.send(_ADD_MISSING, list(defined))


def lock_and_read(tx: Transaction, names: Collection[str]) -> tuple[list[Standing], set[str]]:
    """Returns those that it has locked, and the names of those that another server has."""
    if not names:
        return [], set()
    locking: Reply[tuple[str]] = tx.send(_TRY_LOCKS, names=names)
    # They are read after the lock, and so show all that its last holder did.
    found = tx.run(STANDINGS, names=names)
    if not tx.shared or len(locking.rows) == len(found):
        return found, set()
    busy = {each.name for each in found}.difference(name for (name,) in locking.rows)
    return [each for each in found if each.name not in busy], busy


def read(tx: Transaction, name: str) -> Standing | None:
    return next(iter(tx.run(STANDINGS, names=[name])), None)


def ordered_among(tx: Transaction, names: Collection[str]) -> set[str]:
    return {name for (name,) in tx.run(_ORDERED_AMONG, names=names)}


def count(tx: Transaction, units_by_limit: Mapping[str, int]) -> None:
    """Adds to what is taken of each limit."""
    tx.send(_COUNT, sorted((name, units) for name, units in units_by_limit.items() if units))


def end_order_if_idle(tx: Transaction, names: Collection[str]) -> None:
    """Takes ordered keys, locked. One with no unfinished run is an ordinary key again."""
    if names:
        tx.send(_END_ORDER, names=names)


def prune(tx: Transaction, after: str, most: int) -> str | None:
    """Drops limits that no run or job needs. Returns where to go on from, or None at the end."""
    is_idle = dict(tx.run(_NEXT_LIMITS, after=after, most=most))
    if idle := list(filter(is_idle.get, is_idle)):
        # They are checked again after the lock, since another server may have just used one.
        tx.send(_PRUNE, names=[name for (name,) in tx.run(_LOCK_TO_PRUNE, names=idle)])
    return max(is_idle) if len(is_idle) == most else None
