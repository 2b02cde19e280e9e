"""The last hour of throughput and backlog, over all servers."""

import asyncio
import time
from typing import NamedTuple

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import SECOND
from dueline_server.engine.storage import Storage
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.summaries import backlog, overview

MINUTE = 60 * SECOND
MINUTES = 60

# A transaction stamps its runs with the time that it began, and commits within this.
_SETTLED_AFTER_US = 20 * SECOND
# After a very busy hour, the older minutes are left for the page's next refresh.
_COUNTING_BUDGET_S = 0.2
# The newest two minutes may need counting again, so three ensure that each refresh counts an older
# one too.
_ALWAYS_COUNTED_MINUTES = 3
_SAMPLE_EVERY_S = backlog.SAMPLE_EVERY_US / SECOND
# Counting a huge backlog is slow, so then it is done less often: at most 0.2% of the time.
_REST_PER_SECOND_COUNTING = 500
# One read that a stalled database made slow must not leave a long gap.
_LONGEST_REST_S = 300


class Minute(NamedTuple):
    start: int
    succeeded: int
    failed: int


class History:
    """Throughput is counted from stored runs. Backlog leaves no trace, so it is sampled."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._settled: dict[int, Minute] = {}

    async def run(self) -> None:
        while True:
            rest_s = _REST_PER_SECOND_COUNTING * await self.sample()
            await asyncio.sleep(min(max(_SAMPLE_EVERY_S, rest_s), _LONGEST_REST_S))

    async def sample(self) -> float:
        """Returns how many seconds the counting took."""
        began = time.monotonic()
        sample = await self._storage.search(backlog.take_sample)
        took_s = time.monotonic() - began
        if sample is not None:
            await self._storage.change(lambda tx: backlog.record(tx, sample))
        return took_s

    async def throughput(self) -> list[Minute]:
        """Newest first, starting with the minute that is under way."""
        now, minutes = await self._storage.search(_count, self._settled)
        self._settled = {m.start: m for m in minutes if m.start + MINUTE + _SETTLED_AFTER_US <= now}
        return minutes


def _count(tx: Transaction, settled: dict[int, Minute]) -> tuple[int, list[Minute]]:
    ends_at, current = time.monotonic() + _COUNTING_BUDGET_S, tx.now - tx.now % MINUTE
    minutes: list[Minute] = []
    counted = 0
    for start in range(current, current - MINUTES * MINUTE, -MINUTE):
        if start in settled:
            minutes.append(settled[start])
        elif counted < _ALWAYS_COUNTED_MINUTES or time.monotonic() < ends_at:
            counted += 1
            succeeded = overview.finished_between(tx, Phase.SUCCEEDED, start, start + MINUTE)
            failed = overview.finished_between(tx, Phase.FAILED, start, start + MINUTE)
            minutes.append(Minute(start, succeeded, failed))
    return tx.now, minutes
