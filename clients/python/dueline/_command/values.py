"""Reads spans and labels as people type them. Each function raises ValueError, with the cause."""

import re
from collections.abc import Iterable
from fractions import Fraction

_MILLISECONDS_IN = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_SPAN_PART = r"(\d{1,15}(?:\.\d{1,30})?)\s*(ms|s|m|h|d)\s*"


def milliseconds(span: str) -> int:
    """Reads "250ms", "1.5h", "1h30m" and "0"."""
    text = span.strip().lower()
    if not re.fullmatch(f"0|(?:{_SPAN_PART})+", text):
        raise ValueError(f"{span!r} is not a span such as 30s, 90m or 7d")
    # An M after a larger unit, as in 1H30M, can only be minutes.
    if months := re.match(r"\s*([\d.]+)\s*M(?![sS])", span):
        days = f"{int(months[1]) * 30}d" if months[1].isdigit() else "days"
        raise ValueError(f"{span!r} could be minutes or months; write {months[1]}m, or {days}")
    parts = re.findall(_SPAN_PART, text)
    return round(sum(Fraction(number) * _MILLISECONDS_IN[unit] for number, unit in parts))


def labels(pairs: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise ValueError(f"{pair!r} is not KEY=VALUE")
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is given two values")
    return found
