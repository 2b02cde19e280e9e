"""Typed tasks that run on the worker's event loop."""

from typing import Any

from dueline import AsyncContext, task

Records = list[dict[str, Any]]


@task()
async def echo(ctx: AsyncContext, records: Records) -> Records:
    return records


@task()
async def workflow(ctx: AsyncContext, records: Records, steps: int, waits: bool) -> None:
    async def load(number: int) -> Records:
        return records

    for number in range(steps):
        await ctx.step("load", load, number)
        if waits:
            await ctx.wait("rest", 0.001)
