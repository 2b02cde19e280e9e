"""Imported jobs fire when their sources would, on the days around a change of the clocks."""

import random
from datetime import datetime

import pytest
from celery import Celery
from celery.schedules import crontab

from tests.cron import oracle
from tests.moving_in.imported import from_celery, from_crontab, ticks_of

# Lord Howe moves its clocks by half an hour, and Santiago at midnight.
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"]
SCHEDULES = 60
DAY_S = 86_400


def draw(rng, low, high, names=None, *, likely=(), oversteps=False):
    """A field in the syntax that cron and Celery share. It often allows one of `likely`."""
    if rng.random() < 0.3:
        return oracle.star(low, high)

    def term():
        first, last = sorted(rng.randint(low, high) for _ in range(2))
        step = rng.randint(1, (high - low) * (2 if oversteps else 1))
        a, b = (names[n][:3] if names and rng.random() < 0.5 else n for n in (first, last))
        text, values = rng.choice(
            [
                (f"{a}", [first]),
                (f"{a}-{b}", range(first, last + 1)),
                (f"{first}-{last}/{step}", range(first, last + 1, step)),
                (f"*/{step}", range(low, high + 1, step)),
            ]
        )
        return oracle.Drawn(text, set(values))

    terms = [term() for _ in range(rng.choice([1, 1, 2]))]
    if likely and rng.random() < 0.7:
        terms.append(oracle.exactly(rng.choice(likely)))
    return oracle.union(terms)


def draw_crons(rng, zone, change, *, is_cron):
    walls = [oracle.wall_time(zone, change + offset) for offset in (-60, 0)]
    crons = []
    for _ in range(SCHEDULES):
        hours = [hour for wall in walls for hour in (wall.hour, (wall.hour - 1) % 24)]
        # Only cron has 7 for Sunday.
        weekday = draw(rng, 0, 6 + is_cron, None if is_cron else oracle.WEEKDAYS, likely=[0, 6])
        weekday.values = {day % 7 for day in weekday.values}
        crons.append(
            oracle.Cron(
                None,
                draw(rng, 0, 59, oversteps=is_cron),
                draw(rng, 0, 23, likely=hours, oversteps=is_cron),
                draw(rng, 1, 31, likely=[wall.day for wall in walls]),
                oracle.union(
                    [oracle.exactly(walls[1].month), draw(rng, 1, 12, ["", *oracle.MONTHS])]
                ),
                weekday,
            )
        )
    return crons


@pytest.mark.parametrize("zone", ZONES)
def test_a_crontabs_jobs_fire_as_an_independent_reading_of_cron_does(zone):
    rng, compared = random.Random(zone), 0
    for change in oracle.transitions(zone, 2027):
        start, end = change - DAY_S, change + DAY_S
        readings = [(at, oracle.wall_time(zone, at)) for at in range(start, end + 1, 60)]
        crons = draw_crons(rng, zone, change, is_cron=True)
        text = "".join(f"{cron.text} /job{n}\n" for n, cron in enumerate(crons))
        imported = from_crontab(text, zone=zone)
        jobs = imported.jobs
        assert imported.err.count("not imported") == imported.err.count("never") < SCHEDULES / 10
        for number, cron in enumerate(crons):
            job, expected = jobs.get(f"shop-job{number}"), cron.ticks(readings)
            assert (ticks_of(job, start, end) if job else []) == expected, cron.text
            compared += bool(expected)
    assert compared > SCHEDULES


def beats_ticks(fields, app, start, end):
    """Asks Celery how long to sleep, as beat does after each time that it fires."""
    now, ticks = datetime.fromtimestamp(start - 1, app.timezone), []
    given = crontab(**fields, app=app, nowfun=lambda: now)
    while True:
        tick = round(now.timestamp() + given.remaining_estimate(now).total_seconds())
        if tick > end:
            return ticks
        ticks.append(tick)
        now = datetime.fromtimestamp(tick, app.timezone)


@pytest.mark.parametrize("zone", ZONES)
def test_beats_jobs_fire_as_celerys_own_crontab_does(zone):
    rng, compared = random.Random(zone), 0
    for change in oracle.transitions(zone, 2027):
        start, end = change - DAY_S // 2, change + DAY_S
        jump = oracle.wall_time(zone, change) - oracle.wall_time(zone, change - 1)
        moved_s = round(jump.total_seconds()) - 1
        names = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
        crons = draw_crons(rng, zone, change, is_cron=False)
        all_fields = [dict(zip(names, cron.text.split(), strict=True)) for cron in crons]
        app = Celery(set_as_current=False)
        app.conf.timezone = zone
        app.conf.beat_schedule = {
            str(n): {"task": "t", "schedule": crontab(**fields)}
            for n, fields in enumerate(all_fields)
        }
        imported = from_celery(app)
        assert imported.code == 0, imported.err
        for job, fields, cron in zip(imported.jobs.values(), all_fields, crons, strict=True):
            ours, beats = ticks_of(job, start, end), beats_ticks(fields, app, start, end)
            compared += bool(beats)
            extra, missing = set(ours) - set(beats), set(beats) - set(ours)
            # The two differences are those that the manual and the imported file name.
            if moved_s < 0 and len(cron.hour.values) == 24:
                assert not missing, fields
                assert all(change <= tick < change - moved_s for tick in extra), fields
            elif moved_s > 0:
                assert all(change <= tick < change + moved_s for tick in extra | missing), fields
                assert not missing or change in ours or len(cron.hour.values) == 24, fields
            else:
                assert ours == beats, fields
    assert compared > SCHEDULES / 2
