import asyncio
import inspect
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import dueline
from dueline import (
    AbortedError,
    AppManifest,
    AppScheduleManifest,
    AsyncClient,
    Client,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    Job,
    JobBuilder,
    JobState,
    MisfirePolicy,
    NotFoundError,
    Outcome,
    RetryPolicy,
)
from dueline.v1 import job_pb2, service_pb2, status_pb2, worker_pb2
from tests.support.clock import at


def test_both_clients_have_a_method_for_every_unary_rpc():
    for rpc in service_pb2.DESCRIPTOR.services_by_name["SchedulerService"].methods:
        if rpc.name != "Subscribe":
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", rpc.name).lower()
            blocking, awaited = getattr(Client, name), getattr(AsyncClient, name)
            assert inspect.signature(blocking) == inspect.signature(awaited)
            assert blocking.__doc__


def test_importing_the_package_loads_no_grpc_and_every_name_resolves():
    check = "import sys, dueline.pytest_plugin; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert [getattr(dueline, name) for name in dueline.__all__]


def test_a_job_goes_through_its_life(client_db, start_server, clock):
    server = start_server(client_db, clock=clock, ticker=False)
    with Client(server.address) as client:
        hourly = JobBuilder("work", "hourly").cron("0 * * * *")
        assert client.upsert_job(hourly, expected_revision=0).changed
        with pytest.raises(AbortedError):
            client.upsert_job(hourly, expected_revision=0)
        assert client.upsert_job(hourly.concurrency(5)).changed
        assert [each.revision for each in client.list_revisions("hourly")] == [2, 1]

        server.advance(3_600)
        assert [claim.job_name for claim in client.claim_due("me").claims] == ["hourly"]
        client.pause_job("hourly")
        assert not client.upsert_job(hourly).job.enabled
        server.advance(3_600)
        assert client.resume_job("hourly").enabled
        [skip] = client.list_skips("hourly")
        assert skip.reason == job_pb2.SKIP_REASON_PAUSED

        assert len(client.backfill("hourly", at("2027-01-01 00:30"), at("2027-01-01 02:30"))) == 1
        assert client.run_now("hourly", {"n": 1}).payload == '{"n":1}'
        preview = client.preview_schedule("@daily", after=clock.now, count=1)
        assert preview.times[0].ToDatetime(UTC) == at("2027-01-02")
        assert client.delete_job("hourly").job_name == "hourly"
        with pytest.raises(NotFoundError, match="hourly"):
            client.get_job("hourly")


def test_every_builder_step_reaches_the_server_and_comes_back(client):
    start = at("2100-01-01")
    built = (
        JobBuilder("work", "full")
        .cron("0 3 * * *", timezone="Europe/Berlin")
        .between(start, start + timedelta(days=9))
        .params(n=1)
        .actor({"user": 2})
        .pool("pool")
        .region("eu")
        .placement({"gpu": "yes"})
        .concurrency(3)
        .overlap_policy("replace")
        .timeout_ms(4)
        .retry_policy(RetryPolicy(5, 6, 7.0, 0.5, 8, 9))
        .misfire_policy(MisfirePolicy(True, 10, 11))
        .parent_limits(max_children=12, max_depth=0)
        .priority(-13)
        .weight(14)
        .tenant_id(0)
        .jitter_ms(15)
        .disabled()
        .build()
    )
    client.upsert_job(built)
    stored = Job.from_proto(client.get_job("full"))
    for name in ("created_at", "updated_at", "partition_hash"):
        setattr(built, name, getattr(stored, name))
    assert stored == built
    assert not client.upsert_job(Job.from_json(stored.to_json())).changed


def test_lists_go_through_every_page_in_both_clients(client, live_server):
    for number in range(5):
        client.upsert_job(JobBuilder("work", f"job{number}").manual())
    names = [job.job_name for job in client.list_jobs(schedule_kind="manual", page_size=2)]
    assert names == [f"job{number}" for number in range(5)]

    async def list_again():
        async with AsyncClient(live_server.address) as twin:
            with pytest.raises(NotFoundError):
                await twin.get_job("none")
            return [job.job_name async for job in twin.list_jobs(page_size=2)]

    assert asyncio.run(list_again()) == names


def test_a_run_can_be_steered(client):
    run = client.enqueue("work", delay_ms=3_600_000)
    with pytest.raises(DeadlineExceededError, match="still pending"):
        run.wait(timeout=0.01)
    assert client.explain(run_id=run.id)[0].code == status_pb2.REASON_CODE_NOT_DUE
    updated = client.update_run(run.id, run_at=datetime.now(UTC), priority=2, data=b"\0")
    assert (updated.priority, updated.binary_payload) == (2, b"\0")
    with pytest.raises(FailedPreconditionError):
        client.retry_run(run.id)
    client.cancel_run(run.id)
    assert client.wait_for_run(run.id).state == JobState.JOB_STATE_CANCELLED
    assert client.retry_run(run.id).state == JobState.JOB_STATE_PENDING
    assert client.cancel_runs(job_type="work") == 1
    assert client.retry_runs(state="cancelled", dry_run=True) == 1
    assert [status.id for status in client.list_runs(state="cancelled")] == [run.id]
    with pytest.raises(InvalidArgumentError, match=r"state.*pending, running"):
        client.list_runs(state="dead")


def test_queue_limits_are_set_and_lifted(client):
    assert client.update_queue("q", paused=True, rate_limit=(5, 1_000)).rate_limit.runs == 5
    client.update_queue("q", rate_limit=0)
    [queue] = client.list_queues()
    assert (queue.name, queue.paused, queue.HasField("rate_limit")) == ("q", True, False)


def test_an_app_is_applied_invoked_and_deleted(client):
    manifest = AppManifest("app", ["do"], [AppScheduleManifest("s", "0 0 0 1 1 *", "do")])
    assert client.apply_manifest(manifest).created == ["s"]
    assert [app.name for app in client.list_apps()] == ["app"]
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    assert client.invoke_capability("do", {"n": 1}, traceparent=trace).queue == "app/app"
    assert "a" * 32 in client.reserve_run(worker_pb2.Worker(queues=["app/app"]))[0].traceparent
    assert client.delete_app("app") == ["s"]


def test_the_raw_worker_calls_finish_a_run(client):
    run = client.enqueue("work")
    [payload] = client.reserve_run(wait_ms=10_000)
    lease = {"run_id": payload.id, "lease_token": payload.lease_token}
    assert client.heartbeat([worker_pb2.Lease(**lease)])[0].held
    result = worker_pb2.RunResult(**lease, outcome=Outcome.OUTCOME_SUCCEEDED)
    assert client.report_result([result])[0].accepted
    assert run.wait().state == JobState.JOB_STATE_SUCCEEDED
