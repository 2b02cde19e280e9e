"""Middleware: context managers around each try, the user's own and the built-in ones."""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from dueline._errors import InvalidArgumentError
from dueline._tracing import active_tracer, handler_span
from dueline._worker.context import AsyncContext
from dueline._worker.results import NOT_FAILURES, Snooze, Suspended
from dueline._worker.signature import read_signature

AnyContextManager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
Middleware = Callable[[Any], AnyContextManager]


def check_middleware(middleware: Sequence[Middleware], plain_handlers: Sequence[str]) -> None:
    """Raises InvalidArgumentError for a middleware that would fail every try of some handler."""
    for each in middleware:
        name = getattr(each, "__name__", repr(each))
        try:
            read_signature(each).bind("ctx")
        except TypeError:
            fits = False
        else:
            fits = not inspect.iscoroutinefunction(each)
        if not fits:
            raise InvalidArgumentError(
                f"middleware: {name} must take ctx and return a context manager"
            )
        if plain_handlers and inspect.isasyncgenfunction(inspect.unwrap(each)):
            raise InvalidArgumentError(
                f"middleware: {name} is async, so it cannot wrap {plain_handlers[0]!r}, which is "
                "not; a plain context manager can wrap both kinds"
            )


def as_factory(function: Callable[..., Any]) -> Callable[..., AnyContextManager]:
    """Lets a generator function be given without its `contextmanager` decorator."""
    if inspect.isgeneratorfunction(function):
        return contextlib.contextmanager(function)
    if inspect.isasyncgenfunction(function):
        return contextlib.asynccontextmanager(function)
    return function


def with_clean_waits(middleware: Middleware) -> Middleware:
    """The middleware, made to see a try that ends in a wait as one that returned."""
    factory = as_factory(middleware)

    def wrapped(ctx: Any) -> AnyContextManager:
        manager = factory(ctx)
        if isinstance(ctx, AsyncContext) and isinstance(manager, AbstractAsyncContextManager):
            return _AsyncCleanWaits(manager, ctx)
        return _CleanWaits(manager, ctx)

    return wrapped


def _is_clean_exit(error: BaseException | None, ctx: Any) -> bool:
    """Whether the run will go on past steps that it has stored, whose work must then be kept.

    A handler that snoozes with no steps starts afresh, so its work should be rolled back.
    """
    if isinstance(error, Snooze):
        return bool(ctx._attempt.ledger and ctx._attempt.ledger.has_steps)
    return isinstance(error, Suspended)


class _CleanWaits:
    def __init__(self, manager: Any, ctx: Any) -> None:
        self._manager = manager
        self._ctx = ctx

    def __enter__(self) -> Any:
        return self._manager.__enter__()

    def __exit__(self, *raised: Any) -> Any:
        if not _is_clean_exit(raised[1], self._ctx):
            return self._manager.__exit__(*raised)
        self._manager.__exit__(None, None, None)
        return False


class _AsyncCleanWaits:
    def __init__(self, manager: Any, ctx: Any) -> None:
        self._manager = manager
        self._ctx = ctx

    async def __aenter__(self) -> Any:
        return await self._manager.__aenter__()

    async def __aexit__(self, *raised: Any) -> Any:
        if not _is_clean_exit(raised[1], self._ctx):
            return await self._manager.__aexit__(*raised)
        await self._manager.__aexit__(None, None, None)
        return False


def built_in_middleware() -> list[Middleware]:
    """For the libraries that the program has loaded. None is ever imported first from here."""
    found: list[Middleware] = []
    if tracer := active_tracer():
        found.append(lambda ctx: handler_span(tracer, ctx._attempt.run, NOT_FAILURES))
    close = getattr(sys.modules.get("django.db"), "close_old_connections", None)
    if close and sys.modules["django.conf"].settings.configured:
        found.append(functools.partial(_django_connections, close))
    return found


def _django_connections(close: Callable[[], None], ctx: Any) -> AnyContextManager:
    """Django keeps a connection for each thread, and checks or returns it only around requests."""
    return _after_failure(close) if isinstance(ctx, AsyncContext) else _before_and_after(close)


@contextlib.contextmanager
def _before_and_after(close: Callable[[], None]) -> Iterator[None]:
    close()
    try:
        yield
    finally:
        close()


@contextlib.asynccontextmanager
async def _after_failure(close: Callable[[], None]) -> AsyncIterator[None]:
    """Async handlers share one thread's connection, so it is closed only if it may be broken."""
    try:
        yield
    except Exception:
        # Django has imported asgiref.
        await sys.modules["asgiref.sync"].sync_to_async(close)()
        raise
