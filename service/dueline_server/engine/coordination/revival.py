"""Brings finished runs back: on request, or with their parent or dependency.

`domain.cancels` says which runs each of these may bring back.
"""

from collections.abc import Iterable, Mapping, Sequence

from dueline_server.domain import cancels, run_state
from dueline_server.domain.cancels import Reviver
from dueline_server.domain.runs import CancelCause, Phase, Run, WaitReason
from dueline_server.domain.spec import Spec
from dueline_server.domain.steps import WAITING
from dueline_server.engine import transitions
from dueline_server.engine.coordination import debouncing
from dueline_server.engine.routing import Routes
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import cascades, rows
from dueline_server.store.runs.cascades import Cascade, Kind
from dueline_server.store.workflows import dependencies, steps
from dueline_server.store.workflows.dependencies import Unmet

CHILDREN_PER_BATCH = 500


def revive(tx: Transaction, finished: Sequence[Run], reviver: Reviver | None) -> list[Run]:
    """Takes runs that are locked. With no `reviver`, a caller has asked for these very runs.

    Returns those that no cancel, refusal, key or edit of a job rules out.
    """
    # A run that stopped while undoing is revived only by a caller, and an undone run never is.
    finished = [r for r in finished if not r.undo_goal or not (reviver or r.is_undone)]
    if reviver:
        finished = [r for r in finished if cancels.revives(reviver, r.phase, r.cancel_cause)]
    finished = [run for run in finished if not Spec.decode(run.spec).is_refused]
    superseded = debouncing.successors(tx, finished)
    finished = [run for run in finished if run.id not in superseded]
    holders = rows.send_key_holders(tx, {run.unique_key for run in finished if run.unique_key})
    routes, held_keys = Routes(tx, finished), set(dict(holders.rows))
    lane_of = lanes.load(tx, (run.lane_id for run in finished))
    revived = []
    for run in finished:
        if run.unique_key not in held_keys and (lane := routes.lane_for(run, lane_of[run.lane_id])):
            revived.append((run, lane._replace(suspect=False)))
            if run.unique_key:
                held_keys.add(run.unique_key)
    transitions.revive(tx, revived, routes, debouncing.having_to_wait(tx, finished))
    # A dependency may have been retried before its links were updated, so they are read again.
    dependents = {run.seq: run.cancel_cause for run, _ in revived if run.dependency_count}
    # A run that its dependency cancelled stays bound by that dependency's failure, unless a caller
    # retries this very run.
    bound = {s for s, cause in dependents.items() if reviver and cause == CancelCause.DEPENDENCY}
    dependencies.refresh_failures(tx, bound)
    dependencies.accept_successes(tx, dependents.keys() - bound)
    return [run for run, _ in revived]


def retry(tx: Transaction, finished: Sequence[Run], reviver: Reviver | None = None) -> list[Run]:
    """As `revive`, and each run forgets the failures that its handler has not acted on."""
    revived = revive(tx, finished, reviver)
    failed = [run for run in revived if run.failed_step is not None]
    for run, deleted in zip(failed, steps.forget_failures(tx, failed), strict=True):
        count = run.step_count - len(deleted)
        size = max(0, run.step_bytes - sum(step.size for step in deleted))
        fresh = run._replace(attempts=0, redeliveries=0, failed_step=None)
        transitions.save_progress(tx, [fresh._replace(step_count=count, step_bytes=size)])
    return revived


def revive_children(tx: Transaction, parent_of: Mapping[str, str]) -> None:
    """A parent that was cancelled and retried gets back the children that went with it."""
    revived = [
        run
        for run in rows.send_lock(tx, parent_of).rows
        if run.parent_id == parent_of[run.id]
        and not run.undo_goal
        and (not run.is_finished or run.phase == Phase.CANCELLED)
        and cancels.revives(Reviver.PARENT, run.phase, run.cancel_cause)
    ]
    transitions.withdraw_cancel(tx, [run for run in revived if not run.is_finished])
    revive(tx, [run for run in revived if run.is_finished], Reviver.PARENT)


def resume_children(tx: Transaction, parent: Run, step: int, after_link: int = 0) -> None:
    """Readies the children of a wait that has not ended, or whose failure has been forgotten.

    It takes one batch. A cascade takes the others, and until then the wait stays open for them.
    """
    wait = steps.at(tx, parent, step)
    if wait is None or wait.state != WAITING:
        return
    ended = _to_resume(tx, parent, step, after_link)
    if not ended:
        return
    batch, rest = ended[:CHILDREN_PER_BATCH], ended[CHILDREN_PER_BATCH:]
    failed = [child.id for child in batch if child.is_fixed]
    cancelled = [child.id for child in batch if child.cancel_cause == CancelCause.PARENT]
    locked = rows.lock_in_phases(tx, failed, run_state.RETRIABLE_PHASES)
    retry(tx, sorted(locked.values()), Reviver.FAILED_PARENT)
    revive_children(tx, dict.fromkeys(cancelled, parent.id))
    dependencies.reopen(tx, [child.link_seq for child in batch])
    if rest:
        dependencies.hold_open(tx, [child.link_seq for child in rest])
        kind, scope = Kind.RESUME_CHILDREN.value, f"children of {parent.id}"
        cascades.record(tx, [Cascade(kind, scope, parent.id, batch[-1].link_seq, step)])


def carry_on(tx: Transaction, recorded: Iterable[Cascade]) -> None:
    """Resumes the next children of each wait, unless its run has been cancelled meanwhile."""
    # Each try of the parent may have recorded the same wait. The earliest link stands.
    after_links = {(c.subject, c.until_seq): c.after_seq for c in sorted(recorded, reverse=True)}
    for (parent_id, step), after_link in after_links.items():
        for parent in rows.send_lock(tx, [parent_id]).rows:
            if parent.cancel_cause is not None:
                left = _to_resume(tx, parent, step, after_link)
                dependencies.restore(tx, [child.link_seq for child in left])
                continue
            resume_children(tx, parent, step, after_link)
            if parent.wait_reason == WaitReason.STEP:
                tx.changes.unchecked_waits.add(parent.seq)


def _to_resume(tx: Transaction, parent: Run, step: int, after_link: int) -> list[Unmet]:
    """The children that failed the wait, or that were cancelled with their parent."""
    return sorted(
        child
        for child in dependencies.unmet(tx, parent, step)
        if child.link_seq > after_link
        and (child.is_fixed or child.is_held_open or child.cancel_cause == CancelCause.PARENT)
    )
