"""Finds the runs that wait for a limit, and keeps the lines of concurrency keys."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from dueline_server.domain.granting import BlockedRun
from dueline_server.domain.runs import Phase, WaitReason
from dueline_server.store.db.statement import (
    Param,
    Row,
    Rows,
    Statement,
    any_row,
    columns_of,
    first_per_row,
    greatest,
    in_list,
)
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs.lookup import NOT_FINISHED
from dueline_server.store.tables import run_states

# A new run's turn is its seq times this, which leaves room for runs that join the line later.
_TURNS_PER_SEQ = 2**20
_OUT_OF_LINE = (WaitReason.DEPENDENCIES.value, WaitReason.DEBOUNCE.value)

_run = run_states.c
_among_seqs = in_list(_run.seq, "seqs")
BLOCKED_COLUMNS = columns_of(BlockedRun, run_states)


def blocked_in_order(name: sa.ColumnElement[str]) -> sa.Select[int]:
    blocked = sa.select(_run.seq).where(_run.blocked_by == name, _run.phase == Phase.BLOCKED)
    return blocked.order_by(_run.priority.desc(), _run.run_at, _run.seq)


def in_line(key: sa.ColumnElement[str]) -> sa.Select[int]:
    """The unfinished runs of a concurrency key, in the order that they have if it is ordered."""
    line = sa.select(_run.seq).where(_run.concurrency_key == key, NOT_FINISHED, _run.turn >= 0)
    return line.order_by(_run.turn, _run.seq)


def turn_of_new(seq: Any, concurrency_key: Any, wait_reason: Any) -> sa.ColumnElement[int]:
    return sa.case((concurrency_key.is_not(None) & wait_reason.is_(None), seq * _TURNS_PER_SEQ))


_names = Rows(name=sa.Text)
FIRST_BLOCKED = Statement(
    **first_per_row(
        _names,
        blocked_in_order(_names.c.name).limit(Param("most")).with_for_update(),
        _run.seq,
        lambda found: columns_of(BlockedRun, found),
    ),
    returns=BlockedRun,
)
# `phase + 0` keeps the planner on the primary key.
_BLOCKED_AMONG = Statement(
    sa.select(*BLOCKED_COLUMNS)
    .where(_among_seqs, _run.phase + 0 == Phase.BLOCKED.value)
    .order_by(_run.seq)
    .with_for_update(),
    returns=BlockedRun,
)
_AWAITED: Statement[tuple[str]] = Statement(
    sa.select(_names.c.name).where(any_row(blocked_in_order(_names.c.name))), rows=_names
)
_at_limit = blocked_in_order(Param("name", sa.Text))
_in_lanes = in_list(_run.lane_id + 0, "lane_ids")
_ANY_IN_OTHER_LANES: Statement[Row] = Statement(
    _at_limit.where(~sa.type_coerce(_in_lanes, sa.Boolean)).limit(1)
)
_FIRST_IN_LANES = Statement(
    _at_limit.with_only_columns(*BLOCKED_COLUMNS)
    .where(_in_lanes)
    .limit(Param("most"))
    .with_for_update(skip_locked=True),
    returns=BlockedRun,
)
_LIMITS_OF: Statement[tuple[str | None, ...]] = Statement(
    sa.select(_run.concurrency_key, _run.blocked_by).where(_among_seqs)
)


def _join_line() -> Statement[Row]:
    other = run_states.alias("other").c
    newest = sa.select(sa.func.max(other.seq)).scalar_subquery()
    last = sa.select(sa.func.max(other.turn)).where(
        other.concurrency_key == _run.concurrency_key, other.finished_at.is_(None)
    )
    last_turn = sa.func.coalesce(last.correlate(run_states).scalar_subquery(), 0)
    turn = sa.case(
        (sa.or_(*(_run.wait_reason == reason for reason in _OUT_OF_LINE)), sa.null()),
        else_=greatest(newest * _TURNS_PER_SEQ, last_turn) + 1,
    )
    has_key = sa.func.length(_run.concurrency_key) > 0
    return Statement(run_states.update().where(_among_seqs, has_key).values(turn=turn))


_JOIN_LINE = _join_line()


def send_lock_first(tx: Transaction, names: Collection[str], most: int) -> Reply[BlockedRun]:
    return tx.send(FIRST_BLOCKED, [(name,) for name in names], most=most)


def send_lock_blocked(tx: Transaction, seqs: Collection[int]) -> Reply[BlockedRun]:
    return tx.send(_BLOCKED_AMONG, seqs=seqs) if seqs else Reply([])


def awaited_outside(tx: Transaction, lane_ids_by_limit: Mapping[str, Collection[int]]) -> set[str]:
    """Those of the limits at which a run of some other lane is waiting."""
    awaited = tx.run(_AWAITED, [(name,) for name in lane_ids_by_limit])
    replies = {
        name: tx.send(_ANY_IN_OTHER_LANES, name=name, lane_ids=lane_ids_by_limit[name])
        for (name,) in awaited
    }
    return {name for name, reply in replies.items() if reply.rows}


def lock_first_in_lanes(
    tx: Transaction, lane_ids_by_limit: Mapping[str, Collection[int]], most: int
) -> list[BlockedRun]:
    """Each limit's first waiters in its given lanes, up to `most` in all."""
    share = max(1, most // max(1, len(lane_ids_by_limit)))
    replies = [
        tx.send(_FIRST_IN_LANES, name=name, lane_ids=lane_ids, most=share)
        for name, lane_ids in lane_ids_by_limit.items()
    ]
    return [run for reply in replies for run in reply.rows]


def limits_of(tx: Transaction, seqs: Collection[int]) -> set[str]:
    """The limits in whose lines these runs may have kept others waiting."""
    found = tx.run(_LIMITS_OF, seqs=seqs) if seqs else ()
    return {name for names in found for name in names if name}


def join_line(tx: Transaction, seqs: Collection[int]) -> None:
    """Puts each behind the other runs of its key, unless it has still to wait for another run."""
    if seqs:
        tx.send(_JOIN_LINE, seqs=seqs)
