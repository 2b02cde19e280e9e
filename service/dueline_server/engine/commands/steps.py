"""Stores the steps and waits of running tries, and the signals that callers send to runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dueline_server.domain import steps, waits
from dueline_server.domain.access import Principal
from dueline_server.domain.enqueue import EnqueueBatch
from dueline_server.domain.errors import (
    Aborted,
    FailedPrecondition,
    Invalid,
    Refusal,
    quoted,
)
from dueline_server.domain.runs import Run
from dueline_server.domain.steps import Deadline, NewSignal, Step, StepCall, StepKey, StepResult
from dueline_server.engine import transitions
from dueline_server.engine.commands import enqueue
from dueline_server.engine.commands.runs import lock_visible_run, state_in_words, visible_run
from dueline_server.engine.coordination import revival, waiting
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Reply, Transaction
from dueline_server.store.runs import rows
from dueline_server.store.runs import waits as stored_waits
from dueline_server.store.workflows import dependencies, signals
from dueline_server.store.workflows import steps as stored_steps
from dueline_server.store.workflows.signals import Tally


class StepWrite(NamedTuple):
    principal: Principal
    call: StepCall
    result: StepResult


@dataclass(slots=True)
class _Progress:
    """A run, locked, as this transaction's steps have left it."""

    run: Run
    # The position that the run's next new step will have.
    next_position: int
    saved_steps: dict[StepKey, Step] = field(default_factory=dict)


def stale_lease(run_id: str) -> Aborted:
    return Aborted(f"lease_token: is not the lease of the current try of run {run_id}")


def held_run(tx: Transaction, principal: Principal, run_id: str, lease_token: int) -> Run:
    """Locks a run, and refuses a caller who does not hold its lease."""
    locked = rows.send_lock_unfinished(tx, [run_id])
    return _held(tx, principal, run_id, lease_token, next(iter(locked.rows), None))


def _held(
    tx: Transaction, principal: Principal, run_id: str, lease_token: int, run: Run | None
) -> Run:
    is_visible = run and principal.sees(lanes.get(tx, run.lane_id).queue, run.tenant_id)
    if run and is_visible and run.is_held_by(lease_token):
        return run
    visible_run(tx, principal, run_id)
    raise stale_lease(run_id)


def _next_position(last: Reply[tuple[int]]) -> int:
    return 1 + next((position for (position,) in last.rows), 0)


def store_steps(tx: Transaction, writes: Sequence[StepWrite]) -> list[Step | Refusal | None]:
    """However many there are, what they need to know is read in one round trip."""
    calls = [write.call for write in writes]
    run_ids = {call.run_id for call in calls}
    locked = rows.send_lock_unfinished(tx, run_ids)
    found = [stored_steps.send_find_for_try(tx, call.run_id, call.key) for call in calls]
    last = {run_id: stored_steps.send_last_position(tx, run_id) for run_id in run_ids}
    progress = {run.id: _Progress(run, _next_position(last[run.id])) for run in locked.rows}
    answers: list[Step | Refusal | None] = []
    for write, stored in zip(writes, found, strict=True):
        try:
            answers.append(_store_step(tx, write, progress.get(write.call.run_id), stored.rows))
        except Refusal as refusal:
            answers.append(refusal)
    return answers


def _store_step(
    tx: Transaction, write: StepWrite, progress: _Progress | None, found: Sequence[Step]
) -> Step | None:
    principal, call, result = write
    run = _held(tx, principal, call.run_id, call.lease_token, progress.run if progress else None)
    assert progress
    stored = progress.saved_steps.get(call.key) or next(iter(found), None)
    step = steps.after_result(run, stored, progress.next_position, call, result, tx.now)
    if step and step != stored:
        progress.run = steps.after_storing(run, stored, step, call)
        progress.saved_steps[call.key] = step
        progress.next_position += stored is None
        transitions.save_progress(tx, progress.run)
        stored_steps.save(tx, run, step, is_new=stored is None)
    is_to_be_retried = step and step.state == steps.STARTED and result.outcome is not None
    return None if is_to_be_retried else step


def start_wait(
    tx: Transaction,
    principal: Principal,
    call: StepCall,
    deadline: Deadline | None,
    children: EnqueueBatch,
) -> Step:
    locked = rows.send_lock_unfinished(tx, [call.run_id])
    found = stored_steps.send_find_for_try(tx, call.run_id, call.key)
    last = stored_steps.send_last_position(tx, call.run_id)
    run = _held(tx, principal, call.run_id, call.lease_token, next(iter(locked.rows), None))
    stored = next(iter(found.rows), None)
    if stored and stored.state != steps.WAITING:
        return stored
    wait = stored or call.new_step(_next_position(last), steps.WAITING, tx.now)._replace(
        deadline_at=deadline.instant(tx.now) if deadline else None
    )
    if run.cancel_requested:
        # Its children are being cancelled with it, which must not be stored as their failure.
        transitions.save_progress(tx, run._replace(waits_on=None))
        return wait
    if stored:
        run = run._replace(waits_on=wait.position)
        if wait.kind == steps.CHILDREN:
            revival.resume_children(tx, run, wait.position)
    else:
        run = steps.after_storing(run, None, wait, call)
        wait = _add_wait(tx, run, wait, children)
    transitions.save_progress(tx, run)
    return _end_if_over(tx, run, wait, call)


def _add_wait(tx: Transaction, run: Run, wait: Step, children: EnqueueBatch) -> Step:
    if wait.kind != steps.CHILDREN and wait.deadline_at is None:
        raise Invalid("delay_ms", "is required, or else deadline_at")
    if children.ids:
        [admitted] = enqueue.admit(tx, [children])
        if isinstance(admitted, Refusal):
            raise admitted
        waiting.link(tx, {run.id: children.ids}, wait.position)
    wait = wait._replace(child_count=len(children.ids))
    stored_steps.save(tx, run, wait, is_new=True)
    return wait


def _end_if_over(tx: Transaction, run: Run, wait: Step, call: StepCall) -> Step:
    """Only a try ends a wait, so a signal is consumed in the same commit that stores its data."""
    [standing] = stored_waits.waiters(tx, [run.seq])
    state = waits.state_of(standing, tx.now)
    if state == steps.WAITING:
        return wait
    ended = steps.ended(wait, state, call, tx.now)
    if (wait.kind, state) == (steps.SIGNAL, steps.SUCCEEDED):
        ended = ended._replace(value=signals.consume(tx, run, wait.name))
    elif (wait.kind, state) == (steps.CHILDREN, steps.FAILED):
        dependencies.fix(tx, run, wait.position)
    transitions.save_progress(tx, steps.after_storing(run, wait, ended, call))
    stored_steps.save(tx, run, ended, is_new=False)
    return ended


def signal(
    tx: Transaction, principal: Principal, run_id: str, sent: NewSignal, wait: StepKey | None
) -> bool:
    """With `wait`, it may answer that wait alone. Returns whether it was a duplicate."""
    run, _ = lock_visible_run(tx, principal, run_id)
    tally = signals.send_tally(tx, run)
    # Before the refusal: a repeat after an outage may find that the first has let the run finish.
    if signals.has_had(tx, run, sent.signal_id):
        return True
    if run.is_finished:
        state = state_in_words(run)
        raise FailedPrecondition(f"run_id: a finished run takes no signal; {run_id} is {state}")
    if wait is not None:
        _check_open(tx, run, wait)
    count, size = next(iter(tally.rows), Tally())
    total = Tally(count + 1, size + len(sent.data))
    steps.check_room(run, "signals", *total)
    signals.insert(tx, run, sent, total)
    if run.is_pending and run.waits_on is not None:
        tx.changes.unchecked_waits.add(run.seq)
    return False


def _check_open(tx: Transaction, run: Run, key: StepKey) -> None:
    """Refuses a signal that this wait would not consume, and so would be left for a later one."""
    wait = stored_steps.find(tx, run, key)
    if wait is None:
        cause = "has not begun"
    elif wait.state == steps.SUCCEEDED or (
        wait.state == steps.WAITING and signals.has_unconsumed(tx, run, key.name)
    ):
        cause = "has been answered already"
    elif wait.state != steps.WAITING or (wait.deadline_at or 0) <= tx.now:
        cause = "has timed out"
    else:
        return
    raise Aborted(f"step_number: that wait for the signal {quoted(key.name)} {cause}")
