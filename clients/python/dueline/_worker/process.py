"""What a worker needs when it has a process to itself: an event loop, and signals."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from dueline._worker.threads import DaemonThreads

# For tasks that handlers left behind. asyncio.run would wait for them without limit.
_LEFTOVER_TASKS_S = 0.5


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _in_async_code() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_to_end(main: Coroutine[Any, Any, None]) -> None:
    """As `asyncio.run`, but no handler can end it early or keep it from ending."""
    if _in_async_code():
        main.close()
        raise RuntimeError("run() cannot be called from async code; await run_async() instead")
    with contextlib.closing(_new_loop()) as loop:
        loop.set_default_executor(DaemonThreads())
        task = loop.create_task(main)
        while not task.done():
            # A task that a handler started passes SystemExit to the loop as well as to the handler.
            with contextlib.suppress(SystemExit):
                loop.run_until_complete(task)
        if leftovers := asyncio.all_tasks(loop):
            for leftover in leftovers:
                leftover.cancel()
            loop.run_until_complete(asyncio.wait(leftovers, timeout=_LEFTOVER_TASKS_S))
        task.result()


@contextlib.contextmanager
def on_exit_signals(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` on SIGTERM and SIGINT. Off the main thread, Python allows no such thing."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
