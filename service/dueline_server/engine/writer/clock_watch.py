"""Notices when the database's clock steps, by comparing it with this host's monotonic clock."""

import logging
import time

from dueline_server.domain.times import SECOND, span_in_words
from dueline_server.store import clock_steps
from dueline_server.store.db.transaction import Conflict, Transaction

log = logging.getLogger(__name__)

# The shortest lease is a second, and is renewed well before its end.
_SMALLEST_STEP_US = SECOND // 2


class ClockWatch:
    """For each transaction: `begin`, `check` before the commit, and `forget_step` after it."""

    def __init__(self, *, is_injected: bool) -> None:
        # An injected clock moves only as it is told, so it steps only if it goes back.
        self._is_injected = is_injected
        self._began_us = 0
        # The least and the most that the database's clock was ahead of the monotonic one.
        self._offset: tuple[int, int] | None = None
        # The step that stored times have yet to follow. It is 0 at start, because the clock may
        # have gone back while the server was down.
        self._step_us: int | None = 0

    def begin(self, tx: Transaction) -> None:
        self._began_us = self._monotonic_us()
        if self._step_us is not None:
            clock_steps.follow(tx, self._step_us)

    def check(self, tx: Transaction) -> None:
        """Raises ClockStepped if the clock has stepped since the last transaction."""
        if not tx.has_begun:
            return
        # The database read its clock at some moment between `begin` and now.
        now = tx.now
        least, most = now - self._monotonic_us(), now - self._began_us
        earlier, self._offset = self._offset, (least, most)
        if earlier is None:
            return
        forward, back = least - earlier[1], earlier[0] - most
        if back > _SMALLEST_STEP_US or (forward > _SMALLEST_STEP_US and not self._is_injected):
            size, way = (forward, "forward") if forward > 0 else (back, "back")
            log.warning("the clock has stepped %s by %s", way, span_in_words(size))
            # The most that it can have been, so that no try ends early.
            self._step_us = (self._step_us or 0) + most - earlier[0]
            raise ClockStepped

    def elapsed_us(self) -> int:
        """How far the clock has moved since `begin`."""
        return self._monotonic_us() - self._began_us

    def forget_step(self) -> None:
        self._step_us = None

    def _monotonic_us(self) -> int:
        return 0 if self._is_injected else time.monotonic_ns() // 1_000


class ClockStepped(Conflict):
    """The transaction has judged stored times by a clock that has stepped, and must go again."""
