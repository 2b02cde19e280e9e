"""The steps and waits in one message of a stream, on their way to the writer."""

import asyncio
from collections.abc import Sequence

from dueline.v1 import service_pb2 as pb
from dueline_server.api.step_messages import fill_step
from dueline_server.domain import events, limits, steps
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid
from dueline_server.engine.commands.step_writes import Answer, StepWrite, StepWrites, WaitStart
from dueline_server.engine.writer.backlog import ITEM_BYTES
from dueline_server.engine.writer.writer import Writer

# Storing a step takes about as long as this many items of a batch of results.
STEP_BYTES = 4 * ITEM_BYTES
# The waits in one answer hold at most this much, and the worker asks again for the others.
_MAX_ANSWER_BYTES = limits.MIB
_WAIT_OVERHEAD_BYTES = 128


class StepBatch:
    """Accepts only what goes plainly. The worker repeats anything else as a unary call.

    So a stream needs no way to report an error, and one bad step cannot end it.
    """

    def __init__(self, writer: Writer, principal: Principal, calls: Sequence[pb.StepCall]) -> None:
        limits.check_count("steps", calls)
        self._items = list(map(_checked, calls))
        valid = list(filter(None, self._items))
        size = sum(item.size for item in valid) + len(calls) * STEP_BYTES
        self.committed: asyncio.Future[list[Answer]] = writer.submit(
            StepWrites(principal, valid), size
        )

    def answer(self, response: pb.SubscribeResponse) -> None:
        answers = iter([] if self.committed.exception() else self.committed.result())
        add, bytes_left = response.step_acks.add, _MAX_ANSWER_BYTES
        for item in self._items:
            ack = add()
            if item is None or not isinstance(step := next(answers, None), steps.Step):
                continue
            if isinstance(item, StepWrite):
                ack.accepted = steps.is_as_sent(step, *item)
            elif bytes_left > 0:
                ack.accepted = True
                fill_step(ack.wait, step)
                bytes_left -= ack.ByteSize() + _WAIT_OVERHEAD_BYTES


def _checked(call: pb.StepCall) -> StepWrite | WaitStart | None:
    try:
        if call.HasField("step"):
            step = call.step
            return StepWrite(steps.checked_call(step), steps.checked_result(step))
        if (wait := call.wait).kind != steps.CHILDREN:
            awaited = events.checked_awaited(wait)
            return WaitStart(steps.checked_call(wait), steps.checked_deadline(wait), awaited)
    except Invalid:
        pass
    return None
