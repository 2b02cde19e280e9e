"""Tasks that outlive the order that started them."""

import asyncio
import os
import traceback
from collections.abc import Coroutine
from typing import Any

_tasks: set[asyncio.Task[None]] = set()


def keep_running(work: Coroutine[Any, Any, None]) -> None:
    """If it fails the process ends, so that the harness does not wait in vain."""

    async def run() -> None:
        try:
            await work
        except Exception:
            traceback.print_exc()
            os._exit(1)

    _tasks.add(asyncio.create_task(run()))
