"""Coordinator ticks: the built-in ticker, and ClaimDue for outside coordinators."""

import asyncio
from collections.abc import Collection

from dueline_server.domain.ids import PARTITIONS
from dueline_server.engine import ticks
from dueline_server.engine.group import Committed, Committer
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer import Writer

MAX_JOBS_PER_CLAIM = 1_000
ALL_PARTITIONS = range(PARTITIONS)


class Ticker:
    def __init__(
        self, storage: Storage, writer: Writer, committer: Committer, server_id: str
    ) -> None:
        self._storage = storage
        self._writer = writer
        self._committer = committer
        self._coordinator_id = f"server:{server_id}"
        self._due = asyncio.Event()
        self._one_round_at_a_time = asyncio.Lock()
        writer.commit_listeners.append(self._on_commit)

    async def claim_due(
        self, coordinator_id: str, limit: int, partitions: Collection[int]
    ) -> ticks.Firing | None:
        """Returns None if no job was due."""
        change = self._storage.change
        claim = await change(lambda tx: ticks.claim(tx, coordinator_id, limit, partitions))
        return await change(lambda tx: ticks.fire(tx, claim)) if claim.revisions else None

    async def run_once(self) -> None:
        """Fires until no job is due."""
        async with self._one_round_at_a_time:
            while await self.claim_due(self._coordinator_id, MAX_JOBS_PER_CLAIM, ALL_PARTITIONS):
                pass
            self._writer.survey_next_time()
            self._due.clear()
            await self._storage.next_commit()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await self.run_once()

    def _on_commit(self, committed: Committed) -> None:
        if self._committer.horizon.tick_at <= committed.now:
            self._due.set()
        else:
            self._due.clear()
