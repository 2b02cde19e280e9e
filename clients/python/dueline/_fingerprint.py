"""A text for a value that is the same in every process, so that two tries can compare values."""

import base64
import json
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from dueline._values.parts import fields_of
from dueline._values.plain_types import AS_THEY_ARE, has_text_keys

_ADDRESSES = (IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_WRITTEN_AS_TEXT = (UUID, Decimal, Fraction, PurePath, timedelta, *_ADDRESSES)
_PYDANTIC_MODULES = ("pydantic.networks", "pydantic.types")

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def fingerprint_text(value: Any) -> str | None:
    """Canonical JSON for a value, or None if some part of it has no JSON form.

    Keys and sets are sorted, and the names of classes are left out, so that a deploy may rename
    them. It never raises, and never reads from an iterator.
    """
    try:
        return str(value) if type(value) is int else _encode(_simplified(value))
    except Exception:
        return None


def _simplified(value: Any) -> Any:
    """The value in JSON's own types, so that one call can encode all of it."""
    if type(value) in (str, float):
        return value
    if type(value) is dict and has_text_keys(value):
        return {k: v if type(v) in AS_THEY_ARE else _simplified(v) for k, v in value.items()}
    if isinstance(value, Enum):
        return _simplified(value.value)
    if isinstance(value, list | tuple):
        return [each if type(each) in AS_THEY_ARE else _simplified(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(_simplified, value), key=_encode)
    if (fields := fields_of(value)) is not None:
        return _simplified({_key_text(key): each for key, each in fields.items()})
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    # pydantic's own types are URLs and secrets, and a secret's text is a constant mask.
    if isinstance(value, _WRITTEN_AS_TEXT) or type(value).__module__ in _PYDANTIC_MODULES:
        return str(value)
    raise TypeError(f"JSON has no form for a value of type {type(value).__name__}")


def _key_text(key: Any) -> str:
    simple = _simplified(key)
    return str.__str__(simple) if isinstance(simple, str) else _encode(simple)
