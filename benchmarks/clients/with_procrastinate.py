"""Procrastinate on its asynchronous psycopg pool, keeping finished jobs as it does by default."""

import asyncio
from datetime import datetime

import procrastinate
from procrastinate.types import JSONDict

from benchmarks.clients.adapter import OnStart
from benchmarks.clients.background import keep_running

_CONNECTIONS = 10
# It fetches one job at a time, so more only adds tasks that wait for a connection.
_MOST_CONCURRENCY = 100
_LOOK_EVERY_S = 0.1


class Adapter:
    _on_start: OnStart

    async def connect(self, target: str, install: bool) -> None:
        connector = procrastinate.PsycopgConnector(
            conninfo=target, min_size=_CONNECTIONS, max_size=_CONNECTIONS
        )
        self._app = procrastinate.App(connector=connector)

        @self._app.task(name="noop")
        async def noop(timestamp: int = 0, n: int = 0) -> None:
            self._on_start(n)

        self._noop = noop
        await self._app.open_async()
        await connector.pool.wait()
        if install:
            await self._app.schema_manager.apply_schema_async()

    async def enqueue(self, n: int) -> None:
        await self._noop.defer_async(n=n)

    async def enqueue_batch(self, numbers: range) -> None:
        payloads: list[JSONDict] = [{"n": n} for n in numbers]
        await self._noop.batch_defer_async(*payloads)

    async def work(self, capacity: int, on_start: OnStart) -> None:
        self._on_start = on_start
        await self._app.run_worker_async(concurrency=min(capacity, _MOST_CONCURRENCY))

    async def schedule(self, jobs: int, due: datetime, on_start: OnStart) -> None:
        cron = f"{due.minute} * * * * {due.second}"
        for n in range(jobs):
            periodic = self._app.periodic(cron=cron, periodic_id=str(n), task_kwargs={"n": n})
            periodic(self._noop)
        keep_running(self.work(_MOST_CONCURRENCY, on_start))
        query = "SELECT 1 FROM procrastinate_workers"
        while not await self._app.connector.execute_query_all_async(query):
            await asyncio.sleep(_LOOK_EVERY_S)
        # Its first look at the schedules comes next and blocks the loop, so this ends after it.
        await asyncio.sleep(_LOOK_EVERY_S)
