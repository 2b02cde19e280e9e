"""Expressions copied from other schedulers are refused, with what to write."""

import re

import pytest

from dueline_server.domain.cron import parse_schedule
from dueline_server.domain.errors import Invalid
from tests.cron.instants import ticks
from tests.support.calls import refused

NOW = "2027-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("expression", "here", "other"),
    [
        ("0 0 15 ? * 2-6", "0 0 15 ? * TUE-SAT", "0 0 15 ? * MON-FRI"),
        ("0 0 15 ? * 6#3", "0 0 15 ? * SAT#3", "0 0 15 ? * FRI#3"),
        ("0 0 15 ? * 1,6L", "0 0 15 ? * MON,SATL", "0 0 15 ? * SUN,FRIL"),
        ("0 15 ? * 2/2", "0 15 ? * TUE,THU,SAT", "0 15 ? * MON/2"),
        ("0 0 8 1-7 * SAT", "0 0 8 1-7 * |SAT", "0 0 8 1-7 * +SAT"),
        ("0 0 8 13 * 1,5", "0 0 8 13 * |MON,FRI", "0 0 8 13 * +1,5"),
        ("0 0 8 1-31 * SAT", "0 0 8 1-31 * |SAT", "0 0 8 1-31 * +SAT"),
        ("0 9 1-7 * tue", "0 9 1-7 * |TUE", "0 9 1-7 * +tue"),
        ("0 9 2-8,16-22 * 3", "0 9 2-8,16-22 * |WED", "0 9 2-8,16-22 * +3"),
        ("* * * * * */5", "* * * * * SUN,FRI", "*/5 * * * * *"),
        ("*/5 * * * * 0", "*/5 * * * * SUN", "0 */5 * * * *"),
    ],
)
def test_what_has_two_readings_keeps_one_and_has_a_spelling_of_each(expression, here, other):
    assert re.findall("write '(.*?)'", parse_schedule(expression, "UTC").ambiguity) == [here, other]
    assert ticks(expression, "UTC", NOW, 20) == ticks(here, "UTC", NOW, 20)
    assert ticks(expression, "UTC", NOW, 20) != ticks(other, "UTC", NOW, 20)
    assert not any(parse_schedule(spelling, "UTC").ambiguity for spelling in (here, other))


def test_a_sign_before_the_weekday_says_whether_both_day_fields_must_match():
    def days(expression):
        return [tick[5:10] for tick in ticks(expression, "UTC", NOW, 3)]

    assert days("0 9 2-8 * +wed") == ["01-06", "02-03", "03-03"]
    assert days("0 9 */10 * |wed") == ["01-01", "01-06", "01-11"]
    for misplaced in "0 9 +2 * wed", "0 9 2 * mon,+wed", "0 9 2 * +|wed", "0 9 2 * +":
        with pytest.raises(Invalid, match="goes once, before the days of week"):
            parse_schedule(misplaced, "UTC")


@pytest.mark.parametrize(
    "expression",
    [
        *("0 0 15 ? * MON-FRI", "0 0 15 ? * 1-7", "0 0 15 ? * */2", "0 0 15 ? * MON#2"),
        *("0 0 15 ? * 0", "0 15 * * 1-5", "0 0 15 * * 1-5", "0 0 15 1 * ?", "0 9 5 * mon"),
        *("* * * * * *", "*/5 * * * * *", "*/10 * * * * 1-5", "0 0 9 * * 0", "@daily", "@every 5m"),
    ],
)
def test_what_means_the_same_everywhere_has_one_reading(expression):
    assert parse_schedule(expression, "UTC").ambiguity is None


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("cron(0/15 * * * ? *)", "write '0/15 * * * *'"),
        ("cron(0 18 ? * 2-6 *)", "write '0 18 * * MON-FRI'"),
        ("0 7 ? * MON-FRI *", "write '0 7 * * MON-FRI'"),
        ("0 15 10 ? * 6L 2027-2030", "write '0 15 10 * * FRIL'; there is no year field"),
        ("0 0 12 * * ? *", "write '0 0 12 * * *'"),
        ("rate(15 minutes)", "write '@every 15m'"),
        ("Rate(1 day)", "write '@every 1d'"),
        ("CRON_TZ=Etc/UTC */20 * * * *", "write '*/20 * * * *', and set timezone to 'Etc/UTC'"),
        ("TZ=asia/tokyo @daily", "write '@daily', and set timezone to 'Asia/Tokyo'"),
        ("16 14 * * * America/Detroit", "'16 14 * * *', and set timezone to 'America/Detroit'"),
        ("* * * * * */10", "write '*/10 * * * * *'"),
        ('"0 3 * * *"', "write '0 3 * * *'"),
    ],
)
def test_a_refusal_says_what_to_write(expression, advice):
    with pytest.raises(Invalid, match=re.escape(advice)) as refusal:
        parse_schedule(expression, "UTC")
    suggested = re.search("write '(.*?)'", str(refusal.value))[1]
    assert parse_schedule(suggested, "UTC").ambiguity is None


@pytest.mark.parametrize("expression", ["cron(0 18 ? * 0 *)", "rate(0 days)", "0 0 9 * * 8"])
def test_nothing_is_suggested_for_what_is_wrong_everywhere(expression):
    with pytest.raises(Invalid) as refusal:
        parse_schedule(expression, "UTC")
    assert "write '" not in str(refusal.value)


def test_a_manifest_is_told_its_six_fields(live_server):
    for cron, six in [
        ("30 3 * * *", "0 30 3 * * *"),
        ("@daily", "0 0 0 * * *"),
        ("0 7 ? * 2-6 *", "0 0 7 * * MON-FRI"),
    ]:
        schedule = {"id": "a", "cron": cron, "capability": "go"}
        with refused("INVALID_ARGUMENT", f"write {six!r}"):
            live_server.api.ApplyManifest(
                manifest={"name": "app", "provides": ["go"], "schedules": [schedule]}
            )


@pytest.mark.parametrize("cron", ["0 0 15 ? * 2-6", "0 0 9 1-7 * tue", "* * * * * */5"])
def test_what_has_two_readings_is_refused_however_it_is_saved(live_server, cron):
    api, job = live_server.api, {"job_name": "job", "script_name": "work", "cron_expr": cron}
    schedule = {"id": "a", "cron": cron, "capability": "go"}
    manifest = {"name": "app", "provides": ["go"], "schedules": [schedule]}
    advice = parse_schedule(cron, "UTC").ambiguity
    with refused("INVALID_ARGUMENT", f"job.cron_expr: {advice}"):
        api.UpsertJob(job=job)
    for dry_run in True, False:
        with refused("INVALID_ARGUMENT", f"jobs[0].cron_expr: {advice}"):
            api.SyncJobs(owner="shop", jobs=[job], dry_run=dry_run)
        with refused("INVALID_ARGUMENT", f"manifest.schedules[0].cron: {advice}"):
            api.ApplyManifest(manifest=manifest, dry_run=dry_run)
    assert not api.ListJobs().jobs
