"""When a cron expression fires in a time zone.

croniter finds the matching wall times and knows nothing of zones; `Schedule` turns them into
instants. If neither the minute nor the hour starts with `*`, a time that the clocks skip fires
once at the end of the gap, and one they repeat fires the first time. Other jobs follow real time.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product
from threading import Lock

from croniter import CroniterBadDateError, croniter

from dueline_server.domain.cron_grammar import LAST, Interval, Pattern, read_expression
from dueline_server.domain.cron_words import describe
from dueline_server.domain.errors import Invalid
from dueline_server.domain.zones import Zone, find_zone

# The published limit: room to list every value of every field.
_MAX_EXPRESSION_CHARACTERS = 1_000
# Enough for 10,000 jobs that all differ, at a few kilobytes a schedule.
_CACHED_SCHEDULES = 16_384
_CACHED_ANSWERS = 32_768
# Every kind of year (leap or not, starting on each weekday) comes round within 40.
_SEARCH_YEARS = 41
_SEARCH_SECONDS = _SEARCH_YEARS * 366 * 86_400
# Dates and weekdays repeat exactly every 400 years.
_CALENDAR_CYCLE_SECONDS = 146_097 * 86_400

_US_PER_SECOND = 1_000_000
_LAST_INSTANT = int(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp())
# From here on, every zone follows one yearly rule.
_ZONES_SETTLED = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp())


class Schedule:
    """An expression in a zone, made by `parse_schedule`. Safe to share between threads."""

    def __init__(self, expression: str, zone: Zone) -> None:
        self.expression = expression
        self.timezone = zone.name
        self.field_count = 0 if expression.startswith("@") else len(expression.split())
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
        wall = instant + self._zone.offset_at(instant)
        change = self._zone.change_near(wall)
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
    """The wall times that match a pattern: the earliest from several simpler searches."""

    def __init__(self, pattern: Pattern) -> None:
        clock = " ".join(map(_listed, (pattern.seconds, pattern.minutes, pattern.hours)))
        self._searches = []
        for days, weekdays in _day_fields(pattern):
            try:
                search = _Search(f"{clock} {days} {_listed(pattern.months)} {weekdays}")
            except CroniterBadDateError:
                continue
            self._searches.append(search)
        if not self._searches:
            raise Invalid(
                "cron_expr",
                "can never fire: no date matches its day of month, month and day of week",
            )

    def after(self, wall: int) -> int:
        # Searching within one cycle keeps croniter clear of the ends of datetime's range.
        within = wall % _CALENDAR_CYCLE_SECONDS
        return wall - within + min(search.after(within) for search in self._searches)


class _Search:
    """One croniter and its last answer. Raises CroniterBadDateError if nothing ever matches."""

    def __init__(self, expression: str) -> None:
        self._lock = Lock()
        self._iterator = croniter(
            expression,
            start_time=0,
            day_or=False,
            second_at_beginning=True,
            max_years_between_matches=_SEARCH_YEARS,
        )
        self._asked, self._found = 0, int(self._iterator.get_next(float))

    def after(self, wall: int) -> int:
        with self._lock:
            if not self._asked <= wall < self._found:
                self._asked, self._found = wall, int(self._iterator.get_next(float, wall))
            return self._found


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
