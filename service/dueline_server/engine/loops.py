"""Keeps background loops alive."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from dueline_server.domain.errors import Unavailable

log = logging.getLogger(__name__)

_RESTART_AFTER_S = 0.5


class Loops:
    """A loop that raises is logged and started again; one that returns is done."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(asyncio.create_task(_supervise(name, loop), name=name))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _supervise(name: str, loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await loop()
            return
        except Unavailable as trouble:
            # The writer reports an outage once, for all loops.
            log.debug("the %s waits: %s", name, trouble)
        except Exception:
            log.exception("the %s failed and is restarted", name)
        await asyncio.sleep(_RESTART_AFTER_S)
