"""The steps of `ctx`: functions whose outcome is stored, so that later tries skip them."""

import asyncio
import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

from dueline._client.styles import Blocking
from dueline._conversion import Converter
from dueline._django_transactions import database_in_transaction
from dueline._worker.results import PermanentFailure, Suspended
from dueline._worker.workflow import values
from dueline._worker.workflow.ledger import Call, Ledger
from dueline._worker.workflow.naming import Step
from dueline._worker.workflow.outcomes import StepFailed
from dueline._worker.workflow.running import discard
from dueline._worker.workflow.undoing import Undoer
from dueline.v1 import workflow_pb2
from dueline.v1.workflow_pb2 import STEP_STATE_CANCELLED, STEP_STATE_FAILED

# How much later than the first time a replay may cancel a step.
_CANCEL_MARGIN_S = 5.0


class Steps(Undoer):
    __slots__ = ()
    _is_typed: bool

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
            discard(function)
            raise PermanentFailure(
                f"{call.key} takes a function and its arguments, not the result of a call"
            )
        name = call.key.name
        return values.converter_for(name, function) if self._is_typed else values.PLAIN_JSON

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
        bound = functools.partial(function, *args, **kwargs)
        if ledger.is_undoing:
            await self._reach(ledger, call, converter, bound)
        if stored := call.stored:
            if stored.state == STEP_STATE_CANCELLED:
                await self._until_cancelled_again(ledger, call, stored)
            if call.is_replayed:
                return stored
        if ledger.is_undoing:
            await self._stop_replay(ledger)
        # A call with an item needs no check, but its function may change what others are given.
        snapshot = snapshot or ledger.arguments.read(function, args, kwargs)
        if ledger.abandoned:
            await self._store_abandoned(ledger)
        try:
            return await self._run(ledger, call, converter, bound)
        finally:
            ledger.arguments.note_changes(snapshot)

    async def _until_cancelled_again(
        self, ledger: Ledger, call: Call, stored: workflow_pb2.Step
    ) -> None:
        """Always raises: the handler never got this step's outcome, so it must not get one now."""
        if not isinstance(self, Blocking):
            limit_s = json.loads(stored.value_json).get("after_ms", 0) / 1000 + _CANCEL_MARGIN_S
            await asyncio.wait([asyncio.wrap_future(ledger.over)], timeout=limit_s)
            if ledger.has_begun_undoing:
                await self._stop_replay(ledger)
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
    if not call.is_replayed and not ledger.is_undoing:
        ledger.abandoned.append(dataclasses.replace(call))
    ledger.leave_line(call, is_answered=True)
