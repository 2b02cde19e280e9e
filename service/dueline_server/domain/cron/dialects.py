"""Finds a spelling that works for an expression in another scheduler's form."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dueline_server.domain.cron.parser import (
    MACROS,
    WEEKDAY_NAMES,
    Interval,
    Pattern,
    parse_expression,
)
from dueline_server.domain.errors import Invalid
from dueline_server.domain.zones import zone_name

_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=['\"]?([^\s'\"]+)['\"]? (.+)", re.IGNORECASE)
_AWS_CRON = re.compile(r"cron ?\( ?(.*?) ?\)", re.IGNORECASE)
_AWS_RATE = re.compile(r"rate ?\( ?([0-9]+) ?(second|minute|hour|day)s? ?\)", re.IGNORECASE)
_QUOTED = re.compile(r"['\"\u2018\u201c](.+)['\"\u2019\u201d]")
_YEARS = re.compile(r"[*?]|(?:\*|[0-9]{4})[0-9,/-]*")
# A number after / or # counts something, and is not a weekday.
_WEEKDAY_NUMBER = re.compile(r"(?<![/#0-9])[0-9]+")
_ONLY_NUMBERS = re.compile(r"[0-9*,/-]+")
_SECONDS_STEP_OR_ZERO = re.compile(r"0|[*0]/[0-9]+")


class Translation(NamedTuple):
    expression: str
    # The zone that the text named, if any.
    timezone: str = ""
    has_years: bool = False

    def advice(self) -> str:
        words = f"write {self.expression!r}"
        if self.timezone:
            words += f", and set timezone to {self.timezone!r}"
        if self.has_years:
            words += "; there is no year field, so bound it with start_at and end_at"
        return words


def translation_of(refused: str) -> Translation | None:
    """What the author of a refused expression meant, if that is clear."""
    text, timezone = _without_zone(" ".join(refused.split()))
    for candidate in _readings(text):
        if parsed_or_none(candidate.expression) is not None:
            return candidate._replace(timezone=timezone)
    return None


def with_seconds(expression: str) -> str | None:
    """A valid expression as six fields. `@every` has no such form."""
    words = MACROS.get(expression.strip().lower(), expression).split()
    return None if words[0].startswith("@") else " ".join(["0", *words][-6:])


def _without_zone(text: str) -> tuple[str, str]:
    if prefixed := _ZONE_PREFIX.fullmatch(text):
        return prefixed[2], zone_name(prefixed[1]) or prefixed[1]
    rest, _, last = text.rpartition(" ")
    return (rest, zone) if (zone := zone_name(last)) else (text, "")


def _readings(text: str) -> Iterator[Translation]:
    """The likeliest first."""
    yield Translation(text)
    if inner := _QUOTED.fullmatch(text):
        yield from _readings(inner[1].strip())
    if rate := _AWS_RATE.fullmatch(text):
        yield Translation(f"@every {rate[1]}{rate[2][0].lower()}")
    wrapped = _AWS_CRON.fullmatch(text)
    words = (wrapped[1] if wrapped else text).split()
    if len(words) not in (6, 7):
        return
    *fields, last = words
    # AWS has a year after five fields and Quartz after six. Both need a ? in one day field.
    is_quartz = wrapped or "?" in (fields[-3], fields[-1])
    if _YEARS.fullmatch(last) and (is_quartz or len(fields) == 6):
        weekday = quartz_weekdays(fields[-1]) if is_quartz else fields[-1]
        if weekday is not None:
            expression = " ".join([*fields[:-1], weekday]).replace("?", "*")
            yield Translation(expression, has_years=last not in ("*", "?"))
    elif len(words) == 6 and has_seconds_last(words):
        yield Translation(" ".join([last, *fields]))


def quartz_weekdays(field: str) -> str | None:
    """The field with names for its numbers, which count Sunday as 1. None if it has others."""
    if not all(1 <= int(number) <= 7 for number in _WEEKDAY_NUMBER.findall(field)):
        return None
    if field.lower() == "l":
        return "SAT"
    return _WEEKDAY_NUMBER.sub(lambda found: WEEKDAY_NAMES[int(found[0]) - 1][:3].upper(), field)


def has_seconds_last(words: list[str]) -> bool:
    """Most six-field expressions parse either way, so this asks for a sign of intent."""
    first, last = words[0], words[-1]
    if last == "*" or not _ONLY_NUMBERS.fullmatch(last):
        return False
    if first == "*" or (first.startswith("*") and _SECONDS_STEP_OR_ZERO.fullmatch(last)):
        return True
    is_weekday = parsed_or_none(f"* * * * {last}") is not None
    return not is_weekday and _SECONDS_STEP_OR_ZERO.fullmatch(last) is not None


def parsed_or_none(expression: str) -> Pattern | Interval | None:
    try:
        return parse_expression(expression)
    except Invalid:
        return None
