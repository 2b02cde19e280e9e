"""What a worker declares, and which lanes it may therefore take runs from."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from dueline.v1.worker_pb2 import Worker
from dueline_server.domain import limits, options
from dueline_server.domain.access import Principal
from dueline_server.domain.batches import BatchRule, checked_rule
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.runs import Lane
from dueline_server.domain.task_policies import TaskPolicy, policy_of

DEFAULT_LEASE_MS = 30_000
MIN_LEASE_MS = 1_000
MAX_LEASE_MS = 3_600_000
MAX_DECLARED_NAMES = 1_000


class Profile(NamedTuple):
    """Workers with equal profiles can take the same runs, so they are served together."""

    queues: tuple[str, ...]
    job_types: frozenset[str]
    capacity: int
    region: str
    labels: frozenset[tuple[str, str]]
    sig_hashes: frozenset[tuple[str, str]]
    # Set when its token confines it to one tenant.
    tenant_id: int | None
    # By job type.
    policies: frozenset[tuple[str, TaskPolicy]] = frozenset()
    # The job types that `domain.task_conflicts` keeps from it for now.
    withheld: frozenset[str] = frozenset()
    # The job types that it takes in batches.
    batches: frozenset[tuple[str, BatchRule]] = frozenset()

    @property
    def batch_rules(self) -> Mapping[str, BatchRule]:
        return _by_job_type(self.batches)

    def policy_of(self, job_type: str) -> TaskPolicy:
        policy: TaskPolicy = _by_job_type(self.policies).get(job_type, ())
        return policy

    def is_seen_by(self, principal: Principal) -> bool:
        return all(principal.sees(queue, self.tenant_id) for queue in self.queues)

    def takes_type(self, lane: Lane) -> bool:
        return (
            lane.queue in self.queues
            and (not self.job_types or lane.job_type in self.job_types)
            and (self.tenant_id is None or lane.tenanted)
            and lane.job_type not in self.withheld
        )

    def is_placed_for(self, lane: Lane) -> bool:
        return lane.region in ("", self.region) and self.labels.issuperset(lane.labels)

    def agrees_on_signature(self, lane: Lane) -> bool:
        if not lane.sig_hash:
            return True
        return dict(self.sig_hashes).get(lane.job_type, "") in ("", lane.sig_hash)

    def can_carry(self, lane: Lane) -> bool:
        return lane.weight <= self.capacity

    def serves(self, lane: Lane) -> bool:
        return (
            self.takes_type(lane)
            and self.can_carry(lane)
            and self.is_placed_for(lane)
            and self.agrees_on_signature(lane)
        )


@lru_cache(maxsize=256)
def _by_job_type(pairs: frozenset[tuple[str, Any]]) -> dict[str, Any]:
    return dict(pairs)


class Declaration(NamedTuple):
    worker_id: str
    lease_ms: int
    profile: Profile
    # The job type and module of each task that is named after its function.
    modules: frozenset[tuple[str, str]] = frozenset()


def checked_declaration(worker: Worker, principal: Principal) -> Declaration:
    limits.check_size("worker", worker.SerializeToString())
    limits.check_count("worker.queues", worker.queues, MAX_DECLARED_NAMES)
    limits.check_count("worker.job_types", worker.job_types, MAX_DECLARED_NAMES)
    queues = tuple(dict.fromkeys(worker.queues)) or (limits.DEFAULT_QUEUE,)
    for queue in queues:
        principal.check_queue(limits.check_name("worker.queues", queue, required=True))
    limits.check_count("worker.tasks", worker.tasks, MAX_DECLARED_NAMES)
    policies, modules, batches = [], [], []
    for job_type, task in worker.tasks.items():
        limits.check_name("worker.tasks", job_type, required=True)
        try:
            options.check(task)
            if policy := policy_of(task):
                policies.append((job_type, policy))
            if rule := checked_rule(task):
                batches.append((job_type, rule))
            if module := limits.check_name("module", task.module):
                modules.append((job_type, module))
        except Invalid as invalid:
            raise invalid.under(f"worker.tasks[{quoted(job_type)}]") from None
    profile = Profile(
        queues=queues,
        job_types=frozenset(
            limits.check_name("worker.job_types", name, required=True) for name in worker.job_types
        ),
        capacity=limits.check_range("worker.capacity", worker.capacity or 1, 1),
        region=limits.check_name("worker.region", worker.region),
        labels=frozenset(limits.check_labels("worker.labels", worker.labels)),
        sig_hashes=frozenset(
            limits.check_labels(
                "worker.script_sig_hashes", worker.script_sig_hashes, MAX_DECLARED_NAMES
            )
        ),
        tenant_id=principal.tenant_id,
        policies=frozenset(policies),
        batches=frozenset(batches),
    )
    lease_ms = worker.lease_ms or DEFAULT_LEASE_MS
    return Declaration(
        limits.check_name("worker.worker_id", worker.worker_id),
        limits.check_range("worker.lease_ms", lease_ms, MIN_LEASE_MS, MAX_LEASE_MS),
        profile,
        frozenset(modules),
    )


class WorkerRecord(NamedTuple):
    """A worker as some server last saw it."""

    key: str
    declaration: Declaration
    last_seen_at: int
    connected: bool
    load: int
    # It takes no more runs: because it said so, or because it is unresponsive.
    draining: bool
    unresponsive: bool = False
    # When its stream opened. None for a worker that polls.
    connected_at: int | None = None
