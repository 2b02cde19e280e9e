"""A worker, and a job that fires every two seconds. Prints each run as it finishes.

Start `dueline serve`, then run this file. It connects to DUELINE_ADDRESS, or 127.0.0.1:7717.
"""

import asyncio
import sys
from datetime import UTC

from dueline import AsyncClient, AsyncContext, DuelineError, JobState, Worker

worker = Worker(capacity=10)
started_runs: asyncio.Queue[str] = asyncio.Queue()


@worker.handler
async def greet(ctx: AsyncContext, name: str = "world") -> dict[str, str]:
    started_runs.put_nowait(ctx.run_id)
    return {"greeting": f"Hello, {name}!"}


async def print_runs(client: AsyncClient) -> None:
    """Reads each result back from the server, to show that it is stored."""
    while True:
        run_id = await started_runs.get()
        try:
            run = await client.wait_for_run(run_id)
        except DuelineError as error:
            print(f"{run_id}  cannot be read: {error}", file=sys.stderr)
            continue
        state = JobState.Name(run.state).removeprefix("JOB_STATE_").lower()
        finished_at = run.finished_at.ToDatetime(UTC).astimezone()
        print(f"{finished_at:%H:%M:%S}  {run.id}  {state}  {run.run_info[-1].info}", flush=True)


async def main() -> None:
    async with AsyncClient() as client:
        await client.upsert_job(greet.job("say-hello").cron("@every 2s").params(name="Dueline"))
        print('The job "say-hello" fires every two seconds. Ctrl-C stops its worker.', flush=True)
        printer = asyncio.create_task(print_runs(client))
        await worker.run_async(handle_signals=True)
        printer.cancel()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except KeyboardInterrupt:
        pass
    except DuelineError as error:
        sys.exit(f"quickstart: {error}")
