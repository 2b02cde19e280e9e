"""A finished run can be repeated, whole or from one of its steps."""

import re

from dueline import NewRun, Step, Worker, task
from tests.cli.command import Cli
from tests.sdk.statuses import WAIT_S
from tests.support.calls import refused
from tests.workflows.moves import finish, store, take
from tests.workflows.test_undo import asleep_after_a_charge, undo


def test_a_repeat_has_the_options_but_not_the_timing(api, server):
    options = {"priority": 3, "tenant_id": 7, "unique_key": "k", "timeout_ms": 9_000}
    run_id = api.enqueue(data="[1]", delay_ms=60_000, start_within_ms=5, **options)
    with refused("FAILED_PRECONDITION", "only a finished run"):
        api.RepeatRun(run_id=run_id)
    api.CancelRun(run_id=run_id)

    new = api.status(Cli(server.address)("runs", "repeat", run_id).strip())
    assert {name: getattr(new, name) for name in options} == options
    assert (new.repeat_of, new.payload, new.start_within_ms) == (run_id, "[1]", 0)
    with refused("ALREADY_EXISTS", "unique_key"):
        api.RepeatRun(run_id=run_id)
    assert take(api).id == new.id


def test_a_repeat_of_a_tick_stands_for_that_tick(api, server):
    api.upsert(cron_expr="@hourly")
    server.advance(3_600)
    api.report(first := take(api))
    server.advance(600)
    api.RepeatRun(run_id=first.id)
    assert first.HasField("scheduled_for") and take(api).scheduled_for == first.scheduled_for


def test_an_unknown_or_undone_step_is_refused_and_nothing_is_stored(api):
    run_id = asleep_after_a_charge(api)
    api.CancelRun(run_id=run_id)
    undo(api, run := take(api), "charge")
    api.report(run, "SUSPENDED")
    with refused("INVALID_ARGUMENT", "from_step", "no step 'ship'"):
        api.RepeatRun(run_id=run_id, from_step="ship")
    with refused("FAILED_PRECONDITION", "'charge' comes before it and has been undone"):
        api.RepeatRun(run_id=run_id, from_step="wait")
    assert len(api.all_runs()) == 1
    assert api.RepeatRun(run_id=run_id, from_step="charge").status.step_count == 0


def test_the_dashboard_repeats_from_a_step(site, web):
    api = site.api
    run_id = api.enqueue()
    run = take(api)
    for name in ("price", "bill"):
        store(api, run, name)
    assert "Repeat from here" not in web.page(f"/runs/{run_id}").words
    api.report(run)
    assert web.page(f"/runs/{run_id}").words.count("Repeat from here") == 2
    web.post("/runs/repeat", run_id=run_id, from_step="bill", from_item="")
    assert (take(api).step_count, finish(api)) == (1, 0)


def test_the_dashboards_button_makes_one_run_however_often_it_is_posted(site, web):
    api = site.api
    run_id = api.enqueue()
    store(api, run := take(api), "bill")
    api.report(run)
    [new_id] = re.findall(r'name="new_run_id" value="([^"]+)"', web.page(f"/runs/{run_id}").body)
    for _ in range(2):
        web.post("/runs/repeat", run_id=run_id, new_run_id=new_id, from_step="bill", from_item="")
    assert {each.id for each in api.all_runs()} == {run_id, new_id}
    with refused("ALREADY_EXISTS", "id of another run"):
        api.RepeatRun(run_id=run_id, id=run_id)


def test_a_handler_goes_on_from_the_step_with_new_keys(live_server, client, start):
    ran = []

    def note(ctx, name):
        ran.append((name, ctx.step_key))
        ctx.enqueue("mail", {"about": name}, queue="unserved")
        return name

    @task(name="render")
    def render(ctx):
        return len(ran)

    @task(name="invoice")
    def invoice(ctx):
        ctx.step("price", note, ctx, "price")
        ctx.enqueue("mail", {"about": "before"}, queue="unserved")
        pages = ctx.wait_for_children("render", [NewRun("render")])
        for line in "ab":
            ctx.step(Step("bill", item=line), note, ctx, line)
        ctx.enqueue("receipt", queue="unserved")
        return pages

    start(Worker(live_server.address, tasks=[render, invoice], grace=0))
    first = client.enqueue(invoice.bind())
    assert first.result(WAIT_S) == [1]
    second = client.repeat_run(first.id, from_step="bill", from_item="b")
    assert client.wait_for_run(second.id, WAIT_S).run_info[-1].info == "[1]"
    assert [name for name, _ in ran] == ["price", "a", "b", "b"] and len(set(ran)) == 4
    added = live_server.api.all_runs(parent_run_id=second.id)
    assert [(run.job_type, run.payload) for run in added] == [
        ("mail", '{"about":"b"}'),
        ("receipt", "{}"),
    ]


def test_a_repeat_keeps_its_tags_and_hears_the_events_that_its_copied_waits_left(
    live_server, client, start
):
    @task
    def payments(ctx):
        return [ctx.wait_for_event(name, timeout=0) for name in ("paid", "checked", "paid")]

    first = live_server.api.enqueue("payments", tags={"order": "42"})
    for name, data in (("paid", 1), ("checked", 2), ("paid", 3)):
        client.publish(name, data)
    start(Worker(live_server.address, tasks=[payments], grace=0))
    assert client.wait_for_run(first, WAIT_S).run_info[-1].info == "[1,2,3]"
    second = client.repeat_run(first, from_step="checked")
    assert client.wait_for_run(second.id, WAIT_S).run_info[-1].info == "[1,2,3]"
    assert len(live_server.api.all_runs(tags={"order": "42"})) == 2
