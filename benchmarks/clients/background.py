"""Tasks that outlive the order that started them."""

import asyncio
import os
import traceback
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_tasks: set[asyncio.Task[Any]] = set()


def keep_running(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """If it fails the process ends, so that the harness does not wait in vain."""

    async def run() -> T:
        try:
            return await work
        except Exception:
            traceback.print_exc()
            os._exit(1)

    task = asyncio.create_task(run())
    _tasks.add(task)
    return task
