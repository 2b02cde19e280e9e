"""Events through the Python SDK, its test helper, the command and the dashboard."""

import json
from datetime import timedelta

import pytest

from dueline import Arrival, Client, InvalidArgumentError, Job, SignalTimeout, task
from dueline._command.checking import Check
from dueline.testing import call_handler
from tests.cli.command import Cli
from tests.support.web import Web
from tests.workflows.moves import take, wait


@task
def collect(ctx, order: int, currency: str = "EUR"):
    got = [ctx.wait_for_any("first", signals=["cancel"], events=[("paid", order)], timeout=60)]
    try:
        while True:
            got.append(ctx.wait_for_event("paid", key=order, timeout=timedelta(days=1)))
    except SignalTimeout as timeout:
        return repr([*got, timeout.name])


def test_a_handler_is_tried_offline_with_events():
    events = [("paid", 7, 1), ("paid", 8, 2), ("paid", "7", 3)]
    trial = call_handler(collect, {"order": 7, "other": 1}, events=events, from_event=True)
    assert trial.result == repr([Arrival("paid", 1, "7"), 3, "paid"])
    assert trial.waited == timedelta(days=1)
    trial = call_handler(collect, {"order": 7}, events=events, signals={"cancel": None})
    assert trial.result == repr([Arrival("cancel", None), 1, 3, "paid"])


@pytest.mark.parametrize(
    "awaited", [{"signals": "cancel"}, {"events": ["ab"]}, {"events": [("a", None)]}]
)
def test_a_wait_that_could_be_misread_fails_its_run(awaited):
    trial = call_handler(lambda ctx: ctx.wait_for_any("first", **awaited, timeout=1))
    assert trial.outcome == "failed_permanently"


def test_a_tasks_job_leaves_arguments_to_the_event_and_has_no_limit(sqlite_site):
    with Client(sqlite_site.address) as client:
        stored = client.upsert_job(collect.job("a").on_event("placed").params(currency="GBP")).job
        assert not client.upsert_job(Job.from_json(Job.from_proto(stored).to_json())).changed
        direct = client.upsert_job(Job("b", "work", on_event="other")).job
        limited = client.upsert_job(collect.job("c").concurrency(1).on_event("other")).job
        assert (stored.concurrency, direct.concurrency, limited.concurrency) == (0, 0, 1)
        [run_id] = client.publish("placed", {"order": 7}, key=7).run_ids
        assert json.loads(client.get_run(run_id).payload) == {"order": 7, "currency": "GBP"}
        assert [event.ticks[0].run_id for event in client.list_events(key=7)] == [run_id]
        with pytest.raises(InvalidArgumentError, match="key: must be text"):
            client.publish("placed", key=7.0)


def test_a_check_knows_what_an_event_brings_and_what_its_task_ignores(sqlite_site):
    api, check = sqlite_site.api, Check([collect], ())
    check.add_job(api.upsert("fits", "collect", on_event="placed"))
    [run_id] = api.PublishEvent(name="placed", data_json='{"order": 7, "other": 1}').run_ids
    check.add_run(api.status(run_id))
    check.add_job(api.upsert("unfit", "collect", on_event="placed", params_json='{"other": 1}'))
    assert [(each.runs, each.example_job_name) for each in check.findings().misfits] == [
        (0, "unfit")
    ]


def test_the_command_defines_listening_jobs_and_publishes(sqlite_site, tmp_path):
    cli, file = Cli(sqlite_site.address), tmp_path / "jobs.toml"
    cli("jobs", "upsert", "mail", "--script", "work", "--cron", "@daily")
    cli("jobs", "update", "mail", "--on-event", "placed")
    assert sqlite_site.api.GetJob(job_name="mail").job.concurrency == 0
    file.write_text(
        'owner = "shop"\n[jobs.ship]\nscript = "work"\non-event = "placed"\nconcurrency = 1'
    )
    cli("jobs", "sync", file)
    exported = cli("jobs", "export", "--owner", "shop")
    assert 'on-event = "placed"' in exported and "concurrency = 1" in exported
    assert "overlap" not in exported
    cli("jobs", "pause", "ship")

    printed = cli("events", "publish", "placed", '{"order": 7}', "--key", 7)
    assert "started 1 run" in printed and "ship: skipped" in printed
    assert "started no run" in cli("events", "publish", "unheard")
    assert "mail, ship (skipped)" in cli("events", "--key", 7)
    assert "not valid JSON" in cli.refusal("events", "publish", "placed", "{")


def test_the_dashboard_lists_what_each_event_started_and_woke(sqlite_site):
    api, web = sqlite_site.api, Web(sqlite_site.running.http_url)
    api.upsert("mail", "mail", on_event="placed")
    api.upsert("ship", on_event="placed", enabled=False)
    woken = api.enqueue()
    [started] = api.PublishEvent(name="placed", key="<b>7", data_json='"<i>"').run_ids
    wait(api, take(api), "EVENT", events=[{"name": "placed", "key": "<b>7"}], delay_ms=1)

    page = web.get("/events")
    assert f"/runs/{started}" in page.body and f"/runs/{woken}" in page.body
    assert "ship skipped while paused" in page.words and "<b>7" in page.words
    assert "No event matches" in web.get("/events?name=paid").words
    assert "At each event placed" in web.get("/job?name=ship").words
    assert web.get(f"/runs/{woken}").status == 200
