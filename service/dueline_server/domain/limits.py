"""The limits on input, and the checks that name the field and the cause."""

import json
import re
from collections.abc import Mapping, Sized
from typing import NoReturn

from dueline_server.domain.errors import Invalid, quoted

KIB = 1024
MIB = 1024 * KIB

MAX_NAME_CHARS = 200
MAX_DATA_BYTES = MIB
MAX_ACTOR_BYTES = 64 * KIB
MAX_JSON_DEPTH = 64
MAX_BATCH_ITEMS = 10_000
MAX_WEIGHT = 65_535
MAX_LABELS = 64
MAX_SUCCESS_INFO_BYTES = 256 * KIB
MAX_FAILURE_INFO_BYTES = 8 * KIB
MAX_REQUEST_BYTES = 16 * MIB
# A backfill or a catch-up copies the job's params onto each run, in one transaction.
MAX_COPIED_PARAMS_BYTES = 64 * MIB
# Default clients refuse a message over 4 MiB; the rest is room for framing and estimates.
REPLY_BUDGET_BYTES = 3 * MIB
MAX_WAIT_MS = 60_000
# How long a caller has to send a request, or to read a reply over HTTP.
MAX_TRANSFER_S = 30.0
ONE_DAY_MS = 86_400_000
MAX_DELAY_MS = 36_525 * ONE_DAY_MS

DEFAULT_QUEUE = "default"
APP_QUEUE_PREFIX = "app/"

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_name(field: str, name: str, *, required: bool = False, most: int = MAX_NAME_CHARS) -> str:
    if required and not name.strip():
        raise Invalid(field, "is required")
    if len(name) > most:
        raise Invalid(field, f"has {len(name):,} characters; the limit is {most:,}")
    if found := _CONTROL_CHARACTER.search(name):
        raise Invalid(field, f"contains the control character U+{ord(found.group()):04X}")
    return name


def check_ordinary_queue(field: str, queue: str) -> str:
    if queue.startswith(APP_QUEUE_PREFIX):
        raise Invalid(
            field,
            f"{quoted(queue)} is under {APP_QUEUE_PREFIX!r}, which takes runs only from "
            "manifest jobs and InvokeCapability",
        )
    return check_name(field, queue)


def wildcard_in(queue: str) -> str | None:
    """Says what to write, if a queue's name looks like a pattern."""
    if "*" not in queue or " " in queue:
        return None
    return f"{quoted(queue)} has a *, but queues are not matched by pattern; name each in full"


def check_labels(
    field: str, labels: Mapping[str, str], most: int = MAX_LABELS
) -> tuple[tuple[str, str], ...]:
    check_count(field, labels, most)
    return tuple(
        (
            check_name(f"{field} key", key, required=True),
            check_name(f"{field}[{quoted(key)}]", labels[key]),
        )
        for key in sorted(labels)
    )


def check_count(field: str, items: Sized, most: int = MAX_BATCH_ITEMS) -> None:
    if len(items) > most:
        raise Invalid(field, f"has {len(items):,} items; the limit is {most:,}")


def check_range(field: str, value: int, least: int, most: int | None = None) -> int:
    if value < least:
        raise Invalid(field, f"is {value:,}; it must be at least {least:,}")
    if most is not None and value > most:
        raise Invalid(field, f"is {value:,}; the limit is {most:,}")
    return value


def check_traceparent(traceparent: str) -> str:
    if not (traceparent.isascii() and traceparent.isprintable()):
        raise Invalid("traceparent", "must be printable ASCII")
    return check_name("traceparent", traceparent)


def check_weight(weight: int) -> int:
    return check_range("weight", weight or 1, 1, MAX_WEIGHT)


def check_size(field: str, data: bytes, most: int = MAX_DATA_BYTES) -> bytes:
    if len(data) > most:
        raise Invalid(field, f"is {len(data):,} bytes; the limit is {size_in_words(most)}")
    return data


def size_in_words(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def check_json(field: str, text: str, most_bytes: int = MAX_DATA_BYTES) -> str:
    data = text.encode()
    check_size(field, data, most_bytes)
    too_deep = f"is nested deeper than the limit of {MAX_JSON_DEPTH} levels"
    try:
        _SYNTAX_CHECKER.decode(text)
    except RecursionError:
        raise Invalid(field, too_deep) from None
    except ValueError as error:
        raise Invalid(field, f"is not valid JSON: {error}") from None
    # Each level takes two brackets.
    if len(data) > 2 * MAX_JSON_DEPTH and _is_too_deep(data):
        raise Invalid(field, too_deep)
    return text


def _is_too_deep(valid_json: bytes) -> bool:
    """Keeps the brackets that are outside strings, and removes the innermost level by level."""
    unescaped = valid_json.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_BRACES_AS_BRACKETS, _NOT_QUOTES_OR_BRACKETS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_JSON_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_QUOTES_OR_BRACKETS = bytes(range(256)).translate(None, b'"[]{}')
# Its result is not used. `len` is the quickest hook, and takes a number of any length.
_SYNTAX_CHECKER = json.JSONDecoder(
    object_pairs_hook=len, parse_int=len, parse_float=len, parse_constant=_refuse_constant
)
