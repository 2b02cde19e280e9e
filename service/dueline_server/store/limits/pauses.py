"""Stores pauses, and finds the runs that they cover."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dueline_server.domain.granting import BlockedRun
from dueline_server.domain.pauses import TENANT_PREFIX, TYPE_PREFIX, Pause, Target
from dueline_server.domain.runs import Phase
from dueline_server.store.db import locks
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Statement,
    columns_of,
    in_list,
    in_query,
    rows_of,
    unless_empty,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.limits.holds import HAS_NOT_STARTED, IS_KEPT
from dueline_server.store.limits.waiters import BLOCKED_COLUMNS
from dueline_server.store.tables import holds, lanes, limits, pauses, run_states

# The kind and name of the lock that every server shares while it dispatches.
DISPATCH_LOCK = ("pauses", "")

_run, _pause = run_states.c, pauses.c
_in_force = _pause.until_at > NOW
_pauses = sa.select(*columns_of(Pause, pauses))
_given = rows_of(pauses, Pause._fields)


def _store(dialect: Any) -> Any:
    # Without a WHERE, SQLite would read ON CONFLICT as part of a join.
    insert = dialect.insert(pauses).from_select(Pause._fields, sa.select(_given).where(sa.true()))
    return insert.on_conflict_do_update(
        index_elements=["name"],
        set_={name: insert.excluded[name] for name in Pause._fields[1:]},
        where=Param("may_shorten", sa.Boolean) | (insert.excluded.until_at > _pause.until_at),
    )


_STORE: Statement[Row] = Statement(
    sqlite=_store(sqlite), postgresql=_store(postgresql), rows=_given
)
_IN_FORCE = Statement(_pauses.where(in_list(_pause.name, "names"), _in_force), returns=Pause)
_ANY: Statement[Row] = Statement(sa.select(_pause.name).limit(1))


def _deleting(condition: sa.ColumnElement[bool]) -> Statement[Pause]:
    delete = pauses.delete().where(condition)
    return Statement(delete.returning(*columns_of(Pause, pauses)), returns=Pause)


_DELETE = _deleting(_pause.name == Param("name", sa.Text))
_ended = sa.select(_pause.name).where(_pause.until_at <= NOW).limit(Param("most"))
_DELETE_ENDED = _deleting(in_query(_pause.name, _ended.with_for_update(skip_locked=True)))


def _locking(*conditions: Any) -> Statement[BlockedRun]:
    query = sa.select(*BLOCKED_COLUMNS).where(*conditions).limit(Param("most"))
    return Statement(query.with_for_update(), returns=BlockedRun)


_in_lanes = in_list(_run.lane_id, "lane_ids")
_of_tenant = _run.tenant_id == Param("tenant_id")
_READY_IN_LANES = _locking(_run.phase == Phase.READY, _in_lanes)
_READY_OF_TENANT = _locking(
    _run.phase == Phase.READY, _in_lanes, _of_tenant, _run.tenant_id.is_not(None)
)
_holders = sa.select(holds.c.seq).where(~IS_KEPT)
# `+ 0` keeps the planner on the holders, which are few beside the blocked runs.
_is_blocked_holder = in_query(_run.seq, _holders), _run.phase + 0 == Phase.BLOCKED.value
_HOLDERS_IN_LANES = _locking(*_is_blocked_holder, in_list(_run.lane_id + 0, "lane_ids"))
_HOLDERS_OF_TENANT = _locking(*_is_blocked_holder, _run.tenant_id + 0 == Param("tenant_id"))
_HOLDERS_OF_LIMITS = _locking(
    in_query(_run.seq, _holders.where(in_list(holds.c.limit_name, "names"))), HAS_NOT_STARTED
)
_HOLDERS_WAITING_AT = _locking(
    _run.phase == Phase.BLOCKED,
    in_list(_run.blocked_by, "names"),
    sa.exists(_holders.where(holds.c.seq == _run.seq).correlate(run_states)),
)
_TENANTED_LANES: Statement[tuple[int]] = Statement(sa.select(lanes.c.id).where(lanes.c.tenanted))
_LANES_OF_TYPE: Statement[tuple[int]] = Statement(
    sa.select(lanes.c.id).where(lanes.c.job_type == Param("job_type", sa.Text))
)


def pause_over(run: sa.FromClause) -> sa.ColumnElement[str]:
    """The name of a pause that covers a ready run, or null."""

    def first(*conditions: Any) -> sa.ScalarSelect[str]:
        query = sa.select(_pause.name).where(_in_force, *conditions)
        return query.limit(1).correlate(run).scalar_subquery()

    of_type = first(lanes.c.id == run.c.lane_id, _pause.name == TYPE_PREFIX + lanes.c.job_type)
    of_tenant = first(_pause.name == TENANT_PREFIX + sa.cast(run.c.tenant_id, sa.Text))
    of_key = first(
        holds.c.seq == run.c.seq, limits.c.name == holds.c.limit_name, _pause.name == limits.c.pause
    )
    of_key_if_any = sa.case((run.c.slot_key.is_not(None), of_key))
    return unless_empty(_pause.name, sa.func.coalesce(of_type, of_tenant, of_key_if_any))


def wait_for_dispatchers(tx: Transaction) -> None:
    """Waits until no other server is dispatching, and keeps them from it until the commit."""
    locks.lock(tx, *DISPATCH_LOCK)


def store(tx: Transaction, new: Sequence[Pause], *, may_shorten: bool) -> None:
    tx.send(_STORE, new, may_shorten=may_shorten)


def send_any(tx: Transaction) -> Reply[Row]:
    """Replies with no row if there is no pause at all."""
    return tx.send(_ANY)


def send_in_force(tx: Transaction, names: Collection[str]) -> Reply[Pause]:
    return tx.send(_IN_FORCE, names=names)


def delete(tx: Transaction, name: str) -> list[Pause]:
    return tx.run(_DELETE, name=name)


def delete_ended(tx: Transaction, most: int) -> list[Pause]:
    return tx.run(_DELETE_ENDED, most=most)


def page(tx: Transaction, tenant_id: int | None, after: str, most: int) -> list[Pause]:
    """The pauses in force, by name. With a tenant, only that tenant's."""
    query = _pauses.where(_pause.name > after, _pause.until_at > tx.now)
    if tenant_id is not None:
        query = query.where(_pause.tenant_id == tenant_id)
    return [Pause(*row) for row in tx.execute(query.order_by(_pause.name).limit(most))]


def lock_covered(tx: Transaction, targets: Sequence[Target], most: int) -> list[list[BlockedRun]]:
    """For each target, the runs that are ready or that hold a limit while they are blocked."""
    replies = [_send_lock_covered(tx, target, most) for target in targets]
    return [[run for reply in each for run in reply.rows] for each in replies]


def _send_lock_covered(tx: Transaction, target: Target, most: int) -> list[Reply[BlockedRun]]:
    if names := target.key_limits:
        return [
            tx.send(_HOLDERS_OF_LIMITS, names=names, most=most),
            tx.send(_HOLDERS_WAITING_AT, names=names[1:], most=most),
        ]
    if target.job_type:
        ids = [lane_id for (lane_id,) in tx.run(_LANES_OF_TYPE, job_type=target.job_type)]
        return [tx.send(s, lane_ids=ids, most=most) for s in (_READY_IN_LANES, _HOLDERS_IN_LANES)]
    ids, tenant_id = [lane_id for (lane_id,) in tx.run(_TENANTED_LANES)], target.tenant_id
    return [
        tx.send(_READY_OF_TENANT, lane_ids=ids, tenant_id=tenant_id, most=most),
        tx.send(_HOLDERS_OF_TENANT, tenant_id=tenant_id, most=most),
    ]
