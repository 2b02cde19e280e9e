"""Reads requests when the server is ready for them, rather than as they are sent.

Until then flow control keeps a request at its sender, so neither a flood nor a caller without a
token takes the server's memory.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from dueline_server.api.callers import OpenCall, Slots
from dueline_server.domain.errors import Unavailable
from dueline_server.domain.limits import MAX_TRANSFER_S

# For each method. A request may be 16 MiB, and is copied twice on its way in. One connection or
# token can take only four of them.
_MAX_CONCURRENT_READS = 6
# A sender that takes longer gives its slots to the next one, and goes on sending without them.
_SLOW_SENDER_S = 0.25
# Past this, the caller does better to try another server.
_MAX_WAIT_S = 8.0
_OVERLOADED = "the server is overloaded, or this caller's earlier calls are slow; try again shortly"

Request = TypeVar("Request")


class RequestReader:
    """Limits how many requests of one method are being received and decoded at once."""

    def __init__(self, method: str, until_ready: Callable[[], Awaitable[None]] | None = None):
        self._method = method
        self._slots = Slots(_MAX_CONCURRENT_READS)
        self._until_ready = until_ready

    async def read(
        self,
        call: OpenCall,
        receive: Callable[[], Awaitable[bytes]],
        decode: Callable[[bytes], Awaitable[Request]],
    ) -> Request:
        """Leaves the call with its connection's turn, for the caller to end."""
        reading = _Reading(call)
        try:
            async with reading.deadline:
                await call.take_turn(self._method)
                if call.token is not None:
                    await reading.acquire(call.token.turns[self._method])
                await reading.acquire(self._slots)
                if self._until_ready is not None:
                    await self._until_ready()
                data = await reading.timed(receive())
            return await decode(data)
        except TimeoutError:
            raise Unavailable(reading.cause_of_timeout) from None
        finally:
            reading.end()


class _Reading:
    """The slots and the deadline of one request."""

    __slots__ = ("_call", "_held", "_is_slow", "cause_of_timeout", "deadline")

    def __init__(self, call: OpenCall) -> None:
        self._call = call
        self._held: list[Slots] = []
        self._is_slow = False
        self.deadline = asyncio.timeout(_MAX_WAIT_S)
        self.cause_of_timeout = _OVERLOADED

    async def acquire(self, slots: Slots) -> None:
        await slots.acquire()
        self._held.append(slots)

    async def timed(self, receiving: Awaitable[bytes]) -> bytes:
        timer = asyncio.get_running_loop().call_later(_SLOW_SENDER_S, self._go_on_without_slots)
        try:
            return await receiving
        finally:
            timer.cancel()

    def _go_on_without_slots(self) -> None:
        if self.deadline.expired():
            return
        # The calls that came just behind this one are likely to be as slow, so a newer goes first.
        while self._held:
            self._held.pop().release(to_newest=True)
        self._is_slow = True
        if self._call.count_slow_request(+1):
            self.cause_of_timeout = f"the request did not arrive within {MAX_TRANSFER_S:g} s"
            self.deadline.reschedule(asyncio.get_running_loop().time() + MAX_TRANSFER_S)
        else:
            self.cause_of_timeout = "too many requests are arriving slowly; try again shortly"
            self.deadline.reschedule(0)

    def end(self) -> None:
        for slots in self._held:
            slots.release()
        if self._is_slow:
            self._call.count_slow_request(-1)


@asynccontextmanager
async def turn_to_query(call: OpenCall, method: str) -> AsyncIterator[None]:
    """Lets a token run only a few queries of a method at once, over all its connections."""
    assert call.token is not None
    turns = call.token.turns["query", method]
    try:
        async with asyncio.timeout(_MAX_WAIT_S):
            await turns.acquire()
    except TimeoutError:
        raise Unavailable(_OVERLOADED) from None
    try:
        yield
    finally:
        turns.release()
