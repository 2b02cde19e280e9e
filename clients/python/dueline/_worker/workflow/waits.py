"""The waits of `ctx`, which end the try and let a later one go on."""

import math
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from dueline._client.new_run import NewRun, to_children
from dueline._client.styles import Blocking
from dueline._errors import InvalidArgumentError
from dueline._fields import FIELD_ERRORS, as_timedelta, in_utc
from dueline._tracing import current_traceparent
from dueline._worker.results import Suspended
from dueline._worker.workflow import calls, values
from dueline._worker.workflow.awaiting import ctx_call
from dueline._worker.workflow.children import AwaitedChildren
from dueline._worker.workflow.history import notes_of
from dueline._worker.workflow.ledger import Call, Ledger
from dueline._worker.workflow.naming import Step, StepKey
from dueline._worker.workflow.outcomes import ChildrenFailed, Dependency, SignalTimeout
from dueline._worker.workflow.replay import Replay, cannot_be_stored
from dueline._worker.workflow.turns import settle
from dueline.v1 import service_pb2 as pb
from dueline.v1 import workflow_pb2
from dueline.v1.workflow_pb2 import STEP_STATE_FAILED, STEP_STATE_WAITING

T = TypeVar("T")

Deadline = timedelta | float | datetime


class Waits(Replay):
    __slots__ = ()

    @ctx_call
    async def wait(self, name: str | Step, until: Deadline) -> None:
        """Suspends the run for a timedelta or seconds, or until a datetime. It holds no worker.

        The handler is then called again from the top, and this call returns at once.
        """
        await self._wait_until(workflow_pb2.STEP_KIND_TIMER, name, until)

    @ctx_call
    async def wait_for_signal(self, name: str | Step, timeout: Deadline) -> Any:
        """Suspends the run until it has a signal of this name, and returns the signal's data.

        One sent earlier counts. Raises `SignalTimeout`, on every try, if none comes in time.
        """
        step = await self._wait_until(workflow_pb2.STEP_KIND_SIGNAL, name, timeout)
        if step.state == STEP_STATE_FAILED:
            raise SignalTimeout(step.name)
        return values.decode_signal(step.value_json)

    @ctx_call
    async def wait_for_children(self, name: str | Step, runs: Iterable[NewRun[Any]]) -> list[Any]:
        """Adds child runs once, suspends this one until all have ended, and returns their results.

        Raises `ChildrenFailed`, on every try, if any did not succeed. A child's `after` may name
        only earlier items of `runs`, and it can have no `id`, `unique_key` or `debounce`.
        """
        runs, ledger = list(runs), Ledger.of(self._attempt)
        traceparent = current_traceparent() or self._attempt.run.traceparent
        call = ledger.begin_wait(workflow_pb2.STEP_KIND_CHILDREN, name)
        try:
            history = await self._match(ledger, call)
            with ledger.ending_on_error():
                messages = _or_refused(call, lambda: to_children(runs, traceparent))
                awaited = AwaitedChildren(messages)
                if messages and not call.key.item:
                    with ledger.lock:
                        call.notes = history.check(call.key, awaited.arguments)
                call.notes["children"] = awaited.digests
            step = await self._until_ended(ledger, call, lambda: {"children": messages})
        finally:
            ledger.end_wait(call)
        with ledger.ending_on_error():
            children = await self._dependencies(call.key) if step.child_count else []
            children = awaited.in_given_order(children, notes_of(step).get("children", []))
            if step.state != STEP_STATE_FAILED:
                return values.decode_results(step.name, runs, children)
        raise ChildrenFailed(step.name, children)

    @ctx_call
    async def dependencies(self) -> list[Dependency]:
        """The runs that this one's `after` names, in that order, with their states and results."""
        return await self._dependencies(None)

    async def _dependencies(self, wait: StepKey | None) -> list[Dependency]:
        found = await self._link.call(calls.list_dependencies, self._attempt, wait)
        return [Dependency(each.run_id, each.state, each.info) for each in found]

    async def _wait_until(
        self, kind: workflow_pb2.StepKind.ValueType, name: str | Step, deadline: Deadline
    ) -> workflow_pb2.Step:
        ledger = Ledger.of(self._attempt)
        call = ledger.begin_wait(kind, name)
        try:
            await self._match(ledger, call)
            return await self._until_ended(ledger, call, lambda: _deadline_fields(deadline))
        finally:
            ledger.end_wait(call)

    async def _until_ended(
        self, ledger: Ledger, call: Call, fields: Callable[[], dict[str, Any]]
    ) -> workflow_pb2.Step:
        """Returns the wait once it has ended. `fields` is called only if the wait is new."""
        step = call.stored
        if not step or step.state == STEP_STATE_WAITING:
            # Up to here the handler may still cancel the wait, as the loser of a race.
            await self._let_steps_finish(ledger)
            ledger.raise_unless_open()
            with ledger.ending_on_error():
                await self._store_abandoned(ledger)
                given = {"kind": call.key.kind, **({} if step else _or_refused(call, fields))}
                call.finish_order = ledger.turns.join()
                step = await self._write(calls.start_wait, pb.StartWaitRequest, call, given)
                if step.state == STEP_STATE_WAITING:
                    ledger.leave_line(call, is_answered=False)
                    await ledger.until_none_in_flight(isinstance(self, Blocking))
                    raise Suspended(step.name)
        await self._answer_in_turn(ledger, call, step)
        return step

    async def _let_steps_finish(self, ledger: Ledger) -> None:
        """Includes the steps that were started beside the wait, and those that follow from them."""
        blocking = isinstance(self, Blocking)
        while True:
            await settle(0.0 if blocking else None)
            if not ledger.steps_in_flight:
                return
            await ledger.until_none_in_flight(blocking)


def _or_refused(call: Call, describe: Callable[[], T]) -> T:
    try:
        return describe()
    except InvalidArgumentError as error:
        raise cannot_be_stored(call, error) from None


def _deadline_fields(when: Deadline) -> dict[str, Any]:
    if isinstance(when, datetime):
        return {"deadline_at": in_utc(when, "the deadline")}
    try:
        return {"delay_ms": max(math.ceil(as_timedelta(when) / timedelta(milliseconds=1)), 0)}
    except FIELD_ERRORS:
        cause = f"must be a timedelta, seconds or a datetime, not {when!r}"
        raise InvalidArgumentError(f"the deadline: {cause}") from None
