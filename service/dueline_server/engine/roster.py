"""Publishes that this server and its workers are here, for ListWorkers and Explain."""

import asyncio
import time
from contextlib import suppress
from itertools import count

from dueline_server.domain.ids import digest
from dueline_server.domain.runs import KEY_SEPARATOR
from dueline_server.domain.workers import Sighting
from dueline_server.engine.storage import Storage
from dueline_server.engine.takers import Taker
from dueline_server.store import presence
from dueline_server.store.transaction import Transaction

_REFRESH_S = 5.0
# Gathers a crowd of arrivals into one write.
_DEBOUNCE_S = 0.1


class Roster:
    def __init__(self, storage: Storage, server_id: str, *, ticking: bool) -> None:
        self._storage = storage
        self._server_id = server_id
        self._ticking = ticking
        self._takers: dict[str, Taker] = {}
        self._keys: dict[Taker, str] = {}
        self._departed: dict[str, Taker] = {}
        self._changed = asyncio.Event()
        self._has_news = False
        self._coordinator_called = False
        self.has_peers = False

    def join(self, taker: Taker) -> None:
        """A worker that comes back as it was gets its old row; a twin gets one of its own."""
        declared = taker.declaration
        stem = declared.worker_id + KEY_SEPARATOR + digest(presence.encode(declared)).hex()
        key = next(key for n in count() if (key := f"{stem}-{n}") not in self._takers)
        self._takers[key], self._keys[taker] = taker, key
        # A poller comes and goes with every call, which is no news.
        if self._departed.pop(key, None) is None or taker.is_stream:
            self._has_news = True
            self._changed.set()

    def leave(self, taker: Taker) -> None:
        key = self._keys.pop(taker)
        self._departed[key] = self._takers.pop(key)
        if taker.is_stream:
            self._has_news = True
            self._changed.set()

    def note_coordinator(self) -> None:
        self._coordinator_called = True

    async def publish_news(self) -> None:
        if self._has_news:
            await self.publish()

    async def publish(self) -> None:
        self._has_news = False
        departed, ticked = dict(self._departed), self._ticking or self._coordinator_called
        # A poller is between two calls most of the time, so it only fades away.
        seen = [_sighting(key, t, connected=not t.is_stream) for key, t in departed.items()]
        seen += [_sighting(key, taker, connected=True) for key, taker in self._takers.items()]

        def record(tx: Transaction) -> bool:
            presence.see_server(tx, self._server_id, tx.now if ticked else None)
            presence.see_workers(tx, self._server_id, seen)
            return presence.has_peers(tx, self._server_id)

        self._coordinator_called = False
        self.has_peers = await self._storage.change(record, takes_turn=False)
        for key, taker in departed.items():
            if self._departed.get(key) is taker:
                del self._departed[key]

    async def run(self) -> None:
        while True:
            self._changed.clear()
            started = time.monotonic()
            await self.publish()
            # The more workers there are to write, the less often.
            await asyncio.sleep(min(max(_DEBOUNCE_S, 20 * (time.monotonic() - started)), 1.0))
            with suppress(TimeoutError):
                # Not wait_for, which on Python 3.11 can swallow the cancellation that stops us.
                async with asyncio.timeout(_REFRESH_S):
                    await self._changed.wait()


def _sighting(key: str, taker: Taker, *, connected: bool) -> Sighting:
    draining = taker.is_stream and (taker.draining or taker.stalled)
    return Sighting(key, taker.declaration, 0, connected, taker.load, draining)
