"""Calls a handler for one try, inside its middleware."""

import asyncio
import contextlib
import contextvars
import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any

from dueline._client.styles import finish
from dueline._worker.adapters import Adapter
from dueline._worker.attempt import Attempt
from dueline._worker.context import AsyncContext, Context
from dueline._worker.middleware import Middleware
from dueline._worker.results import TryResult
from dueline._worker.server_calls import Link


class Invoker:
    """Its methods return the result of a try that succeeds, and raise for any other."""

    def __init__(self, blocking_link: Link, async_link: Link) -> None:
        self.state: Any = None
        self.middleware: Sequence[Middleware] = ()
        self._blocking_link = blocking_link
        self._async_link = async_link
        self._loop = asyncio.get_running_loop()

    def call_async(self, adapter: Adapter, attempt: Attempt) -> Awaitable[TryResult]:
        ctx = AsyncContext(
            attempt, self._async_link, self._blocking_link, self.state, adapter.is_typed
        )
        call = self._call_in_middleware if self.middleware else _call_async
        return call(adapter, ctx, attempt)

    async def _call_in_middleware(
        self, adapter: Adapter, ctx: AsyncContext, attempt: Attempt
    ) -> TryResult:
        async with contextlib.AsyncExitStack() as stack:
            for middleware in self.middleware:
                manager = middleware(ctx)
                if isinstance(manager, AbstractAsyncContextManager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            return await _call_async(adapter, ctx, attempt)
        return _after_suppressed_error(adapter, attempt)

    def call_plain(self, adapter: Adapter, attempt: Attempt) -> TryResult:
        """Blocks, so it must not be called on the event loop's thread."""
        ctx = Context(
            attempt, self._blocking_link, self._blocking_link, self.state, adapter.is_typed
        )
        with contextlib.ExitStack() as stack:
            for middleware in self.middleware:
                stack.enter_context(middleware(ctx))  # type: ignore[arg-type]
            try:
                if attempt.run.undoing:
                    finish(ctx._prepare_to_undo())
                value = adapter.call(ctx, attempt.run)
                if inspect.isawaitable(value):
                    value = self._await_on_loop(value, ctx, attempt)
            finally:
                if attempt.ledger:
                    finish(attempt.ledger.close(sys.exception(), blocking=True))
            return adapter.result(value)
        return _after_suppressed_error(adapter, attempt)

    def _await_on_loop(self, awaitable: Awaitable[Any], ctx: Any, attempt: Attempt) -> Any:
        """Finishes a handler that turned out to be async, as a lambda around one does."""
        outcome: Future[Callable[[], Any]] = Future()

        def start() -> None:
            task = attempt.task = asyncio.ensure_future(awaitable)
            task.add_done_callback(lambda _: outcome.set_result(task.result))
            if attempt.stop_reason:
                self._loop.call_soon(task.cancel)

        # The coroutine already holds this ctx, and will await its methods.
        ctx.__class__, ctx._link = AsyncContext, self._async_link
        try:
            self._loop.call_soon_threadsafe(start, context=contextvars.copy_context())
            return outcome.result()()
        finally:
            ctx.__class__, ctx._link = Context, self._blocking_link


async def _call_async(adapter: Adapter, ctx: AsyncContext, attempt: Attempt) -> TryResult:
    try:
        if attempt.run.undoing:
            await ctx._prepare_to_undo()
        # A plain decorator around an async function may return without calling it.
        value = adapter.call(ctx, attempt.run)
        if hasattr(value, "__await__"):
            value = await value
    finally:
        if attempt.ledger:
            await attempt.ledger.close(sys.exception(), blocking=False)
    return adapter.result(value)


def _after_suppressed_error(adapter: Adapter, attempt: Attempt) -> TryResult:
    """A middleware can no more undo a wait or a step's failure than the handler can."""
    if attempt.ledger:
        attempt.ledger.raise_if_ended()
    return adapter.result(None)
