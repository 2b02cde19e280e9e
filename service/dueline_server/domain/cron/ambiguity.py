"""Finds valid expressions whose author may well have meant something else.

Nothing here changes what an expression means, so a stored job keeps its meaning.
"""

import re
from collections.abc import Iterator

from dueline_server.domain.cron.dialects import has_seconds_last, parsed_or_none, quartz_weekdays
from dueline_server.domain.cron.parser import (
    BOTH,
    DAY,
    EITHER,
    LAST,
    WEEKDAY,
    WEEKDAY_NAMES,
    Interval,
    Pattern,
)

# An M after a larger unit, as in 1H30M, can only be minutes.
_MINUTES_OR_MONTHS = re.compile(r"(?i:@every) [0-9]+ ?M.*")


def ambiguity_of(expression: str, rule: Pattern | Interval) -> str | None:
    """Says how to spell each reading, if there are several. The first is the one that applies."""
    if isinstance(rule, Interval):
        if not _MINUTES_OR_MONTHS.fullmatch(expression):
            return None
        readings = [f"for minutes, write {expression.lower()!r}"]
        readings.append("for months, list them in a pattern, as in '0 0 1 jan,jul *'")
    else:
        words = expression.split()
        if not (others := list(_other_readings(words, rule))):
            return None
        readings = [f"for {_own_meaning(words, rule)}, write {_spelled_out(words, rule)!r}"]
        readings += [f"for {meaning}, write {spelling!r}" for meaning, spelling in others]
    return f"can be read in more than one way: {'; '.join(readings)}"


def _other_readings(words: list[str], rule: Pattern) -> Iterator[tuple[str, str]]:
    """Yields each other meaning that is plausible, with an expression that has only that one."""
    if len(words) < 5 or words[-1].startswith((BOTH, EITHER)):
        return
    *before, weekday = words
    if words[-3] == "?" and (named := quartz_weekdays(weekday)):
        quartz = " ".join([*before, named])
        if parsed_or_none(quartz) not in (None, rule):
            yield "Sunday as 1, as in Quartz and AWS", quartz

    # Spring has six fields and needs both. So does whoever writes "1-7 * tue" for a first Tuesday.
    if _adds_days(rule) and (len(words) == 6 or _are_whole_weeks(rule)):
        yield "only the days that match both day fields", " ".join([*before, BOTH + weekday])

    if len(words) == 6 and has_seconds_last(words):
        moved = [weekday, *before]
        croniter = parsed_or_none(" ".join(moved))
        if isinstance(croniter, Pattern) and croniter != rule:
            yield "seconds last, as in croniter", _spelled_out(moved, croniter)


def _adds_days(rule: Pattern) -> bool:
    """Whether it fires on days that match only one of the two day fields."""
    return rule.either_day and (len(rule.days) < DAY.size or len(rule.weekdays) < WEEKDAY.size)


def _are_whole_weeks(rule: Pattern) -> bool:
    """Whether the days of month come in stretches of seven, which hold each weekday once."""
    firsts = [day for day in rule.days if day - 1 not in rule.days]
    lasts = [day for day in rule.days if day + 1 not in rule.days]
    lengths = [last - first + 1 for first, last in zip(firsts, lasts, strict=True)]
    return bool(lengths) and all(length % WEEKDAY.size == 0 for length in lengths)


def _own_meaning(words: list[str], rule: Pattern) -> str:
    if _adds_days(rule):
        return "every day that matches either day field"
    return "Sunday as 0" if words[-3] == "?" else "seconds first"


def _spelled_out(words: list[str], rule: Pattern) -> str:
    """The same rule, with its weekdays by name and the link between its day fields written."""
    *before, weekday = words
    if weekday in ("*", "?"):
        return " ".join(words)
    link = EITHER if rule.either_day else "" if words[-3] in ("*", "?") else BOTH
    return " ".join([*before, link + _named_weekdays(rule)])


def _named_weekdays(rule: Pattern) -> str:
    names = [name[:3].upper() for name in WEEKDAY_NAMES]
    days = [names[day] for day in rule.weekdays]
    if len(days) > 2 and rule.weekdays[-1] - rule.weekdays[0] == len(days) - 1:
        days = [f"{days[0]}-{days[-1]}"]
    days += [f"{names[day]}{'L' if n == LAST else f'#{n}'}" for day, n in rule.nth_weekdays]
    return ",".join(days)
