"""Keeps each connection and each token to a share of the server, so that it slows only itself."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import Message

from dueline_server.domain.access import ANONYMOUS, Principal
from dueline_server.domain.errors import Unavailable
from dueline_server.domain.limits import KIB, MIB, size_in_words

# A smaller reply costs no more than the open call that it belongs to.
_LARGE_REPLY_BYTES = 64 * KIB


class Limits(NamedTuple):
    # Large replies that the caller has not read yet.
    unread_bytes: int
    # Requests that are still arriving after their time in a slot of `RequestReader`.
    slow_requests: int


_OF_CONNECTION = Limits(unread_bytes=32 * MIB, slow_requests=32)
_OF_TOKEN = Limits(unread_bytes=48 * MIB, slow_requests=32)
_OF_SERVER = Limits(unread_bytes=128 * MIB, slow_requests=64)
_TURNS_PER_METHOD = 4


class Slots:
    """A semaphore that can also serve the newest waiter first."""

    __slots__ = ("_free", "_waiting")

    def __init__(self, count: int = _TURNS_PER_METHOD) -> None:
        self._free = count
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> None:
        if self._free:
            self._free -= 1
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                with suppress(ValueError):
                    self._waiting.remove(granted)
            else:
                self.release()
            raise

    def release(self, *, to_newest: bool = False) -> None:
        while self._waiting:
            granted = self._waiting.pop() if to_newest else self._waiting.popleft()
            if not granted.done():
                granted.set_result(None)
                return
        self._free += 1


class Share:
    """What the open calls of one connection, of one token or of the whole server hold."""

    __slots__ = ("calls", "key", "limits", "name", "slow_requests", "turns", "unread_bytes")

    def __init__(self, key: Hashable, name: str, limits: Limits) -> None:
        self.key, self.name, self.limits = key, name, limits
        self.calls = self.unread_bytes = self.slow_requests = 0
        self.turns: dict[Hashable, Slots] = defaultdict(Slots)

    def check_replies_are_read(self) -> None:
        if self.unread_bytes >= self.limits.unread_bytes:
            most = size_in_words(self.limits.unread_bytes)
            raise Unavailable(f"{self.name} has {most} of unread replies; try again shortly")


class Callers:
    """The open calls of both ports."""

    def __init__(self, max_calls: int) -> None:
        self._max_calls = max_calls
        self._server = Share(None, "the server", _OF_SERVER)
        self._shares: dict[Hashable, Share] = {}

    def open(self, principal: Principal, connection_id: Hashable) -> "OpenCall":
        """Refuses the call if there are too many. Close the result once its reply has gone."""
        connection = self._share(("connection", connection_id), "this connection", _OF_CONNECTION)
        shares, token = [connection], None
        if principal is not ANONYMOUS:
            token = self._share(("token", principal.name), principal.label, _OF_TOKEN)
            shares.append(token)
        call = OpenCall(self, connection, token, [*shares, self._server])
        try:
            self._check_count(self._server, self._max_calls, "--max-calls")
            for share in shares:
                self._check_count(share, (self._max_calls + 1) // 2, "half of --max-calls")
            connection.check_replies_are_read()
        except Unavailable:
            call.close()
            raise
        return call

    def _share(self, key: Hashable, name: str, limits: Limits) -> Share:
        if key not in self._shares:
            self._shares[key] = Share(key, name, limits)
        return self._shares[key]

    @staticmethod
    def _check_count(share: Share, most: int, setting: str) -> None:
        if share.calls > most:
            cause = f"{share.name} has {most:,} calls open, which is {setting}"
            raise Unavailable(f"{cause}; try again shortly")

    def forget(self, share: Share) -> None:
        self._shares.pop(share.key, None)


class OpenCall:
    __slots__ = ("_callers", "_shares", "_turn", "_unread_bytes", "connection", "token")

    def __init__(
        self, callers: Callers, connection: Share, token: Share | None, shares: list[Share]
    ) -> None:
        self.connection, self.token = connection, token
        self._callers, self._shares = callers, shares
        self._turn: Slots | None = None
        self._unread_bytes = 0
        for share in shares:
            share.calls += 1

    async def take_turn(self, method: str) -> None:
        """Waits until fewer than a few of the connection's calls of this method have a turn."""
        turns = self.connection.turns[method]
        await turns.acquire()
        self._turn = turns

    def end_turn(self) -> None:
        if self._turn is not None:
            self._turn.release()
            self._turn = None

    def count_slow_request(self, change: int) -> bool:
        """Returns whether every share is still within its limit."""
        for share in self._shares:
            share.slow_requests += change
        return all(share.slow_requests <= share.limits.slow_requests for share in self._shares)

    def hold_reply(self, response: Message, *, may_refuse: bool) -> bytes:
        """Encodes a reply, and counts it as unread until the call is closed.

        gRPC cannot take back a reply once it has been handed one, so this is the last chance to
        refuse it. A reply that reports a change is never refused.
        """
        reply = response.SerializeToString()
        if len(reply) < _LARGE_REPLY_BYTES:
            self.end_turn()
            return reply
        if may_refuse:
            for share in self._shares:
                share.check_replies_are_read()
        self._unread_bytes = len(reply)
        for share in self._shares:
            share.unread_bytes += len(reply)
        return reply

    def close(self, _: object = None) -> None:
        self.end_turn()
        for share in self._shares:
            share.calls -= 1
            share.unread_bytes -= self._unread_bytes
            if not share.calls:
                self._callers.forget(share)
