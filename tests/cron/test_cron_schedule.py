from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dueline_server.domain.cron import parse_schedule
from tests.cron.instants import ticks, to_us
from tests.cron.oracle import ZONE_NAMES

FIRST, LAST = "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"


def test_the_repeated_hour_moves_forward():
    assert ticks("*/30 * * * *", "Europe/Berlin", "2027-10-30T23:59:59Z", 5) == [
        f"2027-10-31T{time}:00Z" for time in ("00:00", "00:30", "01:00", "01:30", "02:00")
    ]


def test_a_lost_day_fires_once_when_it_is_over():
    assert ticks("0 9,15 * * *", "Pacific/Apia", "2011-12-30T00:00:00Z", 3) == [
        "2011-12-30T01:00:00Z",
        "2011-12-30T10:00:00Z",
        "2011-12-30T19:00:00Z",
    ]


def test_an_offset_with_seconds():
    assert ticks("0 0 * * *", "Africa/Monrovia", "1972-01-06T00:00:00Z", 3) == [
        "1972-01-06T00:44:30Z",
        "1972-01-07T00:44:30Z",
        "1972-01-08T00:00:00Z",
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.sampled_from(["* * * * * *", "30 2 * * *", "*/7 1 L * 5#5", "0 0 29 2 */7", "@every 7d"]),
    st.sampled_from(ZONE_NAMES),
    st.integers(to_us(FIRST), to_us(LAST)) | st.sampled_from([to_us(FIRST), to_us(LAST)]),
)
def test_the_next_tick_is_later_and_is_not_passed_over(expression, zone, instant):
    schedule = parse_schedule(expression, zone)
    tick = schedule.next_after(instant)
    if tick is None:
        assert instant > to_us("9959-01-01T00:00:00Z")
    else:
        assert instant < tick <= to_us(LAST)
        assert schedule.next_after(tick - 1) == tick


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Adak"])
@pytest.mark.parametrize("expression", ["* * * * * *", "@every 1s"])
def test_ticks_reach_both_ends_of_time(expression, zone):
    assert ticks(expression, zone, FIRST, 1) == ["0001-01-01T00:00:01Z"]
    assert ticks(expression, zone, "9999-12-31T23:59:58Z", 5) == [LAST]


def test_a_leap_day_on_a_sunday_is_found_forty_years_on():
    assert ticks("0 0 29 2 */7", "UTC", "2060-03-01T00:00:00Z", 2) == [
        "2088-02-29T00:00:00Z",
        "2128-02-29T00:00:00Z",
    ]


def test_every_counts_from_the_epoch_in_any_zone():
    assert ticks("@every 90s", "Asia/Kathmandu", "1969-12-31T23:58:00Z", 3) == [
        "1969-12-31T23:58:30Z",
        "1970-01-01T00:00:00Z",
        "1970-01-01T00:01:30Z",
    ]


def test_a_nearest_weekday_stays_in_its_month():
    assert ticks("0 0 1W 8 *", "UTC", "2026-01-01T00:00:00Z", 1) == ["2026-08-03T00:00:00Z"]
    assert ticks("0 0 31W 2,5 *", "UTC", "2026-01-01T00:00:00Z", 2) == [
        "2026-02-27T00:00:00Z",
        "2026-05-29T00:00:00Z",
    ]


def test_threads_share_a_schedule():
    schedule = parse_schedule("17 0 8 * * *", "UTC")
    starts = range(to_us("2027-01-01T08:00Z"), to_us("2031-01-01T08:00Z"), 86_400_000_000)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(schedule.next_after, starts))
    assert found == [start + 17_000_000 for start in starts]
