"""A thread that runs one call at a time for the event loop.

An executor would do, but its locks and second future add a tenth of a millisecond to each commit.
"""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

Answer = TypeVar("Answer")


class LoneThread:
    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._calls = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def call(self, function: Callable[[], Answer]) -> asyncio.Future[Answer]:
        future = asyncio.get_running_loop().create_future()
        self._calls.put((function, future))
        return future

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                answer = function()
            except Exception as error:
                answer = error
            future.get_loop().call_soon_threadsafe(resolve, future, answer)
            # A call can hold megabytes, and the next may be long in coming.
            del call, function, future, answer

    def close(self) -> None:
        """Blocks until the call in progress has ended."""
        self._calls.put(None)
        self._thread.join()


def resolve(future: asyncio.Future[Any], answer: object) -> None:
    """An exception is raised to whoever still waits; anything else is returned."""
    if future.done():
        return
    if isinstance(answer, Exception):
        future.set_exception(answer)
    else:
        future.set_result(answer)
