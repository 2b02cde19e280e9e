"""The parts of a value, and the first part in which two values differ."""

import dataclasses
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, time
from decimal import Decimal
from itertools import count
from typing import Any, TypeVar

from dueline._values.plain_types import has_text_keys

T = TypeVar("T")

SECRET = "pydantic masks secrets, so it would be lost; send a name by which to look it up"
EXCLUDED = "its field has exclude=True, so it would be lost; drop that, or leave it at its default"

_SEQUENCES = (list, tuple, deque)
# Two equal values of one of these types are the same in every way.
_SCALARS = frozenset({str, int, float, bool, type(None)})


class LostPart(ValueError):
    """A part of a value would not arrive as it was sent. The text says why, and what to write."""

    def __init__(self, cause: str, *path: Any) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = list(path)
        """The keys, fields and indexes that lead to the part, from the outermost."""

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.cause}" if self.path else self.cause


def at(key: Any, visit: Callable[..., T], *args: Any) -> T:
    """Calls `visit` for the part with this key, and adds the key to the path of a LostPart."""
    try:
        return visit(*args)
    except LostPart as lost:
        lost.path.insert(0, key)
        raise


def not_a_number(value: float) -> LostPart:
    return LostPart(f"cannot be encoded as JSON, which has no {value}; use None or text")


def no_json_form(value: Any) -> LostPart:
    return LostPart(f"cannot be encoded as JSON, which has no form for type {type(value).__name__}")


def is_model(value: Any) -> bool:
    """A program that has not imported pydantic has no models."""
    return isinstance(value, getattr(sys.modules.get("pydantic.main"), "BaseModel", ()))


def is_secret(value: Any) -> bool:
    return hasattr(type(value), "get_secret_value")


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The members of a mapping, a dataclass or a pydantic model; None for any other value."""
    if isinstance(value, Mapping):
        return dict(value)
    if is_model(value):
        declared = type(value).model_fields
        fields = {name: each for name, each in vars(value).items() if name in declared}
        return fields | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def excluded_fields(value: Any) -> list[str]:
    """The fields that pydantic leaves out of a value's JSON. Raises LostPart if one is in use."""
    fields = getattr(type(value), "__pydantic_fields__", {})
    excluded = [name for name, field in fields.items() if field.exclude]
    for name in excluded:
        default = fields[name].get_default(call_default_factory=True, validated_data=vars(value))
        if getattr(value, name) != default:
            raise LostPart(EXCLUDED, name)
    return excluded


def zone_of(moment: datetime | time) -> str | None:
    """The name of a zone whose offset can change. None if the ISO 8601 text says everything."""
    zone = moment.tzinfo
    if zone is None or zone.utcoffset(None) is not None:
        return None
    # The first is zoneinfo's name for it, and the second is pytz's.
    return str(getattr(zone, "key", None) or getattr(zone, "zone", None) or zone)


def check_same(sent: Any, arrived: Any) -> None:
    """Raises LostPart unless the values are equal in type, zone and digits, at every depth.

    A tuple may have become a list, and a subclass of a built-in type may have become that type.
    """
    if sent is arrived or isinstance(sent, Iterator):
        return
    if type(sent) is not type(arrived) and not _may_become(sent, arrived):
        raise LostPart(f"{type(sent).__name__} would arrive as {type(arrived).__name__}")
    if isinstance(sent, str | int):
        _check(sent == arrived)
    elif isinstance(sent, _SEQUENCES):
        _check(len(sent) == len(arrived))
        _check_same_parts(count(), sent, arrived)
    elif isinstance(sent, set | frozenset):
        _check_same_keys(sent, arrived)
    elif (members := _state_of(sent)) is not None:
        found = _state_of(arrived) or {}
        if not (members.keys() == found.keys() and has_text_keys(members) and has_text_keys(found)):
            _check_same_keys(members, found)
        _check_same_parts(members, members.values(), map(found.get, members))
    elif is_secret(sent) and sent != arrived:
        raise LostPart(SECRET)
    elif isinstance(sent, datetime | time):
        _check(sent.isoformat() == arrived.isoformat() and zone_of(sent) == zone_of(arrived))
    elif isinstance(sent, float | Decimal):
        _check(str(sent) == str(arrived) or (isinstance(sent, float) and sent == arrived))
    elif any("__eq__" in vars(cls) for cls in type(sent).__mro__[:-1]):
        is_equal = sent == arrived
        # An array compares item by item.
        _check(is_equal.all() if hasattr(is_equal, "all") else is_equal)


def _check_same_parts(keys: Iterable[Any], sent: Iterable[Any], arrived: Iterable[Any]) -> None:
    for key, before, after in zip(keys, sent, arrived, strict=False):
        # Most parts are scalars, and this spares each of them two calls.
        if not (type(before) is type(after) and type(before) in _SCALARS and before == after):
            at(key, check_same, before, after)


def _check(is_same: bool) -> None:
    if not is_same:
        raise LostPart(
            "would arrive changed; look for a validator, a serializer or a __post_init__ that "
            "changes it, or for an attribute that is not a field"
        )


def _may_become(sent: Any, arrived: Any) -> bool:
    if type(sent) is tuple:
        return type(arrived) is list
    if isinstance(sent, Mapping):
        return type(arrived) is dict and type(sent) not in (OrderedDict, Counter)
    return isinstance(sent, type(arrived)) and not has_own_state(sent, type(arrived))


def has_own_state(value: Any, base: type) -> bool:
    """Whether a value of a subclass of `base` holds anything that `base` does not."""
    if base.__module__ not in ("builtins", "datetime", "decimal", "uuid"):
        return True
    is_named = hasattr(value, "_fields") or hasattr(value, "_value_")
    return is_named or isinstance(value, bool) or bool(getattr(value, "__dict__", None))


def _state_of(value: Any) -> dict[Any, Any] | None:
    """A value's fields, and for a model or a dataclass any other attributes that it was given."""
    if (fields := fields_of(value)) is None or isinstance(value, Mapping):
        return fields
    if is_model(value):
        return fields | (value.__pydantic_private__ or {})
    # What a class computes, as a cached property does, can be computed again.
    others = getattr(value, "__dict__", {}).items()
    return fields | {name: each for name, each in others if not hasattr(type(value), name)}


def _check_same_keys(sent: Iterable[Any], arrived: Iterable[Any]) -> None:
    found = {key: key for key in arrived}
    for key in sent:
        if key not in found:
            raise LostPart("would be lost; only fields are sent", key)
        at(key, check_same, key, found.pop(key))
    _check(not found)


def check_none_dropped(given: Any, checked: Any) -> None:
    """Raises LostPart for what validation dropped: a key that a TypedDict lacks, or digits."""
    if given is checked:
        return
    if isinstance(given, Decimal | int) and isinstance(checked, float):
        if given not in (checked, Decimal(repr(checked))):
            raise LostPart("would lose digits as a float; annotate it as Decimal or int")
    elif isinstance(given, dict) and isinstance(checked, dict):
        for key, member in given.items():
            if key in checked:
                at(key, check_none_dropped, member, checked[key])
            elif len(checked) < len(given):
                raise LostPart("would be dropped; add it to the annotation", key)
    elif isinstance(given, _SEQUENCES) and isinstance(checked, _SEQUENCES):
        for index, pair in enumerate(zip(given, checked, strict=False)):
            at(index, check_none_dropped, *pair)
