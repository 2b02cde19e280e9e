"""A worker of plain runs, batches and workflows that undo. Its argument is the address."""

import sys

from dueline import AsyncContext, BatchContext, PermanentFailure, Step, Worker, batch_task, task

BATCH_SIZE = 5


@task()
async def plain(ctx: AsyncContext, fails: bool = False) -> None:
    if fails:
        ctx.log("about to fail")
        raise PermanentFailure("as planned")


@batch_task(size=BATCH_SIZE, wait_ms=500)
async def batched(ctx: BatchContext, items: list[int]) -> list[int]:
    return items


async def _request(key: str) -> str:
    return key


@task()
async def order(ctx: AsyncContext, key: str) -> None:
    for name in ("reserve", "charge"):
        await ctx.step(Step(name, undo=_request), _request, key)
    await ctx.wait_for_event("paid", key=key, timeout=3_600)
    await ctx.wait_for_children("ship", [plain.bind()])


if __name__ == "__main__":
    Worker(sys.argv[1], tasks=[plain, batched, order], capacity=16).run()
