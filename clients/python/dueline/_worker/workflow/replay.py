"""What steps and waits share: finding a call's outcome, storing it, and answering in turn."""

import json
import time
from typing import Any, NoReturn, TypeVar

from dueline._client.styles import Blocking
from dueline._errors import FailedPreconditionError, InvalidArgumentError, PermissionDeniedError
from dueline._fields import FIELD_ERRORS, build
from dueline._worker.attempt import Attempt
from dueline._worker.results import PermanentFailure, Suspended
from dueline._worker.server_calls import Link, ServerCall
from dueline._worker.workflow import calls
from dueline._worker.workflow.history import History
from dueline._worker.workflow.ledger import Call, Ledger
from dueline._worker.workflow.turns import result_of, uncancellable
from dueline.v1 import service_pb2 as pb
from dueline.v1.status_pb2 import OUTCOME_CANCELLED
from dueline.v1.workflow_pb2 import STEP_KIND_UNDO, STEP_STATE_STARTED, Step

T = TypeVar("T")

# Another try would be refused in the same way.
LASTING_REFUSALS = (InvalidArgumentError, FailedPreconditionError, PermissionDeniedError)

# The steps that threads replay side by side pause for about this long in all, within these bounds.
_REPLAY_PAUSES_S = 1.0
_LEAST_PAUSE_S, _MOST_PAUSE_S = 0.001, 0.05

_compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Replay:
    __slots__ = ()
    _attempt: Attempt
    _link: Link

    async def _match(self, ledger: Ledger, call: Call) -> History:
        """Fills in what an earlier try stored for the call."""
        if (history := ledger.history) is None:
            with ledger.ending_on_error():
                history = await self._load_history(ledger)
        ledger.raise_if_ended()
        with ledger.lock:
            call.key, call.ids_key, call.stored = history.match(call.key)
        return history

    async def _load_history(self, ledger: Ledger) -> History:
        """The first call reads every stored step, and the others wait for that."""
        with ledger.lock:
            if not self._attempt.run.step_count and ledger.history is None:
                ledger.history = History([], self._attempt.run.is_legacy)
            if ledger.history is not None:
                return ledger.history
            is_first = ledger.loading is None
            loading = ledger.loading = ledger.loading or uncancellable()
        if is_first:
            history = History([])
            try:
                with ledger.ending_on_error():
                    steps = await self._link.call(calls.list_steps, self._attempt)
                    history = History(steps, self._attempt.run.is_legacy)
            finally:
                ledger.turns.last_given = history.last_finish_order
                ledger.history = history
                loading.set_result(history)
        loaded: History = await result_of(loading, blocking=isinstance(self, Blocking))
        return loaded

    async def _answer_in_turn(self, ledger: Ledger, call: Call, step: Step) -> None:
        order, started_after = call.finish_order or step.finish_order, step.started_after
        if ledger.has_begun_undoing or (ledger.stragglers and ledger.stragglers.any_before(order)):
            assert ledger.stragglers
            call.finish_order = call.finish_order or ledger.turns.join(order)
            await ledger.stragglers.until_none_before(order, blocking=isinstance(self, Blocking))
        elif ledger.turns.answer_if_next(order, started_after, has_joined=bool(call.finish_order)):
            call.finish_order = 0
            return
        pause_s = None
        if isinstance(self, Blocking):
            share_s = _REPLAY_PAUSES_S / max(len(ledger.history or ()), 1)
            pause_s = min(max(share_s, _LEAST_PAUSE_S), _MOST_PAUSE_S) if call.is_replayed else 0.0
        call.finish_order = call.finish_order or ledger.turns.join(order)
        await ledger.turns.wait(call.finish_order, started_after, pause_s)
        ledger.leave_line(call, is_answered=True)
        if ledger.has_begun_undoing:
            await self._stop_replay(ledger)

    async def _stop_replay(self, ledger: Ledger) -> NoReturn:
        """Holds a call that an undoing try may not make, while other branches get further."""
        await ledger.let_others_reach(isinstance(self, Blocking))
        if ledger.has_begun_undoing:
            await result_of(ledger.over, blocking=isinstance(self, Blocking))
        raise ledger.end_with(Suspended("undoing"))

    async def _store_abandoned(self, ledger: Ledger) -> None:
        """Stores the cancels of steps, now that the handler goes on without their outcomes.

        A handler that fails instead has acted on nothing, so its retry runs those steps again.
        """
        for call in list(ledger.abandoned):
            after_ms = round((time.monotonic() - ledger.began_at) * 1000)
            value = json.dumps({"message": "its handler cancelled it", "after_ms": after_ms})
            await self._store_step(call, outcome=OUTCOME_CANCELLED, value_json=value)
            if call in ledger.abandoned:
                ledger.abandoned.remove(call)

    async def _store_step(self, call: Call, link: Link | None = None, **fields: Any) -> Step | None:
        fields["duration_ms"] = round((time.monotonic() - call.began_at) * 1000)
        if call.options:
            fields |= _option_fields(Ledger.of(self._attempt), call, "is_start" in fields)
        return await self._write(calls.store_step, pb.StoreStepRequest, call, fields, link)

    async def _write(
        self,
        send: ServerCall[[Any], T],
        request_type: Any,
        call: Call,
        fields: dict[str, Any],
        link: Link | None = None,
    ) -> T:
        ledger, key, run = Ledger.of(self._attempt), call.key, self._attempt.run
        assert ledger.history is not None
        is_progress = ledger.history.has_caught_up or ledger.is_undoing
        fields.update(
            name=key.name,
            number=key.number,
            item=key.item,
            arguments_json=_compact_json(call.notes) if call.notes else "",
            finish_order=call.finish_order,
            started_after=call.started_after,
            keep_attempts=not is_progress,
        )
        try:
            try:
                request = request_type(**fields)
            except FIELD_ERRORS:
                request = build(request_type, **fields)  # This is slower, and names the field.
            step = await (link or self._link).call(send, self._attempt, request)
        except LASTING_REFUSALS as error:
            raise cannot_be_stored(call, error) from None
        if is_progress and isinstance(step, Step) and step.state != STEP_STATE_STARTED:
            # The server has just done the same.
            run.attempts = run.redeliveries = 0
        return step


def _option_fields(ledger: Ledger, call: Call, is_start: bool) -> dict[str, Any]:
    options, is_undo = call.options, call.key.kind == STEP_KIND_UNDO
    assert options
    fields: dict[str, Any] = {"is_undo": is_undo, "has_undo": bool(options.undo) and not is_undo}
    if options.retry_policy:
        fields["retry_policy"] = options.retry_policy.to_proto()
    if options.timeout_ms is not None or ledger.is_undoing:
        timeouts = ledger.timeouts
        left_ms = (
            timeouts.begin(call.key, options.timeout_ms) if is_start else timeouts.end(call.key)
        )
        fields["try_timeout_ms"] = left_ms
    return fields


def cannot_be_stored(call: Call, error: Exception) -> PermanentFailure:
    return PermanentFailure(f"{call.key.name!r} cannot be stored: {error}")
