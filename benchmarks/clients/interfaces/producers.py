"""The producers in Python. The arguments are a key of `_PRODUCERS`, and where to connect."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable

import asyncpg  # type: ignore[import-untyped]

from benchmarks.clients.interfaces import over_http
from benchmarks.clients.interfaces.orders import Data, orders, serve_on_tasks, serve_on_threads
from benchmarks.clients.interfaces.plain_tasks import echo
from dueline import AsyncClient, Client

_CONNECTIONS = 16


def plain(address: str) -> None:
    with Client(address) as client:
        serve_on_threads(lambda data: client.enqueue(echo.bind(**data)))


async def on_tasks(address: str) -> None:
    async with AsyncClient(address) as client:
        await serve_on_tasks(lambda data: client.enqueue(echo.bind(**data)))


def batch(address: str) -> None:
    with Client(address) as client:
        for runs, data, _ in orders():
            client.enqueue_many(echo.bind(**data) for _ in range(runs))


async def http(address: str) -> None:
    async with over_http.api_at(address) as call:
        await serve_on_tasks(
            lambda data: call("Enqueue", runs=[{"jobType": "echo", "data": _compact(data)}])
        )


async def sql(url: str) -> None:
    idle = [await asyncpg.connect(url) for _ in range(_CONNECTIONS)]

    async def enqueue(data: Data) -> None:
        connection = idle.pop()
        await connection.fetchval("SELECT dueline.enqueue('echo', $1::text)", _compact(data))
        idle.append(connection)

    await serve_on_tasks(enqueue)


def cli(address: str) -> None:
    """One command at a time, as in a shell's loop."""
    command = [sys.executable, "-m", "dueline_cli", "enqueue", "echo", "-", "--address", address]
    for runs, data, _ in orders():
        for _ in range(runs):
            subprocess.run(command, input=_compact(data).encode(), capture_output=True, check=True)


def _compact(data: Data) -> str:
    return json.dumps(data, separators=(",", ":"))


_PRODUCERS: dict[str, Callable[[str], None]] = {
    "plain": plain,
    "async": lambda address: asyncio.run(on_tasks(address)),
    "batch": batch,
    "http": lambda address: asyncio.run(http(address)),
    "sql": lambda url: asyncio.run(sql(url)),
    "cli": cli,
}

if __name__ == "__main__":
    _PRODUCERS[sys.argv[1]](sys.argv[2])
