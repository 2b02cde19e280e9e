"""Tracks the tries that a worker holds, from their arrival to their results."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable

from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.executor import NOT_STARTED, STOP_TIMEOUT_S, Executor
from dueline._worker.output_sender import OutputSender
from dueline._worker.results import SHUTDOWN_INFO, TryResult, message_info
from dueline._worker.send_queue import SendQueue
from dueline.v1 import payload_pb2, worker_pb2
from dueline.v1.status_pb2 import (
    OUTCOME_CANCELLED,
    OUTCOME_RELEASED,
    OUTCOME_SUCCEEDED,
    OUTCOME_TIMED_OUT,
)

log = logging.getLogger("dueline.worker")

# The server starts a try's timeout before the run gets here, so its news can beat the local timer.
_TIMER_LAG_S = 1.0
# A worker stops taking runs when its stuck threads number its capacity plus this many. So every
# handler can time out at once without a pause, provided that it then stops.
_SPARE_STUCK_THREADS = 8

_SHUTTING_DOWN = TryResult(OUTCOME_RELEASED, SHUTDOWN_INFO)
_INTERRUPTED = _SHUTTING_DOWN._replace(interrupted=True)
_STOPPED_AFTER_TIMEOUT = TryResult(OUTCOME_TIMED_OUT, "")
_OVERLOADED = TryResult(OUTCOME_RELEASED, message_info("the worker had too many stuck threads"))
CANCELLED = TryResult(OUTCOME_CANCELLED, message_info("cancelled"))


class Dispatcher:
    """Lives on the event loop."""

    def __init__(
        self, executor: Executor, send_queue: SendQueue, outputs: OutputSender, capacity: int
    ) -> None:
        # The key is the lease token, since a run can come back while an old try is still going.
        self.held: dict[str, Attempt] = {}
        self.draining = False
        self.overloaded = False
        self.on_overload_change: Callable[[], None] = lambda: None
        # It gets each try that stops counting against the capacity.
        self.on_room: Callable[[Attempt], None] | None = None
        # It is called just before a try that has a timeout starts.
        self.on_timed_start: Callable[[], None] = lambda: None
        self._executor = executor
        self._send_queue = send_queue
        self._outputs = outputs
        self._on_output = outputs.notice
        self._loop = asyncio.get_running_loop()
        # These tries are over for the server, but their handlers have not returned.
        self._abandoned: set[Attempt] = set()
        # Those of them that may have timed out. The server keeps their keys until they return.
        self._overruns: set[Attempt] = set()
        self._stuck_threads: set[Attempt] = set()
        self._max_stuck_threads = capacity + _SPARE_STUCK_THREADS
        self._try_ended = asyncio.Event()
        executor.on_result = self._finish
        send_queue.steps.on_new_timeout = self._change_timeout_soon

    def start(self, runs: Iterable[payload_pb2.JobPayload]) -> None:
        attempts = list(map(Attempt, runs))
        if self.draining or self.overloaded:
            result = _SHUTTING_DOWN if self.draining else _OVERLOADED
            for attempt in attempts:
                self._send_queue.add_result(attempt, result)
            return
        held, step_queue = self.held, self._send_queue.steps
        for attempt in attempts:
            held[attempt.token] = attempt
            attempt.on_output = self._on_output
            attempt.step_queue = step_queue
            if timeout_ms := attempt.run.timeout_ms:
                self.on_timed_start()
                self._start_timer(attempt, timeout_ms)
        self._executor.start(attempts)

    def _start_timer(self, attempt: Attempt, timeout_ms: int) -> None:
        attempt.timer = self._loop.call_later(
            timeout_ms / 1000, self._abandon, attempt, "timed_out"
        )

    def _change_timeout_soon(self, attempt: Attempt, timeout_ms: int) -> None:
        with contextlib.suppress(RuntimeError):  # The handler has outlived the loop.
            self._loop.call_soon_threadsafe(self._change_timeout, attempt, timeout_ms)

    def _change_timeout(self, attempt: Attempt, timeout_ms: int) -> None:
        if attempt.token not in self.held:
            return
        if attempt.timer:
            attempt.timer.cancel()
        attempt.timer, attempt.run.timeout_ms = None, timeout_ms
        if timeout_ms:
            self._start_timer(attempt, timeout_ms)

    def needing_heartbeats(self) -> list[Attempt]:
        return [*self.held.values(), *self._overruns]

    def update_leases(self, leases: Iterable[worker_pb2.LeaseStatus]) -> None:
        for lease in leases:
            attempt = self.held.get(lease.lease_token)
            if attempt is None:
                continue
            if not lease.held:
                self._abandon(attempt, "timed_out" if self._is_timing_out(attempt) else "lost")
            elif lease.cancel_requested:
                self._executor.stop(attempt, "cancelled")

    def _is_timing_out(self, attempt: Attempt) -> bool:
        return bool(attempt.timer and attempt.timer.when() - self._loop.time() < _TIMER_LAG_S)

    def _abandon(self, attempt: Attempt, reason: StopReason) -> None:
        """Stops a try that the server ends by itself, so that its outcome no longer counts."""
        self._stop_holding(attempt)
        if attempt.run.timeout_ms:
            self._overruns.add(attempt)
        self._outputs.hurry(attempt)
        if attempt.thread_id or attempt.thread_calls:
            self._stuck_threads.add(attempt)
            self._check_overload()
        self._executor.stop(attempt, reason)

    def _stop_holding(self, attempt: Attempt) -> None:
        del self.held[attempt.token]
        if self.on_room:
            self.on_room(attempt)
        self._abandoned.add(attempt)
        if attempt.timer:
            attempt.timer.cancel()
        self._try_ended.set()

    def _check_overload(self) -> None:
        if self.overloaded == (len(self._stuck_threads) >= self._max_stuck_threads):
            return
        self.overloaded = not self.overloaded
        if self.overloaded:
            log.error(
                "Taking no runs: %d threads are stuck in handlers that outlived their timeout or "
                "lease. A thread cannot be killed; with processes=True such a handler is ended",
                len(self._stuck_threads),
            )
        else:
            log.warning("Taking runs again: a stuck handler has returned")
        self.on_overload_change()

    def _finish(self, attempt: Attempt, result: TryResult) -> None:
        if self.draining:
            self._try_ended.set()
        if self.held.pop(attempt.token, None) is None:
            if attempt in self._overruns:
                self._overruns.remove(attempt)
                self._send_queue.add_result(attempt, _STOPPED_AFTER_TIMEOUT)
            else:
                self._outputs.hurry(attempt)
            self._abandoned.discard(attempt)
            self._stuck_threads.discard(attempt)
            self._check_overload()
            return
        if self.on_room:
            self.on_room(attempt)
        if attempt.timer:
            attempt.timer.cancel()
        if attempt.stop_reason == "shutdown":
            # Even a handler that returned may have done so early, because it was told to stop.
            result = _SHUTTING_DOWN if result is NOT_STARTED else _INTERRUPTED
        elif attempt.stop_reason == "cancelled" and result.outcome != OUTCOME_SUCCEEDED:
            result = CANCELLED
        self._send_queue.add_result(attempt, result)

    async def until_none_held(self) -> None:
        while self.held:
            self._try_ended.clear()
            await self._try_ended.wait()

    async def stop_all(self) -> None:
        """Tells every handler to stop, gives them time to clean up, and hands their runs back."""
        self.draining = True
        for attempt in list(self.held.values()):
            self._executor.stop(attempt, "shutdown")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT_S):
                while self.held or self._abandoned:
                    self._try_ended.clear()
                    await self._try_ended.wait()
        for attempt in list(self.held.values()):
            log.warning("Run %s of %r did not stop", attempt.run.id, attempt.run.job_type)
            self._stop_holding(attempt)
            self._send_queue.add_result(attempt, _INTERRUPTED)
