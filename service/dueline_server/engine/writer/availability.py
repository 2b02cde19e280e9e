"""Tracks when this server could not store heartbeats, so that no worker loses a lease for it."""

import time

from dueline_server.store.db.transaction import Transaction

# The poller commits every second. A longer gap means that the process or its database stood still.
_LONGEST_GAP_S = 3.0
# After a slow transaction, no lease that ended during it is reaped until workers can catch up.
_SLOW_TRANSACTION_S = 0.5
_CATCH_UP_S = 1.0


class Availability:
    """With an injected clock it counts only outages, since real delays then mean nothing."""

    def __init__(self, *, real_time: bool) -> None:
        self._real_time = real_time
        self._since = self._skipped_to = 0
        # True at start too: while the server was down, its workers could not report.
        self._is_interrupted = True
        self._began_s = self._last_commit_s = time.monotonic()
        self._slow_began_s = self._slow_ended_s = -_CATCH_UP_S

    @property
    def is_interrupted(self) -> bool:
        has_gap = time.monotonic() - self._last_commit_s > _LONGEST_GAP_S
        return self._is_interrupted or (self._real_time and has_gap)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def skip_to(self, instant: int) -> None:
        """Call it before a test clock jumps to this instant. The jump counts as an interruption."""
        self._skipped_to = instant

    def since(self, tx: Transaction) -> int:
        """When the last interruption ended. Every try has a whole lease from then."""
        now = tx.now
        return max(now if self.is_interrupted else self._since, self._skipped_to)

    def lag_s(self, oldest_message_s: float | None) -> float:
        """How long a heartbeat may have had to wait, given when the oldest unstored one came."""
        if not self._real_time:
            return 0.0
        now_s, behind_since = time.monotonic(), [self._began_s]
        if oldest_message_s is not None:
            behind_since.append(oldest_message_s)
        if now_s - self._slow_ended_s < _CATCH_UP_S:
            behind_since.append(self._slow_began_s)
        return now_s - min(behind_since)

    def note_begin(self) -> None:
        self._began_s = time.monotonic()

    def note_commit(self, recovered_at: int | None) -> None:
        """Ends an interruption, unless this transaction was itself slow enough to count as one."""
        if recovered_at is not None:
            self._since, self._is_interrupted = recovered_at, False
            self._last_commit_s = self._began_s
        self._is_interrupted = self.is_interrupted
        self._last_commit_s = ended_s = time.monotonic()
        is_slow = ended_s - self._began_s > _SLOW_TRANSACTION_S
        if is_slow and ended_s - self._slow_ended_s >= _CATCH_UP_S:
            self._slow_began_s, self._slow_ended_s = self._began_s, ended_s
