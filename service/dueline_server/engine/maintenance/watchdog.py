"""Ends the transaction of a server that has frozen or been cut off while holding locks.

PostgreSQL's own timeouts do not cover a client that stops in the middle of a statement.
"""

import asyncio
import logging

from dueline_server.domain.times import SECOND
from dueline_server.store.db import backends
from dueline_server.store.db.database import Database

log = logging.getLogger(__name__)

# With these two, a stalled server's locks are freed within seven seconds.
_SILENT_FOR_US = 5 * SECOND
_EVERY_S = 2.0


class Watchdog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_S)
            # On a thread and a connection of its own, as all the others may be waiting.
            for pid in await asyncio.to_thread(self._end_stalled_writers):
                log.warning("ended the transaction of a server that had stalled (backend %d)", pid)

    def _end_stalled_writers(self) -> list[int]:
        with self._database.read() as tx:
            return backends.end_stalled_writers(tx, _SILENT_FOR_US)
