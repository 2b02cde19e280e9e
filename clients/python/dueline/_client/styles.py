"""One definition of a method, two ways to call it.

Shared logic is written as coroutines over a connection. A blocking connection blocks where the
async one would suspend, so its coroutines finish in one step and need no event loop.
"""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")


class Blocking:
    """Marks a class whose dual methods return their results."""

    __slots__ = ()


class Awaiting:
    """Marks a class whose dual methods are awaited."""

    __slots__ = ()


def finish(coroutine: Coroutine[Any, Any, R]) -> R:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: R = stop.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call tried to suspend")


class _Dual:
    def __init__(self, awaiting: Callable[..., Any], blocking: Callable[..., Any]) -> None:
        self._awaiting = awaiting
        self._blocking = functools.wraps(awaiting)(blocking)

    def _bind(self, instance: object, owner: type) -> Any:
        function = self._blocking if issubclass(owner, Blocking) else self._awaiting
        return function if instance is None else MethodType(function, instance)


class dual(_Dual, Generic[P, R]):
    """Turns an async method into a plain one on Blocking classes."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        def blocking(instance: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return finish(method(instance, *args, **kwargs))

        super().__init__(method, blocking)

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


class dual_iterator(_Dual, Generic[P, R]):
    """Turns a method that returns an async iterator into one that returns a plain iterator."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncIterator[R]]) -> None:
        def blocking(instance: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
            return _iterate(method(instance, *args, **kwargs))

        super().__init__(method, blocking)

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Iterator[R]]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, AsyncIterator[R]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


def _iterate(items: AsyncIterator[R]) -> Iterator[R]:
    async def following() -> R:
        return await anext(items)

    while True:
        try:
            yield finish(following())
        except StopAsyncIteration:
            return
