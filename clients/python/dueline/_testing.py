"""The body of `dueline.testing`, kept apart so that its imports are not importable from there."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from dueline._client.new_run import NewRun, set_data
from dueline._errors import DuelineError, InvalidArgumentError
from dueline._fields import build, enum_word
from dueline._handler import Handler, Task
from dueline._ids import new_id
from dueline._json import encode_exactly
from dueline._testing_workflows import ChildResults, ChildToRun, Events, Signals, WorkflowRecorder
from dueline._worker.adapters import Adapter
from dueline._worker.attempt import Attempt, current_attempt
from dueline._worker.invoker import Invoker
from dueline._worker.results import (
    Cancelled,
    DataMismatch,
    PermanentFailure,
    Suspended,
    TryResult,
    error_result,
)
from dueline._worker.server_calls import DirectLink
from dueline.v1 import payload_pb2, status_pb2, worker_pb2, workflow_pb2
from dueline.v1.workflow_pb2 import STEP_STATE_STARTED

# A handler that waits in an endless loop must still come back to its test.
_MAX_RESUMPTIONS = 1_000
# Each replay goes through all earlier steps, so a long loop is replayed only at its start.
_MAX_REPLAYED_STEPS = 200
_MAX_DEPTH = 100
# A child with any other outcome has failed.
_FINAL_STATES = {
    "succeeded": status_pb2.JOB_STATE_SUCCEEDED,
    "cancelled": status_pb2.JOB_STATE_CANCELLED,
}


@dataclass
class Trial:
    """What a worker would have reported in the end, and what the handler did on the way."""

    outcome: str = ""
    """One of "succeeded", "failed", "failed_permanently", "released", "cancelled", "suspended"."""
    result: Any = None
    """What a successful handler returned, after a round trip through JSON; or a raw one's text."""
    info: str = ""
    """The text that would be stored."""
    error: BaseException | None = None
    """What the handler raised."""
    delay_ms: int | None = None
    """The delay of a `Snooze`, or the `retry_in` of a `Failure`."""
    checkpoints: list[bytes] = field(default_factory=list)
    children: list[NewRun] = field(default_factory=list)
    child_trials: list["Trial"] = field(default_factory=list)
    """The trial of each child that `tasks` let it run, in the order in which they ran."""
    steps: list[workflow_pb2.Step] = field(default_factory=list)
    """Its steps and waits, in the order stored."""
    waited: timedelta = timedelta()
    """How long its timers, and its signals and events that never came, would have taken."""
    log: str = ""
    """What it gave to `ctx.log`, as it would be stored."""
    progress: status_pb2.Progress | None = None
    """What it last gave to `ctx.progress`."""


def call_handler(handler: Callable[..., Any], data: Any = None, **payload: Any) -> Trial:
    """Runs one try of a handler, plain or async, as a worker would.

    `data` is as for `enqueue`. Keywords set fields of the payload, such as `id`, `attempts`,
    `tenant_id` and `checkpoint`. `actor` takes a JSON value, `state` is `ctx.state`, and with
    `cancelled=True` the handler finds that it has been told to stop. A function that is neither a
    `Handler` nor a `Task` is called as a raw one.

    A wait takes no time: the handler is called again from the top, up to 1,000 times. It is also
    called again after each of its first 200 steps, so that code which wrongly runs outside a step
    shows.

    Keyword Args:
        tasks: Children of these types are run too, with their retries and their own children.
            Those from `ctx.enqueue` run once the handler has ended.
        cancel_at: The run is cancelled in the wait, or just after the step, of this name. Then, as
            when it fails for good, its steps are undone.
        replay: False calls the handler again only after waits.
        signals: Data by name, or (name, data) pairs. A wait for which none is left times out.
        events: (name, key, data) triples, in the order published. They come after the signals.
        child_results: For each name given to `wait_for_children`, a list of results; or a function
            from a child's `NewRun` to its result. An exception stands for a child that failed.
        dependencies: The results that `ctx.dependencies()` has, in the same way.
    """
    return asyncio.run(call_handler_async(handler, data, **payload))


async def call_handler_async(
    handler: Callable[..., Any], data: Any = None, **payload: Any
) -> Trial:
    """`call_handler` for async tests."""
    tasks = list(payload.pop("tasks", ()))
    for each in tasks:
        if not isinstance(each, Handler):
            raise InvalidArgumentError(f"tasks: {each!r} is not a task; decorate it with @task")
    signals = payload.pop("signals", {})
    setting = _Setting(
        tasks={each.name: each for each in tasks},
        state=payload.pop("state", None),
        replay=payload.pop("replay", True),
        cancel_at=payload.pop("cancel_at", None),
        signals=list(signals.items() if isinstance(signals, Mapping) else signals),
        events=list(payload.pop("events", ())),
        child_results=payload.pop("child_results", {}),
    )
    cancelled, dependencies = payload.pop("cancelled", False), payload.pop("dependencies", ())
    run = _run_for(getattr(handler, "name", "raw"), data, payload)
    adapter = handler._adapter if isinstance(handler, Handler) else Adapter(handler)
    return await _run_trial(setting, adapter, run, dependencies, cancelled=cancelled)


@dataclass(frozen=True)
class _Setting:
    """What a handler and all the runs below it have in common."""

    tasks: Mapping[str, Handler[..., Any]]
    state: Any
    replay: bool
    cancel_at: str | None
    signals: Signals
    events: Events
    child_results: ChildResults


async def _run_trial(
    setting: _Setting,
    adapter: Adapter,
    run: payload_pb2.JobPayload,
    dependencies: Sequence[Any],
    *,
    cancelled: bool = False,
    depth: int = 0,
) -> Trial:
    """A child, whose `depth` is above 0, is also retried, since its parent sees only its end."""
    trial = Trial()
    recorder = _Recorder(trial, run, setting, dependencies)
    link = DirectLink(recorder)
    invoker = Invoker(link, link)
    invoker.state = setting.state
    resumptions = 0
    while resumptions <= _MAX_RESUMPTIONS:
        replays = setting.replay and len(recorder.steps) < _MAX_REPLAYED_STEPS
        attempt = recorder.next_attempt(suspends_after_step=replays or bool(setting.cancel_at))
        if cancelled:
            attempt.stop("cancelled")
        result = await _recorded_try(trial, invoker, adapter, attempt)
        is_cancel_due = not depth and any(key.name == setting.cancel_at for key in recorder.steps)
        if cancelled or is_cancel_due:
            cancelled = True
            break
        if result.outcome == status_pb2.OUTCOME_SUSPENDED:
            resumptions += recorder.is_waiting
            recorder.waited += await _run_children(setting, trial, run, recorder.awaited, depth)
        elif depth and _prepare_retry(run, result, trial):
            resumptions += 1
        else:
            await _run_children(setting, trial, run, recorder.enqueued, depth)
            break
    must_undo = (cancelled or _has_failed_for_good(run, result)) and recorder.has_steps_to_undo
    if must_undo and (failure := await _undo(trial, recorder, invoker, adapter)):
        result, cancelled = failure, False
    trial.steps = [each for each in recorder.steps.values() if each.state != STEP_STATE_STARTED]
    trial.waited = recorder.waited
    outcome, trial.info, trial.delay_ms = result.outcome, result.info, result.delay_ms
    if outcome == status_pb2.OUTCOME_SUCCEEDED and not run.undoing:
        trial.result = adapter.load_result(trial.info)
    elif cancelled:
        outcome = status_pb2.OUTCOME_CANCELLED
    trial.outcome = enum_word(status_pb2.Outcome.DESCRIPTOR, outcome)
    return trial


async def _recorded_try(
    trial: Trial, invoker: Invoker, adapter: Adapter, attempt: Attempt
) -> TryResult:
    result, trial.error = await _one_try(invoker, adapter, attempt)
    if attempt.output and (output := attempt.output.close()):
        trial.log += output.log.decode(errors="replace")
        trial.progress = output.progress if output.HasField("progress") else trial.progress
    return result


def _has_failed_for_good(run: payload_pb2.JobPayload, result: TryResult) -> bool:
    if result.outcome == status_pb2.OUTCOME_FAILED:
        return run.attempts >= run.max_retries
    return result.outcome == status_pb2.OUTCOME_FAILED_PERMANENTLY


async def _undo(
    trial: Trial, recorder: WorkflowRecorder, invoker: Invoker, adapter: Adapter
) -> TryResult | None:
    """Runs the try that undoes the steps. Returns its failure if it leaves any of them."""
    earlier_error, recorder.run.undoing, recorder.run.attempts = trial.error, True, 0
    result = await _recorded_try(trial, invoker, adapter, recorder.next_attempt())
    if not recorder.has_steps_to_undo:
        trial.error = earlier_error
        return None
    if result.outcome in (status_pb2.OUTCOME_SUCCEEDED, status_pb2.OUTCOME_SUSPENDED):
        trial.error = PermanentFailure("the replay did not reach a step that is to be undone")
        return error_result(trial.error)
    return result


def _prepare_retry(run: payload_pb2.JobPayload, result: TryResult, trial: Trial) -> bool:
    """Returns whether the server would give the run another try."""
    if result.outcome == status_pb2.OUTCOME_FAILED and run.attempts < run.max_retries:
        run.attempts += 1
    elif result.outcome != status_pb2.OUTCOME_RELEASED or isinstance(trial.error, DataMismatch):
        return False
    run.checkpoint = trial.checkpoints[-1] if trial.checkpoints else run.checkpoint
    return True


async def _run_children(
    setting: _Setting,
    trial: Trial,
    parent: payload_pb2.JobPayload,
    children: list[ChildToRun],
    depth: int,
) -> timedelta:
    """Empties the list. Returns how long the children would have waited, running side by side."""
    if children and depth == _MAX_DEPTH:
        raise InvalidArgumentError(
            f"tasks: {parent.job_type!r} still adds children {_MAX_DEPTH} levels down; leave a "
            "task that adds itself without end out of `tasks`"
        )
    ended_after: defaultdict[str, timedelta] = defaultdict(timedelta)
    while children:
        child = children.pop(0)
        child_trial = await _run_child(setting, parent, child, depth + 1)
        trial.child_trials.append(child_trial)
        child.outcome.info = child_trial.info
        child.outcome.state = _FINAL_STATES.get(child_trial.outcome, status_pb2.JOB_STATE_FAILED)
        start = max((ended_after[each.run_id] for each in child.after), default=timedelta())
        ended_after[child.outcome.run_id] = start + child_trial.waited
    return max(ended_after.values(), default=timedelta())


async def _run_child(
    setting: _Setting, parent: payload_pb2.JobPayload, child: ChildToRun, depth: int
) -> Trial:
    message, task = child.message, setting.tasks[child.message.job_type]
    runs_anyway = message.on_dependency_failure == payload_pb2.DEPENDENCY_FAILURE_RUN
    if not runs_anyway and any(d.state != status_pb2.JOB_STATE_SUCCEEDED for d in child.after):
        return Trial(outcome="cancelled")
    fields = {"id": child.outcome.run_id, "queue": message.queue or parent.queue}
    run = _run_for(task.name, message.binary_data or message.data, fields)
    run.actor_json = parent.actor_json
    if parent.HasField("tenant_id"):
        run.tenant_id = parent.tenant_id
    declared = [task._declaration().retry_policy] if isinstance(task, Task) else []
    for policy in (*declared, message.retry_policy):
        if policy.HasField("max_retries"):
            run.max_retries = policy.max_retries
    return await _run_trial(setting, task._adapter, run, child.after, depth=depth)


async def _one_try(
    invoker: Invoker, adapter: Adapter, attempt: Attempt
) -> tuple[TryResult, BaseException | None]:
    token = current_attempt.set(attempt)
    try:
        if adapter.is_async:
            return await invoker.call_async(adapter, attempt), None
        return await asyncio.to_thread(invoker.call_plain, adapter, attempt), None
    except (Exception, Cancelled, Suspended, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        explained = adapter.explain(error)
        return error_result(explained), explained
    finally:
        current_attempt.reset(token)


def _is_being_cancelled() -> bool:
    """Tells the test's own cancellation from one that escaped a part of the handler."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _run_for(job_type: str, data: Any, overrides: dict[str, Any]) -> payload_pb2.JobPayload:
    now = datetime.now(UTC)
    defaults = {
        "id": new_id(),
        "job_type": job_type,
        "queue": "default",
        "max_retries": 3,
        "weight": 1,
        "created_at": now,
        "available_at": now,
        "reserved_at": now,
        "actor_json": encode_exactly(overrides.pop("actor", None), "actor"),
    }
    run = build(payload_pb2.JobPayload, **(defaults | overrides))
    set_data(run, data)
    return run


class _Recorder(WorkflowRecorder):
    """Stands in for a client, and notes in the trial what would have been sent."""

    def __init__(
        self,
        trial: Trial,
        run: payload_pb2.JobPayload,
        setting: _Setting,
        dependencies: Sequence[Any],
    ) -> None:
        super().__init__(
            run, setting.signals, setting.child_results, dependencies, setting.events, setting.tasks
        )
        self.children = trial.children
        self._trial = trial

    async def _wait_for_run(
        self, run_id: str, timeout: float | None, on_slow_start: object
    ) -> status_pb2.JobStatus:
        raise DuelineError("a run enqueued under dueline.testing is only recorded")

    async def _heartbeat(self, leases: list[worker_pb2.Lease]) -> list[worker_pb2.LeaseStatus]:
        self._trial.checkpoints += [lease.checkpoint for lease in leases]
        return [worker_pb2.LeaseStatus(held=True) for _ in leases]
