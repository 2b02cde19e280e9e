"""Stands in for the server's side of steps and waits, for `dueline.testing`."""

import copy
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from dueline import _json
from dueline._client.handles import json_or_text
from dueline._client.new_run import NewRun
from dueline._errors import InvalidArgumentError
from dueline._events import EventKey, key_text
from dueline._ids import new_id
from dueline._series import Arguments, Series, arguments_in, children_differ
from dueline._worker.attempt import Attempt
from dueline._worker.results import error_result
from dueline._worker.workflow.history import History
from dueline._worker.workflow.ledger import Ledger
from dueline._worker.workflow.naming import StepKey
from dueline.v1 import payload_pb2, status_pb2
from dueline.v1 import service_pb2 as pb
from dueline.v1.workflow_pb2 import (
    STEP_KIND_ANY,
    STEP_KIND_CHILDREN,
    STEP_KIND_FUNCTION,
    STEP_KIND_SIGNAL,
    STEP_KIND_TIMER,
    STEP_KIND_UNDO,
    STEP_STATE_CANCELLED,
    STEP_STATE_FAILED,
    STEP_STATE_STARTED,
    STEP_STATE_SUCCEEDED,
    STEP_STATE_WAITING,
    Dependency,
    Step,
)

Signals = Mapping[str, Any] | Iterable[tuple[str, Any]]
Events = Iterable[tuple[str, EventKey, Any]]
ChildResults = Mapping[str, Sequence[Any]] | Callable[[NewRun], Any]

_STATE_OF_OUTCOME = {
    status_pb2.OUTCOME_UNSPECIFIED: STEP_STATE_STARTED,
    status_pb2.OUTCOME_SUCCEEDED: STEP_STATE_SUCCEEDED,
    status_pb2.OUTCOME_FAILED: STEP_STATE_FAILED,
    status_pb2.OUTCOME_FAILED_PERMANENTLY: STEP_STATE_FAILED,
    status_pb2.OUTCOME_CANCELLED: STEP_STATE_CANCELLED,
}


class ChildToRun(NamedTuple):
    """A child that the trial is to run, and the record that is to hold its outcome."""

    message: payload_pb2.NewRun
    outcome: Dependency
    # The outcomes of the children that its `after` names.
    after: list[Dependency]


class WorkflowRecorder:
    """A wait suspends the handler once, and has ended when it is called again."""

    def __init__(
        self,
        run: payload_pb2.JobPayload,
        signals: Signals,
        child_results: ChildResults,
        dependencies: Sequence[Any],
        events: Events,
        task_names: Collection[str],
    ) -> None:
        self.run = run
        self.steps: dict[StepKey, Step] = {}
        self.is_waiting = False
        self.children: list[NewRun] = []
        self.waited = timedelta()
        # The name, key and data of what no wait has taken yet. A signal's key is None.
        pairs = signals.items() if isinstance(signals, Mapping) else signals
        self._arrivals: list[tuple[str, str | None, str]] = [
            *((name, None, _json.encode(data)) for name, data in pairs),
            *((name, key_text(key), _json.encode(data)) for name, key, data in events),
        ]
        self._awaited: dict[StepKey, set[tuple[str, str | None]]] = {}
        self._child_results = child_results
        self._task_names = task_names
        # The children that are yet to be run, from waits and from `ctx.enqueue`.
        self.awaited: list[ChildToRun] = []
        self.enqueued: list[ChildToRun] = []
        self._outcomes: dict[str, Dependency] = {}
        self._dependencies = {("", 0, ""): list(map(_ended_with, dependencies))}
        # Each child's id and arguments, by each way in which a later try can match it.
        self._added: dict[tuple[Any, ...], tuple[str, Arguments]] = {}
        self._series: defaultdict[tuple[Any, ...], Series] = defaultdict(Series)

    def next_attempt(self, *, suspends_after_step: bool = False) -> Attempt:
        self.run.step_count, self.is_waiting = len(self.steps), False
        for scope, series in self._series.items():
            self._series[scope] = Series(series.varying)
        attempt = Attempt(self.run)
        Ledger.of(attempt).suspends_after_step = suspends_after_step
        return attempt

    @property
    def has_steps_to_undo(self) -> bool:
        return bool(History(list(self.steps.values())).to_be_undone)

    async def _store_step(self, request: pb.StoreStepRequest) -> Step | None:
        has_own = request.retry_policy.HasField("max_retries")
        max_retries = (request.retry_policy if has_own else self.run).max_retries
        if request.outcome == status_pb2.OUTCOME_FAILED and self.run.attempts < max_retries:
            return None
        kind = STEP_KIND_UNDO if request.is_undo else STEP_KIND_FUNCTION
        key = StepKey(kind, request.name, request.number, request.item)
        step = self.steps.setdefault(key, _new_step(key, request))
        step.has_undo = request.has_undo
        step.state, step.value_json = _STATE_OF_OUTCOME[request.outcome], request.value_json
        step.finish_order = request.finish_order
        return copy.copy(step)

    async def _start_wait(self, request: pb.StartWaitRequest) -> Step:
        key = StepKey(request.kind, request.name, request.number, request.item)
        if step := self.steps.get(key):
            step.state = STEP_STATE_SUCCEEDED if self._end_wait(key, step) else STEP_STATE_FAILED
            step.finish_order = request.finish_order
            return step
        step, self.is_waiting = _new_step(key, request), True
        step.state, step.value_json = STEP_STATE_WAITING, "null"
        if request.kind == STEP_KIND_CHILDREN:
            self._add_children(request)
            step.child_count = len(request.children)
        elif request.HasField("deadline_at"):
            step.deadline_at.CopyFrom(request.deadline_at)
        else:
            step.deadline_at.FromDatetime(self._now() + timedelta(milliseconds=request.delay_ms))
        signals = [request.name] if request.kind == STEP_KIND_SIGNAL else request.signals
        self._awaited[key] = {(name, None) for name in signals}
        self._awaited[key] |= {(event.name, event.key) for event in request.events}
        self.steps[key] = step
        return step

    def _now(self) -> datetime:
        return self.run.created_at.ToDatetime(UTC) + self.waited

    def _end_wait(self, key: StepKey, step: Step) -> bool:
        """Whether it succeeded."""
        if step.kind == STEP_KIND_CHILDREN:
            children = self._dependencies[step.name, step.number, step.item]
            return all(child.state == status_pb2.JOB_STATE_SUCCEEDED for child in children)
        if came := next((each for each in self._arrivals if each[:2] in self._awaited[key]), None):
            self._arrivals.remove(came)
            name, event_key, step.value_json = came
            if step.kind == STEP_KIND_ANY:
                label = _json.encode({"name": name, "key": event_key})
                step.value_json = f'{label[:-1]},"data":{step.value_json}}}'
            return True
        self.waited += max(step.deadline_at.ToDatetime(UTC) - self._now(), timedelta())
        return step.kind == STEP_KIND_TIMER

    def _add_children(self, request: pb.StartWaitRequest) -> None:
        for position, child in enumerate(request.children):
            for field, _ in child.ListFields():
                if field.name in ("id", "unique_key", "debounce", "parent"):
                    cause = "cannot be given for a child that is waited for"
                    raise InvalidArgumentError(f"children[{position}].{field.name}: {cause}")
        runs = [
            NewRun(child.job_type, child.binary_data or json_or_text(child.data), queue=child.queue)
            for child in request.children
        ]
        key = request.name, request.number, request.item
        self._dependencies[key] = self._outcomes_of(request, runs)
        self.children += runs

    def _outcomes_of(self, request: pb.StartWaitRequest, runs: list[NewRun]) -> list[Dependency]:
        given = self._child_results
        if not callable(given) and (request.name in given or not self._task_names):
            if len(results := list(given.get(request.name, ()))) != len(runs):
                cause = f"has {len(results)} for {request.name!r}, which adds {len(runs)}"
                raise InvalidArgumentError(f"child_results: {cause}")
            return list(map(_ended_with, results))
        outcomes: list[Dependency] = []
        for message, run in zip(request.children, runs, strict=True):
            if run.job_type in self._task_names:
                after = [outcomes[int(position)] for position in message.after]
                outcomes.append(Dependency(run_id=new_id()))
                self.awaited.append(ChildToRun(message, outcomes[-1], after))
            elif callable(given):
                outcomes.append(_ended_with(_result_or_error(given, run)))
            else:
                raise InvalidArgumentError(
                    f"tasks: lacks {run.job_type!r}, which {request.name!r} waits for; add it, or "
                    "give child_results"
                )
        return outcomes

    async def _add_child(self, request: pb.AddChildRequest, child: NewRun) -> pb.AddChildResponse:
        message = request.child
        arguments = arguments_in(message.binary_data or message.data.encode())
        step = request.step_name, request.step_number, request.step_item, request.is_detached
        scope = message.job_type, *step
        is_keyless = not message.id and not request.HasField("key")
        matches: list[tuple[Any, ...]] = [(message.id or (message.job_type, request.key),)]
        if is_keyless:
            same_data = scope, *sorted(arguments.items()), request.repeat
            matches = [same_data, (scope, request.epoch, request.number)]
        child_id, stored = next(filter(None, map(self._added.get, matches)), ("", None))
        if is_keyless and (names := self._series[scope].note(arguments, stored)):
            return pb.AddChildResponse(mismatch=children_differ(message.job_type, names))
        if child_id:
            return pb.AddChildResponse(id=child_id, duplicate=True)
        if self.run.undoing and not request.step_name:
            return pb.AddChildResponse()
        child_id = message.id or new_id()
        self._added |= dict.fromkeys(matches, (child_id, arguments))
        self.children.append(child)
        if message.job_type in self._task_names and self._outcomes.keys() >= set(message.after):
            outcome = self._outcomes[child_id] = Dependency(run_id=child_id)
            after = [self._outcomes[run_id] for run_id in message.after]
            self.enqueued.append(ChildToRun(message, outcome, after))
        return pb.AddChildResponse(id=child_id)

    async def _list_steps(self, request: pb.ListStepsRequest) -> AsyncIterator[Step]:
        for step in list(self.steps.values()):
            yield step

    async def _list_dependencies(
        self, request: pb.ListDependenciesRequest
    ) -> AsyncIterator[Dependency]:
        key = request.step_name, request.step_number, request.step_item
        for dependency in self._dependencies[key]:
            yield dependency


def _new_step(key: StepKey, request: pb.StoreStepRequest | pb.StartWaitRequest) -> Step:
    return Step(
        **key._asdict(), started_after=request.started_after, arguments_json=request.arguments_json
    )


def _result_or_error(function: Callable[[NewRun], Any], run: NewRun) -> Any:
    try:
        return function(run)
    except Exception as error:
        return error


def _ended_with(result: Any) -> Dependency:
    if isinstance(result, Dependency):
        return result
    if isinstance(result, BaseException):
        state, info = status_pb2.JOB_STATE_FAILED, error_result(result).info
    else:
        state, info = status_pb2.JOB_STATE_SUCCEEDED, _json.encode(result)
    return Dependency(run_id=new_id(), state=state, info=info)
