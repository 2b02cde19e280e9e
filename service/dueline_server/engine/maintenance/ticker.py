"""Coordinator ticks: the built-in ticker, and ClaimDue for outside coordinators."""

import asyncio
from collections.abc import Collection

from dueline_server.domain.ids import PARTITIONS
from dueline_server.engine.commands import ticks
from dueline_server.engine.maintenance.loops import not_at_once
from dueline_server.engine.storage import Storage
from dueline_server.store import next_due
from dueline_server.store.changes import Due
from dueline_server.store.db.transaction import Transaction
from dueline_server.store.schedules.jobs import IS_TICKING, IS_UNCLAIMED
from dueline_server.store.tables import jobs

MAX_JOBS_PER_CLAIM = 1_000
ALL_PARTITIONS = range(PARTITIONS)
NEXT_TICK = next_due.earliest(jobs.c.next_run_at, IS_TICKING, IS_UNCLAIMED)


class Ticker:
    def __init__(self, storage: Storage, server_id: str) -> None:
        self._storage = storage
        self._coordinator_id = f"server:{server_id}"
        self._one_round_at_a_time = asyncio.Lock()

    async def claim_due(
        self, coordinator_id: str, limit: int, partitions: Collection[int]
    ) -> ticks.Firing | None:
        """Returns None if no job was due."""

        def claim(tx: Transaction) -> ticks.Claim:
            claimed = ticks.claim(tx, coordinator_id, limit, partitions)
            if not claimed.revisions:
                [(next_at,)] = tx.run(NEXT_TICK)
                tx.changes.note_due(Due.TICK, not_at_once(next_at, tx.now))
            return claimed

        change = self._storage.change
        claimed = await change(claim)
        return await change(lambda tx: ticks.fire(tx, claimed)) if claimed.revisions else None

    async def run_once(self) -> None:
        """Fires until no job is due."""
        async with self._one_round_at_a_time:
            while await self.claim_due(self._coordinator_id, MAX_JOBS_PER_CLAIM, ALL_PARTITIONS):
                pass
