"""Publishes that this server and its workers are here, for ListWorkers and Explain."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from dueline_server.domain.ids import digest
from dueline_server.domain.scoped_keys import KEY_SEPARATOR
from dueline_server.domain.times import SECOND
from dueline_server.domain.workers import WorkerRecord
from dueline_server.engine.dispatch.consumers import Consumer
from dueline_server.engine.storage import Storage
from dueline_server.store.cluster import presence
from dueline_server.store.db.transaction import Transaction

_REFRESH_S = 5.0
# Gathers a crowd of arrivals into one write.
_DEBOUNCE_S = 0.1


class LocalView(NamedTuple):
    """What this server knows and may not have published yet."""

    workers: list[WorkerRecord]
    is_ticking: bool


@dataclass(slots=True)
class _Opening:
    """When a stream opened, which only a transaction can put in the database's time."""

    monotonic_s: float
    at: int | None = None

    def instant(self, now: int) -> int:
        if self.at is None:
            self.at = now - round((time.monotonic() - self.monotonic_s) * SECOND)
        return self.at


class Registry:
    def __init__(self, storage: Storage, server_id: str, *, ticking: bool) -> None:
        self._storage = storage
        self.server_id = server_id
        self._ticking = ticking
        self._consumers: dict[str, Consumer] = {}
        self._keys: dict[Consumer, str] = {}
        self._departed: dict[str, Consumer] = {}
        self._openings: dict[str, _Opening] = {}
        self._changed = asyncio.Event()
        self._has_news = False
        self._coordinator_called = False
        self.has_peers = False

    def join(self, consumer: Consumer) -> None:
        """A worker that comes back as it was gets its old row; a twin gets one of its own."""
        declared = consumer.declaration
        stem = declared.worker_id + KEY_SEPARATOR + digest(presence.encode(declared)).hex()
        key = next(key for n in count() if (key := f"{stem}-{n}") not in self._consumers)
        self._consumers[key], self._keys[consumer] = consumer, key
        if consumer.is_stream:
            self._openings[key] = _Opening(time.monotonic())
        # A poller comes and goes with every call, which is no news.
        if self._departed.pop(key, None) is None or consumer.is_stream:
            self.note_news()

    def leave(self, consumer: Consumer) -> None:
        key = self._keys.pop(consumer)
        self._departed[key] = self._consumers.pop(key)
        self._openings.pop(key, None)
        if consumer.is_stream:
            self.note_news()

    def key_of(self, consumer: Consumer) -> str:
        return self._keys[consumer]

    def note_news(self) -> None:
        """Has the workers published soon, rather than at the next refresh."""
        self._has_news = True
        self._changed.set()

    def note_coordinator(self) -> None:
        self._coordinator_called = True

    def local_view(self) -> LocalView:
        # A poller is between two calls most of the time, so it only fades away.
        seen = [_record_of(key, c, connected=not c.is_stream) for key, c in self._departed.items()]
        seen += [_record_of(key, c, connected=True) for key, c in self._consumers.items()]
        return LocalView(seen, self._ticking or self._coordinator_called)

    async def publish_news(self) -> None:
        if self._has_news:
            await self.publish()

    async def publish(self) -> None:
        has_news, self._has_news = self._has_news, False
        departed, (seen, ticked) = dict(self._departed), self.local_view()
        consumers = departed | self._consumers
        streams_changed = has_news or any(c.is_stream for c in departed.values())
        heard = {
            key: c.messages for key, c in consumers.items() if c.messages > c.messages_published
        }

        openings = dict(self._openings)

        def record(tx: Transaction) -> bool:
            opened_at = {key: opening.instant(tx.now) for key, opening in openings.items()}
            timed = [each._replace(connected_at=opened_at.get(each.key)) for each in seen]
            presence.see_server(tx, self.server_id, tx.now if ticked else None)
            presence.see_workers(tx, self.server_id, timed, heard)
            if streams_changed:
                presence.forget_former_queues(tx)
            return presence.has_peers(tx, self.server_id)

        self._coordinator_called = False
        self.has_peers = await self._storage.change(record)
        for key, messages in heard.items():
            consumers[key].messages_published = messages
        for key, consumer in departed.items():
            if self._departed.get(key) is consumer:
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


def _record_of(key: str, consumer: Consumer, *, connected: bool) -> WorkerRecord:
    draining = consumer.is_stream and (consumer.draining or consumer.stalled)
    declaration = consumer.declaration._replace(profile=consumer.profile)
    return WorkerRecord(key, declaration, 0, connected, consumer.load, draining, consumer.stalled)
