"""A producer reads one order from each line, and answers once it has enqueued that many runs."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Data = dict[str, Any]


def orders() -> Iterator[tuple[int, Data, int]]:
    """Yields how many runs, their data, and how many calls to make at once."""
    for line in sys.stdin:
        order = json.loads(line)
        yield order["runs"], order["data"], order["at_once"]
        print("null", flush=True)


def serve_on_threads(enqueue: Callable[[Data], object]) -> None:
    for runs, data, at_once in orders():
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(enqueue, [data] * runs))


async def serve_on_tasks(enqueue: Callable[[Data], Awaitable[object]]) -> None:
    async def produce(shared: Iterator[Data]) -> None:
        for each in shared:
            await enqueue(each)

    for runs, data, at_once in orders():
        shared = iter([data] * runs)
        await asyncio.gather(*(produce(shared) for _ in range(at_once)))
