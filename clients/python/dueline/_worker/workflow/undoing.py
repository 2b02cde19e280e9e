"""Undoes the steps of a run that has been cancelled or has failed for good.

The handler is replayed only to learn each step's `undo`. The call that reaches the last such step
does all the undoing, so whatever the handler had open at that point is still open.
"""

import asyncio
import dataclasses
import functools
import math
from collections.abc import Callable, Coroutine
from typing import Any

from dueline._client.styles import Blocking
from dueline._conversion import Converter
from dueline._worker.results import Suspended
from dueline._worker.workflow import values
from dueline._worker.workflow.ledger import Call, Ledger, Reached
from dueline._worker.workflow.outcomes import StepFailed
from dueline._worker.workflow.running import StepRunner
from dueline._worker.workflow.stragglers import Stragglers
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO, STEP_STATE_FAILED, STEP_STATE_SUCCEEDED


class Undoer(StepRunner):
    __slots__ = ()

    async def _prepare_to_undo(self) -> None:
        """Reads the stored steps before the handler runs, as it could cancel a call that waited."""
        ledger = Ledger.of(self._attempt)
        history = await self._load_history(ledger)
        started_after = {key: step.started_after for key, step in history.to_be_undone.items()}
        ledger.stragglers = Stragglers(started_after, self._attempt.run.timeout_ms)

    async def _reach(
        self, ledger: Ledger, call: Call, converter: Converter, function: Callable[[], Any]
    ) -> None:
        """Notes a step of the replay. If it is the last that is to be undone, this ends the try."""
        assert ledger.history is not None and ledger.stragglers
        owed = ledger.history.to_be_undone
        if call.key not in owed:
            return
        with ledger.lock:
            ledger.stragglers.note_call(call.key)
            if not (call.options and call.options.undo):
                return
            ledger.reached.append(Reached(dataclasses.replace(call), converter, function))
            if len(ledger.reached) < len(owed):
                return
            ledger.has_begun_undoing = True
        await self._despite_cancels(self._undo_all(ledger))
        raise Suspended(call.key.name)

    async def _despite_cancels(self, work: Coroutine[Any, Any, None]) -> None:
        """A timeout or a task group of the handler's must not cut the undoing short."""
        if isinstance(self, Blocking):
            return await work
        task = asyncio.ensure_future(work)
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError:
                if self._attempt.stop_reason:
                    task.cancel()
        task.result()

    async def _undo_all(self, ledger: Ledger) -> None:
        for call, converter, function in sorted(ledger.reached, key=_finish_order, reverse=True):
            step = call.stored
            if not step or step.state != STEP_STATE_SUCCEEDED:
                # Nobody knows whether it took effect. Its key makes this the same request again.
                step = await self._run(ledger, call, converter, function)
                ledger.leave_line(call, is_answered=True)
            if step.state == STEP_STATE_SUCCEEDED:
                value = values.decode_value(call.key.name, converter, step.value_json)
                await self._undo(ledger, call, value)

    async def _undo(self, ledger: Ledger, step: Call, value: Any) -> None:
        assert step.options and step.options.undo
        key = step.key._replace(kind=STEP_KIND_UNDO)
        ids_key = step.ids_key._replace(kind=STEP_KIND_UNDO)
        call = Call(self._attempt, key, key, ids_key, ledger.turns.last_answered, step.options)
        function = functools.partial(step.options.undo, value)
        undone = await self._run(ledger, call, values.PLAIN_JSON, function)
        ledger.leave_line(call, is_answered=True)
        if undone.state == STEP_STATE_FAILED:
            raise StepFailed(key.name, undone.value_json, "the undo of step")


def _finish_order(reached: Reached) -> float:
    """A step whose outcome is unknown will finish after all the others."""
    step = reached.call.stored
    return step.finish_order if step and step.state == STEP_STATE_SUCCEEDED else math.inf
