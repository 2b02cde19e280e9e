"""Keeps the branches of an undoing try's replay in step with each other.

A replay answers at once a call that first took a while. A handler that then fails, or has the
winner of a race, would cancel branches that had got further the first time, before they reach
their undos.
"""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from dueline._worker.workflow.turns import done_within, uncancellable

# How long the other branches of a replay get to reach the steps that are to be undone.
REACHING_S = 5.0


class Stragglers:
    """The steps that are to be undone, and that the replay has yet to call."""

    def __init__(self, started_after: Mapping[tuple[Any, ...], int], timeout_ms: int) -> None:
        """Takes each step's `started_after` by its key, and the try's timeout."""
        self._started_after = dict(sorted(started_after.items(), key=lambda each: each[1]))
        # A deploy may have moved or removed a step, so the wait for it must leave time to undo.
        self._patience_s = min(REACHING_S, timeout_ms / 2_000 or REACHING_S)
        self._lock = threading.Lock()
        self._next_arrival: Future[None] = uncancellable()

    def note_call(self, key: tuple[Any, ...]) -> None:
        with self._lock:
            self._started_after.pop(key, None)
            arrival, self._next_arrival = self._next_arrival, uncancellable()
        arrival.set_result(None)

    def any_before(self, finish_order: int) -> bool:
        """Whether any of them was first called before the handler had got this answer."""
        with self._lock:
            return next(iter(self._started_after.values()), finish_order) < finish_order

    async def until_none_before(self, finish_order: int, *, blocking: bool) -> None:
        """If they do not come in time, this stops waiting for any of them."""
        deadline = time.monotonic() + self._patience_s
        while True:
            arrival = self._next_arrival
            if not self.any_before(finish_order):
                return
            if not await done_within(arrival, deadline - time.monotonic(), blocking=blocking):
                with self._lock:
                    self._started_after.clear()
