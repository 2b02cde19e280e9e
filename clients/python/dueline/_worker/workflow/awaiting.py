"""Makes a forgotten `await` on a call of `ctx` fail the run, where Python would only warn."""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from dueline._client.styles import dual
from dueline._worker.attempt import Attempt
from dueline._worker.workflow.ledger import Ledger, not_awaited

P = ParamSpec("P")
R = TypeVar("R")


class MustAwait(Coroutine[Any, Any, R]):
    """A coroutine that tells its try's ledger whether it has been awaited."""

    __slots__ = ("_coroutine", "_ledger")

    def __init__(
        self, attempt: Attempt, method: str, args: tuple[Any, ...], call: Coroutine[Any, Any, R]
    ) -> None:
        self._coroutine, self._ledger = call, Ledger.of(attempt)
        name = getattr(args[0], "name", args[0]) if args else None
        shown = f"{name!r}, ..." if isinstance(name, str) else "..."
        self._ledger.unawaited[id(self)] = f"ctx.{method}({shown})"

    def _taken(self) -> Coroutine[Any, Any, R]:
        self._ledger.unawaited.pop(id(self), None)
        return self._coroutine

    def __await__(self) -> Generator[Any, None, R]:
        return self._taken().__await__()

    def send(self, value: Any) -> Any:
        return self._taken().send(value)

    def throw(self, *error: Any) -> Any:
        return self._taken().throw(*error)

    def close(self) -> None:
        self._taken().close()

    def __bool__(self) -> NoReturn:
        call = self._ledger.unawaited.get(id(self), "a call of ctx")
        self.close()
        raise self._ledger.end_with(not_awaited(call))

    def __del__(self) -> None:
        # The handler may be raising, and then its own error stands. So the next call raises this.
        if call := self._ledger.unawaited.pop(id(self), None):
            self._ledger.dropped = self._ledger.dropped or call
            self._coroutine.close()


class ctx_call(dual[P, R]):
    """As `dual`, and the call of an async `ctx` must be awaited."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        super().__init__(method)

        @functools.wraps(method)
        def awaiting(ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> MustAwait[R]:
            return MustAwait(ctx._attempt, method.__name__, args, method(ctx, *args, **kwargs))

        self._awaiting = awaiting
