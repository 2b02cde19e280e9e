"""Changes that callers make to stored runs: update, cancel and retry, singly or in bulk."""

from collections.abc import Iterable
from typing import NamedTuple

from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import (
    Aborted,
    AlreadyExists,
    FailedPrecondition,
    Invalid,
    NotFound,
    NotYet,
    Refusal,
    quoted,
)
from dueline_server.domain.run_state import RETRIABLE_PHASES
from dueline_server.domain.runs import Lane, Phase, Run
from dueline_server.domain.scoped_keys import callers_key
from dueline_server.domain.spec import Spec
from dueline_server.engine import reactions, transitions
from dueline_server.engine.commands.cancel import (
    CHECKING_S,
    PREVIEW_S,
    REPORTING_S,
    cancel_families,
    end_at_once,
    family_of,
)
from dueline_server.engine.coordination import debouncing, quotas, revival
from dueline_server.engine.routing import Routes
from dueline_server.store import lanes
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.runs import cascades, family, finish, rows
from dueline_server.store.runs.family import Reach
from dueline_server.store.runs.rows import Loaded
from dueline_server.store.workflows import steps


class RunUpdate(NamedTuple):
    """None leaves a field as it is."""

    run_at: int | None
    priority: int | None
    weight: int | None
    data: bytes | None
    binary: bool


def visible_run(
    tx: Transaction, principal: Principal, run_id: str, *, with_data: bool = False
) -> Loaded:
    loaded = rows.load(tx, [run_id], with_data=with_data).get(run_id)
    if loaded is None or not principal.sees(loaded.lane.queue, loaded.run.tenant_id):
        raise NotFound(f"run_id: there is no run {run_id}")
    return loaded


def lock_visible_run(tx: Transaction, principal: Principal, run_id: str) -> tuple[Run, Lane]:
    for run in rows.send_lock(tx, [run_id]).rows:
        lane = lanes.get(tx, run.lane_id)
        if principal.sees(lane.queue, run.tenant_id):
            return run, lane
    raise NotFound(f"run_id: there is no run {run_id}")


def state_in_words(run: Run) -> str:
    return "pending" if run.is_pending else Phase(run.phase).name.lower()


def update(tx: Transaction, principal: Principal, run_id: str, change: RunUpdate) -> Loaded:
    run, lane = lock_visible_run(tx, principal, run_id)
    if not run.is_pending:
        raise FailedPrecondition(
            f"run_id: only a pending run can be updated; {run_id} is {state_in_words(run)}"
        )
    if change.data is not None:
        if run.step_count:
            raise FailedPrecondition(
                f"data: cannot be replaced, as run {run_id} has started and has stored steps"
            )
        if lane.queue.startswith(limits.APP_QUEUE_PREFIX):
            raise Invalid("data", f"cannot be replaced on the app queue {quoted(lane.queue)}")
        run = run._replace(spec=Spec.decode(run.spec)._replace(binary=change.binary).encode())
    if change.weight is not None:
        run = run._replace(lane_id=lanes.id_of(tx, lane._replace(weight=change.weight)))
    if change.priority is not None:
        run = run._replace(priority=change.priority)
    if change.run_at is not None:
        run = run._replace(run_at=change.run_at)
        if run.waits_on is not None:
            steps.move_deadline(tx, run, change.run_at)
            tx.changes.unchecked_waits.add(run.seq)
    transitions.update(tx, [(run, change.data)])
    return visible_run(tx, principal, run_id, with_data=True)


def cancel(
    tx: Transaction, principal: Principal, run_id: str, most_others: int | None, *, force: bool
) -> tuple[Loaded, Reach]:
    """Returns the run afterwards, and the runs that the cancel reaches."""
    # The lock keeps it from gaining children between the count and the cancel.
    finish.lock_for_cancel(tx, [run_id])
    run = visible_run(tx, principal, run_id).run
    if most_others is None:
        reach = family.reach_of_cancel(tx, [run], REPORTING_S)
    else:
        reach = family.reach_of_cancel(tx, [run], CHECKING_S, most_others + 1)
        if reach.is_partial or len(reach.seqs - {run.seq}) > most_others:
            raise Aborted(
                f"max_other_runs: more than {most_others:,} other runs would go with run {run_id}. "
                "Nothing was cancelled; count them again with dry_run"
            )
    cancel_families(tx, [run_id])
    if force:
        end_at_once(tx, run_id)
        reach.running.discard(run.seq)
    return visible_run(tx, principal, run_id, with_data=True), reach


def preview_cancel(tx: Transaction, principal: Principal, run_id: str) -> tuple[Loaded, Reach]:
    loaded = visible_run(tx, principal, run_id, with_data=True)
    return loaded, family.reach_of_cancel(tx, [loaded.run], PREVIEW_S)


def retry(tx: Transaction, principal: Principal, run_id: str) -> Loaded:
    run, lane = lock_visible_run(tx, principal, run_id)
    check_no_cancel_under_way(tx, [run])
    if run.phase not in RETRIABLE_PHASES:
        raise FailedPrecondition(
            "run_id: only a failed or cancelled run can be retried; "
            f"{run_id} is {state_in_words(run)}"
        )
    if run.is_undone:
        raise FailedPrecondition(
            f"run_id: the steps of {run_id} have been undone; repeat it to run it afresh"
        )
    if Spec.decode(run.spec).is_refused:
        raise FailedPrecondition(
            f"run_id: {run_id} was refused; mend the call and enqueue it again"
        )
    if Routes(tx, [run]).lane_for(run, lane) is None:
        raise script_changed(lane)
    if successors := debouncing.successors(tx, [run]):
        raise FailedPrecondition(
            f"run_id: its debounce key has had a later run ({successors[run_id] or 'since pruned'})"
            ", so its data is out of date"
        )
    if quotas.without_room(tx, principal, [run_id]):
        raise quotas.quota_passed(principal)
    if not revival.retry(tx, [run]):
        raise key_is_held(run)
    # A job's run retries its children only once it has the job's slot again.
    if run.failed_step is not None and not (run.job_name or run.undo_goal):
        revival.resume_children(tx, run, run.failed_step)
    # So that the reply shows a run that its dependencies cancel again.
    reactions.react_to_finished_runs(tx)
    return visible_run(tx, principal, run_id, with_data=True)


def script_changed(lane: Lane) -> Refusal:
    return FailedPrecondition(
        f"run_id: its job no longer runs the script {quoted(lane.job_type)}; "
        "run the job now to get the new one"
    )


def key_is_held(run: Run) -> Refusal:
    key = quoted(callers_key(run.unique_key))
    return AlreadyExists(f"unique_key: {key} is held by another unfinished run")


def check_no_cancel_under_way(tx: Transaction, runs: Iterable[Run]) -> None:
    """The rest of the cancel would otherwise reach the runs that the retry brings back."""
    if cascades.any_under_way(tx, {family_of(run) for run in runs}):
        raise NotYet("run_id: a cancel of its family is still under way")
