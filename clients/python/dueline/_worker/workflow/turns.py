"""Gives concurrent calls their answers in one order on every try, so that a race has one winner."""

import asyncio
import bisect
import concurrent.futures
import threading
import time
from concurrent.futures import Future
from typing import Any

# Enough for an answer to pass up through four nested tasks, each of which takes two.
_SETTLING_LOOP_ITERATIONS = 10


class Turns:
    """The calls that have an outcome and have not been answered, by their finish order."""

    def __init__(self) -> None:
        self.last_answered = 0
        self.last_given = 0
        self._lock = threading.Lock()
        self._line: list[int] = []
        self._wake_ups: dict[int, Future[None]] = {}

    def join(self, order: int = 0) -> int:
        """Puts a call in line at its stored order, or else after all others. Returns its order."""
        with self._lock:
            if not order:
                order = self.last_given = self.last_given + 1
            bisect.insort(self._line, order)
        return order

    def leave(self, order: int, *, is_answered: bool) -> None:
        with self._lock:
            self._line.remove(order)
            if is_answered:
                self.last_answered = max(self.last_answered, order)
            if self._line and (wake_up := self._wake_ups.pop(self._line[0], None)):
                wake_up.set_result(None)

    def answer_if_next(self, order: int, started_after: int, *, has_joined: bool) -> bool:
        """Answers a call that has no rival to wait or pause for, as is usual. Says if it did."""
        with self._lock:
            is_alone = len(self._line) == has_joined
            if not (order and is_alone and min(started_after, self.last_answered) >= order - 1):
                return False
            self._line.clear()
            self.last_answered = max(self.last_answered, order)
        return True

    async def wait(self, order: int, started_after: int, pause_s: float | None) -> None:
        """Returns when no call in line finished earlier. `pause_s` is None on an event loop.

        A call that ran beside another pauses first. That lets the handler act on the answer
        before, and lets a rival that was started at the same moment get in line.
        """
        must_pause = min(started_after, self.last_answered) < order - 1
        while True:
            with self._lock:
                is_first = self._line[0] == order
                wake_up = None if is_first else self._wake_ups.setdefault(order, uncancellable())
            if wake_up:
                await result_of(wake_up, blocking=pause_s is not None)
            elif must_pause:
                await settle(pause_s)
            else:
                return
            must_pause = not is_first


async def settle(pause_s: float | None) -> None:
    """Lets the handler's other threads or tasks get as far as their next call."""
    if pause_s is None:
        for _ in range(_SETTLING_LOOP_ITERATIONS):
            await asyncio.sleep(0)
    elif pause_s:
        time.sleep(pause_s)


def uncancellable() -> Future[Any]:
    """A future for several waiters, where the cancellation of one must not reach the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


async def done_within(future: Future[Any], seconds: float, *, blocking: bool) -> bool:
    if blocking:
        concurrent.futures.wait([future], seconds)
    else:
        await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)
    return future.done()


async def result_of(future: Future[Any], *, blocking: bool) -> Any:
    return future.result() if blocking or future.done() else await asyncio.wrap_future(future)
