"""The steps of `ctx`: functions whose outcome is stored, so that later tries skip them."""

import asyncio
import dataclasses
import inspect
import json
import time
from collections.abc import Callable, Coroutine
from typing import Any
from weakref import WeakSet

from dueline._client.styles import Blocking, finish
from dueline._conversion import Converter
from dueline._django_transactions import database_in_transaction
from dueline._errors import InvalidArgumentError
from dueline._ids import step_key
from dueline._worker.results import Cancelled, PermanentFailure, Snooze, Suspended
from dueline._worker.server_calls import Link
from dueline._worker.workflow import values
from dueline._worker.workflow.arguments import FUNCTION
from dueline._worker.workflow.ledger import Call, Ledger, current_step, running_step
from dueline._worker.workflow.naming import Step
from dueline._worker.workflow.outcomes import StepFailed, encode_error
from dueline._worker.workflow.replay import Replay
from dueline.v1 import workflow_pb2
from dueline.v1.status_pb2 import OUTCOME_FAILED, OUTCOME_FAILED_PERMANENTLY, OUTCOME_SUCCEEDED
from dueline.v1.workflow_pb2 import STEP_STATE_CANCELLED, STEP_STATE_FAILED

# How much later than the first time a replay may cancel a step.
_CANCEL_MARGIN_S = 5.0

# The code of the async functions that have read `step_key`. Their next calls are recorded
# beforehand, since a property can do that only by blocking the event loop.
_key_readers: WeakSet[Any] = WeakSet()


class Steps(Replay):
    __slots__ = ()
    _blocking_link: Link
    _is_typed: bool

    @property
    def step_key(self) -> str:
        """Inside a step's function, a UUID that is the same whenever that step runs.

        Give it as the idempotency key to a service that the step calls.
        """
        if not (call := running_step(self._attempt)):
            raise InvalidArgumentError("step_key: only a step's function has one")
        if call.async_code:
            _key_readers.add(call.async_code)
        with Ledger.of(self._attempt).ending_on_error():
            finish(self._record_start(call, self._blocking_link))
        return step_key(self._attempt.run.id, *call.ids_key[1:])

    async def _record_start(self, call: Call, link: Link) -> None:
        """A key that derives from a call's number must not pass to another call of that number."""
        if not call.stored and call.notes.get("digests", {}).keys() - {FUNCTION}:
            call.stored = await self._store_step(call, link, is_start=True)

    async def _step(
        self, name: str | Step, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        ledger = Ledger.of(self._attempt)
        call = ledger.begin_step(name)
        try:
            _refuse_inside_transaction(call)
            converter = self._converter_for(call, function)
            step = await self._outcome(ledger, call, converter, function, args, kwargs)
            await self._answer_in_turn(ledger, call, step)
            if step.state != STEP_STATE_FAILED:
                value = values.decode_value(call.key.name, converter, step.value_json)
        except BaseException as error:
            if self._is_cancelled_by_handler(ledger, error):
                _abandon(ledger, call)
            else:
                ledger.end_with(error)
            raise
        finally:
            ledger.end_step(call)
        if ledger.suspends_after_step and not call.is_replayed and not ledger.steps_in_flight:
            raise ledger.end_with(Suspended(call.key.name))
        if step.state == STEP_STATE_FAILED:
            raise StepFailed(call.key.name, step.value_json) from None
        return value

    def _converter_for(self, call: Call, function: Callable[..., Any]) -> Converter:
        if not callable(function):
            _discard(function)
            raise PermanentFailure(
                f"{call.key} takes a function and its arguments, not the result of a call"
            )
        name = call.key.name
        return values.converter_for(name, function) if self._is_typed else values.PLAIN_JSON

    def _is_cancelled_by_handler(self, ledger: Ledger, error: BaseException) -> bool:
        """As the loser of a race is, or a step that has a timeout around it."""
        if not isinstance(error, asyncio.CancelledError) or isinstance(self, Blocking):
            return False
        task = asyncio.current_task()
        is_try_over = ledger.has_ended or self._attempt.stop_reason
        is_matched = ledger.history is not None
        return bool(task and task.cancelling() and is_matched and not is_try_over)

    async def _outcome(
        self,
        ledger: Ledger,
        call: Call,
        converter: Converter,
        function: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
    ) -> workflow_pb2.Step:
        """The step as stored, by an earlier try or just now. Raises if it has no outcome."""
        history = await self._match(ledger, call)
        snapshot = None
        if not call.key.item:
            snapshot = ledger.arguments.read(function, args, kwargs)
            with ledger.lock:
                call.notes = history.check(call.key, snapshot.digests)
        if stored := call.stored:
            if stored.state == STEP_STATE_CANCELLED:
                await self._until_cancelled_again(ledger, call, stored)
            if call.is_replayed:
                return stored
        # A call with an item needs no check, but its function may change what others are given.
        snapshot = snapshot or ledger.arguments.read(function, args, kwargs)
        if ledger.abandoned:
            await self._store_abandoned(ledger)
        if stop_reason := self._attempt.stop_reason:
            raise Cancelled(stop_reason)
        call.began_at = time.monotonic()
        try:
            value = await self._call_function(call, function, args, kwargs)
        except (Exception, asyncio.CancelledError) as error:
            if step := await self._store_failure(ledger, call, error):
                return step
            raise
        finally:
            ledger.arguments.note_changes(snapshot)
        if inspect.isawaitable(value):
            _discard(value)
            raise PermanentFailure(f"{call.key} returned an awaitable that nothing awaits")
        value_json = values.encode_value(call.key.name, converter, value)
        call.finish_order = ledger.turns.join()
        step = await self._store_step(call, outcome=OUTCOME_SUCCEEDED, value_json=value_json)
        assert step
        return step

    async def _call_function(
        self, call: Call, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        outer = current_step.set(call)
        try:
            if isinstance(self, Blocking):
                return function(*args, **kwargs)
            if inspect.iscoroutinefunction(function):
                value = function(*args, **kwargs)
            else:
                value = await asyncio.to_thread(function, *args, **kwargs)
            if not inspect.isawaitable(value):
                return value
            call.async_code = getattr(value, "cr_code", None)
            if _key_readers and call.async_code in _key_readers:
                await self._record_start(call, self._link)
            return await value
        finally:
            current_step.reset(outer)

    async def _store_failure(
        self, ledger: Ledger, call: Call, error: BaseException
    ) -> workflow_pb2.Step | None:
        """Returns None if the failure is not final."""
        # An error that a cancel or the end of the try brought about says nothing of the step.
        is_swept_along = isinstance(error, asyncio.CancelledError) and (
            ledger.has_ended or self._is_cancelled_by_handler(ledger, error)
        )
        if is_swept_along or self._attempt.stop_reason or isinstance(error, Snooze):
            return None
        run, is_permanent = self._attempt.run, isinstance(error, PermanentFailure)
        if call.key.number == 1 and not is_permanent and run.attempts < run.max_retries:
            # A later call's arguments show what the loop varies. The first's would only bind it.
            call.notes = {}
        outcome = OUTCOME_FAILED_PERMANENTLY if is_permanent else OUTCOME_FAILED
        call.finish_order = ledger.turns.join()
        return await self._store_step(call, outcome=outcome, value_json=encode_error(error))

    async def _until_cancelled_again(
        self, ledger: Ledger, call: Call, stored: workflow_pb2.Step
    ) -> None:
        """Always raises: the handler never got this step's outcome, so it must not get one now."""
        if not isinstance(self, Blocking):
            limit_s = json.loads(stored.value_json).get("after_ms", 0) / 1000 + _CANCEL_MARGIN_S
            await asyncio.wait([asyncio.wrap_future(ledger.over)], timeout=limit_s)
            ledger.raise_if_ended()
            if ledger.over.done():
                # The handler has ended without it, which is no fault of the try.
                task = asyncio.current_task()
                assert task
                task.cancel()
                await asyncio.sleep(0)
        raise PermanentFailure(
            f"{call.key} was cancelled by an earlier try, which went on without it, but this try "
            "waits for it; decide what to cancel from the values of steps"
        )


def _refuse_inside_transaction(call: Call) -> None:
    """A step stays stored if the transaction is rolled back, so its writes would be lost."""
    if alias := database_in_transaction():
        raise PermanentFailure(
            f"{call.key} is called inside Django's atomic() on the database {alias!r}, whose "
            "rollback would undo a step that counts as done; put atomic() in the step's function"
        )


def _abandon(ledger: Ledger, call: Call) -> None:
    """Notes a step that its handler cancelled, for `_store_abandoned`."""
    stored_order = call.stored.finish_order if call.stored else 0
    call.finish_order = call.finish_order or ledger.turns.join(stored_order)
    if not call.is_replayed:
        ledger.abandoned.append(dataclasses.replace(call))
    ledger.leave_line(call, is_answered=True)


def _discard(value: object) -> None:
    """Spares the log a warning that would only repeat the error."""
    if isinstance(value, Coroutine):
        value.close()
