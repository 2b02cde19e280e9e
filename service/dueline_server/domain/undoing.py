"""The rules by which a run undoes its steps before it ends as cancelled or failed.

A run counts in `undos_owed` its steps that have an undo and may have taken effect. If any are owed
when it would end badly, it stays unfinished, with that end as its `undo_goal`. Its tries then only
undo, and the first that ends with nothing owed gives the run its goal.
"""

from dueline.v1 import status_pb2 as codes
from dueline.v1.status_pb2 import Reason
from dueline_server.domain import run_state, tries
from dueline_server.domain.errors import quoted
from dueline_server.domain.runs import Phase, Run, WaitReason
from dueline_server.domain.spec import Spec
from dueline_server.domain.tries import Report

# In place of a step's position: the wait for the children that were cancelled with the run.
CANCELLED_CHILDREN = -1

_UNDONE = tries.server_info("cancelled, and its steps have been undone")
_CANCELLED = tries.server_info("cancelled before it had finished, so its steps are undone")
_GAVE_UP = (tries.SUCCEEDED, tries.SUSPENDED, tries.CANCELLED)


def begin(run: Run, goal: Phase, now: int) -> Run:
    """Takes a run that owes undos, and would otherwise end in the phase `goal`."""
    run = run._replace(undo_goal=goal.value, attempts=0, redeliveries=0, run_at=now)
    run = run_state.needing_its_limits(run)
    if run.children and run.cancel_cause is not None:
        reason, phase = WaitReason.STEP, Phase.WAITING
        return run._replace(phase=phase.value, wait_reason=reason, waits_on=CANCELLED_CHILDREN)
    phase = run_state.pending_phase(now, now, run.blocked_by)
    return run._replace(phase=phase.value, wait_reason=None, waits_on=None)


def is_left_undone(run: Run, report: Report) -> bool:
    """Whether an undoing try has ended, with no error, before it reached every step."""
    return bool(run.undo_goal and run.undos_owed and report.outcome in _GAVE_UP)


def not_reached(report: Report, step_name: str) -> Report:
    cause = (
        f"step {quoted(step_name)} cannot be undone, as the handler's replay did not reach it with "
        "its undo; restore that call and retry the run"
    )
    return report._replace(outcome=tries.FAILED_PERMANENTLY, info=tries.server_info(cause))


def after_try(run: Run, report: Report, now: int, chance: float) -> Run:
    """As `run_state.after_try`, for a run that owes undos or is undoing."""
    if run.undo_goal and run.undos_owed:
        # The cancel has been dealt with, so only the try's own outcome counts.
        ended = run_state.after_try(run._replace(cancel_cause=None), report, now, chance)
        return ended._replace(cancel_cause=run.cancel_cause)
    if run.undo_goal == Phase.CANCELLED:
        report = report._replace(outcome=tries.CANCELLED, info=_UNDONE)
    elif run.undo_goal:
        # Callers read a run's failure from its last try.
        report = report._replace(outcome=tries.FAILED_PERMANENTLY, info=run.info or b"")
    elif report.outcome == tries.SUCCEEDED:
        report = report._replace(outcome=tries.CANCELLED, info=_CANCELLED)
    ended = run_state.after_try(run, report, now, chance)
    if run.undo_goal or ended.is_pending or Spec.decode(run.spec).is_damaged:
        return ended
    keeps_slot = int(bool(run.job_name))
    failure = report.info if ended.phase == Phase.FAILED else None
    return begin(ended._replace(keeps_slot=keeps_slot, info=failure), Phase(ended.phase), now)


def state_of(run: Run) -> codes.UndoState.ValueType:
    if not run.undo_goal:
        return codes.UNDO_STATE_UNSPECIFIED
    return codes.UNDO_STATE_UNDONE if run.is_undone else codes.UNDO_STATE_UNDOING


def explain(run: Run) -> list[Reason]:
    if not run.undo_goal:
        return []
    steps = "1 step" if run.undos_owed == 1 else f"{run.undos_owed:,} steps"
    if run.is_undone:
        message = "Its steps have been undone. Repeat it (`dueline runs repeat`) to run it afresh."
    elif run.is_finished:
        message = f"It stopped undoing with {steps} to go. A retry goes on undoing."
    else:
        end = "was cancelled" if run.undo_goal == Phase.CANCELLED else "failed for good"
        message = f"It {end}, and is undoing its steps, with {steps} to go."
        if run.waits_on == CANCELLED_CHILDREN:
            message += " First it waits for the children that were cancelled with it to end."
    return [Reason(code=codes.REASON_CODE_UNDOING, message=message)]
