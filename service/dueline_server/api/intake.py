"""Reads requests when the server is ready for them, rather than as they are sent.

Until then flow control keeps a request at its sender, so neither a flood nor a caller without a
token takes the server's memory. Parsing here also makes malformed bytes ordinary bad input.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from dueline_server.api.statuses import Context
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid, Unavailable

# Of one method. Each may be 16 MiB, and is copied twice on its way in.
_READS_AT_ONCE = 4
# A slow sender then gives up its place to the next, and goes on sending.
_PLACE_KEPT_S = 0.25
# Past this, the caller does better to try another server.
_MAX_WAIT_S = 8.0

Request = TypeVar("Request", bound=Message)


async def read_next(context: Context, kind: type[Request]) -> Request | None:
    """None at the half-close."""
    data = await context.read()
    if not isinstance(data, bytes):
        return None
    limits.check_size("request", data, limits.MAX_REQUEST_BYTES)
    try:
        return kind.FromString(data)
    except DecodeError:
        cause = f"is not a well-formed {kind.__name__}; is every string UTF-8?"
        raise Invalid("request", cause) from None


class Intake:
    def __init__(self, until_ready: Callable[[], Awaitable[None]] | None = None) -> None:
        self._places = asyncio.Semaphore(_READS_AT_ONCE)
        self._until_ready = until_ready

    async def _take_place(self) -> None:
        try:
            async with asyncio.timeout(_MAX_WAIT_S):
                await self._places.acquire()
                try:
                    if self._until_ready is not None:
                        await self._until_ready()
                except BaseException:
                    self._places.release()
                    raise
        except TimeoutError:
            raise Unavailable("the server is overloaded; try again shortly") from None

    async def read_one(self, context: Context, kind: type[Request]) -> Request:
        await self._take_place()
        has_place = True

        def give_up_place() -> None:
            nonlocal has_place
            if has_place:
                has_place = False
                self._places.release()

        timer = asyncio.get_running_loop().call_later(_PLACE_KEPT_S, give_up_place)
        try:
            request = await read_next(context, kind)
        finally:
            timer.cancel()
            give_up_place()
        if request is None:
            raise Invalid("request", "is missing")
        return request
