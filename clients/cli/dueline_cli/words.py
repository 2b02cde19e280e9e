"""The values in messages, worded for people."""

import json
from collections.abc import Mapping
from datetime import UTC
from typing import Any

from dueline._command.words import age as age
from dueline._command.words import applied as applied
from dueline._command.words import excerpt as excerpt
from dueline._command.words import instant as instant
from dueline._command.words import job_counts as job_counts
from dueline._command.words import span as span


def enum(message: Any, field: str) -> str:
    """JOB_STATE_PENDING as "pending"."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    number = getattr(message, field)
    if number not in values:
        return str(number)
    return str(values[number].name).removeprefix(values[0].name.removesuffix("UNSPECIFIED")).lower()


def optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def time(message: Any, field: str) -> str:
    """In the form that options take; empty if it is unset."""
    return instant(getattr(message, field).ToDatetime(UTC)) if message.HasField(field) else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def labels(pairs: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(pairs.items()))


def progress(reported: Any) -> str:
    """Such as "30 of 1,200: resizing"."""
    amounts = [reported.done, *([reported.total] if reported.HasField("total") else [])]
    how_far = " of ".join(f"{amount:,.15g}" for amount in amounts)
    return f"{how_far}: {excerpt(reported.message)}" if reported.message else how_far


def cause(info: str) -> str:
    """What a failed try said: the message that SDKs and the server write, or else all of it."""
    try:
        return excerpt(str(json.loads(info)["message"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return excerpt(info)
