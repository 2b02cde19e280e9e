"""Counts, enum values and quotations as messages and pages word them."""

import re
from typing import Any

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def enum_word(enum: Any, number: int) -> str:
    """Such as "timed out" for OUTCOME_TIMED_OUT of the protobuf enum Outcome."""
    prefix = _WORD_START.sub("_", enum.DESCRIPTOR.name).lower() + "_"
    name: str = enum.Name(number)
    return name.lower().removeprefix(prefix).replace("_", " ")


def aside(text: str, most: int) -> str:
    """The text on one line, cut to `most` characters and in brackets; empty if there is none."""
    line = " ".join(text.split())
    if len(line) > most:
        line = line[:most] + "\u2026"
    return line and f" ({line})"
