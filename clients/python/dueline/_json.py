"""JSON in two forms: fast for runs' data, and exact for documents that people write."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn, Self
from uuid import UUID

from dueline._errors import InvalidArgumentError
from dueline._values.by_name import check_part
from dueline._values.parts import LostPart, at, fields_of, is_model, no_json_form

ENCODING_ERRORS = (TypeError, ValueError, RecursionError)

# A key that may have been a number, a bool or None. Only such a key can collide with another.
_CONVERTED_KEY = re.compile(r'"(?:-?\d[\d.e+-]*|true|false|null)":')
# From here up, a float cannot hold every whole number.
_INEXACT_FROM = 2.0**53


def _simplify(value: Any, is_data: bool = False) -> Any:
    """A value that `json` cannot encode, as one that it can."""
    if isinstance(value, date | time):
        if is_data:
            check_part(value, is_data)
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if is_model(value):
        _check_keys(value)
        check_part(value, is_data)
        return value.model_dump(mode="json")
    if (fields := fields_of(value)) is None:
        raise no_json_form(value)
    return fields


def _compact_encoder(is_data: bool) -> Callable[[Any], str]:
    """A cycle ends in RecursionError."""
    return json.JSONEncoder(
        default=functools.partial(_simplify, is_data=is_data),
        ensure_ascii=False,
        separators=(",", ":"),
        allow_nan=False,
        check_circular=False,
    ).encode


_encode_report, _encode_data = _compact_encoder(False), _compact_encoder(True)


def _key_text(key: Any) -> str | None:
    """A key as JSON spells it; None if it has no spelling."""
    if isinstance(key, date | time | UUID | Decimal | Enum):
        return _key_text(_simplify(key))
    if isinstance(key, int | float | None):
        return _encode_report(key)
    return key if isinstance(key, str) else None


def _spell_keys(members: dict[Any, Any]) -> dict[Any, Any]:
    """Raises ValueError if two keys are spelled alike, since one's value would be lost."""
    originals: dict[Any, Any] = {}
    for key in members:
        spelled = _key_text(key) or key
        if spelled in originals:
            raise ValueError(f"the keys {originals[spelled]!r} and {key!r} are the same in JSON")
        originals[spelled] = key
    return dict(zip(originals, members.values(), strict=True))


def _check_keys(value: Any) -> None:
    """Raises ValueError if two keys of one object, at any depth, would be the same in JSON."""
    if isinstance(value, str | int | float | None):
        return
    items = (
        value if isinstance(value, list | tuple) else _spell_keys(fields_of(value) or {}).values()
    )
    for item in items:
        _check_keys(item)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    if is_model(value) or (fields := fields_of(value)) is None:
        return value
    return {key: _with_text_keys(item) for key, item in _spell_keys(fields).items()}


def sendable(text: str) -> str:
    """Spells out lone surrogates, which protobuf refuses, the way JSON does."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def encode(value: Any, is_data: bool = False) -> str:
    """Compact JSON, also of dataclasses, models, dates, times, UUIDs, decimals and enums.

    Raises one of ENCODING_ERRORS, which names the part at fault. With `is_data`, it also refuses a
    value of which a handler would get only a part, such as a secret or a time in a named zone.
    """
    to_text = _encode_data if is_data else _encode_report
    # Walking a value in Python is slow, so it is done only for a fault or a key that is not text.
    try:
        text = to_text(value)
    except (TypeError, ValueError):
        check_part(value, is_data)
        text = to_text(_with_text_keys(value))
    else:
        if _CONVERTED_KEY.search(text):
            _check_keys(value)
    return text if text.isascii() else sendable(text)


class _WrittenFloat(float):
    """A float that remembers its digits, which may be more than a float can hold."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        """pydantic makes a Decimal from this."""
        return self.text


def _number_with_digits(text: str) -> float:
    number = float(text)
    whole, _, fraction = text.partition(".")
    if abs(number) >= _INEXACT_FROM and fraction and not fraction.strip("0"):
        return int(whole)
    return number if repr(number) == text else _WrittenFloat(text)


def _decoder(**hooks: Any) -> Callable[[str | bytes], Any]:
    """`json.loads`, at half the cost for the usual object with no space around it."""
    decode_start = json.JSONDecoder(**hooks).raw_decode

    def decode(document: str | bytes) -> Any:
        if isinstance(document, str):
            if document[:1] == "{" and (found := decode_start(document))[1] == len(document):
                return found[0]
            document = document.encode()
        # From bytes, `json` lets pass the byte order mark with which Windows tools start a file.
        return json.loads(document, **hooks)

    return decode


decode = _decoder()
decode_digits = _decoder(parse_float=_number_with_digits)
"""As `decode`, but a number keeps every digit, for a Decimal or an int to be made of it."""


def has_written_floats(value: Any) -> bool:
    """Whether a value from `decode_digits` has a number that a float would write otherwise."""
    if type(value) is dict:
        return any(map(has_written_floats, value.values()))
    if type(value) is list:
        return any(map(has_written_floats, value))
    return type(value) is _WrittenFloat


def as_whole(value: Any) -> Any:
    """2.0 and 6e4 as the ints that they are; anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")
    return found


def decode_exactly(document: str | bytes, *, strict: bool = True) -> Any:
    """JSON whose numbers survive `encode_exactly`; if strict, with no repeated key.

    Raises ValueError.
    """
    try:
        return json.loads(
            document,
            parse_float=_WrittenFloat,
            parse_constant=_refuse_constant,
            object_pairs_hook=_refuse_repeated_keys if strict else None,
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def decode_object(document: str | bytes | Mapping[str, Any], what: str) -> Mapping[str, Any]:
    """The object in a `from_json` argument."""
    try:
        found = decode_exactly(document) if isinstance(document, str | bytes) else document
    except ValueError as error:
        raise InvalidArgumentError(f"{what}: not valid JSON: {error}") from None
    if not isinstance(found, Mapping):
        raise InvalidArgumentError(f"{what}: must be a JSON object")
    return found


def encode_exactly(value: Any, field: str) -> str:
    """As `encode` for data, but numbers from `decode_exactly` keep their digits."""
    try:
        return _encode_exactly(value)
    except ENCODING_ERRORS as error:
        raise InvalidArgumentError(refusal(field, error)) from None


def refusal(field: str, error: Exception) -> str:
    """Says why a value could not be encoded, starting with the path to the part at fault."""
    if isinstance(error, LostPart):
        return str(LostPart(error.cause, field, *error.path))
    return f"{field}: cannot be encoded as JSON: {error}"


def _encode_exactly(value: Any) -> str:
    if isinstance(value, _WrittenFloat):
        return value.text
    if isinstance(value, list):
        return "[" + ",".join(at(n, _encode_exactly, each) for n, each in enumerate(value)) + "]"
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        members = (f"{encode(key)}:{at(key, _encode_exactly, item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    return encode(value, is_data=True)
