"""A handler's parameters: which keys of a run's data it needs, and which it accepts."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Set
from inspect import Parameter
from types import FunctionType
from typing import Any

from dueline._errors import InvalidArgumentError

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_KEYWORDS = (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)


def read_signature(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """As `inspect.signature`, but an annotation may name what only type checkers import."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def return_annotation(function: FunctionType) -> Any:
    """What `read_signature` has for a function that no decorator wraps, found far more quickly."""
    try:
        return function.__annotations__.get("return", inspect.Signature.empty)
    except NameError:  # From Python 3.14, reading the annotations evaluates them.
        return read_signature(function).return_annotation


class Signature:
    """The parameters after `ctx`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name = name
        self._inner = inspect.unwrap(function, stop=lambda each: hasattr(each, "__signature__"))
        self.is_decorated = self._inner is not function
        """A decorator may supply or consume arguments, so only a call shows whether data fits."""
        parameters = list(read_signature(function).parameters.values())
        self._context_name = parameters[0].name if parameters else None
        rest = parameters[1:]
        if not self.is_decorated:
            if not parameters or parameters[0].kind in _KEYWORDS:
                raise InvalidArgumentError(f"handler {name}: must take ctx as its first argument")
            if any(each.kind is Parameter.POSITIONAL_ONLY for each in rest):
                raise InvalidArgumentError(f"handler {name}: only ctx may be positional-only")
        named = [each for each in rest if each.kind in _NAMED]
        required = sorted(each.name for each in named if each.default is each.empty)
        self.hash = hashlib.sha256(",".join(required).encode()).hexdigest()[:16]
        self.required = frozenset(() if self.is_decorated else required)
        self.accepted = frozenset(each.name for each in named) | self._decorator_keys(function)
        self.parameters = [each.name for each in rest if each.kind is not each.VAR_POSITIONAL]
        self.takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in rest)
        self._positional = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]

    def _decorator_keys(self, function: Callable[..., Any]) -> set[str]:
        if not self.is_decorated:
            return set()
        try:
            _, *rest = read_signature(function, follow_wrapped=False).parameters.values()
        except ValueError:  # A decorator written in C, such as lru_cache, has no signature.
            return set()
        return {each.name for each in rest if each.kind in _NAMED}

    def mismatch(self, keys: Set[str]) -> str:
        """Why a call with these keywords would fail; empty if it would not."""
        causes = []
        if missing := self.required - keys:
            causes.append(f"missing {_listed(missing)}")
        if not self.takes_any and (unexpected := keys - self.accepted):
            causes.append(f"unexpected {_listed(unexpected)}")
            if self._context_name in unexpected:
                causes.append(f"add ctx as the first parameter, before {self._context_name!r}")
        return "; ".join(causes)

    def mismatch_in(self, error: BaseException) -> str:
        """The cause, if the error arose in passing arguments to the decorated function."""
        if not self.is_decorated or type(error) is not TypeError:
            return ""
        # Such an error names the function, and arises before the function's first line.
        code = getattr(self._inner, "__code__", None)
        if code is None or self._inner.__qualname__ not in str(error):
            return ""
        started = any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))
        return "" if started else str(error)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call, all as keywords."""
        if len(args) > len(self._positional):
            raise InvalidArgumentError(
                f"{self._name}: takes {len(self._positional)} positional arguments after ctx, "
                f"but got {len(args)}"
            )
        positional = dict(zip(self._positional, args, strict=False))
        if repeated := positional.keys() & kwargs.keys():
            raise InvalidArgumentError(f"{self._name}: got {_listed(repeated)} twice")
        return positional | kwargs


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(map(repr, names)))
