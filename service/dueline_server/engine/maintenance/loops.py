"""Keeps background loops alive."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from dueline_server.domain.errors import Unavailable
from dueline_server.domain.times import MILLISECOND
from dueline_server.engine.alarm import Alarm

log = logging.getLogger(__name__)

_RESTART_AFTER_S = 0.5
_RETRY_WHEN_LOCKED_US = 50 * MILLISECOND


def not_at_once(next_due_at: int, now: int) -> int:
    """When to look again. What is still due after a pass is locked by another server."""
    return next_due_at if next_due_at > now else now + _RETRY_WHEN_LOCKED_US


class Loops:
    """A loop that raises is logged and started again; one that returns is done."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(asyncio.create_task(_supervise(name, loop), name=name))

    def start_on_alarm(self, name: str, alarm: Alarm, once: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            while True:
                await alarm.wait()
                try:
                    await once()
                except Exception:
                    alarm.ring()
                    raise

        self.start(name, run)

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
