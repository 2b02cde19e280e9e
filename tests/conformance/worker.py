"""The Python worker that README.md describes."""

import asyncio
import json
import os
import sys
import time

from workflow import Flow

from dueline import (
    AsyncClient,
    Debounce,
    DuelineError,
    Failure,
    NewRun,
    PermanentFailure,
    RetryPolicy,
    Snooze,
    Tls,
    Worker,
    batch_task,
    task,
)

# Long enough that only being told to stop ends it.
HOLD_MS = 60_000


def setting(name):
    return os.environ.get(f"CONFORMANCE_{name}")


tls = Tls(ca=setting("CA")) if setting("CA") else None
keepalive = {"keepalive": int(setting("KEEPALIVE_MS")) / 1000} if setting("KEEPALIVE_MS") else {}
client = AsyncClient(tls=tls)
worker = Worker(
    worker_id=setting("WORKER_ID"),
    queues=[setting("QUEUE")],
    capacity=int(setting("CAPACITY")),
    prefetch=int(setting("PREFETCH")) if setting("PREFETCH") else None,
    processes=bool(setting("PROCESSES")),
    lease_ms=int(setting("LEASE_MS")),
    grace=int(setting("GRACE_MS")) / 1000,
    deploy_window=int(window_ms) / 1000 if (window_ms := setting("DEPLOY_WINDOW_MS")) else None,
    tls=tls,
    **keepalive,
)


@worker.handler
def echo(ctx, text, number):
    return {"text": text, "number": number}


@worker.raw_handler("inspect")
def inspect(ctx):
    tenant_id = None if ctx.tenant_id is None else str(ctx.tenant_id)
    binary = ctx.payload.binary_data is not None
    seen = {"hex": ctx.data.hex(), "binary": binary, "tenant_id": tenant_id, "actor": ctx.actor}
    return json.dumps(seen)


@worker.handler
async def flaky(ctx, failures):
    if ctx.attempts < failures:
        raise RuntimeError("flaky failure")
    return {"attempts": ctx.attempts}


@worker.handler
async def permanent(ctx, message):
    raise PermanentFailure(message)


@worker.handler
def crash(ctx):
    sys.exit("boom")


@worker.handler
async def sleep(ctx, ms):
    print("started", ctx.run_id, flush=True)
    try:
        await asyncio.sleep(ms / 1000)
    except asyncio.CancelledError:
        print("stopped", ctx.run_id, ctx.cancel_reason, flush=True)
        raise
    return {"slept": ms}


@worker.handler
@task(retry_policy=RetryPolicy(max_retries=0, max_redeliveries=0), timeout_ms=1_000)
async def charge(ctx, ms):
    return await sleep(ctx, ms)


@worker.handler
def stubborn(ctx, path):
    print("started", ctx.run_id, flush=True)
    while not os.path.exists(path):
        time.sleep(0.02)


@worker.handler
async def snooze(ctx, ms):
    if ctx.checkpoint:
        return {"attempts": ctx.attempts}
    await ctx.save_checkpoint("snoozed")
    raise Snooze(ms / 1000)


@worker.handler
async def checkpoint(ctx, hex):
    if ctx.checkpoint:
        return {"hex": ctx.checkpoint.hex()}
    await ctx.save_checkpoint(bytes.fromhex(hex))
    return await sleep(ctx, HOLD_MS)


@worker.handler
async def parent(ctx, hold):
    children = [
        await ctx.enqueue("echo", {"text": "child", "number": number}, key=key)
        for number, key in ((1, None), (2, None), (3, "clé"))
    ]
    if hold and not ctx.checkpoint:
        await ctx.save_checkpoint("held")
        await sleep(ctx, HOLD_MS)
    return {"children": [child.id for child in children]}


@worker.handler
async def export(ctx, rows, ms):
    for row in range(1, rows + 1):
        ctx.log(f"row {row} é")
        ctx.progress(row, rows, f"row {row} é")
    try:
        return await sleep(ctx, ms)
    finally:
        ctx.log("end")


@worker.handler
async def edit(ctx, queue, number, key, wait_ms, max_wait_ms, start_within_ms):
    run = await client.enqueue(
        "echo",
        {"text": "edit", "number": number},
        queue=queue,
        debounce=Debounce(key, wait_ms, max_wait_ms) if key else None,
        start_within_ms=start_within_ms,
    )
    return {"id": run.id, "duplicate": run.duplicate}


@worker.handler
async def bulk(ctx, queue, count, size, batch):
    data = bytes(size)
    if batch:
        runs = await client.enqueue_many([NewRun("inspect", data, queue=queue)] * count)
    else:
        runs = await asyncio.gather(
            *(client.enqueue("inspect", data, queue=queue) for _ in range(count))
        )
    return {"count": len({run.id for run in runs})}


@worker.handler
async def produce(ctx, queue, job_type, hex, binary, tenant_id):
    data = bytes.fromhex(hex) if binary else bytes.fromhex(hex).decode()
    tenant_id = None if tenant_id is None else int(tenant_id)
    return {"id": (await client.enqueue(job_type, data, queue=queue, tenant_id=tenant_id)).id}


@worker.handler
async def relay(ctx, queue, text, number):
    run = await client.enqueue("echo", {"text": text, "number": number}, queue=queue)
    return json.loads((await run.wait()).run_info[-1].info)


@worker.handler
async def workflow(ctx, actions):
    return await Flow(ctx, client, sleep).in_turn(actions)


@batch_task(size=3, wait_ms=3_600_000)
def batch(ctx, items: list[dict[str, str]]) -> list[str | Exception]:
    for run in ctx.runs:
        print("started", run.run_id, flush=True)
    while not os.path.exists(items[0]["path"]):
        for run in ctx.runs:
            if run.cancelled:
                print("stopped", run.run_id, flush=True)
        ctx.sleep(0.05)
    results = []
    for index, (item, run) in enumerate(zip(items, ctx.runs, strict=True)):
        if item["action"] == "crash":
            raise RuntimeError("boom")
        if item["action"] == "fail" or run.cancelled:
            results.append(Failure("item failure"))
        elif item["action"] == "succeed":
            results.append(f"{index} of {len(items)}")
    return results


if setting("BATCHES"):
    worker.handler(batch)

if __name__ == "__main__":
    try:
        worker.run()
    except DuelineError as error:
        sys.exit(str(error))
