"""Checks who holds a run, and stores the signals that callers send to runs."""

from dueline_server.domain import steps
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import (
    Aborted,
    FailedPrecondition,
    quoted,
)
from dueline_server.domain.runs import Run
from dueline_server.domain.steps import NewSignal, StepKey
from dueline_server.engine.commands.runs import lock_visible_run, state_in_words, visible_run
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import rows
from dueline_server.store.workflows import signals
from dueline_server.store.workflows import steps as stored_steps
from dueline_server.store.workflows.signals import Tally


def stale_lease(run_id: str) -> Aborted:
    return Aborted(f"lease_token: is not the lease of the current try of run {run_id}")


def held_run(tx: Transaction, principal: Principal, run_id: str, lease_token: int) -> Run:
    """Locks a run, and refuses a caller who does not hold its lease."""
    run = rows.lock_unfinished(tx, [run_id]).get(run_id)
    return check_held(tx, principal, run_id, lease_token, run)


def check_held(
    tx: Transaction, principal: Principal, run_id: str, lease_token: int, run: Run | None
) -> Run:
    """Takes the run if it is unfinished, and returns it if the caller holds its lease."""
    is_visible = run and principal.sees(lanes.get(tx, run.lane_id).queue, run.tenant_id)
    if run and is_visible and run.is_held_by(lease_token):
        return run
    visible_run(tx, principal, run_id)
    raise stale_lease(run_id)


def signal(
    tx: Transaction, principal: Principal, run_id: str, sent: NewSignal, wait: StepKey | None
) -> bool:
    """With `wait`, it may answer that wait alone. Returns whether it was a duplicate."""
    run, _ = lock_visible_run(tx, principal, run_id)
    tally = signals.send_tally(tx, run)
    # A duplicate is checked for first, since the original signal may have let the run finish.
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
