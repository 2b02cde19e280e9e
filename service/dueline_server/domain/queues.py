"""A queue's settings, and the sliding window of its rate limit."""

from typing import NamedTuple

from dueline.v1.service_pb2 import UpdateQueueRequest
from dueline_server.domain import limits
from dueline_server.domain.times import MILLISECOND

MAX_RATE_WINDOW_MS = 31 * limits.ONE_DAY_MS
# Bounds the stored window. Starts that share a bucket all count from the last of them, so a
# queue may run up to a hundredth under its rate, and never over it.
_BUCKETS_PER_WINDOW = 100


class QueueSettings(NamedTuple):
    name: str
    paused: bool = False
    concurrency_limit: int = 0
    rate_runs: int = 0
    rate_per_ms: int = 0
    fair_tenants: bool = False
    # (when, how many) for the tries started under the rate limit, oldest first.
    recent_starts: tuple[tuple[int, int], ...] = ()

    @property
    def is_limited(self) -> bool:
        return bool(self.concurrency_limit or self.rate_runs)

    @property
    def is_plain(self) -> bool:
        return not (self.paused or self.is_limited or self.fair_tenants)

    def _starts_in_window(self, now: int) -> list[tuple[int, int]]:
        opens = now - self.rate_per_ms * MILLISECOND
        return [(at, count) for at, count in self.recent_starts if at > opens]

    def starts_allowed(self, now: int) -> int:
        return max(0, self.rate_runs - sum(count for _, count in self._starts_in_window(now)))

    def startable(self, ready: int, running: int, now: int) -> int:
        """How many of the queue's ready runs could start now, given enough workers."""
        if self.paused:
            return 0
        free_places = max(0, self.concurrency_limit - running) if self.concurrency_limit else ready
        return min(ready, free_places, self.starts_allowed(now) if self.rate_runs else ready)

    def next_start_at(self, now: int) -> int:
        """When a spent rate limit next allows a start."""
        starts = self._starts_in_window(now)
        in_window = sum(count for _, count in starts)
        for at, count in starts:
            in_window -= count
            if in_window < self.rate_runs:
                return at + self.rate_per_ms * MILLISECOND
        return now

    def after_starting(self, count: int, now: int) -> "QueueSettings":
        starts = self._starts_in_window(now)
        bucket = self.rate_per_ms * MILLISECOND // _BUCKETS_PER_WINDOW
        if starts and starts[-1][0] // bucket >= now // bucket:
            last_at, last_count = starts.pop()
            now, count = max(now, last_at), count + last_count
        return self._replace(recent_starts=(*starts, (now, count)))

    def updated(self, request: UpdateQueueRequest) -> "QueueSettings":
        settings = self
        if request.HasField("paused"):
            settings = settings._replace(paused=request.paused)
        if request.HasField("fair_tenants"):
            settings = settings._replace(fair_tenants=request.fair_tenants)
        if request.HasField("concurrency_limit"):
            most = limits.check_range("concurrency_limit", request.concurrency_limit, 0)
            settings = settings._replace(concurrency_limit=most)
        if request.HasField("rate_limit"):
            runs = limits.check_range("rate_limit.runs", request.rate_limit.runs, 0)
            per_ms = limits.check_range(
                "rate_limit.per_ms", request.rate_limit.per_ms, min(runs, 1), MAX_RATE_WINDOW_MS
            )
            settings = settings._replace(rate_runs=runs, rate_per_ms=per_ms if runs else 0)
        return settings
