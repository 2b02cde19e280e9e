"""The rules of waiting, for dependencies, children, signals, events and timers alike.

A run that must wait is put in the phase WAITING. In the same transaction, and again whenever
anything that it waits for changes, `engine.coordination.waiting` locks it, reads how its wait
stands and asks `next_move`. Nothing is counted down, so a check that is repeated does no harm.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from dueline.v1.workflow_pb2 import StepState
from dueline_server.domain import cancels, run_state, steps
from dueline_server.domain.runs import Phase, WaitReason
from dueline_server.domain.spec import Spec

# In place of a step's position: the wait for the runs in `after`, which precedes every step.
AFTER = 0
# News of a dependency can change only a run in one of these.
MOVABLE_PHASES = (Phase.WAITING, Phase.CANCELLED)
# The waits that `next_move` can end.
CHECKED_REASONS = (WaitReason.DEPENDENCIES, WaitReason.STEP)


class Arrival(NamedTuple):
    """An event or a signal that has come for a wait that listens. They sort in order of coming."""

    at: int
    is_event: bool
    # The event's seq, or the signal's position.
    order: int
    # The event's topic, or the signal's name.
    topic: str


class Waiter(NamedTuple):
    """A run, and how the wait stands that it is in, or was in when it finished."""

    seq: int
    id: str
    phase: int
    wait_reason: int | None
    lane_id: int
    run_at: int
    spec: bytes
    cancel_cause: int | None
    blocked_by: str | None
    started_at: int | None
    # Of the runs that it waits for.
    any_unfinished: bool
    any_unsuccessful: bool
    # Of the step that it waits in. None for `after`.
    kind: int | None
    began_at: int | None
    deadline_at: int | None
    # When the oldest signal of the step's name was sent, of those not consumed.
    signalled_at: int | None
    waits_on: int | None
    # What ends a wait that listens, if that has come.
    arrival: Arrival | None


class Move(Enum):
    NONE = auto()
    # The wait is over, so the run is due.
    RELEASE = auto()
    # It is scheduled for the wait's deadline, where it costs nothing till then.
    SLEEP = auto()
    CANCEL = auto()
    REVIVE = auto()


def state_of(wait: Waiter, now: int) -> StepState.ValueType:
    if wait.deadline_at is not None:
        if wait.arrival or _has_signal(wait):
            return steps.SUCCEEDED
        if now < wait.deadline_at:
            return steps.WAITING
        return steps.SUCCEEDED if wait.kind == steps.TIMER else steps.FAILED
    if wait.any_unsuccessful and _cancels_on_failure(wait):
        return steps.FAILED
    if wait.any_unfinished:
        return steps.WAITING
    return steps.FAILED if wait.any_unsuccessful else steps.SUCCEEDED


def _has_signal(wait: Waiter) -> bool:
    sent_at = wait.signalled_at
    return wait.kind == steps.SIGNAL and sent_at is not None and _is_in_time(wait, sent_at)


def first_in_time(wait: Waiter, arrivals: Iterable[Arrival]) -> Arrival | None:
    return min(
        (each for each in arrivals if _is_in_time(wait, each.at, each.is_event)), default=None
    )


def _is_in_time(wait: Waiter, at: int, is_event: bool = False) -> bool:
    """What comes late is left for a later wait, however long the run takes to see its timeout.

    If the deadline had passed when the wait began, a signal that was there then still counts.
    """
    assert wait.deadline_at is not None and wait.began_at is not None
    was_there = at <= wait.began_at and (not is_event or at <= wait.deadline_at)
    return at < wait.deadline_at or was_there


def _cancels_on_failure(wait: Waiter) -> bool:
    is_for_after = wait.kind is None and wait.wait_reason != WaitReason.STEP
    return is_for_after and not Spec.decode(wait.spec).runs_after_failure


def next_move(wait: Waiter, now: int) -> Move:
    if wait.phase == Phase.CANCELLED:
        may_return = cancels.revives(cancels.Reviver.DEPENDENCY, wait.phase, wait.cancel_cause)
        return Move.REVIVE if may_return and not wait.any_unsuccessful else Move.NONE
    is_asleep = wait.phase == Phase.SCHEDULED and wait.deadline_at is not None
    if wait.wait_reason not in CHECKED_REASONS and not is_asleep:
        return Move.NONE
    state = state_of(wait, now)
    if state == steps.WAITING:
        return Move.NONE if is_asleep or wait.deadline_at is None else Move.SLEEP
    return Move.CANCEL if state == steps.FAILED and _cancels_on_failure(wait) else Move.RELEASE


def due_at(wait: Waiter, move: Move, now: int) -> int:
    """A released run joins the back of its queue, and obeys a `run_at` that is still to come."""
    if wait.deadline_at is None:
        return max(wait.run_at, now)
    return wait.deadline_at if move == Move.SLEEP else now


def start_deadline(wait: Waiter, now: int) -> int | None:
    """For a run that is being released. While it waited for its dependencies it had none."""
    if wait.started_at is not None:
        return None
    return run_state.start_deadline(Spec.decode(wait.spec).start_within_ms, wait.run_at, now)
