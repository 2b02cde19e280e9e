"""The waits of `ctx`, which end the try and let a later one go on."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from dueline._client.new_run import NewRun, to_children
from dueline._client.styles import Blocking
from dueline._errors import InvalidArgumentError
from dueline._events import EventKey, key_text
from dueline._fields import FIELD_ERRORS, as_timedelta, in_utc
from dueline._series import digest
from dueline._tracing import current_traceparent
from dueline._worker.results import PermanentFailure, Suspended
from dueline._worker.workflow import calls, values
from dueline._worker.workflow.awaiting import ctx_call
from dueline._worker.workflow.children import AwaitedChildren
from dueline._worker.workflow.history import notes_of
from dueline._worker.workflow.ledger import Call, Ledger
from dueline._worker.workflow.naming import Step, StepKey, event_wait_name
from dueline._worker.workflow.outcomes import Arrival, ChildrenFailed, Dependency, SignalTimeout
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
    async def wait_for_event(
        self,
        name: str | Step,
        *,
        key: EventKey = "",
        timeout: Deadline,
        look_back: timedelta | float = 0,
    ) -> Any:
        """Suspends the run until an event of this name and key is published, and returns its data.

        One published since the root run was made counts, or `look_back` before that. Each further
        wait gets the next one. Raises `SignalTimeout`, on every try, if none comes in time.
        """
        ledger, step = Ledger.of(self._attempt), name if isinstance(name, Step) else Step(name)
        event = _or_failed(ledger, lambda: _awaited_event((step.name, key)))
        step = dataclasses.replace(step, name=event_wait_name(event["name"], event["key"]))
        call = ledger.begin_wait(workflow_pb2.STEP_KIND_EVENT, step)
        try:
            await self._match(ledger, call)
            ended = await self._until_ended(
                ledger, call, lambda: _listening_fields([event], [], timeout, look_back)
            )
        finally:
            ledger.end_wait(call)
        if ended.state == STEP_STATE_FAILED:
            raise SignalTimeout(event["name"], "the event")
        return values.decode_signal(ended.value_json)

    @ctx_call
    async def wait_for_any(
        self,
        name: str | Step,
        *,
        signals: Iterable[str] = (),
        events: Iterable[tuple[str, EventKey]] = (),
        timeout: Deadline,
        look_back: timedelta | float = 0,
    ) -> Arrival:
        """Suspends the run until one of these signals or events has come, and returns the first.

        Each event is a name and a key. The others are left for later waits. Raises `SignalTimeout`,
        on every try, if none comes in time.
        """
        ledger = Ledger.of(self._attempt)
        names = _or_failed(ledger, lambda: _signal_names(signals))
        awaited = _or_failed(ledger, lambda: list(map(_awaited_event, events)))
        call = ledger.begin_wait(workflow_pb2.STEP_KIND_ANY, name)
        try:
            history = await self._match(ledger, call)
            if not call.key.item:
                given = {"signals": _digest_of(names), "events": _digest_of(awaited)}
                with ledger.ending_on_error(), ledger.lock:
                    call.notes = history.check(call.key, given)
            ended = await self._until_ended(
                ledger, call, lambda: _listening_fields(awaited, names, timeout, look_back)
            )
        finally:
            ledger.end_wait(call)
        if ended.state == STEP_STATE_FAILED:
            raise SignalTimeout(ended.name, "a signal or event for")
        return Arrival(**values.decode_signal(ended.value_json))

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
            if ledger.is_undoing:
                await self._stop_replay(ledger)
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
    delay_ms = _milliseconds(when, "the deadline: must be a timedelta, seconds or a datetime")
    return {"delay_ms": max(delay_ms, 0)}


def _milliseconds(span: timedelta | float, rule: str) -> int:
    try:
        return math.ceil(as_timedelta(span) / timedelta(milliseconds=1))
    except FIELD_ERRORS:
        raise InvalidArgumentError(f"{rule}, not {span!r}") from None


def _or_failed(ledger: Ledger, check: Callable[[], T]) -> T:
    """An argument that is refused would be refused on every try, so the run fails for good."""
    try:
        return check()
    except InvalidArgumentError as error:
        raise ledger.end_with(PermanentFailure(str(error))) from None


def _awaited_event(event: object) -> dict[str, str]:
    match event:
        case (str(name), key) if name:
            return {"name": name, "key": key_text(key)}
    raise InvalidArgumentError(f"an event to wait for is a name and a key, not {event!r}")


def _signal_names(signals: Iterable[str]) -> list[str]:
    if isinstance(signals, str):
        raise InvalidArgumentError(f"signals: must be a list of names; write [{signals!r}]")
    return list(signals)


def _digest_of(unordered: Iterable[object]) -> str:
    return digest("\n".join(sorted(map(ascii, unordered))).encode())


def _listening_fields(
    events: list[dict[str, str]], signals: list[str], when: Deadline, look_back: timedelta | float
) -> dict[str, Any]:
    look_back_ms = _milliseconds(look_back, "look_back: must be a timedelta or seconds")
    fields = {"events": events, "signals": signals, "look_back_ms": look_back_ms}
    return fields | _deadline_fields(when)
