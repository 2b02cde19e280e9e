"""Carries out the orders on standard input, and ends when the harness does."""

import asyncio
import importlib
import json
import os
import sys

import uvloop

from benchmarks.clients.orders import Orders


async def _serve(system: str) -> None:
    orders = Orders(importlib.import_module(f"benchmarks.clients.with_{system}").Adapter())
    lines = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    while line := await lines.readline():
        arguments = json.loads(line)
        answer = await getattr(orders, arguments.pop("order"))(**arguments)
        print(json.dumps(answer), flush=True)
    os._exit(0)


uvloop.run(_serve(sys.argv[1]))
