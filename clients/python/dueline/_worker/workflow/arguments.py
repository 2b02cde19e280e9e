"""Digests of what a step's function is given, by which a replay is checked."""

import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple
from uuid import UUID

from dueline._fingerprint import fingerprint_text
from dueline._series import digest

FUNCTION = "the function"

# A loop that captures a long list must not digest all of it again at each step.
_LARGE_CHARACTERS = 64 * 1024
_SHORT_CHARACTERS = 100
_MAX_NESTED_FUNCTIONS = 3
_IMMUTABLE = (str, bytes, int, float, type(None))
_FUNCTIONS = (FunctionType, MethodType, functools.partial)


# Its name, its value, and the variable that holds it if a closure has captured it.
_Argument = tuple[str, Any, CellType | None]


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
        arguments, digests, state = [], {}, self._shared_state
        for each in _arguments_of(functools.partial(function, *args, **kwargs)):
            name, value, cell = each
            is_state = state and (id(value) in state or id(cell) in state)
            if not is_state and (found := self._digest(value)):
                arguments.append(each)
                digests[name] = found
        return Snapshot(arguments, digests)

    def note_changes(self, before: Snapshot) -> None:
        """Follows the call of the function."""
        for name, value, cell in before.arguments:
            if cell and _contents(cell) is not value:
                self._shared_state[id(cell)] = cell
            elif not isinstance(value, _IMMUTABLE) and self._digest(value) != before.digests[name]:
                self._shared_state[id(value)] = value

    def _digest(self, value: Any) -> str | None:
        if type(value) is int or (type(value) is str and len(value) <= _SHORT_CHARACTERS):
            return _digest_of_scalar(value)
        if known := self._large.get(id(value)):
            return known[1]
        if (text := fingerprint_text(value) or _record_id(value)) is None:
            return None
        found = digest(text.encode())
        if len(text) > _LARGE_CHARACTERS and not isinstance(value, _IMMUTABLE):
            self._large[id(value)] = value, found
        return found


@functools.lru_cache(maxsize=4_096)
def _digest_of_scalar(value: int | str) -> str | None:
    """Each replay digests the same names, ids and counters again."""
    text = fingerprint_text(value)
    return text and digest(text.encode())


def _record_id(value: Any) -> str | None:
    """An ORM's record has no JSON form, but its id says which one it is."""
    record_id = getattr(value, "__dict__", {}).get("id")
    return fingerprint_text(record_id) if isinstance(record_id, int | str | UUID) else None


def _arguments_of(function: Any, prefix: str = "", depth: int = 0) -> list[_Argument]:
    """Includes what a partial, a bound method or a closure carries with it."""
    found: list[_Argument] = []
    given: list[_Argument]
    if isinstance(function, FunctionType):
        given = _carried_by(function)
    elif isinstance(function, functools.partial):
        given = [(f"argument {n}", value, None) for n, value in enumerate(function.args, 1)]
        for name, value in function.keywords.items():
            given.append((name, value, None))
        found = _arguments_of(function.func, prefix, depth)
    elif isinstance(function, MethodType):
        given = [("self", function.__self__, None)]
        found = _arguments_of(function.__func__, prefix, depth)
    else:
        given = [("self", getattr(function, "__self__", function), None)]
    for name, value, cell in given:
        if not isinstance(value, _FUNCTIONS):
            found.append((prefix + name, value, cell))
        elif depth < _MAX_NESTED_FUNCTIONS:
            found += _arguments_of(value, f"{prefix}{name}: ", depth + 1)
    return found


def _carried_by(function: FunctionType) -> list[_Argument]:
    carried: list[_Argument] = [(FUNCTION, function.__name__, None)]
    code = function.__code__
    if function.__closure__:
        for name, cell in zip(code.co_freevars, function.__closure__, strict=True):
            carried.append((name, _contents(cell), cell))
    # As in `lambda user=user: pay(user)`.
    if function.__defaults__ or function.__kwdefaults__:
        names = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            carried.append((f"the default of {name}", value, None))
    return carried


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has not been assigned yet.
        return None
