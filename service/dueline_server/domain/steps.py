"""What a run remembers between tries: its steps, its waits and the signals sent to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dueline.v1 import service_pb2 as pb
from dueline.v1 import workflow_pb2
from dueline_server.domain import limits, options, tries
from dueline_server.domain.errors import FailedPrecondition, Invalid
from dueline_server.domain.ids import checked_uuid, parse_lease_token
from dueline_server.domain.runs import Run
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import MILLISECOND, checked_instant

FUNCTION = workflow_pb2.STEP_KIND_FUNCTION
TIMER = workflow_pb2.STEP_KIND_TIMER
SIGNAL = workflow_pb2.STEP_KIND_SIGNAL
CHILDREN = workflow_pb2.STEP_KIND_CHILDREN
EVENT = workflow_pb2.STEP_KIND_EVENT
ANY = workflow_pb2.STEP_KIND_ANY
# These waits name what they are for apart from their own name. See `store.events.listeners`.
LISTENING_KINDS = (EVENT, ANY)
UNDO = workflow_pb2.STEP_KIND_UNDO
FUNCTION_KINDS = (FUNCTION, UNDO)

WAITING = workflow_pb2.STEP_STATE_WAITING
SUCCEEDED = workflow_pb2.STEP_STATE_SUCCEEDED
FAILED = workflow_pb2.STEP_STATE_FAILED
STARTED = workflow_pb2.STEP_STATE_STARTED
CANCELLED = workflow_pb2.STEP_STATE_CANCELLED

MAX_VALUE_BYTES = 256 * limits.KIB
# A run may have this many steps, with this many bytes of values; and the same again of signals.
MAX_PER_RUN = 10_000
MAX_BYTES_PER_RUN = 32 * limits.MIB

NULL = b"null"

_STATE_OF_OUTCOME = {
    tries.SUCCEEDED: SUCCEEDED,
    tries.FAILED: FAILED,
    tries.FAILED_PERMANENTLY: FAILED,
    tries.CANCELLED: CANCELLED,
}


class StepKey(NamedTuple):
    kind: workflow_pb2.StepKind.ValueType
    name: str
    number: int
    item: str = ""


class Step(NamedTuple):
    """A step or a wait. The fields are those of the message of this name."""

    # Its place among the run's steps, from 1.
    position: int
    kind: workflow_pb2.StepKind.ValueType
    name: str
    number: int
    item: str
    state: workflow_pb2.StepState.ValueType
    created_at: int
    started_at: int | None = None
    finished_at: int | None = None
    deadline_at: int | None = None
    child_count: int = 0
    value: bytes = NULL
    # A worker that gives neither of these two is taken to make one call at a time.
    finish_order: int | None = None
    started_after: int | None = None
    arguments: bytes | None = None
    has_undo: int | None = None

    @property
    def key(self) -> StepKey:
        return StepKey(self.kind, self.name, self.number, self.item)

    @property
    def undos_owed(self) -> int:
        """What it adds to its run's count of the steps that are to be undone."""
        if self.kind == UNDO:
            return -(self.state == SUCCEEDED)
        return int(bool(self.has_undo) and self.state != FAILED)

    @property
    def size(self) -> int:
        """The bytes that it counts towards its run's limit."""
        return (0 if self.value == NULL else len(self.value)) + len(self.arguments or b"")


class StepCall(NamedTuple):
    """The try that calls, the step that it means, and how the handler came to it."""

    run_id: str
    lease_token: int
    key: StepKey
    finish_order: int | None
    started_after: int | None
    arguments: bytes | None
    keep_attempts: bool

    def new_step(self, position: int, state: workflow_pb2.StepState.ValueType, now: int) -> Step:
        return Step(
            position,
            *self.key,
            state,
            created_at=now,
            started_after=self.started_after,
            arguments=self.arguments,
        )


class StepResult(NamedTuple):
    # None if the step has only started.
    outcome: tries.Outcome | None
    value: bytes
    duration_us: int
    has_undo: bool = False
    # The fields of its own retry policy.
    retries: Mapping[str, Any] | None = None
    # How long its try has from now on, where 0 means no limit. None leaves that as it is.
    try_timeout_ms: int | None = None


class Deadline(NamedTuple):
    # None: `delay_us` after the moment that the wait is stored.
    at: int | None
    delay_us: int = 0

    def instant(self, now: int) -> int:
        return now + self.delay_us if self.at is None else self.at


class NewSignal(NamedTuple):
    name: str
    signal_id: str | None
    data: bytes


def checked_key(
    kind: workflow_pb2.StepKind.ValueType, name: str, number: int, item: str, prefix: str = ""
) -> StepKey:
    return StepKey(
        kind,
        limits.check_name(f"{prefix}name", name, required=True),
        limits.check_range(f"{prefix}number", number or 1, 1),
        limits.check_name(f"{prefix}item", item),
    )


def checked_call(request: pb.StoreStepRequest | pb.StartWaitRequest) -> StepCall:
    kind = FUNCTION
    if isinstance(request, pb.StartWaitRequest):
        kind = request.kind
        if kind not in (TIMER, SIGNAL, CHILDREN, *LISTENING_KINDS):
            raise Invalid("kind", "must be TIMER, SIGNAL, CHILDREN, EVENT or ANY")
    elif request.is_undo:
        kind = UNDO
    started_after = limits.check_range("started_after", request.started_after, 0)
    arguments = request.arguments_json
    return StepCall(
        run_id=checked_uuid("run_id", request.run_id),
        lease_token=parse_lease_token(request.lease_token),
        key=checked_key(kind, request.name, request.number, request.item),
        finish_order=limits.check_range("finish_order", request.finish_order, 0) or None,
        started_after=started_after if request.HasField("started_after") else None,
        arguments=checked_value("arguments_json", arguments) if arguments else None,
        keep_attempts=request.keep_attempts,
    )


def checked_result(request: pb.StoreStepRequest) -> StepResult:
    result = _checked_outcome(request)
    has_timeout = request.HasField("try_timeout_ms")
    if not (request.has_undo or has_timeout or request.HasField("retry_policy")):
        return result
    options.check(request)
    retries = {field.name: value for field, value in request.retry_policy.ListFields()}
    timeout_ms = limits.check_range("try_timeout_ms", request.try_timeout_ms, 0, limits.ONE_DAY_MS)
    return result._replace(
        has_undo=request.has_undo and not request.is_undo,
        retries=retries,
        try_timeout_ms=timeout_ms if has_timeout else None,
    )


def _checked_outcome(request: pb.StoreStepRequest) -> StepResult:
    duration_ms = limits.check_range("duration_ms", request.duration_ms, 0, limits.MAX_DELAY_MS)
    if request.is_start:
        if request.outcome or request.value_json:
            raise Invalid("is_start", "cannot be given together with outcome or value_json")
        return StepResult(None, NULL, duration_ms * MILLISECOND)
    if request.outcome not in _STATE_OF_OUTCOME:
        raise Invalid("outcome", "must be SUCCEEDED, FAILED, FAILED_PERMANENTLY or CANCELLED")
    value = checked_value("value_json", request.value_json)
    return StepResult(request.outcome, value, duration_ms * MILLISECOND)


def checked_deadline(request: pb.StartWaitRequest) -> Deadline | None:
    given = request.WhichOneof("deadline")
    if request.kind != CHILDREN and request.children:
        raise Invalid("children", "can be given only for a wait of the kind CHILDREN")
    if given is None:
        return None
    if request.kind == CHILDREN:
        raise Invalid(given, "cannot be given for a wait of the kind CHILDREN")
    if given == "deadline_at":
        return Deadline(checked_instant(given, request.deadline_at))
    delay_ms = limits.check_range(given, request.delay_ms, 0, limits.MAX_DELAY_MS)
    return Deadline(None, delay_ms * MILLISECOND)


def checked_signal(request: pb.SignalRunRequest) -> NewSignal:
    return NewSignal(
        limits.check_name("name", request.name, required=True),
        limits.check_name("signal_id", request.signal_id) or None,
        checked_value("data_json", request.data_json),
    )


def checked_value(field: str, text: str) -> bytes:
    return limits.check_json(field, text, MAX_VALUE_BYTES).encode() if text else NULL


def after_result(
    run: Run, stored: Step | None, position: int, call: StepCall, result: StepResult, now: int
) -> Step | None:
    """The step as it must be stored, which is `stored` if nothing changes.

    A failure that a retry may mend is no outcome yet, since the handler must not get to act on it.
    """
    if stored and stored.state == CANCELLED and stored.has_undo and run.undo_goal:
        # It is run again, to learn its outcome.
        stored = stored._replace(state=STARTED, finished_at=None, finish_order=None)
    if stored and stored.state != STARTED:
        # The handler gave up on the call while its outcome was on the way here.
        was_unseen = stored.finish_order == call.finish_order and result.outcome == tries.CANCELLED
        return stored._replace(state=CANCELLED, value=result.value) if was_unseen else stored
    step, started_at = stored or call.new_step(position, STARTED, now), now - result.duration_us
    if result.has_undo:
        step = step._replace(has_undo=1)
    if result.outcome is None:
        return step._replace(started_at=started_at)
    if result.outcome == tries.FAILED and run.attempts < run.current_retries.max_retries:
        return step._replace(started_at=started_at) if step.arguments else stored
    state = _STATE_OF_OUTCOME[result.outcome]
    # A step that started with no arguments takes those of its outcome, which describe its value.
    known = step.arguments or call.arguments
    return ended(step, state, call, now, started_at=started_at, value=result.value, arguments=known)


def check_allowed(run: Run, key: StepKey, stored: Step | None) -> None:
    """A run that is undoing stores only its undos and the steps that they wait for."""
    if key.kind == UNDO and not run.undo_goal:
        raise FailedPrecondition(f"is_undo: run {run.id} is not undoing its steps")
    if run.undo_goal and key.kind != UNDO and not (stored and stored.has_undo):
        raise FailedPrecondition(f"run_id: {run.id} is undoing its steps, and starts no other")


def with_policy_of(run: Run, result: StepResult, now: int) -> Run:
    """Gives the current try the retry policy and the timeout of the step that is being stored."""
    if result.try_timeout_ms is not None:
        elapsed_ms = (now - (run.started_at or now)) // MILLISECOND - (run.extra_ms or 0)
        timeout_ms = result.try_timeout_ms and max(elapsed_ms + result.try_timeout_ms, 1)
        run = run._replace(try_timeout_ms=timeout_ms)
    if result.retries and result.outcome in (None, tries.FAILED):
        retries = Spec.decode(run.spec).retries._replace(**result.retries)
        return run._replace(step_retries=Spec(retries).encode())
    is_over = result.retries or result.outcome == tries.FAILED
    return run._replace(step_retries=None) if run.step_retries and is_over else run


def is_as_sent(step: Step, call: StepCall, result: StepResult) -> bool:
    """Whether the stored step is the success that this call describes."""
    sent = result.value, call.finish_order, call.started_after
    return step.state == SUCCEEDED and (step.value, step.finish_order, step.started_after) == sent


def ended(
    step: Step, state: workflow_pb2.StepState.ValueType, call: StepCall, now: int, **changes: Any
) -> Step:
    # A step that version 0.1 began keeps its lack of `started_after`, which marks its run.
    started_after = None if step.started_after is None else call.started_after
    return step._replace(
        state=state,
        finished_at=now,
        finish_order=call.finish_order,
        started_after=started_after,
        **changes,
    )


def after_storing(run: Run, before: Step | None, step: Step, call: StepCall) -> Run:
    """Counts the step. If the run has got further, what follows has its whole retry policy."""
    if (run.attempts or run.redeliveries) and step.state != STARTED and not call.keep_attempts:
        run = run._replace(attempts=0, redeliveries=0)
    if step.state == FAILED:
        run = run._replace(failed_step=step.position, step_retries=None)
    if step.has_undo or step.kind == UNDO:
        owed = run.undos_owed + step.undos_owed - (before.undos_owed if before else 0)
        run = run._replace(undos_owed=max(owed, 0))
    # A step that ends beside a wait leaves the run waiting.
    if step.kind not in FUNCTION_KINDS:
        run = run._replace(waits_on=step.position if step.state == WAITING else None)
    count = run.step_count + (before is None)
    size = run.step_bytes + step.size - (before.size if before else 0)
    check_room(run, "steps", count, size)
    return run._replace(step_count=count, step_bytes=size)


def check_room(run: Run, what: str, count: int, size: int) -> None:
    """Takes how many steps or signals the run would have, and their bytes."""
    if count > MAX_PER_RUN:
        raise FailedPrecondition(f"run_id: {run.id} has {MAX_PER_RUN:,} {what}, which is the limit")
    if size > MAX_BYTES_PER_RUN:
        raise FailedPrecondition(
            f"run_id: the {what} of {run.id} would hold {size:,} bytes; "
            f"the limit is {limits.size_in_words(MAX_BYTES_PER_RUN)}"
        )
