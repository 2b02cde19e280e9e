"""One run of a worker: it starts its executor, takes runs, and drains."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from dueline._client.endpoint import Endpoint
from dueline._worker.dispatcher import Dispatcher
from dueline._worker.executor import LIFESPAN_EXIT_TIMEOUT_S, Executor
from dueline._worker.health import Health
from dueline._worker.output_sender import OutputSender
from dueline._worker.send_queue import SendQueue
from dueline._worker.subscription import Subscription
from dueline.v1 import worker_pb2

log = logging.getLogger("dueline.worker")

# How long the last results get to be stored. With the default grace and the time that handlers
# have to stop, it fits in the 30 s that Kubernetes allows.
_FLUSH_S = 5.0


class Session:
    """All but `run` is safe from other threads and from signal handlers."""

    def __init__(
        self,
        endpoint: Endpoint,
        spec: worker_pb2.Worker,
        queues: Callable[[], list[str]],
        grace_s: float,
        keepalive_s: float,
    ) -> None:
        self._endpoint = endpoint
        self._spec = spec
        self._queues = queues
        self._grace_s = grace_s
        self._keepalive_s = keepalive_s
        self._stopping = asyncio.Event()
        self._skip_grace = asyncio.Event()
        self._subscription: Subscription | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def health(self) -> Health:
        if self._stopping.is_set():
            return Health.DRAINING
        return self._subscription.health if self._subscription else Health.DISCONNECTED

    def stop(self) -> None:
        self._call_soon(self._stopping.set)

    def signal(self) -> None:
        """The first signal begins the drain, and the second ends the grace period."""
        self._call_soon(
            lambda: (self._skip_grace if self._stopping.is_set() else self._stopping).set()
        )

    def queues_changed(self) -> None:
        self._call_soon(self._update_queues)

    def _update_queues(self) -> None:
        if self._subscription:
            self._subscription.set_queues(self._queues())

    def _call_soon(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has just closed.
            self._loop.call_soon_threadsafe(action)

    async def run(self, executor: Executor, outputs: OutputSender) -> None:
        """Takes no run until the executor is ready, and raises if it cannot start."""
        serving = asyncio.create_task(executor.serve())
        try:
            await _first_of([serving], executor.ready.wait(), self._stopping.wait())
            if executor.ready.is_set() and not self._stopping.is_set():
                await self._take_runs(executor, outputs, serving)
        finally:
            executor.closing.set()
            if executor.ready.is_set():
                await asyncio.wait([serving], timeout=LIFESPAN_EXIT_TIMEOUT_S)
                if not serving.done():
                    log.warning("The lifespan did not exit in %g s", LIFESPAN_EXIT_TIMEOUT_S)
            serving.cancel()
            await asyncio.wait([serving], timeout=LIFESPAN_EXIT_TIMEOUT_S)
        if serving.done() and not serving.cancelled():
            serving.result()

    async def _take_runs(
        self, executor: Executor, outputs: OutputSender, serving: asyncio.Task[None]
    ) -> None:
        send_queue = SendQueue()
        dispatcher = Dispatcher(executor, send_queue, outputs, self._spec.capacity)
        subscription = self._subscription = Subscription(
            self._endpoint, self._spec, self._queues(), self._keepalive_s, dispatcher, send_queue
        )
        stream = asyncio.create_task(subscription.keep_open())
        sending_output = asyncio.create_task(outputs.keep_sending())
        try:
            # An async lifespan ends early if a task in its task group fails.
            await _first_of([stream, serving], self._stopping.wait())
            subscription.drain()
            log.info("Draining: %d runs have %g s to finish", len(dispatcher.held), self._grace_s)
            reported = _all_reported(dispatcher, send_queue)
            await _first_of([stream], reported, self._skip_grace.wait(), timeout=self._grace_s)
        finally:
            try:
                subscription.drain()
                await dispatcher.stop_all()
                await _first_of([stream], _flush(subscription, outputs), timeout=_FLUSH_S)
            finally:
                stream.cancel()
                sending_output.cancel()
                await asyncio.wait([stream, sending_output])
            if unsent := len(send_queue.unacknowledged):
                log.warning("%d results were not acknowledged; their runs may be repeated", unsent)
        if not stream.cancelled():
            stream.result()


async def _flush(subscription: Subscription, outputs: OutputSender) -> None:
    await subscription.flush()
    await outputs.flush()


async def _all_reported(dispatcher: Dispatcher, send_queue: SendQueue) -> None:
    """Also waits for results to be stored, since a restarting server may be back in the grace."""
    await dispatcher.until_none_held()
    await send_queue.all_acknowledged.wait()


async def _first_of(
    watched: list[asyncio.Task[Any]], *waits: Coroutine[Any, Any, Any], timeout: float | None = None
) -> None:
    """Returns when a watched task has ended, a wait is over, or the timeout has passed."""
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        await asyncio.wait([*watched, *tasks], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
