"""Turns a schedule of Celery beat into the keys of a job that fires at the same times."""

from collections.abc import Set
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

from celery import schedules

from dueline_cli import words
from dueline_cli.importers.entries import NotCarried
from dueline_server.domain.cron import parser

_SECOND, _MILLISECOND = timedelta(seconds=1), timedelta(milliseconds=1)
# A relative schedule is rounded to the largest of these that fits in its interval.
_ROUNDINGS = (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1))


def schedule_keys(given: Any, relative: bool, zone: str, now: datetime) -> dict[str, Any]:
    """`given` and `relative` are those of an entry of beat_schedule. Raises NotCarried."""
    if type(given) in (int, float, timedelta):
        given = schedules.maybe_schedule(given, relative)
    # A subclass may decide for itself when it is due.
    if type(given) not in (schedules.crontab, schedules.schedule):
        raise NotCarried(
            f"its schedule is a {type(given).__name__}; a job needs a crontab or an interval"
        )
    if given.nowfun is not None:
        raise NotCarried("its schedule has a nowfun; remove that, and give the job a timezone")
    if type(given) is schedules.crontab:
        return {"cron": _expression(given)}
    return _interval_keys(given, zone, now)


def _expression(given: Any) -> str:
    """Written from the values that Celery has parsed, so that its syntax stays its own."""
    if not (given.minute and given.hour and given.day_of_week):
        raise NotCarried("a field of its crontab is empty, so it never fires")
    # Celery fires once at a time of day that the clocks repeat. So does a field with no *.
    is_all_day = len(given.hour) == parser.HOUR.size
    minute = _field(parser.MINUTE, given.minute, may_be_star=is_all_day)
    hour = _field(parser.HOUR, given.hour, may_be_star=is_all_day)
    day = _field(parser.DAY, given.day_of_month)
    weekday = _field(parser.WEEKDAY, given.day_of_week)
    if "*" not in (day, weekday):
        weekday = parser.BOTH + weekday
    return " ".join([minute, hour, day, _field(parser.MONTH, given.month_of_year), weekday])


def _field(field: parser.Field, allowed: Set[int], *, may_be_star: bool = True) -> str:
    values = sorted(allowed)
    if may_be_star and len(values) == field.size:
        return "*"
    step = values[1] - values[0] if len(values) > 2 else 1
    if (
        step > 1
        and not field.value_names
        and values == list(range(values[0], values[-1] + 1, step))
    ):
        is_whole_field = values[0] == field.low and values[-1] + step > field.high
        return f"*/{step}" if may_be_star and is_whole_field else f"{values[0]}-{values[-1]}/{step}"

    def spelled(value: int) -> str:
        return field.value_names[value - field.low][:3].lower() if field.value_names else str(value)

    terms = []
    for _, group in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [spelled(value) for _, value in group]
        terms += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(terms)


def _interval_keys(given: Any, zone: str, now: datetime) -> dict[str, Any]:
    interval = given.run_every
    if not isinstance(interval, timedelta) or interval < _SECOND or interval % _SECOND:
        raise NotCarried(f"its interval is {interval}; a job's is a whole number of seconds")
    keys: dict[str, Any] = {"cron": f"@every {words.span(interval // _MILLISECOND)}"}
    unit = next((unit for unit in _ROUNDINGS if unit <= interval), None)
    if given.relative and unit:
        if interval % unit:
            raise NotCarried(
                f"beat rounds this relative interval down at each run; make it a multiple of {unit}"
            )
        local = ZoneInfo(zone)
        keys["anchor"] = datetime.combine(now.astimezone(local).date(), time(), local)
    return keys
