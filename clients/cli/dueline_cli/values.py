"""Reads spans, times, labels and data as people type them."""

import os
import re
import sys
from datetime import UTC, datetime, timedelta
from typing import overload

import typer

from dueline._command import values

# The server's limit on data and params.
_MAX_DATA_BYTES = 1024 * 1024


@overload
def milliseconds(option: str, span: str) -> int: ...
@overload
def milliseconds(option: str, span: str | None) -> int | None: ...
def milliseconds(option: str, span: str | None) -> int | None:
    """Reads "250ms", "1.5h", "1h30m" and "0"."""
    if span is None:
        return None
    try:
        return values.milliseconds(span)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


@overload
def moment(option: str, time: str) -> datetime: ...
@overload
def moment(option: str, time: str | None) -> datetime | None: ...
def moment(option: str, time: str | None) -> datetime | None:
    """Reads "now", "+10m", "-2h" and ISO 8601 with a zone."""
    if time is None:
        return None
    text = time.strip().upper()
    try:
        if text == "NOW":
            return datetime.now(UTC)
        if text.startswith(("+", "-")):
            span = timedelta(milliseconds=milliseconds(option, time.strip()[1:]))
            return datetime.now(UTC) + (span if text[0] == "+" else -span)
        if text.endswith("UTC"):
            text = text.removesuffix("UTC").rstrip() + "Z"
        read = datetime.fromisoformat(text)
        if read.tzinfo:
            return read.astimezone(UTC)
        cause = f"has no zone; add Z for UTC, as in {read.isoformat()}Z, or an offset"
    except ValueError:
        cause = "is not a time such as 2027-01-31T09:00Z, now, +10m or -2h"
    except OverflowError:
        cause = "is not between the years 1 and 9999"
    raise typer.BadParameter(f"{time!r} {cause}", param_hint=option)


def labels(pairs: list[str] | None, option: str = "--label") -> dict[str, str] | None:
    try:
        return values.labels(pairs or ()) or None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def rate(option: str, text: str | None) -> tuple[int, int] | None:
    """Reads "100/s", "5/10m" and "0" as runs and milliseconds."""
    if text is None:
        return None
    if text.strip() == "0":
        return 0, 0
    found = re.fullmatch(r"\s*(\d{1,12})\s*/\s*(\S.*)", text)
    if found is None:
        cause = f"{text!r} is not a rate such as 100/s or 5/10m"
        raise typer.BadParameter(cause, param_hint=option)
    span = found[2] if found[2][0].isdigit() else f"1{found[2]}"
    return int(found[1]), milliseconds(option, span)


def _bytes_of(name: str, given: str) -> bytes:
    raw = sys.stdin.buffer.read(_MAX_DATA_BYTES + 1) if given == "-" else os.fsencode(given)
    if len(raw) > _MAX_DATA_BYTES:
        raise typer.BadParameter("is over the limit of 1 MiB", param_hint=name)
    return raw


def data(name: str, given: str | None) -> str | bytes | None:
    """A run's data, byte for byte; "-" is standard input. What is not UTF-8 is binary data."""
    if given is None:
        return None
    raw = _bytes_of(name, given)
    if not raw.strip():
        # A failed pipe or an unset variable leaves this, and a task would take its defaults.
        raise typer.BadParameter("is empty; for a run with no data, leave it out", param_hint=name)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def json_text(name: str, given: str | None) -> str | None:
    """JSON for the server to check; "-" is standard input."""
    if given is None:
        return None
    try:
        text = _bytes_of(name, given).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise typer.BadParameter("is not UTF-8 text", param_hint=name) from None
    if not text.strip():
        raise typer.BadParameter("is empty, and JSON is needed", param_hint=name)
    return text
