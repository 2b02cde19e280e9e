import random

import pytest

from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.errors import Invalid
from tests.cron.oracle import Cron, draw_dates, draw_field

MIDNIGHT = "At 00:00, "


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 15 * * *", "At 15:00"),
        ("15 10 2 * * *", "At 02:10:15"),
        ("*/20 * * * * *", "Every 20 seconds"),
        ("0/5 * * * *", "Every 5 minutes"),
        ("*/35 * * * *", "At 0 and 35 minutes past the hour"),
        ("1 * * * *", "At 1 minute past the hour"),
        ("0 */2 * * *", "Every 2 hours"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00"),
        ("*/5 */6 * * *", "Every 5 minutes, in the hours 00, 06, 12 and 18"),
        ("* 9,17 * * *", "Every minute, from 09:00 to 09:59 and from 17:00 to 17:59"),
        ("*/15 22-2 * * fri-mon", "Every 15 minutes, from 22:00 to 02:59, Friday through Monday"),
        ("5-5 9 * * 1-1", "At 09:05, only on Monday"),
        ("0 0 * * 6-7", MIDNIGHT + "only on Saturday and Sunday"),
        ("0 0 1 nov-feb *", MIDNIGHT + "on day 1 of the month, November through February"),
        ("0 0 L * ?", MIDNIGHT + "on the last day of the month"),
        ("0 0 15W * *", MIDNIGHT + "on the weekday nearest day 15 of the month"),
        ("0 0 * * 5#3", MIDNIGHT + "on the third Friday of the month"),
        ("0 0 * * L5", MIDNIGHT + "on the last Friday of the month"),
        ("0 0 13 * 5", MIDNIGHT + "on day 13 of the month, and also on Friday"),
        ("0 0 */20 * 5", MIDNIGHT + "on day 1 and 21 of the month, but only on Friday"),
        ("0 0 13 * +5", MIDNIGHT + "on day 13 of the month, but only on Friday"),
        ("0 0 */20 * |5", MIDNIGHT + "on day 1 and 21 of the month, and also on Friday"),
        ("0 0 1-31 * 5", "At 00:00"),
        ("@hourly", "Every hour"),
        ("@weekly", MIDNIGHT + "only on Sunday"),
    ],
)
def test_patterns(expression, words):
    assert parse_schedule(expression, "europe/berlin").describe() == f"{words} (Europe/Berlin)"


def test_a_nearest_weekday_that_some_months_lack():
    assert "the weekday nearest its last day" in parse_schedule("0 0 31W * *", "").describe()


def test_intervals():
    counted = "counted from 1970-01-01 00:00 UTC"
    assert parse_schedule("@every 60m", "").describe() == f"Every hour, {counted}"
    assert parse_schedule("@every 1h30m", "Japan").describe() == (
        f"Every 1 hour and 30 minutes, {counted}, whatever the clocks in Japan show"
    )


def test_no_cron_syntax_leaks_into_the_words():
    rng = random.Random(4)
    for _ in range(100):
        cron = Cron(*(draw_field(rng, 0, high) for high in (59, 59, 23)), *draw_dates(rng))
        try:
            words = parse_schedule(cron.text, "").describe()
        except Invalid as refusal:
            assert "never fire" in str(refusal)
        else:
            assert not set(words) & set("*/#-?{}+|"), (cron.text, words)
