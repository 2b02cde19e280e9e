"""A cron expression fires when brute force says, and each spelling that is advised for it works."""

import ast
import re
from datetime import UTC, date, datetime, timedelta

from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.cron.ambiguity import ambiguity_of
from dueline_server.domain.cron.parser import LAST, Pattern, parse_expression
from dueline_server.domain.errors import Invalid
from tests.cron import oracle
from tests.fuzz.support import assert_readable, chosen, plain_cron_values, text_of

US = 1_000_000
ZONES = ("UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago")
STARTS = [date(2027, 3, 27), date(2027, 10, 30), date(2028, 2, 28), date(9999, 12, 1)]
DAYS_SEARCHED = 70
_ADVISED = re.compile(r"; write ('[^']*')|, write ('[^']*')")

SEEDS = [
    b"\0\0" + expression.encode()
    for expression in [
        "*/15 8-18/2 * * mon-fri",
        "0 30 2 L,15W jan-jun |5#3,friL",
        "0 9 1-7 * tue",
        "0 0 12 ? * 2",
        "* * * * * */10",
        "@every 1h30m",
        "@every 6M",
        "@weekly",
        "0 0 30 2 *",
        "cron(0 12 ? * 2-6 2027)",
        "CRON_TZ=Europe/Berlin '0 3 * * *'",
        "rate(5 minutes)",
    ]
]
WORDS = [*"*?,-/#LW+|\u0663", " *", "sun", "dec", "31", "59", "@every ", "@daily", "TZ=UTC "]


def check(data):
    zone, start, text = chosen(ZONES, data), chosen(STARTS, data, 1), text_of(data[2:])
    try:
        schedule = parse_schedule(text, zone)
    except Invalid as refusal:
        assert_readable(refusal)
        if "another scheduler's form" in str(refusal):
            assert [parse_expression(spelling) for spelling in advised(str(refusal))]
        return False
    assert schedule.describe()
    rule = parse_expression(text)
    if schedule.ambiguity and isinstance(rule, Pattern):
        own, *others = advised(schedule.ambiguity)
        assert others and ambiguity_of(own, parse_expression(own)) is None
        assert parse_schedule(own, zone).describe() == schedule.describe()

    midnight = int(datetime(*start.timetuple()[:3], tzinfo=UTC).timestamp())
    tick = schedule.next_after((midnight - 1) * US)
    if tick is not None:
        assert tick >= midnight * US and schedule.next_after(tick - 1) == tick
    if isinstance(rule, Pattern):
        check_plain_fields(text.split(), rule)
        if zone == "UTC" and (days := days_to_first_match(rule, start)) is not None:
            time = rule.hours[0] * 3_600 + rule.minutes[0] * 60 + rule.seconds[0]
            assert tick == (midnight + days * 86_400 + time) * US
    return True


def advised(message):
    return [ast.literal_eval(first or second) for first, second in _ADVISED.findall(message)]


def check_plain_fields(words, rule):
    fields = [(rule.minutes, 0, 59), (rule.hours, 0, 23), (rule.days, 1, 31), (rule.months, 1, 12)]
    for word, (values, low, high) in zip(words[-5:-1], fields, strict=False):
        assert plain_cron_values(word, low, high) in (None, values)


def days_to_first_match(rule, start):
    """None if no date matches soon."""
    by_day = {"last" if day == LAST else day for day in rule.days}
    by_day |= {("near", day) for day in rule.nearest_workdays}
    by_weekday = {(day, "last" if n == LAST else n) for day, n in rule.nth_weekdays}
    by_weekday |= set(rule.weekdays)
    for days in range(min(DAYS_SEARCHED, (date.max - start).days)):
        day = start + timedelta(days)
        hits = map(set.intersection, oracle.meanings(day), (by_day, by_weekday))
        if day.month in rule.months and (any if rule.either_day else all)(hits):
            return days
    return None
