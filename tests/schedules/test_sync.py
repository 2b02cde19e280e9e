"""SyncJobs makes an owner's jobs exactly those listed, all or nothing."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from dueline_server.domain import job_sync
from dueline_server.engine.commands import cancel, ticks
from tests.schedules.history import EVERY_MINUTE, fired, get_job, skipped, states
from tests.support.calls import Api, refused
from tests.support.servers import create_token


def job(name, **fields):
    return {"job_name": name, "script_name": "work", "cron_expr": EVERY_MINUTE, **fields}


def sync(api, *jobs, owner="shop", **options):
    return api.SyncJobs(owner=owner, jobs=jobs, **options)


def outcome(reply):
    kinds = ("created", "updated", "retired", "unchanged")
    return {kind: list(getattr(reply, kind)) for kind in kinds if getattr(reply, kind)}


def names(api, **filters):
    return [each.job_name for each in api.ListJobs(**filters).jobs]


def test_a_sync_creates_updates_and_retires_only_its_owners_jobs(server, api):
    api.upsert("by hand")
    sync(api, job("theirs"), owner="other")
    sync(api, job("kept"), job("edited"), job("dropped"))
    server.advance(60)
    api.PauseJob(job_name="edited")
    before = api.ListJobs()

    wanted = job("kept"), job("edited", priority=3), job("new")
    planned = sync(api, *wanted, dry_run=True)
    assert api.ListJobs() == before
    assert sync(api, *wanted) == planned
    assert outcome(planned) == {
        "created": ["new"],
        "updated": ["edited"],
        "retired": ["dropped"],
        "unchanged": ["kept"],
    }
    [change] = planned.changes
    assert (change.before.priority, change.after.priority) == (0, 3)

    owned = api.ListJobs(owner="shop").jobs
    shown = [(each.job_name, each.enabled, each.current_revision) for each in owned]
    assert shown == [("edited", False, 2), ("kept", True, 1), ("new", True, 1)]
    assert names(api) == ["by hand", "edited", "kept", "new", "theirs"]
    server.advance(60)
    assert (states(api, "dropped"), fired(api, "new")) == ([("00:01", "CANCELLED")], ["00:02"])
    assert outcome(sync(api, *wanted)) == {"unchanged": ["kept", "edited", "new"]}


def test_a_synced_job_is_the_job_that_an_upsert_makes(api):
    """Jobs that are alike share their checks, which must not make them the same."""
    common = {"retry_policy": {"max_retries": 2}, "alert": {}, "created_at": {"seconds": 5}}
    listed = [
        job("a", **common, params_json='{"n": 1}', tenant_id=0, enabled=False),
        job("b", **common),
        job("c", **common, params_json="[]", tenant_id=7, job_id=str(uuid.uuid4())),
    ]
    sync(api, *listed)
    for each in listed:
        assert not api.UpsertJob(job=each).changed
    assert get_job(api, "c").job_id == listed[2]["job_id"]
    assert [len(api.ListRevisions(job_name=name).revisions) for name in "abc"] == [1, 1, 1]
    api.RunNow(job_name="b"), api.RunNow(job_name="b")
    assert len(api.reserve(5)) == 1


def test_a_job_with_no_owner_is_adopted_and_an_upsert_keeps_the_owner(api):
    made = api.UpsertJob(job=job("job", owner="forged")).job
    assert made.owner == ""
    assert outcome(sync(api, job("job"))) == {"updated": ["job"]}
    adopted = get_job(api)
    assert (adopted.owner, adopted.job_id, adopted.current_revision) == ("shop", made.job_id, 1)
    assert api.upsert(cron_expr=EVERY_MINUTE, priority=1).owner == "shop"


def test_any_fault_refuses_the_whole_sync(api):
    held = api.upsert("by hand").job_id
    sync(api, job("old"))
    sync(api, job("theirs"), owner="other")
    schedule = {"id": "s", "cron": "0 * * * * *", "capability": "go"}
    api.ApplyManifest(manifest={"name": "app", "provides": ["go"], "schedules": [schedule]})
    before, twin = api.ListJobs(), str(uuid.uuid4())
    for jobs, code, *fragments in [
        ([job("theirs")], "FAILED_PRECONDITION", "'theirs' belongs to the owner 'other'"),
        ([job("app/s")], "FAILED_PRECONDITION", "manifest of app 'app'"),
        ([job("a", job_id=held)], "ALREADY_EXISTS", "job 'a'", "job_id"),
        ([job("a", job_id=twin), job("b", job_id=twin)], "ALREADY_EXISTS", "job 'b'"),
        ([job("good")], "INVALID_ARGUMENT", "jobs[1].job_name: is repeated"),
        (
            [job("a", cron_expr="x"), job("b", params_json="{", job_id="1")],
            *("INVALID_ARGUMENT", "jobs[1].cron_expr", "(job 'a')"),
            *("jobs[2].params_json", "jobs[2].job_id"),
        ),
        ([job(f"j{n}") for n in range(10_000)], "INVALID_ARGUMENT", "the limit is 10,000"),
    ]:
        for dry_run in (True, False):
            with refused(code, *fragments):
                sync(api, job("good"), *jobs, dry_run=dry_run)
    with refused("INVALID_ARGUMENT", "owner: is required"):
        sync(api, job("good"), owner=" ")
    with refused("INVALID_ARGUMENT", "allow_empty"):
        sync(api)
    assert api.ListJobs() == before
    assert outcome(sync(api, allow_empty=True)) == {"retired": ["old"]}


def test_a_confined_token_syncs_only_what_is_in_its_reach(database, start_server):
    server = start_server(database, auth=True)

    def holder(name, **confinement):
        token = create_token(database, name, "admin", **confinement)
        return Api(server.address, token, server.api.channel)

    root, tenant = holder("root"), holder("tenant", tenant_id=7, queues=["default"])
    sync(root, job("secret"))
    sync(tenant, job("mine"), owner="seven")
    assert get_job(root, "mine").tenant_id == 7
    for owner, listed in [
        ("shop", job("new")),
        ("seven", job("secret")),
        ("seven", job("new", tenant_id=8)),
        ("seven", job("new", pool="other")),
        ("seven", job("new", alert={})),
    ]:
        with refused("PERMISSION_DENIED") as refusal:
            sync(tenant, listed, owner=owner)
        assert "secret" not in refusal.value.details()
    with refused("PERMISSION_DENIED", "alerts"):
        tenant.upsert("mine", alert={})
    assert names(root) == ["mine", "secret"]


def test_replicas_that_sync_at_once_all_succeed_and_leave_one_set(database, start_server):
    apis = [start_server(database).api for _ in range(3 if "://" in database else 1)]

    def all_at_once(lists, **options):
        with ThreadPoolExecutor(len(lists)) as pool:
            calls = [
                pool.submit(sync, apis[n % len(apis)], *jobs, **options)
                for n, jobs in enumerate(lists)
            ]
        return [call.result() for call in calls]

    listed = [job(f"job{n:02}") for n in range(40)]
    replies = all_at_once([listed[:: (-1) ** n] for n in range(9)])
    assert sorted(len(reply.created) for reply in replies) == [0] * 8 + [40]
    assert [each.current_revision for each in apis[0].ListJobs().jobs] == [1] * 40

    # Lists that share no name still leave one of them, never a mixture.
    all_at_once(
        [[job(f"v{version}-{n}") for n in range(5)] for version in range(9)], allow_empty=True
    )
    left = names(apis[0])
    assert len(left) == 5 and len({name[:2] for name in left}) == 1


def test_an_event_job_is_checked_even_if_an_earlier_one_is_like_it(api):
    first = job("first", cron_expr="", on_event="paid")
    for params_json in ("[1]", f'{{"a": "{"x" * 600_000}"}}'):
        with refused("INVALID_ARGUMENT", "jobs[1].params_json"):
            sync(api, first, first | {"job_name": "second", "params_json": params_json})
    assert not names(api)


def test_a_reply_fits_a_default_client(live_server):
    big = [job(f"job{n}", params_json=f'"{"x" * 900_000}"') for n in range(4)]
    # Each is paused and then retired, so that its return draws a warning.
    noisy = [job(f"noisy{n:050}") for n in range(1_000)]
    sync(live_server.api, *big, *[each | {"enabled": False} for each in noisy])
    sync(live_server.api, *big)
    reply = sync(live_server.api, *[each | {"params_json": "1"} for each in big], *noisy)
    assert (len(reply.updated), len(reply.changes)) == (4, 3)
    assert reply.warnings[-1] == f"and {1_001 - len(reply.warnings)} more warnings"


def test_a_sync_that_retires_many_busy_jobs_starts_none_of_their_runs(server, api, monkeypatch):
    """One transaction settles and cancels only so much, and the rest follows."""
    monkeypatch.setattr(ticks, "MAX_JOBS_PER_ROUND", 4)
    monkeypatch.setattr(cancel, "RUNS_PER_BATCH", 40)
    paused = [job(f"paused{n}", enabled=False) for n in range(9)]
    sync(api, *paused, *(job(f"busy{n}") for n in range(9)))
    server.advance(120)

    reply = sync(api, *(each | {"enabled": True} for each in paused))
    assert (len(reply.updated), len(reply.retired), api.reserve(20)) == (9, 9, [])
    server.advance()
    for n in range(9):
        assert states(api, f"busy{n}") == [("00:01", "CANCELLED"), ("00:02", "CANCELLED")]
        assert skipped(api, f"paused{n}") == [("PAUSED", "00:01", "00:02", 2)]


def test_a_renamed_job_may_keep_its_id(api):
    job_id = str(uuid.uuid4())
    sync(api, job("old", job_id=job_id))
    sync(api, job("new", job_id=job_id))
    assert (names(api), get_job(api, "new").job_id) == (["new"], job_id)


def test_a_sync_that_would_read_too_much_is_refused(api, monkeypatch):
    monkeypatch.setattr(job_sync, "_MAX_TOUCHED_BYTES", 1_024)
    sync(api, job("big", params_json=f'"{"x" * 2_000}"'))
    with refused("FAILED_PRECONDITION", "the limit is 1 KiB"):
        sync(api, job("small"))
    assert names(api) == ["big"]
