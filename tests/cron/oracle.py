"""The cron dialect by brute force, sharing nothing with croniter or the server.

A field is drawn at random as its text together with what that text means. Ticks are found by
watching a zone's clock minute by minute, so only the conversion from UTC is taken on trust.
"""

import calendar
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

ZONE_NAMES = files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august"]
MONTHS += ["september", "october", "november", "december"]
WEEKDAYS = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
MINUTE = timedelta(minutes=1)


@dataclass
class Drawn:
    text: str
    values: set


def exactly(*values):
    return Drawn(",".join(map(str, values)), set(values))


def star(low, high):
    return Drawn("*", set(range(low, high + 1)))


def union(terms):
    return Drawn(",".join(t.text for t in terms), set().union(*(t.values for t in terms)))


def spell(rng, value, names):
    if value not in names or rng.random() < 0.5:
        return str(value)
    return rng.choice([str.lower, str.upper, str.title])(names[value][: rng.choice([3, 9])])


def draw_term(rng, low, high, names=None):
    names = names or {}
    ring = list(range(low, high + 1))
    first, last, step = rng.choice(ring), rng.choice(ring), rng.randint(1, len(ring) // 2 + 1)
    a, b = spell(rng, first, names), spell(rng, last, names)
    onward = ring[ring.index(first) :] + ring
    span = onward[: onward.index(last) + 1]
    text, values = rng.choice(
        [
            (a, [first]),
            (a, [first]),
            (f"{a}-{b}", span),
            (f"{a}-{b}/{step}", span[::step]),
            (f"{a}/{step}", ring[ring.index(first) :: step]),
            (f"*/{step}", ring[::step]),
        ]
    )
    return Drawn(text, set(values))


def draw_field(rng, low, high, names=None, special=None):
    if rng.random() < 0.25:
        return star(low, high)
    return union(
        [
            special(rng) if special and rng.random() < 0.4 else draw_term(rng, low, high, names)
            for _ in range(rng.choice([1, 1, 2, 3]))
        ]
    )


def special_day(rng):
    day = rng.choice([1, 2, 28, 29, 30, 31, rng.randint(1, 31)])
    return rng.choice([Drawn("L", {"last"}), Drawn(f"{day}W", {("near", day)}), exactly(day)])


def special_weekday(rng):
    number, n, first = rng.randint(0, 7), rng.randint(1, 5), rng.randint(0, 7)
    name, weekday = spell(rng, number, dict(enumerate(WEEKDAYS))), number % 7
    return rng.choice(
        [
            Drawn(f"{name}#{n}", {(weekday, n)}),
            Drawn(rng.choice([f"{name}L", f"L{name}"]), {(weekday, "last")}),
            Drawn(f"{first}-7", {day % 7 for day in range(first, 8)}),
        ]
    )


def draw_dates(rng):
    """Day of month, month and day of week."""
    day = draw_field(rng, 1, 31, special=special_day)
    month = draw_field(rng, 1, 12, dict(enumerate(MONTHS, 1)))
    weekday = draw_field(rng, 0, 6, dict(enumerate(WEEKDAYS)), special_weekday)
    for field in day, weekday:
        if field.text == "*" and rng.random() < 0.3:
            field.text = "?"
    weekday.text = rng.choice(["", "", "+", "|"]) + weekday.text
    return day, month if rng.random() < 0.8 else exactly(2), weekday


@cache
def meanings(day):
    """Everything that names this date in the day-of-month field, and in the day-of-week field."""
    length = calendar.monthrange(day.year, day.month)[1]
    workdays = [n for n in range(1, length + 1) if day.replace(day=n).weekday() < 5]
    by_day = {day.day, "last"} if day.day == length else {day.day}
    for wanted in range(max(day.day - 2, 1), 32 if day.day > 25 else day.day + 3):
        if min((abs(n - min(wanted, length)), n) for n in workdays)[1] == day.day:
            by_day.add(("near", wanted))
    weekday = day.isoweekday() % 7
    by_weekday = {weekday, (weekday, (day.day + 6) // 7)}
    if day.day + 7 > length:
        by_weekday.add((weekday, "last"))
    return by_day, by_weekday


@dataclass
class Cron:
    second: Drawn | None
    minute: Drawn
    hour: Drawn
    day: Drawn
    month: Drawn
    weekday: Drawn

    @property
    def text(self):
        return " ".join(field.text for field in vars(self).values() if field)

    def matches_date(self, day: date):
        if day.month not in self.month.values:
            return False
        by_day, by_weekday = meanings(day)
        hits = [by_day & self.day.values, by_weekday & self.weekday.values]
        both = self.day.text[0] in "*?" or self.weekday.text[0] in "*?+"
        if self.weekday.text[0] == "|":
            both = False
        return all(hits) if both else any(hits)

    def matches(self, wall):
        return (
            wall.minute in self.minute.values
            and wall.hour in self.hour.values
            and self.matches_date(wall.date())
        )

    def ticks(self, readings):
        """The ticks, in seconds, among the (instant, wall time) of consecutive minutes."""
        fixed = "*" not in (self.minute.text[0], self.hour.text[0])
        seconds = self.second.values if self.second else {0}
        found, latest = set(), readings[0][1] - MINUTE
        for instant, wall in readings:
            if self.matches(wall) and (wall > latest or not fixed):
                found.update(instant + second for second in seconds)
            while latest < wall:
                latest += MINUTE
                if fixed and latest < wall and self.matches(latest):
                    found.add(instant)
        return sorted(found)


@cache
def zone(name):
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file)


def wall_time(name, instant):
    return datetime.fromtimestamp(instant, zone(name)).replace(tzinfo=None, fold=0)


def transitions(name, year):
    """The first minute after each change of the zone's clocks in a year."""

    def moves(instant, seconds):
        shown = wall_time(name, instant) - wall_time(name, instant - seconds)
        return shown != timedelta(seconds=seconds)

    start = calendar.timegm((year, 1, 1, 0, 0, 0))
    found, span = range(start + 86_400, start + 367 * 86_400, 86_400), 86_400
    for step in 3_600, 60:
        found = [t - back for t in found if moves(t, span) for back in range(0, span, step)]
        span = step
    return [t for t in found if moves(t, span)]
