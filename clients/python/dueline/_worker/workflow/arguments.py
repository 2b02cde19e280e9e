"""Digests of what a step's function is given, by which a replay is checked."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple
from uuid import UUID

from dueline._fingerprint import fingerprint_text
from dueline._series import digest

FUNCTION = "the function"

# A loop that captures a long list must not digest all of it again at each step.
_LARGE_CHARACTERS = 64 * 1024
_MAX_NESTED_FUNCTIONS = 3
_IMMUTABLE = (str, bytes, int, float, type(None))


class _Argument(NamedTuple):
    name: str
    value: Any
    # The variable that holds it, if a closure has captured it.
    cell: CellType | None = None


class Snapshot(NamedTuple):
    """A call's arguments as they were before its function ran."""

    arguments: list[_Argument]
    digests: dict[str, str]


class ArgumentReader:
    """Reads the arguments of one try's steps.

    A list or a counter that steps themselves change is shared state, like a connection. A replay
    skips those changes, so it says nothing of which call is which, and is left out.
    """

    def __init__(self) -> None:
        # Both hold their objects, so that no other object can come to have the same id.
        self._shared_state: dict[int, object] = {}
        self._large: dict[int, tuple[object, str]] = {}

    def read(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Snapshot:
        snapshot = Snapshot([], {})
        for each in _arguments_of(functools.partial(function, *args, **kwargs)):
            is_state = id(each.value) in self._shared_state or id(each.cell) in self._shared_state
            if not is_state and (found := self._digest(each.value)):
                snapshot.arguments.append(each)
                snapshot.digests[each.name] = found
        return snapshot

    def note_changes(self, before: Snapshot) -> None:
        """Follows the call of the function."""
        for name, value, cell in before.arguments:
            if cell and _contents(cell) is not value:
                self._shared_state[id(cell)] = cell
            elif not isinstance(value, _IMMUTABLE) and self._digest(value) != before.digests[name]:
                self._shared_state[id(value)] = value

    def _digest(self, value: Any) -> str | None:
        if known := self._large.get(id(value)):
            return known[1]
        if (text := fingerprint_text(value) or _record_id(value)) is None:
            return None
        found = digest(text.encode())
        if len(text) > _LARGE_CHARACTERS and not isinstance(value, _IMMUTABLE):
            self._large[id(value)] = value, found
        return found


def _record_id(value: Any) -> str | None:
    """An ORM's record has no JSON form, but its id says which one it is."""
    record_id = getattr(value, "__dict__", {}).get("id")
    return fingerprint_text(record_id) if isinstance(record_id, int | str | UUID) else None


def _arguments_of(function: Any, prefix: str = "", depth: int = 0) -> Iterator[_Argument]:
    """Includes what a partial, a bound method or a closure carries with it."""
    if isinstance(function, functools.partial):
        given = [_Argument(f"argument {n}", value) for n, value in enumerate(function.args, 1)]
        given += map(_Argument._make, ((*each, None) for each in function.keywords.items()))
        yield from _arguments_of(function.func, prefix, depth)
    elif isinstance(function, MethodType):
        given = [_Argument("self", function.__self__)]
        yield from _arguments_of(function.__func__, prefix, depth)
    elif isinstance(function, FunctionType):
        given = [_Argument(FUNCTION, function.__name__), *_carried_by(function)]
    else:
        given = [_Argument("self", getattr(function, "__self__", function))]
    for name, value, cell in given:
        if not isinstance(value, FunctionType | MethodType | functools.partial):
            yield _Argument(prefix + name, value, cell)
        elif depth < _MAX_NESTED_FUNCTIONS:
            yield from _arguments_of(value, f"{prefix}{name}: ", depth + 1)


def _carried_by(function: FunctionType) -> Iterator[_Argument]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield _Argument(name, _contents(cell), cell)
    # As in `lambda user=user: pay(user)`.
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    for name, value in (defaults | (function.__kwdefaults__ or {})).items():
        yield _Argument(f"the default of {name}", value)


def _contents(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
        return cell.cell_contents
