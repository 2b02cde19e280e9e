"""Dueline, through the public SDK with its defaults, and with typed tasks as handlers."""

import asyncio
import logging
import os
from collections.abc import Sequence
from typing import Any

from benchmarks.clients.adapter import OnStart
from dueline import AsyncClient, AsyncContext, NewRun, RateLimit, Task, Worker, task


class Adapter:
    # If set, batches spread their runs over this many concurrency keys, or tenants.
    keys = 0
    tenants = 0
    # If set, each key is also ordered, and has this rate.
    per_second = 0
    # Each has a connection and a stream of its own.
    workers = 1
    prefetch: int | None = None
    # Those of its workers. Keyed batches go to the first.
    queues: Sequence[str] = ("default",)
    # How long each handler sleeps.
    handler_s = 0.0
    # Whether it serves the types of the mixed load.
    is_mixed = False

    async def connect(self, target: str, install: bool) -> None:
        self._address = target
        self._client = AsyncClient(target)
        # It connects on first use.
        async for _ in self._client.list_apps():
            pass

    async def enqueue(self, n: int) -> None:
        await self._client.enqueue("noop", {"n": n})

    async def enqueue_batch(self, numbers: range) -> None:
        if self.keys:
            runs = list(map(self._keyed_run, numbers))
        elif self.tenants:
            runs = [NewRun("noop", {"n": n}, tenant_id=1 + n % self.tenants) for n in numbers]
        else:
            runs = [NewRun("noop", {"n": n}) for n in numbers]
        await self._client.enqueue_many(runs)

    def _keyed_run(self, n: int) -> NewRun:
        queue = self.queues[0]
        key = f"{queue}-{n % self.keys}"
        run: NewRun = NewRun("noop", {"n": n}, queue=queue, concurrency_key=key)
        if not self.per_second:
            return run
        return run.with_options(ordered=True, rate_limits=[RateLimit(key, self.per_second, 1_000)])

    async def work(self, capacity: int, on_start: OnStart) -> None:
        async def noop(ctx: AsyncContext, n: int) -> None:
            on_start(n)

        async def sleep(ctx: AsyncContext, n: int) -> None:
            on_start(n)
            await asyncio.sleep(self.handler_s)

        async def mixed(ctx: AsyncContext, n: int, padding: str, fails_once: bool) -> None:
            if fails_once and not ctx.attempts:
                raise ConnectionError("it fails once")
            on_start(n)

        async def tick(ctx: AsyncContext) -> None:
            pass

        # The fixtures fail one run on purpose, and the harness counts the successes.
        logging.getLogger("dueline.worker").setLevel(logging.CRITICAL)
        tasks: list[Task[..., Any]] = [task(name="noop")(sleep if self.handler_s else noop)]
        if self.is_mixed:
            tasks += [task(name="mixed")(mixed), task(name="tick")(tick)]
        workers = [
            Worker(
                self._address,
                tasks=tasks,
                queues=self.queues,
                capacity=capacity,
                worker_id=f"{os.getpid()}-{index}",
                prefetch=self.prefetch,
            )
            for index in range(self.workers)
        ]
        await asyncio.gather(*(worker.run_async() for worker in workers))

    async def run_workflows(self, count: int, steps: int, at_once: int, on_end: OnStart) -> None:
        async def step(n: int) -> int:
            return n + 1

        @task(name="workflow")
        async def workflow(ctx: AsyncContext, n: int) -> None:
            for number in range(steps):
                await ctx.step("step", step, number)
            on_end(n)

        worker = Worker(self._address, tasks=[workflow], capacity=at_once)
        await self._client.enqueue_many(NewRun("workflow", {"n": n}) for n in range(count))
        await worker.run_async()
