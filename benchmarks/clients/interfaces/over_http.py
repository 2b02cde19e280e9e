"""`work ADDRESS` polls the HTTP API for runs. `receive ADDRESS` answers a `--post` worker."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import ClientSession, web

_POLLERS = 16


@asynccontextmanager
async def api_at(address: str) -> AsyncIterator[Callable[..., Awaitable[Any]]]:
    service = f"http://{address}/dueline.v1.SchedulerService/"
    async with ClientSession(service, raise_for_status=True) as session:

        async def call(method: str, **fields: object) -> Any:
            async with session.post(method, json=fields) as response:
                return await response.json()

        yield call


async def work(address: str) -> None:
    async def poll() -> None:
        while True:
            reply = await call("ReserveRun", worker={"jobTypes": ["echo"]}, waitMs=30_000)
            for run in reply.get("runs", ()):
                held = {"runId": run["id"], "leaseToken": run["leaseToken"]}
                result = held | {"outcome": "OUTCOME_SUCCEEDED", "info": run["data"]}
                await call("ReportResult", results=[result])

    async with api_at(address) as call:
        await asyncio.gather(*(poll() for _ in range(_POLLERS)))


async def receive(address: str) -> None:
    async def echo(request: web.BaseRequest) -> web.Response:
        return web.Response(body=await request.read())

    host, port = address.split(":")
    server = await asyncio.get_running_loop().create_server(web.Server(echo), host, int(port))
    print("null", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run({"work": work, "receive": receive}[sys.argv[1]](sys.argv[2]))
