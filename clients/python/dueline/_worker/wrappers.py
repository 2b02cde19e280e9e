"""Calls a plain decorator around an async function, which may return it or run its own loop."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import Any


async def call_on_thread(wrapper: Callable[..., Any], ctx: Any, /, **arguments: Any) -> Any:
    """Calls the wrapper where it may block. If it returns an awaitable, awaits that here."""
    loop, variables = asyncio.get_running_loop(), contextvars.copy_context()
    ctx._link = _LinkFromAnyLoop(ctx._link, loop)
    call = loop.run_in_executor(None, lambda: variables.run(wrapper, ctx, **arguments))
    try:
        value = await asyncio.shield(call)
    except asyncio.CancelledError:
        # A thread cannot be interrupted, so the try lasts as long as a plain handler's would.
        value = await call
        if not inspect.isawaitable(value):
            return value
        with contextlib.suppress(AttributeError):
            value.close()  # type: ignore[attr-defined]
        raise
    for variable, setting in variables.items():
        variable.set(setting)
    return await value if inspect.isawaitable(value) else value


class _LinkFromAnyLoop:
    """Makes each server call on the worker's event loop, to which its connection belongs."""

    def __init__(self, link: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._link = link
        self._loop = loop

    def call(self, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        async def on_own_loop() -> Any:
            return await self._link.call(*args, **kwargs)

        if asyncio.get_running_loop() is self._loop:
            return on_own_loop()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_own_loop(), self._loop))
