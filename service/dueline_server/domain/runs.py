"""The records of a run: before it is stored, as it is stored, and when it ends."""

import json
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from dueline.v1 import status_pb2
from dueline_server.domain.ids import digest
from dueline_server.domain.retries import Retries
from dueline_server.domain.spec import Spec, Tags

# The limit of a slot that has none.
UNLIMITED = 2**31 - 1


class Phase(IntEnum):
    """A run's state, with pending split by what it waits for. The numbers are stored."""

    WAITING = -1  # waits for what its `WaitReason` names
    SCHEDULED = 0  # waits for its time
    BLOCKED = 1  # due; waits for the limit or the pause that `blocked_by` names
    READY = 2  # due, and holds its limits if it has any; waits for a worker
    RUNNING = 3
    SUCCEEDED = 4
    FAILED = 5
    CANCELLED = 6


class WaitReason(IntEnum):
    """Why a run is in the phase WAITING. The numbers are stored."""

    # The runs in its `after` have not all ended.
    DEPENDENCIES = 1
    # Its handler is suspended in the step at `waits_on`. It stays here if that waits for children;
    # a wait with a deadline is scheduled for it.
    STEP = 2
    # The earlier run of its debounce key has not finished.
    DEBOUNCE = 3
    # It has missed its start deadline, and the expirer will cancel it.
    TOO_LATE = 4


STATE_OF_PHASE: dict[int, status_pb2.JobState.ValueType] = {
    Phase.WAITING: status_pb2.JOB_STATE_PENDING,
    Phase.SCHEDULED: status_pb2.JOB_STATE_PENDING,
    Phase.BLOCKED: status_pb2.JOB_STATE_PENDING,
    Phase.READY: status_pb2.JOB_STATE_PENDING,
    Phase.RUNNING: status_pb2.JOB_STATE_RUNNING,
    Phase.SUCCEEDED: status_pb2.JOB_STATE_SUCCEEDED,
    Phase.FAILED: status_pb2.JOB_STATE_FAILED,
    Phase.CANCELLED: status_pb2.JOB_STATE_CANCELLED,
}


class CancelCause(IntEnum):
    """Why a run was cancelled. The numbers are stored."""

    REQUESTED = 1
    PARENT = 2
    DEPENDENCY = 3
    EXPIRED = 4


class Lane(NamedTuple):
    """Everything that decides which workers may take a run.

    Runs share a lane, so matching is done per lane and runs that nobody serves are never read.
    """

    queue: str
    job_type: str
    region: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    sig_hash: str = ""
    weight: int = 1
    # Its runs belong to tenants, rather than to system scope.
    tenanted: bool = False
    # Its runs have been lost twice, so they may be what kills their workers.
    suspect: bool = False

    @property
    def id(self) -> int:
        return _lane_id(self)


@lru_cache(maxsize=4_096)
def _lane_id(lane: Lane) -> int:
    # A hash, so that every server knows a lane's id without asking the database.
    return int.from_bytes(digest(json.dumps(lane))) >> 1


class LimitKind(IntEnum):
    """The numbers are stored. `domain.keys` says when the units of each kind come back."""

    # A concurrency key, or a job's slot.
    CONCURRENCY = 1
    ORDERED = 2
    RATE = 3
    PAUSE = 4


class Limit(NamedTuple):
    name: str
    kind: int
    capacity: int
    per_ms: int = 0
    # The name of the pause that would stop it.
    pause: str | None = None


class Debounce(NamedTuple):
    # Scoped to its tenant, queue and type.
    key: str
    wait_us: int
    # 0: no bound.
    max_wait_us: int

    def due_at(self, now: int, first_enqueued_at: int) -> int:
        due_at = now + self.wait_us
        return min(due_at, first_enqueued_at + self.max_wait_us) if self.max_wait_us else due_at


class InsertParams(NamedTuple):
    """A run about to be stored, but for its id and data. The runs of a batch often share one."""

    lane: Lane
    spec: bytes
    priority: int = 0
    # None: `delay_us` after the moment it is stored.
    run_at: int | None = None
    delay_us: int = 0
    timeout_ms: int = 0
    tenant_id: int | None = None
    unique_key: str | None = None
    slot_key: str | None = None
    concurrency_key: str | None = None
    # The limits that storing it defines.
    limits: tuple[Limit, ...] = ()
    parent_id: str | None = None
    root_id: str | None = None
    dependency_count: int = 0
    job_name: str | None = None
    scheduled_for: int | None = None
    # Made by the ticker, and so counted by the overlap policy.
    from_tick: bool = False
    debounce: Debounce | None = None
    start_within_ms: int = 0
    wait_reason: WaitReason | None = None
    # As in the spec.
    tags: Tags = ()
    # The quota of the token that enqueued it, if that has one.
    quota_id: int | None = None


class Run(NamedTuple):
    """A stored run, without its data and checkpoint."""

    seq: int
    id: str
    lane_id: int
    phase: int
    # A `WaitReason`, exactly when the phase is WAITING.
    wait_reason: int | None
    priority: int
    run_at: int
    orig_run_at: int
    added_at: int
    spec: bytes
    timeout_ms: int
    tenant_id: int | None
    job_name: str | None
    scheduled_for: int | None
    parent_id: str | None
    # The first limit that it takes: its job's slot, its concurrency key or its fastest rate.
    slot_key: str | None
    concurrency_key: str | None
    # The limit or pause that it has yet to pass. None once it holds all that its next try needs.
    blocked_by: str | None
    # Its next try resumes from a wait, and so pays no rate.
    is_resuming: int
    unique_key: str | None
    attempts: int
    redeliveries: int
    children: int
    # Every ended try but a success, which stays in the columns below.
    tries: bytes | None
    worker_id: str | None
    lease_token: int | None
    started_at: int | None
    lease_ms: int | None
    expires_at: int | None
    # Added to the timeout of the current try, if that was sent ahead. If such a try is lost or
    # handed back it stays, and the next try is not sent ahead.
    extra_ms: int | None
    # Its worker has been asked to stop. Without a cause, the cancel has since been withdrawn.
    cancel_requested: int
    # A run that succeeded in spite of a cancel has one too, as has a failure cancelled afterwards.
    cancel_cause: int | None
    finished_at: int | None
    info: bytes | None
    debounce_key: str | None
    # Only until its first try starts.
    start_deadline_at: int | None
    # As `domain.try_output` encodes it. Only `rows.load` reads it.
    progress: bytes | None
    # Some run waits, or has waited, for this one.
    awaited: int
    dependency_count: int
    step_count: int
    step_bytes: int
    # The position of the last step that failed, until a retry has dealt with it.
    failed_step: int | None
    # The position of the wait that it is suspended in, or that its try has just begun.
    waits_on: int | None
    # It has been suspended, and so holds its job's slot until it finishes.
    keeps_slot: int
    # When a worker first said that its data does not fit, if no handler has taken the data since.
    mismatch_since: int | None
    # See `domain.undoing`. The goal is the phase in which it is to end.
    undos_owed: int
    undo_goal: int | None
    # A step in flight has replaced the current try's timeout, or its retry policy (as a `Spec`).
    try_timeout_ms: int | None
    step_retries: bytes | None
    # Version 0.1 started it, so its steps and children are matched as they were then.
    is_legacy: int | None
    # The name of the signal that it is asleep for. Only `rows.load` reads it.
    awaited_signal: str | None

    @property
    def has_started(self) -> bool:
        return self.started_at is not None

    @property
    def is_given_up(self) -> bool:
        """Whether it was cancelled after it had failed, and a retry would do more than undo."""
        return self.phase == Phase.FAILED and self.cancel_cause is not None and not self.undo_goal

    @property
    def is_undone(self) -> bool:
        return self.undo_goal is not None and not self.undos_owed

    @property
    def current_timeout_ms(self) -> int:
        """Counted from the start of the current try. 0 means none."""
        return self.timeout_ms if self.try_timeout_ms is None else self.try_timeout_ms

    @property
    def current_retries(self) -> Retries:
        return Spec.decode(self.step_retries or self.spec).retries

    @property
    def is_pending(self) -> bool:
        return self.phase < Phase.RUNNING

    @property
    def is_finished(self) -> bool:
        return self.phase > Phase.RUNNING

    def is_held_by(self, lease_token: int) -> bool:
        return self.phase == Phase.RUNNING and self.lease_token == lease_token


class FinishedRun(NamedTuple):
    """The event of a run's end, whichever way it came.

    A run is plain if none of its last four fields is set. No reaction has a use for a plain run,
    and its success makes no event: see `store.runs.finish`.
    """

    id: str
    seq: int
    phase: int
    cancel_cause: int | None
    lane_id: int
    slot_key: str | None
    job_name: str | None
    debounce_key: str | None
    awaited: int


class RunScope(NamedTuple):
    """What decides who may see a run."""

    queue: str
    tenant_id: int | None
