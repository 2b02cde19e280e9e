"""Parses the text of a cron expression into the values that each field allows."""

import re
from dataclasses import dataclass

from dueline_server.domain.errors import Invalid, quoted

# fmt: off
MONTH_NAMES = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)
# fmt: on
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

# Stands for the last one in a month, in place of a day or of a weekday's ordinal.
LAST = -1

# Before the day of week, these say that both day fields must match, or that either may.
BOTH, EITHER = "+", "|"

_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_RANDOM_OR_HASHED = re.compile(r"[rh]([(/].*)?")
_NEAREST_WORKDAY = re.compile(r"([0-9]+)w")
_NTH_WEEKDAY = re.compile(r"(\w+)#(\d+)", re.ASCII)
_LAST_WEEKDAY = re.compile(r"l([0-9]+|[a-z]{3,})|([0-9]+|[a-z]{3,})l")
_DURATION_PART = re.compile(r"([0-9]+) ?([dhms]) ?")


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    high: int
    forms: str = "a number, *, a range or a step"
    value_names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.high - self.low + 1


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of month", 1, 31, "a number, *, ?, a range, a step, L or a form like 15W")
MONTH = Field("month", 1, 12, "a number, a month's name, *, a range or a step", MONTH_NAMES)
WEEKDAY = Field(
    "day of week",
    0,
    6,
    "a number, a day's name, *, ?, a range, a step or a form like 5#3 or 5L",
    WEEKDAY_NAMES,
)


@dataclass(frozen=True)
class Pattern:
    """The wall times that an expression matches. Every tuple is sorted."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    months: tuple[int, ...]
    days: tuple[int, ...]  # may hold LAST
    nearest_workdays: tuple[int, ...]  # 15 for 15W
    weekdays: tuple[int, ...]  # Sunday is 0
    nth_weekdays: tuple[tuple[int, int], ...]  # (5, 3) for 5#3, (5, LAST) for 5L
    either_day: bool  # one day field is enough; otherwise both must match
    fixed_time: bool  # fires once when the clocks skip or repeat its time


@dataclass(frozen=True)
class Interval:
    seconds: int


def parse_expression(expression: str) -> Pattern | Interval:
    """Raises Invalid, naming the cron field at fault."""
    words = expression.lower().split()
    if words and words[0].startswith("@"):
        return _parse_macro(words[0], " ".join(words[1:]))
    if any(word.startswith(",") or word.endswith(",") for word in words) and len(words) > 5:
        raise _invalid("a list has a loose comma; write lists without spaces, as in 1,15")
    if len(words) == 5:
        return _parse_pattern("0", *words)
    if len(words) == 6:
        return _parse_pattern(*words)
    raise _invalid(
        "expected 5 fields (minute, hour, day of month, month, day of week) or 6 with seconds "
        f"first, found {len(words)}" + ("; there is no year field" if len(words) == 7 else "")
    )


def _parse_macro(name: str, rest: str) -> Pattern | Interval:
    if name == "@every":
        return _parse_interval(rest)
    if name == "@reboot":
        raise _invalid("@reboot is not supported, as it names no time; use a run-once job")
    if name not in MACROS:
        raise _invalid(f"{quoted(name)} is not one of {', '.join(MACROS)} or @every")
    if rest:
        raise _invalid(f"{name} takes nothing after it, found {quoted(rest)}")
    return _parse_pattern("0", *MACROS[name].split())


def _parse_interval(text: str) -> Interval:
    if not text or _DURATION_PART.sub("", text):
        raise _invalid(
            f"@every needs whole numbers of s, m, h or d, as in 90s or 1h30m, found {quoted(text)}"
        )
    seconds = sum(int(count) * _UNIT_SECONDS[unit] for count, unit in _DURATION_PART.findall(text))
    if seconds == 0:
        raise _invalid("@every needs an interval of at least 1s")
    return Interval(seconds)


def _parse_pattern(
    second: str, minute: str, hour: str, day: str, month: str, weekday: str
) -> Pattern:
    link = weekday[0] if len(weekday) > 1 and weekday.startswith((BOTH, EITHER)) else ""
    day, weekday = ("*" if text == "?" else text for text in (day, weekday.removeprefix(link)))
    if not link:
        link = BOTH if day.startswith("*") or weekday.startswith("*") else EITHER
    seconds = _parse_field(SECOND, second)
    minutes = _parse_field(MINUTE, minute)
    hours = _parse_field(HOUR, hour)
    days, nearest_workdays = _parse_days(day)
    months = _parse_field(MONTH, month)
    weekdays, nth_weekdays = _parse_weekdays(weekday)
    return Pattern(
        seconds,
        minutes,
        hours,
        months,
        days,
        nearest_workdays,
        weekdays,
        nth_weekdays,
        either_day=link == EITHER,
        fixed_time=not (minute.startswith("*") or hour.startswith("*")),
    )


def _parse_field(field: Field, text: str) -> tuple[int, ...]:
    return tuple(sorted({value for term in text.split(",") for value in _parse_term(field, term)}))


def _parse_days(text: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    days: set[int] = set()
    nearest_workdays: set[int] = set()
    for term in text.split(","):
        if term == "l":
            days.add(LAST)
        elif match := _NEAREST_WORKDAY.fullmatch(term):
            nearest_workdays.add(_parse_value(DAY, match[1], term))
        else:
            days.update(_parse_term(DAY, term))
    return tuple(sorted(days)), tuple(sorted(nearest_workdays))


def _parse_weekdays(text: str) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    weekdays: set[int] = set()
    nth_weekdays: set[tuple[int, int]] = set()
    for term in text.split(","):
        if match := _NTH_WEEKDAY.fullmatch(term):
            if not 1 <= int(match[2]) <= 5:
                raise _invalid(f"day of week {quoted(term)} needs 1 to 5 after the #")
            nth_weekdays.add((_parse_value(WEEKDAY, match[1], term) % 7, int(match[2])))
        elif match := _LAST_WEEKDAY.fullmatch(term):
            nth_weekdays.add((_parse_value(WEEKDAY, match[1] or match[2], term) % 7, LAST))
        else:
            weekdays.update(_parse_term(WEEKDAY, term))
    return tuple(sorted(weekdays)), tuple(sorted(nth_weekdays))


def _parse_term(field: Field, term: str) -> list[int]:
    """The values of `*`, `a` or `a-b`, each with or without a `/step`."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise _syntax_error(field, term)
    first, last = field.low, field.high
    if match["first"]:
        first = _parse_value(field, match["first"], term)
        if match["last"]:
            last = _parse_value(field, match["last"], term)
        elif not match["step"]:
            last = first
    step = int(match["step"] or 1)
    if not 1 <= step <= field.size:
        # Other crons read */90 as "at minute 0", which is never what its author meant.
        advice = "; for a longer interval use @every" if step else ""
        raise _invalid(
            f"{field.name} step in {quoted(term)} is out of range 1-{field.size}{advice}"
        )
    if last < first:
        last += field.size
    return [field.low + (n - field.low) % field.size for n in range(first, last + 1, step)]


def _parse_value(field: Field, text: str, term: str) -> int:
    if text.isdigit():
        highest = 7 if field is WEEKDAY else field.high  # Sunday is also 7
        if not field.low <= int(text) <= highest:
            number = quoted(text).strip("'")
            raise _invalid(f"{field.name} {number} is out of range {field.low}-{highest}")
        return int(text)
    for value, name in enumerate(field.value_names, field.low):
        if len(text) >= 3 and name.lower().startswith(text):
            return value
    raise _syntax_error(field, term)


def _syntax_error(field: Field, term: str) -> Invalid:
    if not term:
        return _invalid(f"{field.name} has an empty item in its list")
    if "?" in term:
        cause = "is not allowed: ? stands alone, as the day of month or the day of week"
    elif BOTH in term or EITHER in term:
        cause = "is not allowed: + or | goes once, before the days of week, as in +mon,wed"
    elif _RANDOM_OR_HASHED.fullmatch(term):
        cause = "is not allowed: to spread jobs out, use jitter rather than R or H"
    else:
        cause = f"is not {field.forms}"
    return _invalid(f"{field.name} {quoted(term)} {cause}")


def _invalid(cause: str) -> Invalid:
    return Invalid("cron_expr", cause)
