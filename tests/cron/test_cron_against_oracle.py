"""Seeded random expressions, compared with brute force."""

import random
import re
from bisect import bisect_right
from datetime import date, timedelta

import pytest

from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.cron.ambiguity import ambiguity_of
from dueline_server.domain.cron.parser import parse_expression
from dueline_server.domain.errors import Invalid
from tests.cron import oracle
from tests.cron.instants import to_us
from tests.cron.oracle import Cron, draw_dates, draw_field, exactly, star

US = 1_000_000
AWKWARD_YEARS = [
    ("America/New_York", 2026),
    ("Europe/Berlin", 2027),
    ("Europe/Berlin", 9990),
    ("Europe/Dublin", 2027),  # winter is the exception
    ("Australia/Lord_Howe", 2026),  # half an hour
    ("Antarctica/Troll", 2026),  # two hours
    ("Pacific/Chatham", 2026),  # at a quarter to the hour
    ("America/Santiago", 2026),  # midnight is skipped
    ("America/Havana", 2025),  # midnight is repeated
    ("America/Sao_Paulo", 2018),
    ("America/St_Johns", 2006),  # at 00:01, back into the day before
    ("Africa/Casablanca", 2024),
    ("America/Nuuk", 2024),
    ("America/Ciudad_Juarez", 2022),
    ("Asia/Kathmandu", 1985),  # a quarter of an hour
    ("Pacific/Apia", 2011),  # 30 December is skipped
    ("Pacific/Kwajalein", 1969),  # 23 hours are repeated
]


def draw_near(rng, walls):
    """An expression that is likely to name one of these wall times."""
    wall = rng.choice(walls) + timedelta(minutes=rng.choice([0, 0, -1, 1, rng.randint(-70, 70)]))
    dates = rng.choice(
        [(star(1, 31), star(1, 12), star(0, 6))] * 4
        + [(exactly(wall.day), exactly(wall.month), star(0, 6)), draw_dates(rng)]
    )
    return Cron(
        rng.choice([None, None, exactly(0, 59), draw_field(rng, 0, 59)]),
        rng.choice([exactly(wall.minute), draw_field(rng, 0, 59)]),
        rng.choice([exactly(wall.hour), draw_field(rng, 0, 23)]),
        *dates,
    )


def compare_near_transition(rng, zone, at, expressions):
    """Returns how many next times were compared."""
    end = at + 27 * 3600
    readings = [(t, oracle.wall_time(zone, t)) for t in range(at - 27 * 3600, end, 60)]
    edges = [oracle.wall_time(zone, at - 60) + oracle.MINUTE, oracle.wall_time(zone, at)]
    compared = 0
    for _ in range(expressions):
        cron = draw_near(rng, edges)
        expected = cron.ticks(readings)
        try:
            schedule = parse_schedule(cron.text, zone)
        except Invalid as refusal:
            assert "never fire" in str(refusal) and not expected, (cron.text, zone)
            continue
        middle = bisect_right(expected, at)
        starts = [at - 1, at, at + 1, *expected[max(middle - 4, 0) : middle + 4]]
        starts += [at + rng.randint(-span, span) for span in (1800, 3600, 7200, 90_000) * 2]
        for start in starts:
            found = schedule.next_after(start * US + rng.choice([0, 1, US - 1]))
            later = expected[bisect_right(expected, start) :][:1]
            assert found == later[0] * US if later else found >= end * US, (cron.text, zone, start)
        compared += len(starts)
    return compared


def compare_dates(rng, expressions):
    """Returns how many next times were compared."""
    compared = 0
    for _ in range(expressions):
        cron = Cron(None, exactly(30), exactly(12), *draw_dates(rng))
        start = date(rng.choice([1967, 2027, 2095]), 1, 1) + timedelta(rng.randrange(730))
        days = (start + timedelta(n) for n in range(41 * 366))
        expected = [day for _, day in zip(range(20), filter(cron.matches_date, days), strict=False)]
        if not expected:
            with pytest.raises(Invalid, match="never fire"):
                parse_schedule(cron.text, "UTC")
            continue
        schedule, instant = parse_schedule(cron.text, "UTC"), to_us(f"{start}T00:00Z")
        for day in expected:
            instant = schedule.next_after(instant)
            assert instant == to_us(f"{day}T12:30Z"), (cron.text, start, day)
        compared += len(expected)
    return compared


@pytest.mark.parametrize(("zone", "year"), AWKWARD_YEARS)
def test_awkward_transitions(zone, year):
    rng = random.Random(f"{zone} {year}")
    found = oracle.transitions(zone, year)
    assert sum(compare_near_transition(rng, zone, at, 10) for at in found) > 100


def test_transitions_in_random_zones():
    rng, compared = random.Random(1), 0
    for zone in rng.sample(oracle.ZONE_NAMES, 35):
        for at in oracle.transitions(zone, rng.randint(1975, 2060)):
            compared += compare_near_transition(rng, zone, at, 3)
    assert compared > 300


def test_every_form_of_the_day_fields():
    assert compare_dates(random.Random(2), 120) > 2_000


def test_the_spellings_of_an_ambiguous_expression_differ_and_have_one_reading_each():
    rng, found = random.Random(3), 0
    for _ in range(300):
        seconds = rng.choice([None, exactly(0), star(0, 59)])
        cron = Cron(seconds, exactly(5), exactly(12), *draw_dates(rng))
        if not (ambiguity := ambiguity_of(cron.text, rule := parse_expression(cron.text))):
            continue
        found += 1
        spellings = re.findall("write '(.*?)'", ambiguity)
        own, *others = rules = [parse_expression(spelling) for spelling in spellings]
        assert own == rule and others and rule not in others, ambiguity
        assert not any(map(ambiguity_of, spellings, rules)), ambiguity
    assert found > 20
