"""Starts handlers, stops them, and puts their results in the outbox."""

import asyncio
import contextlib
import contextvars
import logging
import traceback
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from dueline._client.handles import AsyncRunHandle, RunHandle
from dueline._json import sendable
from dueline._tracing import active_tracer, handler_span
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.context import AsyncContext, Context, Server
from dueline._worker.endings import Ending, Failure, Snooze, after_raise, message_info
from dueline._worker.handler import RawHandler
from dueline._worker.outbox import Outbox
from dueline._worker.threads import DaemonThreads
from dueline.v1 import payload_pb2, worker_pb2
from dueline.v1.status_pb2 import (
    OUTCOME_CANCELLED,
    OUTCOME_RELEASED,
    OUTCOME_SUCCEEDED,
)

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

log = logging.getLogger("dueline.worker")

ANY_TYPE = ""

# The server starts a try's timeout before the run gets here, so its news can beat the local timer.
_TIMER_LAG_S = 1.0

_RELEASED: Ending = (OUTCOME_RELEASED, message_info("the worker was shutting down"), None)
_CANCELLED: Ending = (OUTCOME_CANCELLED, message_info("cancelled"), None)


class Runner:
    """Lives on the event loop; only `_call_plain` runs elsewhere."""

    def __init__(
        self,
        handlers: Mapping[str, RawHandler],
        outbox: Outbox,
        client: Server[RunHandle],
        async_client: Server[AsyncRunHandle],
    ) -> None:
        # By lease token, since a run can come back while an old try of it is still going.
        self.held: dict[str, Attempt] = {}
        self.draining = False
        self._handlers = handlers
        self._outbox = outbox
        self._client = client
        self._async_client = async_client
        self._loop = asyncio.get_running_loop()
        self._threads = DaemonThreads()
        self._variables = contextvars.copy_context()
        self._tracer: Tracer | None = None
        # Tries that are over for the server, but whose handlers have not returned.
        self._lingering: set[Attempt] = set()
        self._ended_on_threads: deque[tuple[Attempt, Ending]] = deque()
        self._collection_due = False
        self._progress = asyncio.Event()

    def start(self, runs: Iterable[payload_pb2.JobPayload]) -> None:
        if self.draining:
            for run in runs:
                self._outbox.add_result(Attempt(run), _RELEASED)
            return
        self._tracer = self._tracer or active_tracer()
        held, handlers, loop = self.held, self._handlers, self._loop
        for run in runs:
            attempt = Attempt(run)
            held[attempt.token] = attempt
            if run.timeout_ms:
                attempt.timer = loop.call_later(
                    run.timeout_ms / 1000, self._abandon, attempt, "timed_out"
                )
            handler = handlers.get(run.job_type) or handlers[ANY_TYPE]
            if handler.is_async:
                # A quarter cheaper than create_task, which also numbers each task.
                coroutine = self._call_async(handler, attempt)
                attempt.task = asyncio.Task(coroutine, loop=loop, name="dueline-handler")
            else:
                self._start_plain(handler, attempt)

    def heed(self, leases: Iterable[worker_pb2.LeaseStatus]) -> None:
        for lease in leases:
            attempt = self.held.get(lease.lease_token)
            if attempt is None:
                continue
            if not lease.held:
                self._abandon(attempt, "timed_out" if self._is_timing_out(attempt) else "lost")
            elif lease.cancel_requested:
                attempt.stop("cancelled")

    def _is_timing_out(self, attempt: Attempt) -> bool:
        return bool(attempt.timer and attempt.timer.when() - self._loop.time() < _TIMER_LAG_S)

    def _abandon(self, attempt: Attempt, reason: StopReason) -> None:
        """Stops a try that the server ends by itself, so that there is nothing to report."""
        log.warning(
            "Run %s of %r %s",
            attempt.run.id,
            attempt.run.job_type,
            "timed out" if reason == "timed_out" else "is no longer this worker's",
        )
        self._let_go(attempt)
        attempt.stop(reason)

    def _let_go(self, attempt: Attempt) -> None:
        del self.held[attempt.token]
        self._lingering.add(attempt)
        if attempt.timer:
            attempt.timer.cancel()
        self._progress.set()

    async def _call_async(self, handler: RawHandler, attempt: Attempt) -> None:
        ctx = AsyncContext(attempt, self._async_client)
        try:
            if self._tracer is None:
                ending = handler.ending(await handler.invoke(ctx, attempt.run))
            else:
                with handler_span(self._tracer, attempt.run, Snooze):
                    ending = handler.ending(await handler.invoke(ctx, attempt.run))
        except BaseException as error:
            ending = _after_raise(attempt, error)
        self._end(attempt, ending)

    def _start_plain(self, handler: RawHandler, attempt: Attempt) -> None:
        try:
            # Fresh context variables, so that one run's do not leak to the thread's next.
            self._threads.start(self._variables.copy().run, self._call_plain, handler, attempt)
        except RuntimeError as error:
            self._end(attempt, _after_raise(attempt, error))

    def _call_plain(self, handler: RawHandler, attempt: Attempt) -> None:
        ctx = Context(attempt, self._client)
        try:
            if self._tracer is None:
                ending = handler.ending(handler.invoke(ctx, attempt.run))
            else:
                with handler_span(self._tracer, attempt.run, Snooze):
                    ending = handler.ending(handler.invoke(ctx, attempt.run))
        except BaseException as error:
            ending = _after_raise(attempt, error)
        self._ended_on_threads.append((attempt, ending))
        if not self._collection_due:
            self._collection_due = True
            # The loop is closed if this handler has outlived the worker.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collection_due = False
        while self._ended_on_threads:
            self._end(*self._ended_on_threads.popleft())

    def _end(self, attempt: Attempt, ending: Ending) -> None:
        if self.draining:
            self._progress.set()
        if self.held.pop(attempt.token, None) is None:
            self._lingering.discard(attempt)
            return
        if attempt.timer:
            attempt.timer.cancel()
        if attempt.stop_reason == "shutdown":
            # Even after a return: the handler may have returned early because it was told to stop.
            ending = _RELEASED
        elif attempt.stop_reason == "cancelled" and ending[0] != OUTCOME_SUCCEEDED:
            ending = _CANCELLED
        self._outbox.add_result(attempt, ending)

    async def until_none_held(self) -> None:
        while self.held:
            self._progress.clear()
            await self._progress.wait()

    async def stop_all(self, cleanup_s: float) -> None:
        """Tells every handler to stop, gives them time to clean up, and hands their runs back."""
        self.draining = True
        for attempt in self.held.values():
            attempt.stop("shutdown")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(cleanup_s):
                while self.held or self._lingering:
                    self._progress.clear()
                    await self._progress.wait()
        for attempt in list(self.held.values()):
            log.warning("Run %s of %r did not stop", attempt.run.id, attempt.run.job_type)
            self._let_go(attempt)
            self._outbox.add_result(attempt, _RELEASED)
        self._threads.shutdown()


def _after_raise(attempt: Attempt, error: BaseException) -> Ending:
    if not attempt.stop_reason and not isinstance(error, Snooze):
        _log_failure(attempt.run, error)
    return after_raise(error)


def _log_failure(run: payload_pb2.JobPayload, error: BaseException) -> None:
    """Spells out lone surrogates, for which a UTF-8 log would drop the whole record."""
    if not log.isEnabledFor(logging.WARNING):
        return
    try:
        text = repr(error)
    except Exception:
        text = type(error).__name__
    exc_info = None
    if not isinstance(error, Failure):
        trace = "".join(traceback.format_exception(error))
        if sendable(trace) == trace:
            exc_info = error
        else:
            text += "\n" + trace.rstrip()
    log.warning("Run %s of %r failed: %s", run.id, run.job_type, sendable(text), exc_info=exc_info)
