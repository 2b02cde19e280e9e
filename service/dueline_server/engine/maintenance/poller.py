"""Asks the database each second what is due.

Hints and alarms only save time: with every one of them lost, this still finds all the work.
"""

import asyncio
from collections.abc import Callable

from dueline_server.domain.errors import StorageFault
from dueline_server.engine.maintenance.timed import TimedLoops
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.writer import Writer
from dueline_server.store import queues
from dueline_server.store.db import locks
from dueline_server.store.db.database import Database
from dueline_server.store.db.transaction import Transaction

POLL_INTERVAL_S = 1.0
# No transaction of ours takes this long, so its connection is as good as dead.
_INTERRUPT_AFTER_S = 20.0


class Poller:
    def __init__(
        self, database: Database, storage: Storage, writer: Writer, timed: TimedLoops
    ) -> None:
        self._timed = timed
        self._database = database
        self._storage = storage
        self._writer = writer
        # Each is called, with the time, after a poll.
        self.listeners: list[Callable[[int], None]] = []
        # The queues in which the end of a try may let another server start one.
        self.capped_queues: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            await self.run_once()

    async def run_once(self) -> None:
        self._writer.expect_room()
        if self._database.shared:
            self._writer.expect_runs()
            self._writer.audit()
        try:
            now, self.capped_queues = await self._storage.change(self._poll)
        except StorageFault:
            # One loop's table may be at fault, so each loop must look for itself.
            self._timed.wake_all()
            raise
        for listener in self.listeners:
            listener(now)

    async def watch_for_silence(self) -> None:
        """Notices a stuck writer. It cannot be part of the poll, which waits for the writer."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            self._writer.give_up_if_stuck()
            self._database.interrupt_older_than(_INTERRUPT_AFTER_S)

    def _poll(self, tx: Transaction) -> tuple[int, set[str]]:
        """The commit's changes set the alarms, as they do for any other transaction."""
        locks.check_runs_writable(tx)
        capped = queues.send_capped(tx) if tx.shared else None
        for name, at in self._timed.next_due(tx).items():
            tx.changes.note_due(name, at)
        return tx.now, {name for (name,) in capped.rows} if capped else set()
