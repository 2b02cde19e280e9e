"""JSON in two forms: fast for runs' data, and exact for documents that people write."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, NoReturn, Self

from dueline._errors import InvalidArgumentError

ENCODING_ERRORS = (TypeError, ValueError, RecursionError)


def _as_object(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON has no form for a value of type {type(value).__name__}")


# Given options, json.dumps would make an encoder for every value. A cycle ends in RecursionError.
_encode = json.JSONEncoder(
    default=_as_object,
    ensure_ascii=False,
    separators=(",", ":"),
    allow_nan=False,
    check_circular=False,
).encode


def sendable(text: str) -> str:
    """Spells out lone surrogates, which protobuf refuses, the way JSON does."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def encode(value: Any) -> str:
    """Compact JSON; dataclasses become objects. Raises one of ENCODING_ERRORS."""
    text = _encode(value)
    return text if text.isascii() else sendable(text)


class _WrittenFloat(float):
    """A float that remembers its digits, which may be more than a float can hold."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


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
    """As `encode`, but numbers from `decode_exactly` keep their digits."""
    try:
        return _encode_exactly(value)
    except ENCODING_ERRORS as error:
        raise InvalidArgumentError(f"{field}: cannot be encoded as JSON: {error}") from None


def _encode_exactly(value: Any) -> str:
    if isinstance(value, _WrittenFloat):
        return value.text
    if isinstance(value, list):
        return "[" + ",".join(map(_encode_exactly, value)) + "]"
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        members = (f"{encode(key)}:{_encode_exactly(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    return encode(value)
