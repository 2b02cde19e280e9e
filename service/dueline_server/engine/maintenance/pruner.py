"""Prunes finished runs and old records, in batches that never hold the writer for long."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import DAY, SECOND
from dueline_server.engine.storage import Storage
from dueline_server.store import pruning
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.events import published
from dueline_server.store.pruning import Cutoffs, Place

ROWS_PER_BATCH = 1_000
_SWEEP_EVERY_S = 60.0
# Leaves the writer at least half of its time for dispatch.
_REST_BETWEEN_BATCHES_S = 0.01


class Retention(NamedTuple):
    finished_us: int = 7 * DAY
    failed_us: int = 30 * DAY


class Pruner:
    def __init__(self, storage: Storage, retention: Retention) -> None:
        self._storage = storage
        self._retention = retention

    async def run(self) -> None:
        # A short retention is kept to about its own length.
        interval_s = max(1.0, min(_SWEEP_EVERY_S, min(self._retention) / SECOND))
        while True:
            await self.run_once()
            await asyncio.sleep(interval_s)

    async def run_once(self) -> int:
        """Returns how many runs and records it pruned."""
        kept = self._retention
        pruned = await self._drain(
            lambda tx: pruning.prune_records(tx, tx.now - kept.finished_us, ROWS_PER_BATCH)
        )
        pruned += await self._drain(
            lambda tx: published.prune(tx, tx.now - kept.finished_us, ROWS_PER_BATCH)
        )
        # Those that can keep others go first.
        for phase in (Phase.FAILED, Phase.CANCELLED, Phase.SUCCEEDED):
            pruned += await self._prune_runs(phase)
        await self._drain(partial(pruning.prune_feed, most=ROWS_PER_BATCH))
        after: str | None = ""
        while after is not None:
            prune_slots = partial(pruning.prune_slots, after=after, most=ROWS_PER_BATCH)
            if after := await self._storage.change(prune_slots):
                await asyncio.sleep(_REST_BETWEEN_BATCHES_S)
        await self._prune_lanes()
        return pruned

    async def _prune_runs(self, phase: Phase) -> int:
        pruned, place = 0, Place()
        while True:
            batch = partial(_prune_runs, phase=phase, kept=self._retention, after=place)
            count, next_place = await self._storage.change(batch)
            pruned += count
            if next_place is None:
                return pruned
            place = next_place
            await asyncio.sleep(_REST_BETWEEN_BATCHES_S)

    async def _prune_lanes(self) -> None:
        while True:
            ids, cutoff = await self._storage.search(pruning.unused_lanes, ROWS_PER_BATCH)
            prune_lanes = partial(pruning.prune_lanes, ids=ids, cutoff=cutoff)
            if not ids or await self._storage.change(prune_lanes) < ROWS_PER_BATCH:
                return
            await asyncio.sleep(_REST_BETWEEN_BATCHES_S)

    async def _drain(self, prune_batch: Callable[[Transaction], int]) -> int:
        pruned = 0
        while True:
            count = await self._storage.change(prune_batch)
            pruned += count
            if count < ROWS_PER_BATCH:
                return pruned
            await asyncio.sleep(_REST_BETWEEN_BATCHES_S)


def _prune_runs(
    tx: Transaction, phase: Phase, kept: Retention, after: Place
) -> tuple[int, Place | None]:
    cutoffs = Cutoffs(tx.now - kept.finished_us, tx.now - kept.failed_us)
    return pruning.prune_runs(tx, phase, cutoffs, after, ROWS_PER_BATCH)
