"""Sends one call, retrying it and failing over between addresses."""

import asyncio
import math
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import grpc

from dueline._client.endpoint import Endpoint, translate
from dueline._client.repeatable import is_repeatable
from dueline._client.server_version import check_server_version
from dueline._errors import (
    DeadlineExceededError,
    DuelineError,
    InvalidArgumentError,
    UnavailableError,
)
from dueline.v1.service_pb2 import GetServerInfoRequest, GetServerInfoResponse
from dueline.v1.service_pb2_grpc import SchedulerServiceStub

Request = TypeVar("Request")
Response = TypeVar("Response")
if TYPE_CHECKING:
    Method = Callable[[SchedulerServiceStub], grpc.UnaryUnaryMultiCallable[Request, Response]]

# Longer than the 10 s in which a server reports storage trouble, so that a retry fits.
DEFAULT_TIMEOUT_S = 30.0
# A short first pause hides a brief outage. The longest bounds how late a recovery is noticed.
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
# Proxies allow a connection about 100 calls at once (nginx, 128) and make the next one wait. Long
# polls are kept well below that, so that they hold up no other call.
_LONG_POLLS_PER_CHANNEL = 64

# The standard health check, spelled in bytes to spare users a dependency.
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_NOT_SERVING = b"\x08\x02"


def pause_after(failures: int, addresses: int) -> float:
    """Seconds to wait before trying again: none until each address has had its turn."""
    rounds, untried = divmod(failures, addresses)
    if untried:
        return 0.0
    longest = min(_FIRST_PAUSE_S * 2.0 ** min(rounds - 1, 16), _LONGEST_PAUSE_S)
    return random.uniform(longest / 2, longest)


def _is_long_poll(request: Any) -> bool:
    return getattr(request, "wait_ms", 0) > 0


def _shorten_wait(request: Any, seconds: float) -> None:
    """Repeated in full, a long poll would outlast its deadline, and a healthy server look dead."""
    if _is_long_poll(request):
        request.wait_ms = min(request.wait_ms, max(math.ceil(seconds * 1000), 0))


@dataclass(eq=False)
class _Channel:
    address: str
    grpc_channel: Any
    stub: Any
    calls: int = 0
    long_polls: int = 0
    is_version_checked: bool = False
    # The program has this channel's stub, so it stays open for as long as the client does.
    is_shared: bool = False


class Connection(ABC):
    """Channels to every address, opened on first use. Calls stay with the one that answers.

    A channel that fails is replaced, so that the next try looks its name up again at once.
    """

    _library: ClassVar[Any]

    def __init__(self, endpoint: Endpoint, timeout: float, retry: bool) -> None:
        if not timeout > 0:
            raise InvalidArgumentError(f"timeout: must be above 0, not {timeout}")
        self.timeout = timeout
        self.retry = retry
        self._endpoint = endpoint
        self._address = endpoint.addresses[0]
        self._channels: dict[str, _Channel] = {}
        # These are closed when their last call ends: channels that have been replaced, and those
        # opened for long polls that had no room.
        self._temporary: set[_Channel] = set()
        # The one of them that takes further long polls.
        self._overflow: _Channel | None = None
        self._lock = threading.Lock()
        self._closed = False

    @abstractmethod
    async def _settle(self, outcome: Any) -> Any:
        """The value of whatever a channel or a stub returned."""

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    @property
    def stub(self) -> Any:
        with self._lock:
            channel = self._current_channel()
            channel.is_shared = True
            return channel.stub

    def _current_channel(self) -> _Channel:
        if self._closed:
            raise DuelineError("the client is closed")
        if self._address not in self._channels:
            self._channels[self._address] = self._open_channel()
        return self._channels[self._address]

    def _open_channel(self) -> _Channel:
        return _Channel(self._address, *self._endpoint.open(self._library, self._address))

    def _overflow_channel(self) -> _Channel:
        channel = self._overflow
        if channel not in self._temporary or channel.long_polls >= _LONG_POLLS_PER_CHANNEL:
            channel = self._overflow = self._open_channel()
            self._temporary.add(channel)
        return channel

    def _acquire(self, is_long_poll: bool) -> _Channel:
        with self._lock:
            channel = self._current_channel()
            if is_long_poll and channel.long_polls >= _LONG_POLLS_PER_CHANNEL:
                channel = self._overflow_channel()
            channel.calls += 1
            channel.long_polls += is_long_poll
            return channel

    async def _release(self, channel: _Channel, was_long_poll: bool) -> None:
        with self._lock:
            channel.calls -= 1
            channel.long_polls -= was_long_poll
            if channel.calls or channel not in self._temporary:
                return
            self._temporary.remove(channel)
        await self._settle(channel.grpc_channel.close())

    def _fail_over(self, channel: _Channel) -> None:
        addresses = self._endpoint.addresses
        with self._lock:
            self._overflow = None
            if self._channels.get(channel.address) is not channel:
                # Another call has already failed on it, and the next address may be working.
                return
            self._address = addresses[(addresses.index(channel.address) + 1) % len(addresses)]
            if not channel.is_shared:
                self._temporary.add(self._channels.pop(channel.address))

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            channels = [*self._channels.values(), *self._temporary]
            self._channels.clear()
            self._temporary.clear()
        for channel in channels:
            await self._settle(channel.grpc_channel.close())

    async def call(
        self,
        method: "Method[Request, Response]",
        request: Request,
        *,
        timeout: float | None = None,
    ) -> Response:
        """Makes a call. One that is not repeatable is sent once, to a server known to be up."""
        addresses = self._endpoint.addresses
        repeatable, is_long_poll = is_repeatable(request), _is_long_poll(request)
        timeout = timeout or self.timeout
        deadline = time.monotonic() + timeout
        failures = 0
        outage: DuelineError | None = None
        while True:
            channel = self._acquire(is_long_poll)
            sent = False
            try:
                if not repeatable:
                    await self._check_health(channel, deadline)
                if not channel.is_version_checked and not isinstance(request, GetServerInfoRequest):
                    await check_server_version(channel.address, self._ask_info(channel, deadline))
                    channel.is_version_checked = True
                sent = True
                reply = method(channel.stub)(request, timeout=deadline - time.monotonic())
                response: Response = await self._settle(reply)
                return response
            except grpc.RpcError as failure:
                error = translate(failure, channel.address)
                if not isinstance(error, UnavailableError | DeadlineExceededError):
                    raise error from None
                self._fail_over(channel)
            except UnavailableError as not_serving:
                error = not_serving
                self._fail_over(channel)
            finally:
                await self._release(channel, is_long_poll)
            if isinstance(error, DeadlineExceededError):
                raise outage or error
            failures += 1
            pause = pause_after(failures, len(addresses))
            out_of_tries = not self.retry and failures >= len(addresses)
            if out_of_tries or (sent and not repeatable) or time.monotonic() + pause >= deadline:
                raise error
            await self._sleep(pause)
            left = deadline - time.monotonic()
            if left < timeout / 2:
                # An outage that used up most of the time says more than the last try's timeout.
                outage = error
            _shorten_wait(request, left - self.timeout)

    async def _ask_info(self, channel: _Channel, deadline: float) -> GetServerInfoResponse:
        timeout = deadline - time.monotonic()
        reply = channel.stub.GetServerInfo(GetServerInfoRequest(), timeout=timeout)
        info: GetServerInfoResponse = await self._settle(reply)
        return info

    async def _check_health(self, channel: _Channel, deadline: float) -> None:
        address = channel.address
        check = channel.grpc_channel.unary_unary(_HEALTH_CHECK)
        try:
            status = await self._settle(check(b"", timeout=deadline - time.monotonic()))
        except grpc.RpcError as failure:
            # A proxy may route only the scheduler's own methods; any answer shows that it is up.
            if isinstance(translate(failure, address), UnavailableError | DeadlineExceededError):
                raise
            return
        if status == _NOT_SERVING:
            raise UnavailableError(f"{address}: the server is not serving")


class BlockingConnection(Connection):
    _library: ClassVar[Any] = grpc

    async def _settle(self, outcome: Any) -> Any:
        return outcome

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncConnection(Connection):
    _library: ClassVar[Any] = grpc.aio

    async def _settle(self, outcome: Any) -> Any:
        return await outcome

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
