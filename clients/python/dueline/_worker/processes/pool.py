"""Keeps `capacity` child processes alive, and gives each try to an idle one."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence

from dueline._errors import DuelineError
from dueline._worker import failure_log
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.executor import NOT_STARTED, Executor, UserCode
from dueline._worker.processes import messages
from dueline._worker.processes.child_process import ChildProcess
from dueline._worker.results import TryResult
from dueline._worker.server_calls import Link

log = logging.getLogger("dueline.worker")

# While a child is being replaced, a try may find none idle. It is handed back, at no cost, before
# it has lost much of its timeout to the wait, or has been kept long from other workers.
_MAX_WAIT_SHARE_OF_TIMEOUT = 0.1
_MAX_WAIT_S = 5.0
# A replacement may fail to start while, say, the lifespan's database is down.
_FIRST_RESTART_DELAY_S = 0.5
_MAX_RESTART_DELAY_S = 10.0


class ProcessPool(Executor):
    def __init__(
        self,
        code: UserCode,
        size: int,
        max_tries_per_child: int | None,
        link: Link,
        on_worker_call: Callable[..., None],
    ) -> None:
        super().__init__()
        self._code = messages.encode_code(code)
        self._size = size
        self._max_tries_per_child = max_tries_per_child
        self._link = link
        self._on_worker_call = on_worker_call
        self._loop = asyncio.get_running_loop()
        self._first_is_ready = asyncio.Event()
        self._idle: list[ChildProcess] = []
        self._busy: dict[Attempt, ChildProcess] = {}
        # In order of arrival, each with the timer that hands it back.
        self._waiting: dict[Attempt, asyncio.TimerHandle] = {}
        self._starting: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        slots = [asyncio.create_task(self._keep_one_alive(index)) for index in range(self._size)]
        closing = asyncio.create_task(self.closing.wait())
        try:
            done, _ = await asyncio.wait([closing, *slots], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            for child in (*self._idle, *self._busy.values()):
                child.close()
            for slot in self._starting:
                slot.cancel()
            await asyncio.wait(slots)
        finally:
            for task in (closing, *slots):
                task.cancel()
            await asyncio.gather(*slots, return_exceptions=True)

    async def _keep_one_alive(self, index: int) -> None:
        """Raises if a child cannot start before the pool is ready. Later it tries again."""
        slot = asyncio.current_task()
        assert slot

        def on_ready(child: ChildProcess) -> None:
            self._starting.discard(slot)
            self._first_is_ready.set()
            if not self._starting:
                self.ready.set()
            self._make_available(child)

        self._starting.add(slot)
        if index:
            # The first starts alone, so that a fault in the program is reported only once.
            await self._first_is_ready.wait()
        delay_s = _FIRST_RESTART_DELAY_S
        while not self.closing.is_set():
            self._starting.add(slot)
            child = ChildProcess(self._link, on_ready, self._finish, self._on_worker_call)
            try:
                await child.run(self._code)
                delay_s = _FIRST_RESTART_DELAY_S
            except (DuelineError, OSError) as error:
                if not self.ready.is_set():
                    raise
                log.error("Trying again in %g s, because %s", delay_s, error)
                await asyncio.sleep(delay_s)
                delay_s = min(delay_s * 2, _MAX_RESTART_DELAY_S)
            finally:
                with contextlib.suppress(ValueError):
                    self._idle.remove(child)

    def start(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            while self._idle and not self._idle[-1].is_usable:
                self._idle.pop()
            if self._idle:
                self._assign(attempt, self._idle.pop())
                continue
            wait_s = attempt.run.timeout_ms / 1000 * _MAX_WAIT_SHARE_OF_TIMEOUT or _MAX_WAIT_S
            wait_s = min(wait_s, _MAX_WAIT_S)
            self._waiting[attempt] = self._loop.call_later(wait_s, self._hand_back, attempt)

    def stop(self, attempt: Attempt, reason: StopReason) -> None:
        attempt.stop(reason)
        if attempt in self._busy:
            self._busy[attempt].stop(reason)
        elif attempt in self._waiting:
            if reason in ("timed_out", "lost"):
                failure_log.log_abandoned(attempt, reason)
            self._hand_back(attempt)

    def _assign(self, attempt: Attempt, child: ChildProcess) -> None:
        self._busy[attempt] = child
        child.start(attempt)

    def _hand_back(self, attempt: Attempt) -> None:
        self._waiting.pop(attempt).cancel()
        self.on_result(attempt, NOT_STARTED)

    def _finish(self, child: ChildProcess, attempt: Attempt, result: TryResult) -> None:
        del self._busy[attempt]
        self._make_available(child)
        self.on_result(attempt, result)

    def _make_available(self, child: ChildProcess) -> None:
        if not child.is_usable:
            return
        if child.tries == self._max_tries_per_child or self.closing.is_set():
            child.close()
        elif self._waiting:
            attempt = next(iter(self._waiting))
            self._waiting.pop(attempt).cancel()
            self._assign(attempt, child)
        else:
            self._idle.append(child)
