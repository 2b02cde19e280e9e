"""Changes that callers make to stored runs: update, cancel and retry, singly or in bulk."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import (
    AlreadyExists,
    FailedPrecondition,
    Invalid,
    NotFound,
    quoted,
)
from dueline_server.domain.runs import Phase, Spec, callers_key
from dueline_server.engine.rerouting import Routes
from dueline_server.store import arrivals, lanes, runs
from dueline_server.store.runs import Loaded
from dueline_server.store.transaction import Transaction

RETRIABLE_PHASES = (Phase.FAILED, Phase.CANCELLED)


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
    loaded = runs.load(tx, [run_id], with_data=with_data).get(run_id)
    if loaded is None or not principal.sees(loaded.lane.queue, loaded.run.tenant_id):
        raise NotFound(f"run_id: there is no run {run_id}")
    return loaded


def _state_in_words(loaded: Loaded) -> str:
    return "pending" if loaded.run.is_pending else Phase(loaded.run.phase).name.lower()


def update(tx: Transaction, principal: Principal, run_id: str, change: RunUpdate) -> Loaded:
    run, lane, _ = loaded = visible_run(tx, principal, run_id)
    if not run.is_pending:
        raise FailedPrecondition(
            f"run_id: only a pending run can be updated; {run_id} is {_state_in_words(loaded)}"
        )
    if change.data is not None:
        if lane.queue.startswith(limits.APP_QUEUE_PREFIX):
            raise Invalid("data", f"cannot be replaced on the app queue {quoted(lane.queue)}")
        run = run._replace(spec=Spec.decode(run.spec)._replace(binary=change.binary).encode())
    if change.weight is not None:
        lane = lane._replace(weight=change.weight)
        run = run._replace(lane_id=lanes.intern(tx, [lane])[lane])
    if change.priority is not None:
        run = run._replace(priority=change.priority)
    if change.run_at is not None:
        run = run._replace(run_at=change.run_at)
    runs.update_pending(tx, run, change.data)
    return visible_run(tx, principal, run_id, with_data=True)


def cancel(tx: Transaction, principal: Principal, run_id: str) -> Loaded:
    visible_run(tx, principal, run_id)
    cancel_families(tx, [run_id])
    return visible_run(tx, principal, run_id, with_data=True)


def cancel_all(tx: Transaction, run_ids: Sequence[str], phases: Collection[Phase]) -> int:
    """Cancels those that are still in one of `phases`; counts them."""
    matching = [
        run_id for run_id, found in runs.load(tx, run_ids).items() if found.run.phase in phases
    ]
    cancel_families(tx, matching)
    return len(matching)


def cancel_families(tx: Transaction, run_ids: Collection[str]) -> None:
    """Cancels these runs and all below them, reaching through those that have finished."""
    generation, parents = run_ids, run_ids
    # An id can be used again once its run is pruned, so a family tree may have a loop.
    seen = set(run_ids)
    while generation:
        runs.cancel(tx, generation)
        children = runs.children_of(tx, parents) if parents else {}
        generation = children.keys() - seen
        parents = [child for child in generation if children[child]]
        seen |= generation


def retry(tx: Transaction, principal: Principal, run_id: str) -> Loaded:
    loaded = visible_run(tx, principal, run_id)
    if loaded.run.phase not in RETRIABLE_PHASES:
        raise FailedPrecondition(
            "run_id: only a failed or cancelled run can be retried; "
            f"{run_id} is {_state_in_words(loaded)}"
        )
    if Routes(tx, [loaded.run]).lane_for(loaded.run, loaded.lane) is None:
        raise FailedPrecondition(
            f"run_id: its job no longer runs the script {quoted(loaded.lane.job_type)}; "
            "use RunNow to run the new one"
        )
    if not retry_all(tx, [run_id], RETRIABLE_PHASES):
        key = quoted(callers_key(loaded.run.unique_key))
        raise AlreadyExists(f"unique_key: {key} is held by another unfinished run")
    return visible_run(tx, principal, run_id, with_data=True)


def retry_all(tx: Transaction, run_ids: Sequence[str], phases: Collection[Phase]) -> int:
    """Retries those that are still in one of `phases` and that `retry` would take; counts them."""
    found = runs.load(tx, run_ids)
    retriable = [found[i] for i in run_ids if i in found and found[i].run.phase in phases]
    keys = {run.unique_key for run, _, _ in retriable if run.unique_key}
    held_keys = set(arrivals.unique_key_holders(tx, keys))
    routes = Routes(tx, (run for run, _, _ in retriable))
    by_lane = defaultdict(list)
    for run, lane, _ in retriable:
        if run.unique_key not in held_keys and (route := routes.lane_for(run, lane)):
            by_lane[route._replace(suspect=False)].append(run)
            if run.unique_key:
                held_keys.add(run.unique_key)
    for lane, revived in by_lane.items():
        runs.revive(tx, revived, lane)
        routes.set_orphans_apart(revived)
    return sum(map(len, by_lane.values()))
