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

_ADDRESSES = (IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_WRITTEN_AS_TEXT = (UUID, Decimal, Fraction, PurePath, timedelta, *_ADDRESSES)
_PYDANTIC_MODULES = ("pydantic.networks", "pydantic.types")


def fingerprint_text(value: Any) -> str | None:
    """Canonical JSON for a value, or None if some part of it has no JSON form.

    Keys and sets are sorted, and the names of classes are left out, so that a deploy may rename
    them. It never raises, and never reads from an iterator.
    """
    try:
        return _text(value)
    except Exception:
        return None


def _text(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if type(value) is str:
        return json.dumps(value)
    if isinstance(value, Enum):
        return _text(value.value)
    if isinstance(value, str | int | float | None):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, set | frozenset):
        return f"[{','.join(sorted(map(_text, value)))}]"
    if (fields := fields_of(value)) is not None:
        members = (f"{_key_text(key)}:{_text(item)}" for key, item in fields.items())
        return f"{{{','.join(sorted(members))}}}"
    if isinstance(value, date | time):
        return json.dumps(value.isoformat())
    if isinstance(value, bytes | bytearray):
        return json.dumps(base64.b64encode(value).decode())
    # pydantic's own types are URLs and secrets, and a secret's text is a constant mask.
    if isinstance(value, _WRITTEN_AS_TEXT) or type(value).__module__ in _PYDANTIC_MODULES:
        return json.dumps(str(value))
    raise TypeError(f"JSON has no form for a value of type {type(value).__name__}")


def _key_text(key: Any) -> str:
    text = _text(key)
    return text if text.startswith('"') else json.dumps(text)
