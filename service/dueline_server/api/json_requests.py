"""Decodes a request from protobuf's JSON mapping, naming the field at fault."""

import base64
import json
from collections import Counter
from difflib import get_close_matches
from functools import cache
from typing import Any, NoReturn, TypeVar

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from dueline.v1.service_pb2 import CancelRunsRequest, RetryRunsRequest
from dueline_server.api.protobuf_requests import TOLERATED_EXCESS_ITEMS, is_repeated, item_limit
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid, quoted

# Each becomes a Python object of up to 200 bytes. This is 30 for each run of a full batch.
MAX_VALUES = 300_000
# Counting splits the text at its quotes, which for a whole request could make millions of pieces.
_COUNT_CHUNK_BYTES = 256 * limits.KIB

_EXPECTED_BY_TYPE = {
    FieldDescriptor.TYPE_STRING: "a string of valid Unicode",
    FieldDescriptor.TYPE_BYTES: "a string in base64",
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_DOUBLE: "a number",
    FieldDescriptor.TYPE_FLOAT: "a number",
    FieldDescriptor.TYPE_INT32: "a whole number of at most 32 bits",
    FieldDescriptor.TYPE_INT64: "a whole number of at most 64 bits",
}
_TIMESTAMP = "google.protobuf.Timestamp"

Request = TypeVar("Request", bound=Message)


def decode_json(kind: type[Request], data: bytes) -> Request:
    limits.check_size("request", data, limits.MAX_REQUEST_BYTES)
    if not data.strip():
        raise Invalid("request", "is empty; send {} to set no field")
    if _separators_in(data) > MAX_VALUES and _has_too_many_values(data):
        raise Invalid("request", f"is past the limit of {MAX_VALUES:,} JSON values")
    try:
        document = _DECODER.decode(data.decode("utf-8-sig"))
    except RecursionError:
        raise Invalid("request", "is nested too deeply") from None
    except UnicodeDecodeError as error:
        raise Invalid("request", f"is not UTF-8, from byte {error.start:,}") from None
    except ValueError as error:
        raise Invalid("request", f"is not valid JSON: {error}") from None
    is_independent = isinstance(document, dict) and document.get("independent") is True
    _check_counts(kind.DESCRIPTOR, document, "", TOLERATED_EXCESS_ITEMS if is_independent else 0)
    request = kind()
    _fill(request, document, "")
    if isinstance(request, CancelRunsRequest | RetryRunsRequest):
        _refuse_empty_filters(request, document)
    return request


def _refuse_empty_filters(request: Message, members: dict[str, Any]) -> None:
    """A null or empty filter sets nothing, so a bulk change would reach more runs than meant."""
    fields, is_set = _fields_by_key(request.DESCRIPTOR), dict(request.ListFields())
    for key, value in members.items():
        if fields[key] not in is_set and fields[key].name != "dry_run":
            cause = "which would match every run; give a value or leave it out"
            raise Invalid(fields[key].name, f"is {json.dumps(value)}, {cause}")


def _separators_in(text: bytes) -> int:
    """One of these comes before every value but the outermost."""
    return len(text) - len(text.translate(None, b",[{"))


def _has_too_many_values(data: bytes) -> bool:
    """Counts only the separators that are outside strings."""
    text = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    values = quotes = 0
    for start in range(0, len(text), _COUNT_CHUNK_BYTES):
        pieces = text[start : start + _COUNT_CHUNK_BYTES].split(b'"')
        values += _separators_in(b"".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
        if values > MAX_VALUES:
            return True
    return False


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is repeated")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_DECODER = json.JSONDecoder(object_pairs_hook=_object_of, parse_constant=_refuse_constant)


def _check_counts(message: Any, members: Any, prefix: str, tolerated_in_batch: int) -> None:
    """Comes before any conversion, which is far slower. Other faults are left for that to name."""
    if not isinstance(members, dict):
        return
    fields = _fields_by_key(message)
    for key, value in members.items():
        if not isinstance(value, list | dict) or (field := fields.get(key)) is None:
            continue
        path, limit = prefix + field.name, item_limit(field)
        if is_repeated(field) and len(value) > limit + (tolerated_in_batch if "[" in path else 0):
            limits.check_count(path, value, limit)
        if _holds_fields(field) and not is_repeated(field):
            _check_counts(field.message_type, value, f"{path}.", tolerated_in_batch)
        elif _holds_fields(field):
            for index, item in enumerate(value):
                _check_counts(field.message_type, item, f"{path}[{index}].", tolerated_in_batch)


def _fill(message: Message, members: Any, prefix: str) -> None:
    """The library converts the values. Its errors do not say which item of a list they are in."""
    if not isinstance(members, dict):
        raise _mistyped(prefix.removesuffix(".") or "request", "an object", members)
    fields = _fields_by_key(message.DESCRIPTOR)
    given: dict[Any, str] = {}
    for key, value in members.items():
        if (field := fields.get(key)) is None:
            raise _unknown_field(message, prefix, key)
        if value is None:
            continue
        path = prefix + field.name
        if (earlier := given.setdefault(field.containing_oneof or field, key)) != key:
            raise Invalid(path, f"cannot be given together with {earlier}")
        if not _holds_fields(field):
            if not _try_to_set(message, field, value):
                raise _mistyped(path, _expected(field), value)
        elif not is_repeated(field):
            getattr(message, field.name).SetInParent()
            _fill(getattr(message, field.name), value, f"{path}.")
        elif isinstance(value, list):
            for index, item in enumerate(value):
                _fill(getattr(message, field.name).add(), item, f"{path}[{index}].")
        else:
            raise _mistyped(path, "a list", value)


@cache
def _fields_by_key(message: Any) -> dict[str, Any]:
    return {key: field for field in message.fields for key in (field.name, field.json_name)}


@cache
def _holds_fields(field: Any) -> bool:
    """Maps and times are messages too, but have forms of their own in JSON."""
    inner = field.message_type
    return bool(inner and inner.file.package != "google.protobuf" and not _is_map(field))


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _try_to_set(message: Message, field: Any, value: Any) -> bool:
    is_text = field.type == FieldDescriptor.TYPE_STRING and not is_repeated(field)
    try:
        if is_text and isinstance(value, str):
            # The library's search for lone surrogates is slow, and the setter refuses them too.
            setattr(message, field.name, value)
        else:
            _check_strictly(field, value)
            json_format.ParseDict({field.name: value}, message)
    except (json_format.ParseError, ValueError, OverflowError):
        return False
    return True


def _check_strictly(field: Any, value: Any) -> None:
    """The library would skip what is not base64, and take true or 1.5 for the number 1."""
    if field.type == FieldDescriptor.TYPE_BYTES and isinstance(value, str):
        base64.b64decode(value + "=" * (-len(value) % 4), altchars="-_", validate=True)
    if isinstance(value, bool) and field.type != FieldDescriptor.TYPE_BOOL:
        raise ValueError("not a number")
    if isinstance(value, float) and field.enum_type:
        raise ValueError("not a value of the enum")
    if isinstance(value, str) and field.enum_type:
        # Looking up a name with a lone surrogate would raise SystemError.
        value.encode()


def _expected(field: Any) -> str:
    if _is_map(field):
        each = _expected(field.message_type.fields_by_name["value"])
        return f"an object whose values are each {each}"
    if field.enum_type:
        one = f"one of {', '.join(field.enum_type.values_by_name)}"
    elif field.message_type and field.message_type.full_name == _TIMESTAMP:
        one = 'a time with its zone, such as "2027-01-31T09:00:00Z"'
    else:
        one = _EXPECTED_BY_TYPE.get(field.type, "a value of its type")
    return f"a list whose items are each {one}" if is_repeated(field) else one


def _mistyped(path: str, expected: str, value: Any) -> Invalid:
    if isinstance(value, list | dict):
        found = "a list" if isinstance(value, list) else "an object"
        if expected.startswith("a string of"):
            found += "; JSON goes inside a string, as text"
    else:
        found = quoted(value) if isinstance(value, str) else json.dumps(value)[:80]
    return Invalid(path, f"must be {expected}; it is {found}")


def _unknown_field(message: Message, prefix: str, key: str) -> Invalid:
    names = [field.name for field in message.DESCRIPTOR.fields]
    close = get_close_matches(key[: limits.MAX_NAME_CHARS], names, n=1)
    advice = f"did you mean {close[0]}?" if close else f"it has {', '.join(names) or 'none'}"
    cause = f"{quoted(key)} is not a field of {message.DESCRIPTOR.name}; {advice}"
    return Invalid(prefix.removesuffix(".") or "request", cause)
