"""Batches concurrent single enqueues into one call, with no timer.

A call costs far more than one more run in it. So only one call is in flight at a time, and
whatever arrives meanwhile goes in the next.
"""

import asyncio
import copy
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

import grpc

from dueline._client.connection import Connection
from dueline._client.proxies import NGINX_BODY_BYTES
from dueline._errors import DeadlineExceededError, DuelineError, UnavailableError, error_for
from dueline._fields import MAX_BATCH_ITEMS
from dueline.v1 import payload_pb2, service_pb2

# A batch's call has the deadline of its oldest run, but at least this long for the others' sake.
_SHORTEST_CALL_S = 1.0
# A request also has gRPC's prefix and the `independent` field.
_REQUEST_FRAMING_BYTES = 16

_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


def refusal(answer: payload_pb2.EnqueuedRun) -> DuelineError:
    """The exception for an item that the server refused."""
    return error_for(_CODE_NAMES.get(answer.error_code, "UNKNOWN"), answer.error)


@dataclass(slots=True)
class _Entry:
    run: payload_pb2.NewRun
    size: int
    queued_at: float
    outcome: payload_pb2.EnqueuedRun | Exception | None = None
    done_future: "asyncio.Future[None] | None" = None


class Batcher(ABC):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: deque[_Entry] = deque()

    async def enqueue(self, run: payload_pb2.NewRun, size: int) -> payload_pb2.EnqueuedRun:
        entry = _Entry(run, size, time.monotonic())
        await self._submit(entry)
        if isinstance(entry.outcome, Exception):
            # A copy, since callers that raised one object would share its traceback.
            raise copy.copy(entry.outcome)
        assert entry.outcome is not None
        if entry.outcome.error:
            raise refusal(entry.outcome)
        return entry.outcome

    @abstractmethod
    async def _submit(self, entry: _Entry) -> None:
        """Queues the entry, and returns once it has an outcome."""

    def _take_batch(self) -> list[_Entry]:
        batch: list[_Entry] = []
        # Runs that would each pass a proxy's size limit must not fail for sharing a call.
        room = NGINX_BODY_BYTES - _REQUEST_FRAMING_BYTES
        while self._waiting and len(batch) < MAX_BATCH_ITEMS:
            if batch and self._waiting[0].size > room:
                break
            batch.append(self._waiting.popleft())
            room -= batch[-1].size
        return batch

    async def _send(self, batch: list[_Entry]) -> list[_Entry]:
        """Returns the entries left with no outcome, because their time outlasts the call's."""
        request = service_pb2.EnqueueRequest(runs=[entry.run for entry in batch], independent=True)
        timeout = self._connection.timeout
        now = time.monotonic()
        deadline = max(batch[0].queued_at + timeout, now + min(timeout, _SHORTEST_CALL_S))
        try:
            response = await self._connection.call(
                lambda stub: stub.Enqueue, request, timeout=deadline - now
            )
            for entry, answer in zip(batch, response.runs, strict=True):
                entry.outcome = answer
        except Exception as error:
            out_of_time = isinstance(error, DeadlineExceededError) or (
                isinstance(error, UnavailableError) and self._connection.retry
            )
            for entry in batch:
                if not out_of_time or entry.queued_at + timeout <= deadline:
                    entry.outcome = error
            return [entry for entry in batch if entry.outcome is None]
        return []


class ThreadBatcher(Batcher):
    """Whichever caller finds no call in flight makes the next one, for all who wait."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._changed = threading.Condition()
        self._sending = False

    async def _submit(self, entry: _Entry) -> None:
        with self._changed:
            self._waiting.append(entry)
        while True:
            with self._changed:
                while self._sending and entry.outcome is None:
                    self._changed.wait()
                if entry.outcome is not None:
                    return
                batch = self._take_batch()
                self._sending = True
            unsent = None
            try:
                unsent = await self._send(batch)
            finally:
                with self._changed:
                    if unsent is None:
                        # After a KeyboardInterrupt, another caller sends the others' runs again.
                        others = (each for each in batch if each is not entry)
                        unsent = [each for each in others if each.outcome is None]
                    self._waiting.extendleft(reversed(unsent))
                    self._sending = False
                    self._changed.notify_all()


class TaskBatcher(Batcher):
    """A task of its own makes the calls, so that cancelling one caller harms no other."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._sender: asyncio.Task[None] | None = None

    async def _submit(self, entry: _Entry) -> None:
        loop = asyncio.get_running_loop()
        entry.done_future = loop.create_future()
        self._waiting.append(entry)
        if self._sender is None or self._sender.done():
            self._sender = loop.create_task(self._send_all())
        await entry.done_future

    async def _send_all(self) -> None:
        batch: list[_Entry] = []
        try:
            while batch := self._take_batch():
                self._waiting.extendleft(reversed(await self._send(batch)))
                self._wake(batch)
                # Lets the callers just woken join the next call.
                await asyncio.sleep(0)
        except asyncio.CancelledError:
            abandoned = [*batch, *self._waiting]
            self._waiting.clear()
            for entry in abandoned:
                entry.outcome = entry.outcome or DuelineError("the client is closed")
            self._wake(abandoned)
            raise

    @staticmethod
    def _wake(batch: list[_Entry]) -> None:
        for entry in batch:
            if entry.outcome is not None and entry.done_future and not entry.done_future.done():
                entry.done_future.set_result(None)
