"""Applies `domain.task_conflicts` to this server's streams, as workers come and go anywhere."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress

from dueline_server.domain.task_conflicts import Conflict, conflicts
from dueline_server.engine.cluster.registry import Registry
from dueline_server.engine.dispatch.consumers import Consumer
from dueline_server.engine.storage import Storage
from dueline_server.engine.writer.writer import Writer
from dueline_server.store.cluster import presence

log = logging.getLogger(__name__)

# How often it looks for workers that have joined or left other servers.
_REVIEW_S = 5.0


class TaskConflicts:
    def __init__(
        self, storage: Storage, writer: Writer, registry: Registry, *, shared: bool
    ) -> None:
        self._storage = storage
        self._writer = writer
        self._registry = registry
        self._shared = shared
        # For each stream that declares modules, the types that it has been told are withheld. It is
        # None until the stream's first review.
        self._told: dict[Consumer, frozenset[str] | None] = {}
        self._reviewing = asyncio.Lock()
        self._someone_left = asyncio.Event()

    def join(self, consumer: Consumer) -> None:
        """Withholds from a new stream every type that may be in conflict, until it is reviewed."""
        if modules := consumer.declaration.modules:
            consumer.profile = consumer.profile._replace(withheld=frozenset(dict(modules)))
            self._told[consumer] = None

    def leave(self, consumer: Consumer) -> None:
        self._told.pop(consumer, None)
        if any(self._told.values()):
            self._someone_left.set()

    async def first_review(self, consumer: Consumer) -> None:
        """One review serves all the streams that joined while the last one was going on."""
        if consumer in self._told:
            async with self._reviewing:
                if self._told.get(consumer) is None:
                    await self._review()

    async def run_once(self) -> None:
        if self._told:
            async with self._reviewing:
                await self._review()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REVIEW_S):
                    await self._someone_left.wait()
            self._someone_left.clear()
            await self.run_once()

    async def _review(self) -> None:
        workers = []
        if self._shared:
            workers = await self._storage.read(
                presence.worker_records, only_connected=True, except_server=self._registry.server_id
            )
        own = self._registry.local_view().workers
        by_key = {worker.key: worker for worker in (*workers, *own)}
        lost = defaultdict(list)
        for conflict in conflicts(by_key.values()):
            lost[conflict.second.worker.key].append(conflict)
        for consumer in self._told:
            self._withhold(consumer, lost[self._registry.key_of(consumer)])

    def _withhold(self, consumer: Consumer, lost: list[Conflict]) -> None:
        withheld, told = frozenset(each.job_type for each in lost), self._told[consumer]
        if withheld == told:
            return
        self._told[consumer] = withheld
        for conflict in lost:
            if conflict.job_type not in (told or ()):
                log.warning("%s", conflict.in_words())
                consumer.warn(conflict.in_words())
        consumer.profile = consumer.profile._replace(withheld=withheld)
        self._registry.note_news()
        # A new stream is offered runs once it has said which tries it holds already.
        if told is not None:
            self._writer.offer(consumer)
