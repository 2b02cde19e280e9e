"""Checks the items of an Enqueue and turns them into what is inserted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain

from dueline.v1.payload_pb2 import DEPENDENCY_FAILURE_RUN, DependencyFailure, NewRun
from dueline_server.domain import dependencies, keys, limits, options
from dueline_server.domain.access import Principal, Role, tenant_of
from dueline_server.domain.debounce import checked_debounce
from dueline_server.domain.errors import (
    FailedPrecondition,
    Invalid,
    PermissionDenied,
    Refusal,
    quoted,
)
from dueline_server.domain.ids import checked_uuid, is_canonical_uuid, new_id, parse_lease_token
from dueline_server.domain.retries import Retries
from dueline_server.domain.runs import InsertParams, Run
from dueline_server.domain.scoped_keys import scoped_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import MILLISECOND, checked_instant

# The field of AddChild, which holds one item and not a list.
ONE_CHILD = "child"
# Larger settings are rare, and would make the cache large.
_MAX_CACHED_SETTINGS_BYTES = 1_024
_NEW_SPEC = Spec(Retries(max_retries=3))
_DEPENDENCY_FAILURES = frozenset(DependencyFailure.values())


@dataclass(slots=True)
class EnqueueBatch:
    """The items of one Enqueue that passed their checks, as parallel lists."""

    principal: Principal
    independent: bool
    # The field of the request that held the items.
    listed_in: str = "runs"
    positions: list[int] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    datas: list[bytes] = field(default_factory=list)
    # A child's are provisional until its parent has been read.
    params: list[InsertParams] = field(default_factory=list)
    children: dict[int, NewRun] = field(default_factory=dict)
    after: dict[int, list[str]] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)

    def bytes_taken_out(self) -> int:
        """The size of the data and the `after` lists that `check_items` took out of the items."""
        return sum(map(len, chain(self.datas, *self.after.values())))

    def outside_dependencies(self) -> set[str]:
        """The ids in `after` that are not those of its own items."""
        return {run_id for ids in self.after.values() for run_id in ids}.difference(self.ids)


def check_items(
    items: Sequence[NewRun], independent: bool, principal: Principal, listed_in: str = "runs"
) -> EnqueueBatch:
    """Empties each item of its id, data and `after`, which leaves settings that most share."""
    batch = EnqueueBatch(principal, independent, listed_in)
    last_settings, params, dependency_count = None, None, 0
    for position, item in enumerate(items):
        try:
            run_id = item.id
            if not is_canonical_uuid(run_id):
                run_id = checked_uuid("id", run_id) if run_id else new_id()
            # Emptying a body keeps its case, so the settings still tell text from binary.
            if data := item.data.encode():
                item.data = ""
            elif data := item.binary_data:
                item.binary_data = b""
            if len(data) > limits.MAX_DATA_BYTES:
                limits.check_size(item.WhichOneof("body") or "data", data)
            item.id = ""
            settings = item.SerializeToString()
            # A debounced item keeps its `after`, so that the check of its settings refuses it.
            if settings != last_settings and item.after and not item.HasField("debounce"):
                dependency_count += len(item.after)
                if dependency_count > dependencies.MAX_PER_REQUEST:
                    break
                batch.after[position] = dependencies.checked_after(item.after)
                del item.after[:]
                settings = item.SerializeToString()
            if settings != last_settings or params is None:
                if len(settings) <= _MAX_CACHED_SETTINGS_BYTES:
                    params = _cached_params(settings, principal)
                else:
                    params = _insert_params(item, principal)
                last_settings = settings
        except Refusal as refusal:
            batch.refusals[position] = located(refusal, position, listed_in)
            continue
        batch.positions.append(position)
        batch.ids.append(run_id)
        batch.datas.append(data)
        batch.params.append(params)
        if params.parent_id is not None:
            batch.children[position] = item
    dependencies.check_total(listed_in, dependency_count)
    if batch.refusals and not independent:
        raise _as_one(list(batch.refusals.values()))
    return batch


def located(refusal: Refusal, position: int, listed_in: str = "runs") -> Refusal:
    place = listed_in if listed_in == ONE_CHILD else f"{listed_in}[{position}]"
    if isinstance(refusal, Invalid):
        return refusal.under(place)
    return type(refusal)(f"{place}: {refusal}")


def unlocated(refusal: Refusal, position: int) -> str:
    """What a located refusal says, for a caller who sent no batch."""
    return str(refusal).replace(f"runs[{position}].", "").removeprefix(f"runs[{position}]: ")


def _as_one(refusals: list[Refusal]) -> Refusal:
    if not isinstance(refusals[0], Invalid):
        return refusals[0]
    return Invalid.of([fault for r in refusals if isinstance(r, Invalid) for fault in r.faults])


@lru_cache(maxsize=2_048)
def _cached_params(settings: bytes, principal: Principal) -> InsertParams:
    return _insert_params(NewRun.FromString(settings), principal)


def _insert_params(item: NewRun, principal: Principal) -> InsertParams:
    """Checks an item's settings. A child's params are provisional; see `child_params`."""
    is_child = item.HasField("parent")
    if principal.role == Role.WORKER and not is_child:
        raise PermissionDenied(f"{principal.label} is a worker, and may enqueue only children")
    if cause := limits.wildcard_in(item.queue):
        raise Invalid("queue", cause)
    if item.queue or not is_child:
        principal.check_queue(item.queue or limits.DEFAULT_QUEUE)
    limits.check_name("job_type", item.job_type, required=True)
    options.check(item)
    _check_combinations(item)
    keys.check_may_share(item.rate_limits, principal)
    return _params_of(item, principal, _NEW_SPEC)


def _check_combinations(item: NewRun) -> None:
    if item.on_dependency_failure not in _DEPENDENCY_FAILURES:
        raise Invalid("on_dependency_failure", "must be CANCEL or RUN")
    if item.HasField("parent_limits") and item.HasField("parent"):
        raise Invalid("parent_limits", "cannot be given for a child, which has its root's")
    if item.HasField("run_at") and item.delay_ms:
        raise Invalid("delay_ms", "cannot be given together with run_at")
    if item.concurrency_limit and not item.concurrency_key:
        raise Invalid("concurrency_limit", "needs a concurrency_key")
    if item.ordered and not item.concurrency_key:
        raise Invalid("ordered", "needs a concurrency_key")
    if item.ordered and item.concurrency_limit > 1:
        raise Invalid("ordered", "runs go one at a time, so concurrency_limit must be 1")


def _params_of(item: NewRun, principal: Principal, spec: Spec) -> InsertParams:
    has = item.HasField
    queue = limits.check_ordinary_queue("queue", item.queue or limits.DEFAULT_QUEUE)
    tenant_id = principal.tenant_for(tenant_of(item))
    lane = options.lane_of(item, queue, item.job_type, tenant_id)
    debounce = checked_debounce(item, lane, tenant_id)
    spec = spec._replace(
        binary=has("binary_data"),
        runs_after_failure=item.on_dependency_failure == DEPENDENCY_FAILURE_RUN,
    )
    return options.insert_params(item, lane, tenant_id, spec)._replace(
        run_at=checked_instant("run_at", item.run_at) if has("run_at") else None,
        delay_us=debounce.due_at(0, 0) if debounce else item.delay_ms * MILLISECOND,
        unique_key=scoped_key(item.unique_key, tenant_id, item.job_type),
        parent_id=checked_uuid("parent.run_id", item.parent.run_id) if has("parent") else None,
        debounce=debounce,
        quota_id=principal.quota_id,
    )


def child_params(item: NewRun, principal: Principal, parent: Run, queue: str) -> InsertParams:
    """A checked item's settings with what it inherits from `parent`, which is on `queue`."""
    if not parent.is_held_by(parse_lease_token(item.parent.lease_token)):
        raise FailedPrecondition(f"parent.lease_token: the lease on run {parent.id} is stale")
    if item.HasField("tenant_id") and item.tenant_id != parent.tenant_id:
        raise Invalid("tenant_id", "differs from the parent's, which a child inherits")
    child = NewRun(queue=queue, tenant_id=parent.tenant_id)
    child.MergeFrom(item)
    child.ClearField("actor_json")
    family = Spec.decode(parent.spec)
    inherited = _NEW_SPEC._replace(
        actor_json=family.actor_json,
        tags=family.tags,
        max_children=family.max_children,
        max_depth=family.max_depth,
        event_seq=family.event_seq,
        root_run_id=family.root_run_id or parent.id,
        depth=family.depth + 1,
        is_below_ordered=family.ordered or family.is_below_ordered,
    )
    return _params_of(child, principal, inherited)


def check_room_for_child(parent: Run, children: int) -> None:
    """Refuses one more child of a parent that already has `children`."""
    family = Spec.decode(parent.spec)
    owner = f"job {quoted(parent.job_name)}" if parent.job_name else f"run {parent.id}"
    if parent.cancel_requested:
        raise FailedPrecondition(f"parent: run {parent.id} is being cancelled")
    if family.depth >= family.max_depth:
        raise FailedPrecondition(
            f"parent: parent_limits.max_depth of {owner} is {family.max_depth}, which is reached"
        )
    if children >= family.max_children:
        raise FailedPrecondition(
            f"parent: parent_limits.max_children of {owner} is {family.max_children:,}, "
            "which is reached"
        )
