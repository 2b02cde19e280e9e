"""What an importer prints can be synced, and fires when its source does."""

import tomllib
from datetime import UTC, datetime

from celery.schedules import ParseException, crontab

from dueline_cli.importers import report
from dueline_cli.importers.celery_schedules import schedule_keys
from dueline_cli.importers.crontab import read_crontab
from dueline_cli.importers.entries import NotCarried
from dueline_cli.job_file.defaults import with_defaults
from dueline_cli.job_file.reading import job_faults
from dueline_cli.output import FileError
from dueline_server.domain.cron.parser import parse_expression
from tests.fuzz import job_files
from tests.fuzz.support import as_standard_input, chosen, plain_cron_values, text_of

NOW = datetime(2027, 3, 26, tzinfo=UTC)
SOURCES = ("user's crontab", "system crontab", "celery")

SEEDS = [
    b"\0# tidy\nMAILTO=ops\n*/90 3 1-7 * mon cd /a && flock -n /l.lock ./tidy.sh >/dev/null\n",
    b"\0CRON_TZ='Asia/Tokyo'\nRANDOM_DELAY=5\n@daily -n mail a%b\\%c\n0 0 * * 7 sh -c 'a b'\n",
    b"\0@reboot a\nexport A=b\n5/2 * * * * b\n",
    b"\0",
    b'\1SHELL=/bin/bash\nA="$B"\n17 1-5/2 * jan * root run-parts /etc/cron.hourly\n',
    b"\2*/15 8-18/2,23 1-7 * mon-wed",
    b"\2* * * 1,4,7 *",
]
WORDS = [
    *("\n* * * * * ", "\n@hourly ", "\nMAILTO=", "\nCRON_TZ=", "\nSHELL=", "\nRANDOM_DELAY="),
    *("%", "\\%", "flock -w 0 ", "python manage.py ", "sh -c ", "sun", "dec", "\u2028", "\xa0"),
]


def check(data):
    source = chosen(SOURCES, data)
    if source == "celery":
        return check_celery_schedule(text_of(data[1:]).split())
    return check_crontab(data[1:], is_system=source == "system crontab")


def check_crontab(data, *, is_system):
    try:
        with as_standard_input(data):
            source = read_crontab("-", "shop", "Europe/Berlin", is_system)
    except FileError as refusal:
        assert refusal.faults
        return False
    text = report.job_file(source, "shop", int(NOW.timestamp()) * 1_000_000)
    assert not job_faults(job_files.read(text.encode()))

    document = tomllib.loads(text)
    defaults, tables = document.get("defaults", {}), document.get("jobs", {})
    carried = [entry for entry in source.entries if not entry.fault]
    written = {name: with_defaults(table, defaults) for name, table in tables.items()}
    assert written == {entry.name: entry.table for entry in carried}
    for entry in carried:
        if not entry.table["cron"].startswith("@"):
            minute, hour, *_ = entry.text.removeprefix("-").split()
            rule = parse_expression(entry.table["cron"])
            assert plain_cron_values(minute, 0, 59) == rule.minutes
            assert plain_cron_values(hour, 0, 23) == rule.hours
    return bool(carried)


def check_celery_schedule(fields):
    names = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
    try:
        given = crontab(**dict(zip(names, fields, strict=True)))
    except (ValueError, ParseException):
        return False
    try:
        rule = parse_expression(schedule_keys(given, False, "UTC", NOW)["cron"])
    except NotCarried:
        return False
    ours = rule.minutes, rule.hours, rule.days, rule.months, rule.weekdays
    assert list(map(set, ours)) == [getattr(given, name) for name in names]
    assert not rule.either_day
    return True
