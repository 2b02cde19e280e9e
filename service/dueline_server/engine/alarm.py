"""Timers that are set in the database's time."""

import asyncio
from collections.abc import Callable

from dueline_server.domain.times import NEVER, SECOND

# The poller sets every alarm afresh each second, which also follows a clock that steps.
_LONGEST_S = 60.0
# A timer is not replaced by one that would ring only this much sooner.
_NEGLIGIBLE_S = 0.002


class Alarm:
    """Rings once, at the earliest instant for which it has been set."""

    def __init__(self, on_ring: Callable[[int], None] | None = None) -> None:
        self._on_ring = on_ring
        self._rung = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at_s = float("inf")

    def set(self, at: int, now: int) -> None:
        if at == NEVER:
            return
        loop, delay_s = asyncio.get_running_loop(), min((at - now) / SECOND, _LONGEST_S)
        if delay_s <= 0:
            self.ring(at)
        elif loop.time() + delay_s < self._rings_at_s - _NEGLIGIBLE_S:
            self._cancel_timer()
            self._rings_at_s = loop.time() + delay_s
            self._timer = loop.call_later(delay_s, self.ring, at)

    def ring(self, at: int = NEVER) -> None:
        self._cancel_timer()
        self._rung.set()
        if self._on_ring is not None:
            self._on_ring(at)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._rings_at_s = None, float("inf")

    async def wait(self) -> None:
        await self._rung.wait()
        self._rung.clear()
