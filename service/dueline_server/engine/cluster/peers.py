"""Hints between servers on one PostgreSQL. They only save time: each server also polls."""

import asyncio
import logging
from collections.abc import Callable
from enum import StrEnum

from dueline_server.domain.errors import Unavailable
from dueline_server.store.db.database import Database

log = logging.getLogger(__name__)

# The first hint goes at once; those that follow it closely are merged.
_DEBOUNCE_S = 0.01


class Hint(StrEnum):
    READY = "r"  # there may be runs to take
    ROOM = "q"  # a queue that could start nothing may be able to
    LEASES = "l"  # a try that another server's stream holds has ended or been cancelled
    RECALL = "p"  # something was paused, so workers should hand back their unstarted runs
    FINISHED = "f"  # a run that someone waits for may have finished


class Peers:
    def __init__(
        self, database: Database, server_id: str, on_hints: Callable[[set[Hint]], None]
    ) -> None:
        self._database = database
        self._server_id = server_id
        self._on_hints = on_hints
        self._unsent: set[Hint] = set()
        self._has_unsent = asyncio.Event()
        self._deaf = False

    def send(self, hint: Hint) -> None:
        self._unsent.add(hint)
        self._has_unsent.set()

    async def run_sender(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            letters, self._unsent = "".join(self._unsent), set()
            await asyncio.to_thread(self._database.send_hint, f"{self._server_id} {letters}")
            await asyncio.sleep(_DEBOUNCE_S)

    async def run_listener(self) -> None:
        try:
            async for message in self._database.hints():
                self._hear(message)
        except Unavailable as trouble:
            if not self._deaf:
                log.warning("%s; polling until it is back", trouble)
            self._deaf = True
            raise
        log.info("behind a pooler, other servers' work is found by polling; see --wakeup-db")

    def _hear(self, message: str) -> None:
        if self._deaf:
            log.info("listening for other servers again")
            self._deaf = False
        sender, _, letters = message.partition(" ")
        if not message:
            self._on_hints(set(Hint))
        elif sender != self._server_id:
            self._on_hints({hint for hint in Hint if hint in letters})
