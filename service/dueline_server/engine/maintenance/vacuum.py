"""Vacuums the states of runs and the inbox after heavy traffic."""

import asyncio
import time

from dueline_server.engine.alarm import Alarm
from dueline_server.store.db.database import Database

# PostgreSQL's autovacuum comes once a minute at best; by then dead index entries slow dispatch.
_AFTER_TRIES = 50_000
# A vacuum reads indexes that grow with history, so it may take only a tenth of the time.
_REST_FACTOR = 9


class Vacuum:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tries = 0
        self._rested_at = 0.0
        self.alarm = Alarm()

    def count_tries(self, ended: int) -> None:
        self._tries += ended
        if self._tries >= _AFTER_TRIES and time.monotonic() >= self._rested_at:
            self._tries = 0
            self.alarm.ring()

    async def run_once(self) -> None:
        if (began := time.monotonic()) < self._rested_at:
            return
        await asyncio.to_thread(self._database.vacuum)
        self._rested_at = time.monotonic() + _REST_FACTOR * (time.monotonic() - began)
