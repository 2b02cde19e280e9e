"""Asks the database each second what is due.

Hints and alarms only save time: with every one of them lost, this still finds all the work.
"""

import asyncio
from collections.abc import Callable

from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.writer import Writer
from dueline_server.store import next_due, queues
from dueline_server.store.db import locks
from dueline_server.store.db.database import Database
from dueline_server.store.db.transaction import Transaction

POLL_INTERVAL_S = 1.0
# No transaction of ours takes this long, so its connection is as good as dead.
_INTERRUPT_AFTER_S = 20.0


class Poller:
    def __init__(self, database: Database, storage: Storage, writer: Writer) -> None:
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
        now, self.capped_queues = await self._storage.change(_poll)
        for listener in self.listeners:
            listener(now)

    async def watch_for_silence(self) -> None:
        """A loop of its own, since a poll waits for the very writer that may be stuck."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            self._writer.give_up_if_stuck()
            self._database.interrupt_older_than(_INTERRUPT_AFTER_S)


def _poll(tx: Transaction) -> tuple[int, set[str]]:
    """The commit's changes set the alarms, as they do for any other transaction."""
    locks.check_runs_writable(tx)
    capped = queues.send_capped(tx) if tx.shared else None
    due, changes = next_due.read(tx), tx.changes
    changes.promote_at = min(changes.promote_at, due.promote_at)
    changes.reap_at = min(changes.reap_at, due.reap_at)
    changes.expire_at = min(changes.expire_at, due.expire_at)
    changes.tick_at = min(changes.tick_at, due.tick_at)
    changes.overdue_at = min(changes.overdue_at, due.overdue_at)
    changes.cascades_recorded |= bool(due.has_cascades)
    return tx.now, {name for (name,) in capped.rows} if capped else set()
