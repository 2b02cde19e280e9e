"""Moves pending runs between their phases, lanes and limits."""

from collections.abc import Collection, Mapping, Sequence, Set
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from dueline_server.domain.runs import Phase, Run, WaitReason
from dueline_server.domain.task_policies import RunPolicy
from dueline_server.store.db.statement import (
    NOW,
    Param,
    Row,
    Rows,
    Statement,
    columns_of,
    first_per_row,
    in_list,
    key_is,
    update_rows,
)
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs.lookup import (
    NOT_FINISHED,
)
from dueline_server.store.runs.ready import lanes_in_phase
from dueline_server.store.tables import run_states

_run = run_states.c


class DueRun(NamedTuple):
    seq: int
    lane_id: int
    run_at: int
    blocked_by: str | None


_is_due = sa.and_(_run.phase == Phase.SCHEDULED, _run.run_at <= NOW)
OLDEST_DUE = Statement(
    sa.select(*columns_of(DueRun, run_states))
    .where(_is_due)
    .order_by(_run.run_at)
    .limit(Param("most"))
    .with_for_update(skip_locked=True),
    returns=DueRun,
)


def _scheduled_from(lane_id: sa.ColumnElement[int], column: sa.Column[int]) -> sa.Select[int]:
    """With `=`, PostgreSQL might walk the index by time, past the runs of every other lane."""
    from_lane = sa.select(column).where(_run.phase == Phase.SCHEDULED, _run.lane_id >= lane_id)
    return from_lane.order_by(_run.lane_id, _run.run_at)


_hop = lanes_in_phase(Phase.SCHEDULED)
_SCHEDULED_LANES: Statement[tuple[int, bool]] = Statement(
    sa.select(
        _hop.c.lane_id,
        _scheduled_from(_hop.c.lane_id, _run.run_at).limit(1).scalar_subquery() <= NOW,
    ).where(_hop.c.lane_id.is_not(None))
)
_lanes = Rows(lane_id=sa.BigInteger)
DUE_IN_LANES = Statement(
    **first_per_row(
        _lanes,
        _scheduled_from(_lanes.c.lane_id, _run.seq)
        .where(sa.tuple_(_run.lane_id, _run.run_at) <= sa.tuple_(_lanes.c.lane_id, NOW))
        .limit(Param("most"))
        .with_for_update(skip_locked=True),
        _run.seq,
        lambda found: columns_of(DueRun, found),
    ),
    returns=DueRun,
)

_among_seqs = in_list(_run.seq, "seqs")
# `phase + 0` keeps the planner on the primary key.
_CHANGE_PHASE: Statement[Row] = Statement(
    run_states.update()
    .where(_among_seqs, _run.phase + 0 == Param("earlier"))
    .values(phase=Param("phase"), wait_reason=Param("reason"))
)
_UPDATED = (
    "lane_id",
    "phase",
    "wait_reason",
    "priority",
    "run_at",
    "spec",
    "start_deadline_at",
    "blocked_by",
)
_UPDATE = update_rows(_run.seq, _UPDATED)
_CHANGE_LANE: Statement[Row] = Statement(
    run_states.update()
    .where(_among_seqs, _run.lease_token.is_(None), NOT_FINISHED)
    .values(lane_id=Param("lane_id"))
)
_new_slots = Rows(run_seq=sa.BigInteger, slot=sa.Text)
_CHANGE_SLOT: Statement[Row] = Statement(
    run_states.update()
    .where(key_is(_run.seq, _new_slots.c.run_seq))
    .values(
        slot_key=_new_slots.c.slot,
        blocked_by=sa.case(
            (_run.blocked_by == _run.slot_key, _new_slots.c.slot), else_=_run.blocked_by
        ),
    ),
    rows=_new_slots,
)
_policies = Rows(run_seq=sa.BigInteger, new_spec=sa.LargeBinary, new_timeout_ms=sa.BigInteger)
_SET_POLICY: Statement[Row] = Statement(
    run_states.update()
    .where(key_is(_run.seq, _policies.c.run_seq))
    .values(
        spec=_policies.c.new_spec,
        timeout_ms=sa.func.coalesce(_policies.c.new_timeout_ms, _run.timeout_ms),
    ),
    rows=_policies,
)


_moves = Rows(run_seq=sa.BigInteger, new_phase=sa.BigInteger, name=sa.Text, is_at_front=sa.Boolean)
_MOVE_TO_LIMITS: Statement[Row] = Statement(
    run_states.update()
    .where(key_is(_run.seq, _moves.c.run_seq))
    .values(
        phase=_moves.c.new_phase,
        blocked_by=_moves.c.name,
        turn=sa.case((_moves.c.is_at_front, 0), else_=_run.turn),
    ),
    rows=_moves,
)
_make_ready = run_states.update().where(_among_seqs).values(phase=Phase.READY, blocked_by=None)
_MAKE_READY: Statement[Row] = Statement(_make_ready)
# Only on PostgreSQL can a run with an earlier turn be committed later, and so overtake this one.
_MAKE_READY_FIRST_IN_LINE: Statement[Row] = Statement(
    _make_ready, postgresql=_make_ready.values(turn=0)
)


def lock_oldest_due(tx: Transaction, most: int) -> list[DueRun]:
    return tx.run(OLDEST_DUE, most=most)


def scheduled_lanes(tx: Transaction, after: int, most: int) -> dict[int, bool]:
    """The next lanes, by id, that have a scheduled run; and whether each has one that is due."""
    return dict(tx.run(_SCHEDULED_LANES, after=after, most=most))


def lock_due_in_lanes(tx: Transaction, lane_ids: Collection[int], most: int) -> list[DueRun]:
    return tx.run(DUE_IN_LANES, [(lane_id,) for lane_id in lane_ids], most=most)


def move_to_limits(tx: Transaction, moves: Sequence[tuple[int, int, str | None, bool]]) -> None:
    """Takes (seq, phase, blocked_by, whether it is now at the front of its key's line)."""
    tx.send(_MOVE_TO_LIMITS, moves)


def make_ready(tx: Transaction, seqs: Set[int], first_in_line: Set[int]) -> None:
    """Takes blocked runs that have all their limits. Some of them have taken an ordered key."""
    if ordered := seqs & first_in_line:
        tx.send(_MAKE_READY_FIRST_IN_LINE, seqs=sorted(ordered))
    if others := seqs - first_in_line:
        tx.send(_MAKE_READY, seqs=sorted(others))


def change_phase(
    tx: Transaction,
    seqs: Collection[int],
    earlier: Phase,
    phase: Phase,
    reason: WaitReason | None = None,
) -> None:
    """Leaves alone any run that has left the earlier phase meanwhile."""
    if seqs:
        tx.send(_CHANGE_PHASE, seqs=seqs, earlier=earlier.value, phase=phase.value, reason=reason)


def update(tx: Transaction, runs: Collection[Run]) -> None:
    tx.send(_UPDATE, list(map(attrgetter(*_UPDATE.row_columns), runs)))


def change_lane(tx: Transaction, seqs: Collection[int], lane_id: int) -> None:
    tx.send(_CHANGE_LANE, seqs=seqs, lane_id=lane_id)


def change_slots(tx: Transaction, slot_key_by_seq: Mapping[int, str]) -> None:
    tx.send(_CHANGE_SLOT, list(slot_key_by_seq.items()))


def set_policies(tx: Transaction, policy_by_seq: Mapping[int, RunPolicy]) -> None:
    tx.send(_SET_POLICY, [(seq, *policy) for seq, policy in policy_by_seq.items()])
