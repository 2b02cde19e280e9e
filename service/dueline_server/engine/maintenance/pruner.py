"""Prunes finished runs and old records, in batches that never hold the writer for long."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

from dueline_server.domain.runs import Phase
from dueline_server.domain.times import DAY, SECOND
from dueline_server.engine.storage import Storage
from dueline_server.store import audit, pruning
from dueline_server.store.db.transaction import DamagedStorage, Transaction
from dueline_server.store.events import published
from dueline_server.store.limits import standings
from dueline_server.store.pruning import Cutoffs, Place

log = logging.getLogger(__name__)

ROWS_PER_BATCH = 1_000
# Under load a batch grows, up to this many runs, which take a fifth of a second or so.
_MAX_RUNS_PER_BATCH = 20_000
# Each sweep looks again at about this many of the old runs that workflows still need.
_RUNS_TO_REVISIT = 5_000
_SWEEP_EVERY_S = 60.0
_REST_BETWEEN_BATCHES_S = 0.01


class Retention(NamedTuple):
    finished_us: int = 7 * DAY
    failed_us: int = 30 * DAY
    audit_us: int = 90 * DAY

    @property
    def of_every_run_us(self) -> int:
        return min(self.finished_us, self.failed_us)

    def cutoffs(self, now: int) -> Cutoffs:
        return Cutoffs(now - self.finished_us, now - self.failed_us)


class Pruner:
    def __init__(self, storage: Storage, retention: Retention) -> None:
        self._storage = storage
        self._retention = retention
        self._finished_since_batch = 0
        # By phase: the last run that any sweep has reached, and the last that one has revisited.
        self._reached: dict[Phase, Place] = {}
        self._revisited: dict[Phase, Place] = {}

    def count_finished(self, runs: int) -> None:
        self._finished_since_batch += runs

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
        # Failed and cancelled runs keep their children and dependencies, so they go first.
        for phase in (Phase.FAILED, Phase.CANCELLED, Phase.SUCCEEDED):
            pruned += await self._prune_newly_old(phase)
            pruned += await self._revisit(phase)
        await self._drain(lambda tx: audit.prune(tx, tx.now - kept.audit_us, ROWS_PER_BATCH))
        await self._drain(partial(pruning.prune_feed, most=ROWS_PER_BATCH))
        after: str | None = ""
        while after is not None:
            prune_limits = partial(standings.prune, after=after, most=ROWS_PER_BATCH)
            if after := await self._storage.change(prune_limits):
                await asyncio.sleep(_REST_BETWEEN_BATCHES_S)
        await self._prune_lanes()
        return pruned

    async def _prune_newly_old(self, phase: Phase) -> int:
        pruned = 0
        async for count, place in self._batches(phase, self._reached.get(phase, Place())):
            pruned, self._reached[phase] = pruned + count, place
        return pruned

    async def _revisit(self, phase: Phase) -> int:
        """Goes round the runs that earlier sweeps had to keep, a bounded part each time."""
        pruned = kept = 0
        async for count, place in self._batches(phase, self._revisited.pop(phase, Place())):
            pruned, kept = pruned + count, kept + (0 if count else ROWS_PER_BATCH)
            if kept >= _RUNS_TO_REVISIT:
                self._revisited[phase] = place
                break
        return pruned

    async def _batches(self, phase: Phase, place: Place) -> AsyncIterator[tuple[int, Place]]:
        """Prunes from `place` on. Yields how many runs each batch pruned, and where it ended."""
        self._finished_since_batch, ceiling = 0, _MAX_RUNS_PER_BATCH
        while True:
            # Taking more runs than have just finished keeps up with any rate of work.
            most = min(ROWS_PER_BATCH + self._finished_since_batch, ceiling)
            self._finished_since_batch = 0
            try:
                count, reached = await self._storage.change(
                    partial(self._prune, phase, place, most)
                )
                ceiling = min(2 * ceiling, _MAX_RUNS_PER_BATCH)
            except DamagedStorage:
                if most > 1:
                    ceiling = most // 2
                    continue
                log.warning("cannot prune a finished run, as it is on a corrupt page")
                count, reached = 0, await self._storage.read(self._pass_over, phase, place)
            if reached is None:
                return
            yield count, (place := reached)
            await asyncio.sleep(_REST_BETWEEN_BATCHES_S)

    def _prune(
        self, phase: Phase, after: Place, most: int, tx: Transaction
    ) -> tuple[int, Place | None]:
        return pruning.prune_runs(tx, phase, self._retention.cutoffs(tx.now), after, most)

    def _pass_over(self, tx: Transaction, phase: Phase, after: Place) -> Place | None:
        return pruning.next_place(tx, phase, self._retention.cutoffs(tx.now), after)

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
