"""The worker: its settings, its handlers, and its life from start to drain."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from dueline._client.clients import AsyncClient, Client
from dueline._client.endpoint import Endpoint, Tls
from dueline._errors import InvalidArgumentError
from dueline._fields import build
from dueline._worker.handler import Handler, RawHandler
from dueline._worker.outbox import Outbox
from dueline._worker.process import on_exit_signals, run_to_end
from dueline._worker.runner import ANY_TYPE, Runner
from dueline._worker.subscription import Subscription
from dueline.v1 import worker_pb2

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger("dueline.worker")

# After the grace period: for stopped handlers to clean up, then for the last results to be stored.
# With the default grace, all three fit in the 30 s that Kubernetes allows.
_CLEANUP_S = 2.0
_FLUSH_S = 5.0


class Worker:
    """Takes runs from a server and calls your handlers. Delivery is at least once."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        queues: str | Sequence[str] = ("default",),
        capacity: int = 1,
        worker_id: str | None = None,
        region: str | None = None,
        labels: Mapping[str, str] | None = None,
        lease_ms: int = 30_000,
        grace: float = 20.0,
        keepalive: float = 10.0,
        token: str | None = None,
        tls: Tls | bool | None = None,
    ) -> None:
        """Connects only when it is run.

        Args:
            address: As for `Client`, and so are `token` and `tls`.
            queues: Served in this order.
            capacity: Most total weight of the runs held at once; a run weighs 1 by default.
            worker_id: A label for people. Default: the host's name and the process id.
            region: Lets it take runs that ask for this region.
            labels: Lets it take runs whose placement asks for these.
            lease_ms: How long the server waits for a silent worker; 1,000 to 3,600,000.
            grace: Seconds for handlers to finish, and results to be stored, when the worker stops.
            keepalive: Seconds of quiet before it checks the stream, and then waits for an answer.
        """
        for name, value in ("capacity", capacity), ("lease_ms", lease_ms), ("keepalive", keepalive):
            if not value > 0:
                raise InvalidArgumentError(f"{name}: must be above 0, not {value}")
        if not grace >= 0:
            raise InvalidArgumentError(f"grace: must not be negative, but is {grace}")
        self._endpoint = Endpoint(address, token, tls)
        self._client_settings: dict[str, Any] = {"token": token, "tls": tls}
        self._spec = build(
            worker_pb2.Worker,
            worker_id=worker_id,
            queues=[queues] if isinstance(queues, str) else queues,
            capacity=capacity,
            region=region,
            labels=labels,
            lease_ms=lease_ms,
        )
        self._queues = list(self._spec.queues) or ["default"]
        self._grace_s = grace
        self._keepalive_s = keepalive
        self._handlers: dict[str, RawHandler] = {}
        self._stop_asked = False
        self._life: _Life | None = None

    @overload
    def handler(self, function: Callable[P, R], /, *, name: str | None = None) -> Handler[P, R]: ...
    @overload
    def handler(self, name: str, /) -> Callable[[Callable[P, R]], Handler[P, R]]: ...
    @overload
    def handler(
        self, /, *, name: str | None = None
    ) -> Callable[[Callable[P, R]], Handler[P, R]]: ...
    def handler(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Registers a plain or async function, under its own name unless it is given one.

        It is called with `ctx`, then the keys of the JSON object in the run's data as keywords.
        What it returns is stored as JSON.
        """
        if isinstance(function, str | None):
            return lambda decorated: self.handler(decorated, name=function or name)
        if isinstance(function, Handler):
            function, name = function._function, name or function.name
        handler = Handler(function, name)
        self._register(handler.name, handler._adapter)
        self._spec.script_sig_hashes[handler.name] = handler.sig_hash
        return handler

    def raw_handler(self, *job_types: str) -> Callable[[F], F]:
        """Registers a plain or async function for these types; with none, for every other type.

        It is called with `ctx` alone, and the text that it returns is stored as it is.
        """
        if not all(isinstance(job_type, str) and job_type for job_type in job_types):
            raise InvalidArgumentError("job_types: must be names; for any type, use raw_handler()")

        def register(function: F) -> F:
            for job_type in dict.fromkeys(job_types or [ANY_TYPE]):
                self._register(job_type, RawHandler(function))
            return function

        return register

    def _register(self, job_type: str, handler: RawHandler) -> None:
        if self._life:
            raise RuntimeError("handlers must be registered before the worker runs")
        if job_type in self._handlers:
            raise InvalidArgumentError(f"{job_type or 'any type'}: already has a handler")
        self._handlers[job_type] = handler

    def run(self) -> None:
        """Works until SIGTERM, SIGINT or `stop()`, and then drains. A second signal ends the grace.

        It waits out any outage, and raises only if a server refuses its token or its settings.
        """
        run_to_end(self.run_async(handle_signals=True))

    async def run_async(self, *, handle_signals: bool = False) -> None:
        """`run` on your own event loop. Cancelling it drains with no grace."""
        if self._life:
            raise RuntimeError("the worker is already running")
        if not self._handlers:
            raise InvalidArgumentError("the worker has no handlers")
        life = self._life = _Life()
        try:
            if self._stop_asked:
                return
            with on_exit_signals(life.signal) if handle_signals else contextlib.nullcontext():
                addresses = self._endpoint.addresses
                async with AsyncClient(addresses, **self._client_settings) as async_client:
                    with Client(addresses, **self._client_settings) as client:
                        await self._work(life, client, async_client)
        finally:
            self._life = None
            self._stop_asked = False

    def stop(self) -> None:
        """Begins the drain and returns at once. Safe from any thread, and from a handler."""
        self._stop_asked = True
        if life := self._life:
            life.call_soon(life.stopping.set)

    def set_queues(self, queues: str | Sequence[str]) -> None:
        """Changes the queues, even while running; with none, it takes no runs. Held runs go on.

        Returns at once, and is safe from any thread.
        """
        names = [queues] if isinstance(queues, str) else queues
        self._queues = list(build(worker_pb2.Worker, queues=names).queues)
        if life := self._life:
            life.call_soon(self._announce_queues, life)

    def _announce_queues(self, life: "_Life") -> None:
        if life.subscription:
            life.subscription.set_queues(self._queues)

    def _describe(self) -> worker_pb2.Worker:
        spec = worker_pb2.Worker(job_types=[] if ANY_TYPE in self._handlers else self._handlers)
        spec.MergeFrom(self._spec)
        spec.worker_id = spec.worker_id or f"{socket.gethostname()}-{os.getpid()}"
        return spec

    async def _work(self, life: "_Life", client: Client, async_client: AsyncClient) -> None:
        outbox = Outbox()
        runner = Runner(self._handlers, outbox, client, async_client)
        subscription = life.subscription = Subscription(
            self._endpoint, self._describe(), self._queues, self._keepalive_s, runner, outbox
        )
        stream = asyncio.create_task(subscription.keep_open())
        try:
            await _first_of(stream, life.stopping.wait())
            subscription.drain()
            log.info("Draining: %d runs have %g s to finish", len(runner.held), self._grace_s)
            await _first_of(
                stream, _all_reported(runner, outbox), life.hurrying.wait(), timeout=self._grace_s
            )
        finally:
            try:
                subscription.drain()
                await runner.stop_all(_CLEANUP_S)
                await _first_of(stream, subscription.flush(), timeout=_FLUSH_S)
            finally:
                stream.cancel()
                await asyncio.wait([stream])
            if unsent := len(outbox.unacknowledged):
                log.warning("%d results were not acknowledged; their runs may be repeated", unsent)
        if not stream.cancelled():
            stream.result()


class _Life:
    """One run of a worker, as other threads and signal handlers reach it."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.hurrying = asyncio.Event()
        self.subscription: Subscription | None = None
        self._loop = asyncio.get_running_loop()

    def call_soon(self, action: Callable[..., None], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has just closed.
            self._loop.call_soon_threadsafe(action, *args)

    def signal(self) -> None:
        self.call_soon(self._escalate)

    def _escalate(self) -> None:
        (self.hurrying if self.stopping.is_set() else self.stopping).set()


async def _all_reported(runner: Runner, outbox: Outbox) -> None:
    """Results count too: a server that is restarted with its workers may be back in the grace."""
    await runner.until_none_held()
    await outbox.all_acknowledged.wait()


async def _first_of(stream: asyncio.Task[Any], *waits: Any, timeout: float | None = None) -> None:
    """Returns when the stream has ended, one of the waits is over, or the timeout has passed."""
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        await asyncio.wait([stream, *tasks], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
