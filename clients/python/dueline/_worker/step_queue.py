"""The steps and waits that go to the server on the worker's stream, many to a message."""

import asyncio
import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from dueline._fields import MAX_BATCH_ITEMS
from dueline.v1 import service_pb2 as pb

# A larger call gains little from the stream, and would hold up its heartbeats.
_MAX_CALL_BYTES = 32 * 1024
_MAX_BYTES_PER_MESSAGE = 1024 * 1024
# Below this, a second commit costs more than the overlap of two messages gains.
_SMALLEST_HALF = 25
# How often a handler's thread checks that the worker's event loop is still there to answer it.
_LOOP_CHECK_S = 1.0

_NOT_ACCEPTED = pb.StepAck()

Request = pb.StoreStepRequest | pb.StartWaitRequest
_Answer = asyncio.Future[pb.StepAck] | concurrent.futures.Future[pb.StepAck]
# A request, its size, and where its ack goes.
_Call = tuple[Request, int, _Answer]


class StepQueue:
    """A call that it cannot get accepted, for whatever reason, is to be made as a unary call."""

    def __init__(self, wakeup: asyncio.Event) -> None:
        self.is_connected = False
        # It is called, on any thread, with a try whose step changes its timeout, and the new one.
        self.on_new_timeout: Callable[[Any, int], None] = lambda attempt, timeout_ms: None
        self._wakeup = wakeup
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._unsent: deque[_Call] = deque()
        self._unanswered: deque[_Call] = deque()

    async def send(self, request: Request, *, blocking: bool) -> pb.StepAck:
        """Safe from any thread. With `blocking` it never suspends."""
        size = request.ByteSize()
        is_on_loop = threading.get_ident() == self._loop_thread
        # Blocking the loop's own thread would keep the answer from being read.
        if size > _MAX_CALL_BYTES or not self.is_connected or blocking == is_on_loop:
            return _NOT_ACCEPTED
        if blocking:
            return self._send_from_thread(request, size)
        answer: asyncio.Future[pb.StepAck] = self._loop.create_future()
        self._add((request, size, answer))
        return await answer

    def _send_from_thread(self, request: Request, size: int) -> pb.StepAck:
        answer: concurrent.futures.Future[pb.StepAck] = concurrent.futures.Future()
        try:
            self._loop.call_soon_threadsafe(self._add, (request, size, answer))
        except RuntimeError:  # The loop has just closed.
            return _NOT_ACCEPTED
        while not self._loop.is_closed():
            try:
                return answer.result(_LOOP_CHECK_S)
            except TimeoutError:
                continue
        return _NOT_ACCEPTED

    def _add(self, call: _Call) -> None:
        if not self.is_connected:
            call[2].set_result(_NOT_ACCEPTED)
            return
        if not self._unsent:
            self._wakeup.set()
        self._unsent.append(call)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def unacknowledged_bytes(self) -> int:
        return sum(size for _, size, _ in self._unanswered)

    def take(self, message: pb.SubscribeRequest, room: float) -> float:
        """Adds calls to the message until they have passed `room` bytes. Returns their bytes."""
        add, taken, room = message.steps.add, 0, min(room, _MAX_BYTES_PER_MESSAGE)
        # Many calls go in halves, so that handlers work on one while the other is committed.
        half = max(_SMALLEST_HALF, (len(self._unsent) + len(self._unanswered) + 1) // 2)
        for _ in range(min(len(self._unsent), half, MAX_BATCH_ITEMS)):
            request, size, _ = call = self._unsent.popleft()
            self._unanswered.append(call)
            if isinstance(request, pb.StoreStepRequest):
                add().step.CopyFrom(request)
            else:
                add().wait.CopyFrom(request)
            if (taken := taken + size) >= room:
                break
        return taken

    def acknowledge(self, acks: Iterable[pb.StepAck]) -> None:
        for ack in acks:
            answer = self._unanswered.popleft()[2]
            if not answer.done():  # Its task may have been cancelled.
                answer.set_result(ack)

    def stream_ended(self) -> None:
        self.is_connected = False
        self._unanswered += self._unsent
        self._unsent.clear()
        self.acknowledge([_NOT_ACCEPTED] * len(self._unanswered))
