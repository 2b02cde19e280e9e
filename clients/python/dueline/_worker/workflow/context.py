"""The steps and waits of `ctx`."""

import asyncio
import inspect
import math
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from dueline._client.new_run import NewRun, to_children
from dueline._client.styles import Blocking, dual
from dueline._conversion import Converter
from dueline._errors import FailedPreconditionError, InvalidArgumentError, PermissionDeniedError
from dueline._fields import FIELD_ERRORS, as_timedelta, build, in_utc
from dueline._ids import step_key
from dueline._tracing import current_traceparent
from dueline._worker.attempt import Attempt
from dueline._worker.results import Cancelled, PermanentFailure, Snooze, Suspended
from dueline._worker.server_calls import Link, ServerCall
from dueline._worker.workflow import calls, values
from dueline._worker.workflow.ledger import Ledger, StepKey, running_step
from dueline._worker.workflow.outcomes import ChildrenFailed, Dependency, SignalTimeout, StepFailed
from dueline.v1 import service_pb2 as pb
from dueline.v1 import workflow_pb2
from dueline.v1.status_pb2 import OUTCOME_FAILED, OUTCOME_FAILED_PERMANENTLY, OUTCOME_SUCCEEDED
from dueline.v1.workflow_pb2 import STEP_STATE_FAILED, STEP_STATE_WAITING, Step

T = TypeVar("T")

Deadline = timedelta | float | datetime

# Another try would be refused in the same way.
_LASTING_REFUSALS = (InvalidArgumentError, FailedPreconditionError, PermissionDeniedError)


class WorkflowContext:
    __slots__ = ()
    _attempt: Attempt
    _link: Link
    _is_typed: bool

    @property
    def step_key(self) -> str:
        """Inside a step's function, a UUID that is the same whenever that step runs.

        Give it as the idempotency key to a service that the step calls.
        """
        if not (step := running_step(self._attempt)):
            raise InvalidArgumentError("step_key: only a step's function has one")
        return step_key(self._attempt.run.id, step.key.name, step.key.number)

    @dual
    async def wait(self, name: str, until: Deadline) -> None:
        """Suspends the run for a timedelta or seconds, or until a datetime. It holds no worker.

        The handler is then called again from the top, and this call returns at once.
        """
        await self._wait(workflow_pb2.STEP_KIND_TIMER, name, lambda: _deadline(until))

    @dual
    async def wait_for_signal(self, name: str, timeout: Deadline) -> Any:
        """Suspends the run until it has a signal of this name, and returns the signal's data.

        One sent earlier counts. Raises `SignalTimeout`, on every try, if none comes in time.
        """
        step = await self._wait(workflow_pb2.STEP_KIND_SIGNAL, name, lambda: _deadline(timeout))
        if step.state == STEP_STATE_FAILED:
            raise SignalTimeout(name)
        return values.decode_signal(step.value_json)

    @dual
    async def wait_for_children(self, name: str, runs: Iterable[NewRun[Any]]) -> list[Any]:
        """Adds child runs once, suspends this one until all have ended, and returns their results.

        Raises `ChildrenFailed`, on every try, if any did not succeed. A child's `after` may name
        only earlier items of `runs`, and it can have no `id`, `unique_key` or `debounce`.
        """
        runs = list(runs)
        traceparent = current_traceparent() or self._attempt.run.traceparent
        kind = workflow_pb2.STEP_KIND_CHILDREN
        step = await self._wait(kind, name, lambda: {"children": to_children(runs, traceparent)})
        with Ledger.of(self._attempt).ending_on_error():
            children = await self._dependencies(name, step.number) if step.child_count else []
            if step.state != STEP_STATE_FAILED:
                return values.decode_results(name, runs, children)
        raise ChildrenFailed(name, children)

    @dual
    async def dependencies(self) -> list[Dependency]:
        """The runs that this one's `after` names, in that order, with their states and results."""
        return await self._dependencies()

    async def _dependencies(self, step_name: str = "", step_number: int = 0) -> list[Dependency]:
        found = await self._link.call(
            calls.list_dependencies, self._attempt, step_name, step_number
        )
        return [Dependency(each.run_id, each.state, each.info) for each in found]

    async def _step(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        ledger, cause = Ledger.of(self._attempt), None
        with ledger.step(name) as key, ledger.ending_on_error():
            if not callable(function):
                _discard(function)
                raise PermanentFailure(
                    f"step {name!r} takes a function and its arguments, not the result of a call"
                )
            converter = (
                values.converter_for(name, function) if self._is_typed else values.PLAIN_JSON
            )
            if not (step := await self._stored(ledger, key)):
                step, cause = await self._run(ledger, key, converter, function, args, kwargs)
            if step.state != STEP_STATE_FAILED:
                return values.decode_value(name, converter, step.value_json)
        if isinstance(cause, asyncio.CancelledError):
            raise cause
        raise StepFailed(name, step.value_json) from cause

    async def _run(
        self,
        ledger: Ledger,
        key: StepKey,
        converter: Converter,
        function: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
    ) -> tuple[Step, BaseException | None]:
        """The step as stored, and what its function raised. Raises if nothing was stored."""
        if stop_reason := self._attempt.stop_reason:
            raise Cancelled(stop_reason)
        try:
            with ledger.inside(key):
                value = function(*args, **kwargs)
                if inspect.isawaitable(value) and not isinstance(self, Blocking):
                    value = await value
        except (Exception, asyncio.CancelledError) as error:
            # An error that the end of the try brought about says nothing of the step.
            is_swept_along = isinstance(error, asyncio.CancelledError) and ledger.has_ended
            if is_swept_along or self._attempt.stop_reason or isinstance(error, Snooze):
                raise
            is_permanent = isinstance(error, PermanentFailure)
            outcome = OUTCOME_FAILED_PERMANENTLY if is_permanent else OUTCOME_FAILED
            if step := await self._store(key, outcome, values.encode_error(error)):
                return step, error
            raise
        if inspect.isawaitable(value):
            _discard(value)
            raise PermanentFailure(f"step {key.name!r} returned an awaitable that nothing awaits")
        value_json = values.encode_value(key.name, converter, value)
        step = await self._store(key, OUTCOME_SUCCEEDED, value_json)
        assert step
        return step, None

    async def _store(self, key: StepKey, outcome: int, value_json: str) -> Step | None:
        fields = {"outcome": outcome, "value_json": value_json}
        return await self._write(calls.store_step, pb.StoreStepRequest, key, lambda: fields)

    async def _wait(
        self, kind: workflow_pb2.StepKind.ValueType, name: str, fields: Callable[[], dict[str, Any]]
    ) -> Step:
        """The wait once it has ended. `fields` is called only if the server must be asked."""
        ledger = Ledger.of(self._attempt)
        with ledger.wait(kind, name) as key, ledger.ending_on_error():
            step = await self._stored(ledger, key)
            if step and step.state != STEP_STATE_WAITING:
                return step
            await ledger.until_none_in_flight(isinstance(self, Blocking))
            ledger.raise_if_ended()
            # Of a wait that is stored, the server needs only what identifies it.
            rest = dict if step else fields
            step = await self._write(
                calls.start_wait, pb.StartWaitRequest, key, lambda: {"kind": kind, **rest()}
            )
            if step.state == STEP_STATE_WAITING:
                raise Suspended(name)
            return step

    async def _write(
        self, call: ServerCall[[Any], T], kind: Any, key: StepKey, fields: Callable[[], Any]
    ) -> T:
        try:
            request = build(kind, name=key.name, number=key.number, **fields())
            step = await self._link.call(call, self._attempt, request)
        except _LASTING_REFUSALS as error:
            raise PermanentFailure(f"{key.name!r} cannot be stored: {error}") from None
        if step:
            # As the server has just done.
            self._attempt.run.attempts = self._attempt.run.redeliveries = 0
        return step

    async def _stored(self, ledger: Ledger, key: StepKey) -> Step | None:
        """What an earlier try stored. The first call reads it all, and the others wait for that."""
        if not self._attempt.run.step_count:
            return None
        is_first = ledger.claim_loading()
        assert ledger.stored
        if is_first:
            steps = []
            try:
                with ledger.ending_on_error():
                    steps = await self._link.call(calls.list_steps, self._attempt)
            finally:
                ledger.stored.set_result({StepKey(s.kind, s.name, s.number): s for s in steps})
        elif not (ledger.stored.done() or isinstance(self, Blocking)):
            await asyncio.wrap_future(ledger.stored)
        stored = ledger.stored.result()
        ledger.raise_if_ended()
        return stored.get(key)


def _deadline(when: Deadline) -> dict[str, Any]:
    if isinstance(when, datetime):
        return {"deadline_at": in_utc(when, "the deadline")}
    try:
        return {"delay_ms": max(math.ceil(as_timedelta(when) / timedelta(milliseconds=1)), 0)}
    except FIELD_ERRORS:
        cause = f"must be a timedelta, seconds or a datetime, not {when!r}"
        raise InvalidArgumentError(f"the deadline: {cause}") from None


def _discard(value: object) -> None:
    """Spares the log a warning that would only repeat the error."""
    if inspect.iscoroutine(value):
        value.close()
