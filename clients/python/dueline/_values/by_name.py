"""Finds what would be lost of a value that is sent as plain JSON, to a reader of unknown type."""

import math
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from dueline._values import parts
from dueline._values.parts import LostPart, at

# What pydantic writes in place of a SecretStr or SecretBytes.
_MASK = "**********"
# These stand for a part's JSON outside any model, and inside one where it cannot be told.
_NOT_DUMPED, _UNKNOWN = object(), object()
_ENCODABLE = (str, int, float, type(None), list, tuple, date, time, UUID, Decimal, Enum)


def check_part(value: Any, is_data: bool, dumped: Any = _NOT_DUMPED) -> None:
    """Raises LostPart for the first part of a value that its JSON does not hold.

    Args:
        value: What is being sent.
        is_data: Whether a handler will act on it. If not, it is a report, such as a result, which
            may give a time without its zone, and hide what its model hides.
        dumped: Inside a model, what pydantic wrote for this part.
    """
    if isinstance(value, float) and not math.isfinite(value) and not isinstance(dumped, str):
        raise parts.not_a_number(value)
    if is_data and isinstance(value, datetime | time) and (zone := parts.zone_of(value)):
        raise LostPart(
            f"would lose its zone, {zone}; use a task's bind, which keeps it, or else send "
            "value.isoformat() or value.astimezone(UTC)"
        )
    if is_data and parts.is_secret(value) and dumped in (_NOT_DUMPED, _MASK):
        raise LostPart(parts.SECRET)
    if not isinstance(value, _ENCODABLE) and (fields := parts.fields_of(value)) is not None:
        _check_members(value, fields, is_data, dumped)
    elif not isinstance(value, _ENCODABLE) and dumped is _NOT_DUMPED:
        raise parts.no_json_form(value)
    elif isinstance(value, list | tuple | set | frozenset):
        is_paired = isinstance(dumped, list) and len(dumped) == len(value)
        for index, item in enumerate(value):
            at(index, check_part, item, is_data, dumped[index] if is_paired else _within(dumped))


def _within(dumped: Any) -> Any:
    return _NOT_DUMPED if dumped is _NOT_DUMPED else _UNKNOWN


def _check_members(value: Any, fields: dict[Any, Any], is_data: bool, dumped: Any) -> None:
    if parts.is_model(value):
        if dumped is _NOT_DUMPED:
            dumped = value.model_dump(mode="json", by_alias=False)
        if value.__pydantic_decorators__.model_serializers:
            return  # Its author has said what its JSON is.
        if value.__pydantic_root_model__:
            return check_part(value.root, is_data, dumped)
    if not isinstance(dumped, dict):
        dumped = dict.fromkeys(fields, _within(dumped))
    elif isinstance(value, Mapping):
        dumped = dict(zip(fields, dumped.values(), strict=False))
    excluded = parts.excluded_fields(value) if is_data else ()
    for key, member in fields.items():
        if key in dumped:
            at(key, check_part, key, is_data, _UNKNOWN)
            at(key, check_part, member, is_data, dumped[key])
        elif is_data and key not in excluded and member is not None:
            cause = f"would be lost, as its holder is not annotated as {type(value).__name__}"
            raise LostPart(f"{cause}; annotate it so, or use a task's bind", key)
