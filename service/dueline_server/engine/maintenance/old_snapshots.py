"""Notices a transaction or a replica that keeps PostgreSQL's dead rows from being cleared."""

import asyncio
import logging

from dueline_server.domain.times import SECOND
from dueline_server.engine.storage import Storage
from dueline_server.store.db import backends

log = logging.getLogger(__name__)

_EVERY_S = 15.0
# By then a busy queue has left enough dead rows to slow each dispatch.
WARN_AFTER_US = 60 * SECOND


class OldSnapshots:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        # The oldest snapshot's holder and xmin, and when it was taken.
        self._oldest: tuple[str, str] | None = None
        self._taken_at = 0
        self._has_warned = False
        self.age_us = 0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_S)
            await self.run_once()

    async def run_once(self) -> None:
        now, found = await self._storage.read(lambda tx: (tx.now, backends.oldest_snapshot(tx)))
        if found is None:
            self._oldest, self.age_us = None, 0
            return
        if self._oldest != (found.holder, found.xmin):
            # Where PostgreSQL hides its age, it counts from this first sight of it.
            self._oldest, self._taken_at = (found.holder, found.xmin), now - (found.age_us or 0)
            self._has_warned = False
        self.age_us = max(0, now - self._taken_at)
        if self.age_us >= WARN_AFTER_US and not self._has_warned:
            self._has_warned = True
            log.warning(
                "an old snapshot slows every queue: %s has held one for %d s, and PostgreSQL "
                "cannot clear dead rows until it lets go",
                found.holder,
                self.age_us // SECOND,
            )
