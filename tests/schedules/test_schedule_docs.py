"""The examples and worked tables of docs/schedules.md are true."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.schedules.history import EVERY_MINUTE, fired, hold, pass_minutes, skipped, states
from tests.schedules.manual import python_examples, run_example, table
from tests.support.calls import refused
from tests.support.clock import at, moment

PAGE = "schedules.md"


@pytest.fixture
def database(client_db):
    """The rules have quick tests on PostgreSQL elsewhere."""
    return client_db


def span(times):
    return " to ".join(dict.fromkeys(times[:1] + times[-1:])) or "none"


def skipped_span(api, job_name):
    return span([time for skip in skipped(api, job_name) for time in skip[1:3]])


@pytest.mark.parametrize("page", [PAGE, "jobs-as-code.md", "alerts.md"])
def test_the_python_examples_run(page, client_db, start_server, monkeypatch):
    monkeypatch.setenv("DUELINE_ADDRESS", start_server(client_db, ticker=False).address)
    examples = python_examples(page)
    assert examples
    for example in examples:
        run_example(example)


def test_the_expressions_fire_or_are_refused_as_shown(api):
    for expression, _, ticks in table(PAGE, "Expression"):
        times = api.PreviewSchedule(cron_expr=expression, count=2).times
        assert list(map(moment, times)) == [at(f"2027-{t}") for t in ticks.split(", ")], expression
    for expression, zone, _ in table(PAGE, "Refused"):
        with refused("INVALID_ARGUMENT", "timezone" if "+" in zone else "cron_expr"):
            api.upsert(cron_expr=expression, timezone=zone)


def test_the_table_of_expressions_with_two_readings(api):
    for expression, _, *spellings in table(PAGE, "Ambiguous"):
        with refused("INVALID_ARGUMENT", *(f"write {each!r}" for each in spellings)):
            api.upsert(cron_expr=expression)
        for spelling in spellings:
            assert api.upsert(cron_expr=spelling).cron_expr == spelling


def test_the_daylight_saving_table(api):
    for expression, after, ticks in table(PAGE, "In Berlin"):
        times = api.PreviewSchedule(
            cron_expr=expression,
            timezone="Europe/Berlin",
            after=datetime.fromisoformat(f"2027-{after}"),
            count=3,
        ).times
        local = [moment(time).astimezone(ZoneInfo("Europe/Berlin")) for time in times]
        assert ", ".join(f"{time:%m-%d %H:%M%z}"[:-2] for time in local) == ticks


def test_the_downtime_table(server, api):
    rows = table(PAGE, "`misfire_policy`")
    server.advance(30)
    for policy, _, _ in rows:
        api.upsert(policy, cron_expr=EVERY_MINUTE, misfire_policy=json.loads(policy))
    server.advance(to="2027-01-01 10:00:30")
    assert [[name, span(fired(api, name)), skipped_span(api, name)] for name, _, _ in rows] == rows


def test_the_overlap_table(server, api):
    rows = table(PAGE, "`overlap_policy`")
    for policy, *_ in rows:
        api.upsert(policy, cron_expr=EVERY_MINUTE, overlap_policy=f"OVERLAP_POLICY_{policy}")
    pass_minutes(server, 1)
    first = {run.job_name: run for run in hold(api, len(rows))}
    pass_minutes(server, 3)

    for policy, _, *shown in rows:
        fate = "is told to stop" if api.heartbeat(first[policy]).cancel_requested else "goes on"
        waiting, cancelled = (
            span([tick for tick, state in states(api, policy) if state == wanted])
            for wanted in ("PENDING", "CANCELLED")
        )
        assert [fate, waiting, cancelled, skipped_span(api, policy)] == shown
