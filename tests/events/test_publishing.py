"""Events are stored, listed and pruned, and each is one tick of every job that listens for it."""

import json
from datetime import timedelta

import pytest

from dueline.v1.job_pb2 import SKIP_REASON_PAUSED
from dueline.v1.status_pb2 import REASON_CODE_EVENT
from tests.support.calls import Api, refused
from tests.support.servers import create_token
from tests.workflows.moves import DAY_S, finish, wait


def ticks(event):
    return [(tick.job_name, tick.run_id) for tick in event.ticks]


def test_an_event_that_nobody_listens_for_is_stored_and_starts_nothing(api):
    reply = api.PublishEvent(name="paid", key="7", data_json='{"amount": 1.10}')
    assert not (reply.run_ids or reply.duplicate or reply.skipped_jobs)
    [event] = api.ListEvents().events
    assert (event.event_id, event.name, event.key) == (reply.event_id, "paid", "7")
    assert event.data_json == '{"amount": 1.10}'


def test_bad_input_is_refused_and_nothing_is_stored(api):
    for fields, cause in [
        ({"name": ""}, "name: is required"),
        ({"name": "paid "}, "white space"),
        ({"key": "a\x1fb"}, "key: contains"),
        ({"data_json": "{"}, "data_json: is not valid JSON"),
        ({"data_json": json.dumps("x" * 262_144)}, "256 KiB"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            api.PublishEvent(**{"name": "paid"} | fields)
    assert not api.ListEvents().events
    for fields, cause in [
        ({"cron_expr": "@daily"}, "on_event: cannot be set on a cron job"),
        ({"overlap_policy": "OVERLAP_POLICY_SKIP"}, "overlap_policy"),
        ({"tags": dict.fromkeys("abcdefghijklmno", "1")}, "tags: leave no room"),
        ({"params_json": "[]"}, "params_json: must be an object"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            api.upsert(on_event="paid", **fields)


def test_each_listening_job_gets_one_run_however_often_the_call_is_repeated(api):
    for name in "ba":
        api.upsert(name, on_event="placed")
    api.upsert("other", on_event="paid")
    first, again = (api.PublishEvent(name="placed", key="7", event_id="7") for _ in range(2))
    assert (first.duplicate, again.duplicate, again.run_ids) == (False, True, first.run_ids)
    assert [(run.job_name, run.id) for run in api.all_runs()] == ticks(api.ListEvents().events[0])
    assert [run.id for run in api.all_runs()] == first.run_ids
    assert not api.PublishEvent(name="paid", key="7", event_id="7").duplicate
    assert [run.id for run in api.all_runs(tags={"event": "placed", "key": "7"})] == first.run_ids
    assert REASON_CODE_EVENT in [reason.code for reason in api.Explain(job_name="a").reasons]


@pytest.mark.parametrize(
    ("data", "params", "given"),
    [
        ('{"n": 1.10, "to": "a"}', "{}", '{"n": 1.10, "to": "a"}'),
        ('{"n": 1.10 , "to": {"x": "}"}}', '{ "to" : 1e400 }', '{"n": 1.10,"to" : 1e400}'),
        ("null", '{"to":"b"}', '{"to":"b"}'),
        ("[1]", '{"to":"b"}', '{"data":[1],"to":"b"}'),
    ],
)
def test_a_runs_data_is_the_events_under_the_jobs_params(sqlite_site, data, params, given):
    sqlite_site.api.upsert(on_event="placed", params_json=params)
    sqlite_site.api.PublishEvent(name="placed", data_json=data)
    [run] = sqlite_site.api.reserve()
    assert (run.data, run.from_event) == (given, True)


def test_an_event_job_has_no_limit_unless_it_sets_one_and_never_skips_for_overlap(api):
    assert api.upsert("free", "free", on_event="placed").concurrency == 0
    api.upsert("single", "single", on_event="placed", concurrency=1)
    for _ in range(4):
        api.PublishEvent(name="placed")
    assert finish(api, "free") == 4
    assert finish(api, "single") == 1
    api.upsert("single", "single", on_event="placed")
    assert finish(api, "single") == 3
    assert not api.ListSkips(job_name="single").skips


@pytest.mark.parametrize(
    "limit",
    [{"concurrency_key": "k"}, {"rate_limits": [{"key": "k", "limit": 1, "per_ms": 60_000}]}],
)
def test_the_keys_of_a_job_that_hears_all_tenants_limit_each_apart(api, limit):
    api.upsert(on_event="placed", **limit)
    for tenant_id in (1, 1, 2, None):
        api.PublishEvent(name="placed", tenant_id=tenant_id)
    assert sorted(run.tenant_id for run in api.reserve(9)) == [0, 1, 2]


def test_a_paused_job_records_skips_which_a_backfill_makes_up_once(server, api):
    api.upsert(on_event="placed")
    start = server.clock.now
    api.PublishEvent(name="placed", data_json='{"n":0}')
    api.PauseJob(job_name="job")
    for number in (1, 2):
        server.advance(1)
        reply = api.PublishEvent(name="placed", data_json=f'{{"n":{number}}}')
        assert (reply.run_ids, reply.skipped_jobs) == ([], ["job"])
    server.advance(1)
    api.ResumeJob(job_name="job")
    [skip] = api.ListSkips(job_name="job").skips
    assert (skip.count, skip.reason) == (2, SKIP_REASON_PAUSED)

    span = {"job_name": "job", "start": start, "end": start + timedelta(hours=1)}
    made = api.Backfill(**span).run_ids
    assert [api.status(run_id).payload for run_id in made] == ['{"n":1}', '{"n":2}']
    assert not api.Backfill(**span).run_ids
    first = next(run for run in api.reserve(9) if run.id == made[0])
    missed = wait(api, first, "EVENT", events=[{"name": "placed"}], delay_ms=0)
    assert missed.value_json == '{"n":2}'
    assert ticks(api.ListEvents().events[0]) == [("job", made[1])]


def test_a_job_hears_its_tenant_or_all_and_a_tenant_sees_only_its_own(database, start_server):
    server = start_server(database, auth=True)
    root, tenant, queued = (
        Api(server.address, create_token(database, name, "admin", **scope), server.api.channel)
        for name, scope in {"root": {}, "t": {"tenant_id": 1}, "q": {"queues": ["q"]}}.items()
    )
    for name, fields in {"all": {}, "one": {"tenant_id": 1}, "off": {"enabled": False}}.items():
        root.upsert(name, on_event="placed", **fields)
    root.PublishEvent(name="placed", tenant_id=2)
    assert not tenant.PublishEvent(name="placed").skipped_jobs
    runs = [(run.job_name, run.tenant_id) for run in root.all_runs()]
    assert runs == [("all", 2), ("all", 1), ("one", 1)]
    [event] = tenant.ListEvents().events
    assert [name for name, _ in ticks(event)] == ["all", "one"]
    assert not tenant.ListEvents(tenant_id=2).events
    with refused("PERMISSION_DENIED", "confined to queues"):
        queued.PublishEvent(name="placed")


def test_the_runs_that_an_event_starts_count_towards_its_publishers_quota(database, start_server):
    server = start_server(database, auth=True)
    root, shop = (
        Api(server.address, create_token(database, name, "admin", **quota), server.api.channel)
        for name, quota in {"root": {}, "shop": {"max_pending": 3}}.items()
    )
    for name in "ab":
        root.upsert(name, on_event="placed")
    shop.PublishEvent(name="placed", event_id="1")
    with refused("RESOURCE_EXHAUSTED"):
        shop.PublishEvent(name="placed", event_id="2")
    assert shop.PublishEvent(name="placed", event_id="1").duplicate
    shop.PublishEvent(name="unheard")
    assert finish(root) == 2
    assert len(shop.PublishEvent(name="placed", event_id="2").run_ids) == 2


def test_events_are_filtered_paged_and_pruned(server, api):
    for name, key in [("a", "1"), ("b", "1"), ("a", "10"), ("a", "")]:
        api.PublishEvent(name=name, key=key, event_id=name + key)
        server.advance(DAY_S)

    def ids(**filters):
        return [event.event_id for event in api.ListEvents(**filters).events]

    assert (ids(name="a"), ids(key="1")) == (["a", "a10", "a1"], ["b1", "a1"])
    assert ids(event_id="b1") == ids(name="b", key="1") == ["b1"]
    assert ids(page_token=api.ListEvents(page_size=3).next_page_token) == ["a1"]
    server.advance(4 * DAY_S + 1)
    server.run(server.engine.pruner.run_once())
    assert ids() == ["a", "a10"]
