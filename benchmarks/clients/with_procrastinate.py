"""Procrastinate on its asynchronous psycopg pool, keeping finished jobs as it does by default."""

import procrastinate

from benchmarks.clients.adapter import OnStart

_CONNECTIONS = 10
# It fetches one job at a time, so more only adds tasks that wait for a connection.
_MOST_CONCURRENCY = 100


class Adapter:
    _on_start: OnStart

    async def connect(self, target: str, install: bool) -> None:
        connector = procrastinate.PsycopgConnector(
            conninfo=target, min_size=_CONNECTIONS, max_size=_CONNECTIONS
        )
        self._app = procrastinate.App(connector=connector)

        @self._app.task(name="noop")
        async def noop(n: int, timestamp: int = 0) -> None:
            self._on_start(n)

        self._noop = noop
        await self._app.open_async()
        await connector.pool.wait()
        if install:
            await self._app.schema_manager.apply_schema_async()

    async def enqueue(self, n: int) -> None:
        await self._noop.defer_async(n=n)

    async def enqueue_batch(self, numbers: range) -> None:
        await self._noop.batch_defer_async(*({"n": n} for n in numbers))

    async def work(self, capacity: int, on_start: OnStart) -> None:
        self._on_start = on_start
        await self._app.run_worker_async(concurrency=min(capacity, _MOST_CONCURRENCY))
