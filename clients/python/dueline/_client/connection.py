"""Sends one call, retrying it and failing over between addresses."""

import asyncio
import math
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import grpc

from dueline._client.endpoint import Endpoint, translate
from dueline._errors import (
    DeadlineExceededError,
    DuelineError,
    InvalidArgumentError,
    UnavailableError,
)
from dueline.v1.service_pb2_grpc import SchedulerServiceStub

Request = TypeVar("Request")
Response = TypeVar("Response")
if TYPE_CHECKING:
    Method = Callable[[SchedulerServiceStub], grpc.UnaryUnaryMultiCallable[Request, Response]]

# Longer than the 10 s in which a server reports storage trouble, so that a retry fits.
DEFAULT_TIMEOUT_S = 30.0
# The first pause hides a blip; the longest bounds how late a recovery is noticed.
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0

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


def _shorten_wait(request: Any, seconds: float) -> None:
    """Repeated in full, a long poll would outlast its deadline, and a healthy server look dead."""
    if getattr(request, "wait_ms", 0) > 0:
        request.wait_ms = min(request.wait_ms, max(math.ceil(seconds * 1000), 0))


class Connection(ABC):
    """Channels to every address, opened on first use. Calls stay with the one that answers."""

    _library: ClassVar[Any]

    def __init__(self, endpoint: Endpoint, timeout: float, retry: bool) -> None:
        if not timeout > 0:
            raise InvalidArgumentError(f"timeout: must be above 0, not {timeout}")
        self.timeout = timeout
        self.retry = retry
        self._endpoint = endpoint
        self._address = endpoint.addresses[0]
        self._opened: dict[str, tuple[Any, Any]] = {}
        self._opening = threading.Lock()
        self._closed = False

    @abstractmethod
    async def _settle(self, outcome: Any) -> Any:
        """The value of whatever a channel or a stub returned."""

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    @property
    def stub(self) -> Any:
        return self._open(self._address)[1]

    def _open(self, address: str) -> tuple[Any, Any]:
        with self._opening:
            if self._closed:
                raise DuelineError("the client is closed")
            if address not in self._opened:
                self._opened[address] = self._endpoint.open(self._library, address)
            return self._opened[address]

    async def close(self) -> None:
        with self._opening:
            self._closed = True
        while self._opened:
            _, (channel, _) = self._opened.popitem()
            await self._settle(channel.close())

    async def call(
        self,
        method: "Method[Request, Response]",
        request: Request,
        *,
        repeatable: bool = True,
        timeout: float | None = None,
    ) -> Response:
        """Makes a call. One that is not repeatable is sent once, to a server known to be up."""
        addresses = self._endpoint.addresses
        timeout = timeout or self.timeout
        deadline = time.monotonic() + timeout
        failures = 0
        outage: DuelineError | None = None
        while True:
            address = self._address
            channel, stub = self._open(address)
            sent = False
            try:
                if not repeatable:
                    await self._check_health(channel, address, deadline)
                sent = True
                reply = method(stub)(request, timeout=deadline - time.monotonic())
                response: Response = await self._settle(reply)
                return response
            except grpc.RpcError as failure:
                error = translate(failure, address)
            except UnavailableError as not_serving:
                error = not_serving
            if not isinstance(error, UnavailableError | DeadlineExceededError):
                raise error
            self._address = addresses[(addresses.index(address) + 1) % len(addresses)]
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

    async def _check_health(self, channel: Any, address: str, deadline: float) -> None:
        check = channel.unary_unary(_HEALTH_CHECK)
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
