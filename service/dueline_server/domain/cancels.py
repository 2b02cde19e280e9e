"""The rules of cancelling a run, and of bringing it back.

A cancelled run comes back only when whatever cancelled it is retried. So a run that a caller
cancelled stays cancelled until it is itself retried.

    Cause of the cancel   Comes back when
    DEPENDENCY            its dependency, its parent or the run itself is retried
    PARENT                its parent or the run itself is retried
    REQUESTED, EXPIRED    the run itself is retried

A later cancel moves a run down this table, even if the run has finished, and never up.
"""

from enum import Enum, auto

from dueline_server.domain.runs import CancelCause, Phase


class Reviver(Enum):
    """What would bring a run back, other than a retry of the run itself."""

    # All the runs in its `after` are unfinished or have succeeded again.
    DEPENDENCY = auto()
    # Its parent is tried again, and adds it or goes on waiting for it.
    PARENT = auto()
    # Its parent is retried after failing because of it.
    FAILED_PARENT = auto()


_REVIVERS: dict[int | None, set[Reviver]] = {
    CancelCause.DEPENDENCY: {Reviver.DEPENDENCY, Reviver.FAILED_PARENT},
    CancelCause.PARENT: {Reviver.PARENT, Reviver.FAILED_PARENT},
}
# Pairs of an earlier cause and a later one that replaces it.
_STRONGER = {
    (CancelCause.DEPENDENCY, CancelCause.PARENT),
    (CancelCause.DEPENDENCY, CancelCause.REQUESTED),
    (CancelCause.PARENT, CancelCause.REQUESTED),
}
REVIVABLE_CAUSES = (CancelCause.DEPENDENCY, CancelCause.PARENT)


def revives(reviver: Reviver, phase: int, cause: int | None) -> bool:
    """Whether a run in this phase, cancelled for this cause or not at all, comes back."""
    if phase == Phase.FAILED and cause is None:
        return reviver == Reviver.FAILED_PARENT
    return phase != Phase.SUCCEEDED and reviver in _REVIVERS.get(cause, ())


class CancelStep(Enum):
    FINISH = auto()
    ASK_WORKER = auto()
    # The run is pending, and must undo its steps before it ends.
    UNDO = auto()
    # The run has finished. It only takes the new cause, so that less can revive it.
    RECORD_CAUSE = auto()
    NOTHING = auto()


def cancel_step(phase: int, earlier_cause: int | None, cause: CancelCause) -> CancelStep:
    """What a cancel does to a run in any phase."""
    if phase < Phase.RUNNING:
        return CancelStep.FINISH
    is_stronger = (earlier_cause, cause) in _STRONGER
    if phase == Phase.RUNNING:
        return CancelStep.ASK_WORKER if earlier_cause is None or is_stronger else CancelStep.NOTHING
    is_failure_given_up = phase == Phase.FAILED and cause == CancelCause.REQUESTED
    if is_failure_given_up or (phase == Phase.CANCELLED and is_stronger):
        return CancelStep.RECORD_CAUSE
    return CancelStep.NOTHING


def given_undos(step: CancelStep, undos_owed: int, undo_goal: int | None) -> CancelStep:
    """What the cancel of an unfinished run comes to. One that is undoing ignores it."""
    if undo_goal:
        return CancelStep.NOTHING
    return CancelStep.UNDO if undos_owed and step == CancelStep.FINISH else step
