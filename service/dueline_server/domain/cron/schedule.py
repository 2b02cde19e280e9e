"""A cron expression in a time zone."""

from functools import lru_cache

from dueline_server.domain.cron.ambiguity import ambiguity_of
from dueline_server.domain.cron.description import describe
from dueline_server.domain.cron.dialects import translation_of
from dueline_server.domain.cron.parser import Interval, Pattern, parse_expression
from dueline_server.domain.cron.ticks import LAST_INSTANT, Ticks, ticks_of
from dueline_server.domain.errors import Invalid
from dueline_server.domain.times import SECOND
from dueline_server.domain.zones import Zone, find_zone

# The published limit, which leaves room to list every value of every field.
MAX_EXPRESSION_CHARACTERS = 1_000
# These are enough for 10,000 jobs that all differ, at a few kilobytes a schedule.
_CACHED_SCHEDULES = 16_384
_CACHED_ANSWERS = 32_768


class Schedule:
    """An expression in a zone, made by `parse_schedule`. Safe to share between threads."""

    def __init__(self, expression: str, zone: Zone, anchor: int | None) -> None:
        self.expression = expression
        self.zone = zone
        self.timezone = zone.name
        self._anchor = anchor
        self._rule = _parse_with_advice(expression)
        self._ticks = ticks_of(self._rule, zone, anchor)
        # How to spell each of its readings, if it has more than one.
        self.ambiguity = ambiguity_of(expression, self._rule)

    def __repr__(self) -> str:
        return f"Schedule({self.expression!r}, {self.timezone!r})"

    def next_after(self, instant_us: int) -> int | None:
        """The first tick strictly after an instant, or None if none is left before year 10000."""
        return _next_tick_us(self._ticks, instant_us // SECOND)

    def describe(self) -> str:
        return describe(self._rule, self.zone, self._anchor)


def parse_schedule(cron_expr: str, timezone: str, anchor_us: int | None = None) -> Schedule:
    """One shared object for equal arguments. Raises Invalid for any of them."""
    if len(cron_expr) > MAX_EXPRESSION_CHARACTERS:
        raise Invalid(
            "cron_expr",
            f"is {len(cron_expr):,} characters long; the limit is {MAX_EXPRESSION_CHARACTERS:,}",
        )
    anchor = None if anchor_us is None else anchor_us // SECOND
    return _shared_schedule(" ".join(cron_expr.split()), find_zone(timezone), anchor)


_shared_schedule = lru_cache(maxsize=_CACHED_SCHEDULES)(Schedule)


def _parse_with_advice(expression: str) -> Pattern | Interval:
    try:
        return parse_expression(expression)
    except Invalid:
        if (meant := translation_of(expression)) is None:
            raise
        raise Invalid("cron_expr", f"is in another scheduler's form; {meant.advice()}") from None


@lru_cache(maxsize=_CACHED_ANSWERS)
def _next_tick_us(ticks: Ticks, instant: int) -> int | None:
    tick = ticks.after(instant)
    return None if tick is None or tick > LAST_INSTANT else tick * SECOND
