"""When a cron expression fires in a time zone.

Matching wall times are found with no thought of zones, then turned into instants. If neither the
minute nor the hour starts with `*`, a time that the clocks skip fires once at the end of the gap,
and one they repeat fires the first time. Other jobs follow real time.
"""

from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product
from threading import Lock

from croniter import CroniterBadDateError, croniter

from dueline_server.domain.cron_grammar import LAST, Interval, Pattern, read_expression
from dueline_server.domain.cron_words import describe
from dueline_server.domain.errors import Invalid
from dueline_server.domain.zones import DAY_SECONDS, Zone, find_zone

# The published limit: room to list every value of every field.
_MAX_EXPRESSION_CHARACTERS = 1_000
# Enough for 10,000 jobs that all differ, at a few kilobytes a schedule.
_CACHED_SCHEDULES = 16_384
_CACHED_ANSWERS = 32_768
# Every kind of year (leap or not, starting on each weekday) comes round within 40.
_SEARCH_YEARS = 41
_SEARCH_SECONDS = _SEARCH_YEARS * 366 * DAY_SECONDS
# Dates and weekdays repeat exactly every 400 years.
_CALENDAR_CYCLE_DAYS = 146_097

_US_PER_SECOND = 1_000_000
_LAST_INSTANT = int(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp())
# From here on, every zone follows one yearly rule.
_ZONES_SETTLED = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp())


class Schedule:
    """An expression in a zone, made by `parse_schedule`. Safe to share between threads."""

    def __init__(self, expression: str, zone: Zone) -> None:
        self.expression = expression
        self.timezone = zone.name
        self._rule = rule = read_expression(expression)
        self._ticks = _Multiples(rule) if isinstance(rule, Interval) else _Matches(rule, zone)

    def __repr__(self) -> str:
        return f"Schedule({self.expression!r}, {self.timezone!r})"

    def next_after(self, instant_us: int) -> int | None:
        """The first tick strictly after an instant, or None if none is left before year 10000."""
        return _next_tick_us(self._ticks, instant_us // _US_PER_SECOND)

    def describe(self) -> str:
        return describe(self._rule, self.timezone)


def parse_schedule(cron_expr: str, timezone: str) -> Schedule:
    """One shared object per expression and zone. Raises Invalid for either argument."""
    if len(cron_expr) > _MAX_EXPRESSION_CHARACTERS:
        raise Invalid(
            "cron_expr",
            f"is {len(cron_expr):,} characters long; the limit is {_MAX_EXPRESSION_CHARACTERS:,}",
        )
    return _shared_schedule(" ".join(cron_expr.split()), find_zone(timezone))


_shared_schedule = lru_cache(maxsize=_CACHED_SCHEDULES)(Schedule)


@lru_cache(maxsize=_CACHED_ANSWERS)
def _next_tick_us(ticks: "_Multiples | _Matches", instant: int) -> int | None:
    tick = ticks.after(instant)
    return None if tick is None or tick > _LAST_INSTANT else tick * _US_PER_SECOND


class _Multiples:
    """The ticks of `@every`."""

    def __init__(self, interval: Interval) -> None:
        if interval.seconds > _LAST_INSTANT:
            raise Invalid("cron_expr", "can never fire: the interval ends after the year 9999")
        self._seconds = interval.seconds

    def after(self, instant: int) -> int:
        return (instant // self._seconds + 1) * self._seconds


class _Matches:
    """The ticks of a pattern, by the daylight-saving rule."""

    def __init__(self, pattern: Pattern, zone: Zone) -> None:
        self._fixed_time = pattern.fixed_time
        self._zone = zone
        self._wall_times = _WallTimes(pattern)
        if not pattern.fixed_time and self.after(_ZONES_SETTLED) is None:
            raise Invalid(
                "cron_expr",
                f"can never fire: on the days it names, the clocks in {zone.name} skip that hour",
            )

    def after(self, instant: int) -> int | None:
        change = self._zone.change_near(instant)
        wall = change.wall_at(instant)
        if change.repeats(wall):
            if instant < change.at:
                if (match := self._wall_times.after(wall)) < change.end:
                    return match - change.before
                wall = change.start - 1
            if not self._fixed_time and (match := self._wall_times.after(wall)) < change.end:
                return match - change.after
            wall = change.end - 1
        return self._first_showing_after(wall)

    def _first_showing_after(self, wall: int) -> int | None:
        horizon = max(wall, _ZONES_SETTLED) + _SEARCH_SECONDS
        while wall < horizon:
            match = self._wall_times.after(wall)
            change = self._zone.change_near(match)
            if not change.skips(match):
                return change.first_instant(match)
            if self._fixed_time:
                return change.at
            wall = change.end - 1
        return None


class _WallTimes:
    """The wall times that match a pattern. Only the dates need croniter, which is the slow part."""

    def __init__(self, pattern: Pattern) -> None:
        self._hours, self._minutes, self._seconds = pattern.hours, pattern.minutes, pattern.seconds
        self._earliest = self._time_from(0)
        self._latest = self._hours[-1] * 3600 + self._minutes[-1] * 60 + self._seconds[-1]
        self._searches = []
        for days, weekdays in _day_fields(pattern):
            with suppress(CroniterBadDateError):
                self._searches.append(_DateSearch(days, _listed(pattern.months), weekdays))
        if not self._searches:
            raise Invalid(
                "cron_expr",
                "can never fire: no date matches its day of month, month and day of week",
            )

    def after(self, wall: int) -> int:
        today, time = divmod(wall + 1, DAY_SECONDS)
        day = self._day_from(today if time <= self._latest else today + 1)
        return day * DAY_SECONDS + (self._time_from(time) if day == today else self._earliest)

    def _day_from(self, day: int) -> int:
        # Searching within one cycle keeps croniter clear of the ends of datetime's range.
        within = day % _CALENDAR_CYCLE_DAYS
        return day - within + min(search.first_from(within) for search in self._searches)

    def _time_from(self, time: int) -> int:
        """The first matching second of the day at or after one that is not past the latest."""
        for hour in self._hours[bisect_left(self._hours, time // 3600) :]:
            in_hour = time - hour * 3600
            for minute in self._minutes[bisect_left(self._minutes, in_hour // 60) :]:
                for second in self._seconds[bisect_left(self._seconds, in_hour - minute * 60) :]:
                    return hour * 3600 + minute * 60 + second
        raise ValueError(f"no time of day matches from second {time} on")


class _DateSearch:
    """One croniter and its last answer, in days since the epoch.

    Making one raises CroniterBadDateError if no date ever matches.
    """

    def __init__(self, days: str, months: str, weekdays: str) -> None:
        self._lock = Lock()
        self._midnights = croniter(
            f"0 0 {days} {months} {weekdays}",
            start_time=0,
            day_or=False,
            max_years_between_matches=_SEARCH_YEARS,
        )
        self._search(0)

    def first_from(self, day: int) -> int:
        with self._lock:
            if not self._asked <= day <= self._found:
                self._search(day)
            return self._found

    def _search(self, day: int) -> None:
        midnight = self._midnights.get_next(float, day * DAY_SECONDS - 1)
        self._asked, self._found = day, int(midnight) // DAY_SECONDS


def _day_fields(pattern: Pattern) -> Iterable[tuple[str, str]]:
    """Pairs of day fields, both to match, that together cover the pattern's days.

    croniter takes a W day only alone, and loses plain weekdays listed beside # or L ones.
    """
    days = [_listed(pattern.days), *(f"{day}w" for day in pattern.nearest_workdays)]
    nth = (f"l{day}" if n == LAST else f"{day}#{n}" for day, n in pattern.nth_weekdays)
    weekdays = [_listed(pattern.weekdays), ",".join(nth)]
    pairs = (
        [*product(days, ["*"]), *product(["*"], weekdays)]
        if pattern.either_day
        else product(days, weekdays)
    )
    return filter(all, pairs)


def _listed(values: Iterable[int]) -> str:
    return ",".join("l" if value == LAST else str(value) for value in values)
