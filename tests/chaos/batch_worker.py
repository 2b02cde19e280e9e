"""A worker of batches, whose items fail one by one."""

import asyncio
import sys

from dueline import Failure, Worker, batch_task
from tests.chaos import workload
from tests.chaos.journal import Journal


def main(folder, name, addresses):
    journal = Journal(folder, name)

    @batch_task(size=workload.BATCH_SIZE, wait_ms=100, queue=workload.BATCH_QUEUE)
    async def batch(ctx, items):
        runs = [each.payload for each in ctx.runs]
        journal.took(runs)
        journal.write("batched", [{"tenants": [run.tenant_id for run in runs]}])
        await asyncio.sleep(max(item["ms"] for item in items) / 1000)
        journal.finished(runs)
        return [
            Failure("as planned", info=run.lease_token)
            if item["fails"] and not run.attempts
            else run.lease_token
            for item, run in zip(items, runs, strict=True)
        ]

    settings = {"capacity": workload.BATCHES_AT_ONCE, "lease_ms": workload.LEASE_MS}
    worker = Worker(addresses, tasks=[batch], keepalive=1, **settings)
    print("ready", flush=True)
    worker.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
