"""Runs the function of a step or an undo, and stores how it ended."""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any
from weakref import WeakSet

from dueline._client.styles import Blocking, finish
from dueline._conversion import Converter
from dueline._errors import InvalidArgumentError
from dueline._ids import step_key
from dueline._worker.results import Cancelled, PermanentFailure, Snooze
from dueline._worker.server_calls import Link
from dueline._worker.workflow import values
from dueline._worker.workflow.arguments import FUNCTION
from dueline._worker.workflow.ledger import Call, Ledger, current_step, running_step
from dueline._worker.workflow.outcomes import encode_error
from dueline._worker.workflow.replay import Replay
from dueline.v1 import workflow_pb2
from dueline.v1.status_pb2 import OUTCOME_FAILED, OUTCOME_FAILED_PERMANENTLY, OUTCOME_SUCCEEDED
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO

# The code of the async functions that have read `step_key`. Their next calls are recorded
# beforehand, since a property can do that only by blocking the event loop.
_key_readers: WeakSet[Any] = WeakSet()


class StepRunner(Replay):
    __slots__ = ()
    _blocking_link: Link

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
        kind = call.ids_key.kind
        return step_key(self._attempt.run.id, *call.ids_key[1:], of_undo=kind == STEP_KIND_UNDO)

    async def _record_start(self, call: Call, link: Link) -> None:
        """A key that derives from a call's number must not pass to another call of that number."""
        if not call.stored and call.notes.get("digests", {}).keys() - {FUNCTION}:
            call.stored = await self._store_step(call, link, is_start=True)

    async def _run(
        self, ledger: Ledger, call: Call, converter: Converter, function: Callable[[], Any]
    ) -> workflow_pb2.Step:
        """Returns the step as it is stored. Raises if that has no outcome."""
        attempt = self._attempt
        has_undo = bool(call.options and call.options.undo)
        if has_undo:
            attempt.hold_cancel()
        try:
            if stop_reason := attempt.stop_reason:
                raise Cancelled(stop_reason)
            call.began_at = time.monotonic()
            if call.options:
                call.stored = await self._store_step(call, is_start=True)
            try:
                value = await self._call_function(call, function)
            except (Exception, asyncio.CancelledError) as error:
                if step := await self._store_failure(ledger, call, error):
                    return step
                raise
            return await self._store_value(ledger, call, converter, value)
        finally:
            if has_undo:
                attempt.release_cancel()

    async def _store_value(
        self, ledger: Ledger, call: Call, converter: Converter, value: Any
    ) -> workflow_pb2.Step:
        if inspect.isawaitable(value):
            discard(value)
            raise PermanentFailure(f"{call.key} returned an awaitable that nothing awaits")
        # Nothing gets what an undo returns.
        is_undo = call.key.kind == STEP_KIND_UNDO
        value_json = "null" if is_undo else values.encode_value(call.key.name, converter, value)
        call.finish_order = ledger.turns.join()
        step = await self._store_step(call, outcome=OUTCOME_SUCCEEDED, value_json=value_json)
        assert step
        return step

    async def _call_function(self, call: Call, function: Callable[[], Any]) -> Any:
        outer = current_step.set(call)
        try:
            if isinstance(self, Blocking):
                return function()
            if inspect.iscoroutinefunction(function):
                value = function()
            else:
                value = await asyncio.to_thread(function)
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
        if (
            call.key.number == 1
            and not call.options
            and not is_permanent
            and run.attempts < run.max_retries
        ):
            # A later call's arguments show what the loop varies. The first's would only bind it.
            call.notes = {}
        outcome = OUTCOME_FAILED_PERMANENTLY if is_permanent else OUTCOME_FAILED
        call.finish_order = ledger.turns.join()
        return await self._store_step(call, outcome=outcome, value_json=encode_error(error))

    def _is_cancelled_by_handler(self, ledger: Ledger, error: BaseException) -> bool:
        """As the loser of a race is, or a step that has a timeout around it."""
        if not isinstance(error, asyncio.CancelledError) or isinstance(self, Blocking):
            return False
        task = asyncio.current_task()
        is_try_over = ledger.has_ended or self._attempt.stop_reason
        is_matched = ledger.history is not None
        return bool(task and task.cancelling() and is_matched and not is_try_over)


def discard(value: object) -> None:
    """Spares the log a warning that would only repeat the error."""
    if isinstance(value, Coroutine):
        value.close()
