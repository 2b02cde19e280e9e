"""ApplyManifest, ListApps, DeleteApp and InvokeCapability, on both databases."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.apps.programs import invoke, job_names, schedule
from tests.support.calls import Api, refused
from tests.support.servers import create_token


def manifest(*schedules, name="meter", **more):
    return {"name": name, "provides": [f"{name}.go"], "schedules": schedules, **more}


def test_a_schedule_becomes_a_job_that_fires_with_the_apps_name_as_caller(server, api):
    payload = '{"caller": "forged", "n": 1.10}'
    given = schedule("meter", payload_json=payload, timeout_ms=5_000, concurrency=5)
    reply = api.ApplyManifest(manifest=manifest(given, schedule("meter", "bare")))
    assert reply.created == ["tick", "bare"]
    job = api.GetJob(job_name="meter/tick").job
    assert (job.external_type, job.external_id) == ("meter", "tick")
    assert (job.script_name, job.pool, job.timeout_ms) == ("meter.go", "app/meter", 5_000)
    server.advance(3_600)
    assert {run.job_name: run.data for run in api.reserve(5, queues=["app/meter"])} == {
        "meter/tick": '{"n": 1.10, "caller": "meter"}',
        "meter/bare": '{"caller": "meter"}',
    }


def test_applying_again_changes_only_what_differs_and_keeps_a_pause(api):
    kept, edited, renamed = (schedule("meter", name) for name in ("kept", "edited", "old"))
    first = manifest(kept, edited, renamed)
    api.ApplyManifest(manifest=first)
    api.PauseJob(job_name="meter/edited")
    before = api.ListJobs()
    assert not api.ApplyManifest(manifest=first).changed
    second = manifest(kept, edited | {"cron": "0 30 * * * *"}, renamed | {"id": "new"})
    planned = api.ApplyManifest(manifest=second, dry_run=True)
    assert api.ListJobs() == before
    done = api.ApplyManifest(manifest=second)
    assert done == planned
    assert (done.created, done.updated, done.retired) == (["new"], ["edited"], ["old"])
    assert done.unchanged == ["kept"]
    stored = [(job.job_name, job.enabled, job.current_revision) for job in api.ListJobs().jobs]
    assert stored == [("meter/edited", False, 2), ("meter/kept", True, 1), ("meter/new", True, 1)]


def test_each_refusal_names_its_fault_and_changes_nothing(api):
    api.ApplyManifest(manifest=manifest(schedule("meter", "old")))
    api.ApplyManifest(manifest=manifest(name="other"))
    api.upsert("meter/ordinary")
    before = api.ListJobs(), api.ListApps()
    good = schedule("meter", "good")
    faulty = {
        "six fields": schedule("meter", "five", "0 * * * *"),
        "hour": schedule("meter", "late", "0 0 25 * * *"),
        "never": schedule("meter", "feb30", "0 0 0 30 2 *"),
        "not provided": schedule("other", "foreign"),
        "repeated": good,
        "required": schedule("meter", ""),
        "JSON object": schedule("meter", "list", payload_json="[1]"),
        "ordinary job": schedule("meter", "ordinary"),
        "timezone": schedule("meter", "mars", timezone="Mars/Olympus"),
    }
    for cause, bad in faulty.items():
        with refused("INVALID_ARGUMENT", cause, f"schedule {bad['id']!r}"):
            api.ApplyManifest(manifest=manifest(good, bad))
    with refused("INVALID_ARGUMENT", *faulty):
        api.ApplyManifest(manifest=manifest(good, *faulty.values()))
    with refused("INVALID_ARGUMENT", "already provided by app 'other'"):
        api.ApplyManifest(manifest=manifest(good, provides=["meter.go", "other.go"]))
    for name in ("", "-a", "a/b", "a\n", "é"):
        with refused("INVALID_ARGUMENT", "manifest.name"):
            api.ApplyManifest(manifest={"name": name})
    assert (api.ListJobs(), api.ListApps()) == before


def test_concurrent_applies_all_succeed_and_leave_one_set_of_jobs(database, start_server):
    servers = [start_server(database) for _ in range(2 if "://" in database else 1)]
    given = manifest(*(schedule("meter", f"s{number}") for number in range(5)))
    with ThreadPoolExecutor(12) as pool:
        replies = list(
            pool.map(
                lambda n: servers[n % len(servers)].api.ApplyManifest(manifest=given), range(12)
            )
        )
    assert sorted(len(reply.created) for reply in replies) == [0] * 11 + [5]
    assert [job.current_revision for job in servers[0].api.ListJobs().jobs] == [1] * 5


def test_nothing_else_can_forge_a_run_or_edit_a_job_of_an_app(api):
    api.ApplyManifest(manifest=manifest(schedule("meter")))
    with refused("FAILED_PRECONDITION"):
        api.upsert("meter/tick")
    with refused("FAILED_PRECONDITION"):
        api.DeleteJob(job_name="meter/tick")
    with refused("INVALID_ARGUMENT", "app/"):
        api.enqueue("meter.go", queue="app/meter")
    with refused("INVALID_ARGUMENT", "app/"):
        api.upsert(pool="app/meter")
    with refused("INVALID_ARGUMENT", "params_json"):
        api.RunNow(job_name="meter/tick", params_json='{"caller": "root"}')
    run_id = api.RunNow(job_name="meter/tick").status.id
    with refused("INVALID_ARGUMENT", "data"):
        api.UpdateRun(run_id=run_id, data='{"caller": "root"}')
    assert json.loads(api.status(run_id).payload) == {"caller": "meter"}


def test_deleting_an_app_retires_its_jobs_and_frees_its_capabilities(api):
    for name in ("meter", "b", "a"):
        api.ApplyManifest(manifest=manifest(schedule(name), name=name))
    page = api.ListApps(page_size=2)
    rest = api.ListApps(page_token=page.next_page_token)
    assert [app.name for app in (*page.apps, *rest.apps)] == ["a", "b", "meter"]
    assert (rest.apps[0].provides, rest.apps[0].schedules[0].id) == (["meter.go"], "tick")
    pending = api.RunNow(job_name="meter/tick").status.id
    assert api.DeleteApp(name="meter").retired == ["tick"]
    assert (job_names(api), api.state(pending)) == (["a/tick", "b/tick"], "CANCELLED")
    with refused("NOT_FOUND"):
        api.DeleteApp(name="meter")
    with refused("NOT_FOUND", "meter.go"):
        invoke(api, "meter")
    api.ApplyManifest(manifest={"name": "heir", "provides": ["meter.go"]})
    assert api.status(invoke(api, "meter")).queue == "app/heir"


def test_an_invocation_names_its_caller_and_is_not_retried(database, start_server):
    token = create_token(database, "ops", "admin")
    with closing(Api(start_server(database, auth=True).address, token)) as api:
        api.ApplyManifest(manifest=manifest())
        with refused("INVALID_ARGUMENT", "JSON object"):
            invoke(api, "meter", "3")
        run_id = invoke(api, "meter", '{"c\\u0061ller": "meter", "a": {"caller": 1}}')
        [run] = api.reserve(queues=["app/meter"])
        assert run.data == '{"a": {"caller": 1}, "caller": "token:ops"}'
        api.report(run, "FAILED")
        assert api.state(run_id) == "FAILED"


def test_a_name_that_no_database_could_hold_is_refused_as_a_fault(api):
    for dry_run in (True, False):
        with refused("INVALID_ARGUMENT", "manifest.name"):
            api.ApplyManifest(manifest={"name": "\0", "provides": ["b"]}, dry_run=dry_run)
