"""PgQueuer on an asyncpg pool, with durable tables and no cap on concurrent tasks.

It moves bytes, so the payload's JSON is made and read here, as the other libraries do inside.
"""

import json

import asyncpg  # type: ignore[import-untyped]
from pgqueuer.db import AsyncpgPoolDriver
from pgqueuer.models import Job
from pgqueuer.qm import QueueManager
from pgqueuer.queries import Queries

from benchmarks.clients.adapter import OnStart

# asyncpg's default.
_CONNECTIONS = 10


class Adapter:
    async def connect(self, target: str, install: bool) -> None:
        self._pool = await asyncpg.create_pool(target, min_size=_CONNECTIONS, max_size=_CONNECTIONS)
        self._queries = Queries(AsyncpgPoolDriver(self._pool))
        if install:
            await self._queries.install()

    async def enqueue(self, n: int) -> None:
        await self._queries.enqueue("noop", json.dumps({"n": n}).encode())

    async def enqueue_batch(self, numbers: range) -> None:
        payloads: list[bytes | None] = [json.dumps({"n": n}).encode() for n in numbers]
        await self._queries.enqueue(["noop"] * len(payloads), payloads, [0] * len(payloads))

    async def work(self, capacity: int, on_start: OnStart) -> None:
        manager = QueueManager(self._queries)

        @manager.entrypoint("noop")
        async def noop(job: Job) -> None:
            on_start(json.loads((job.payload or b"").decode())["n"])

        await manager.run(batch_size=capacity)
