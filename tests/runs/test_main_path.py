"""A job fires, a worker does it, the result is stored."""

from tests.support.calls import result
from tests.support.clock import at, moment


def test_a_cron_job_fires_and_a_streaming_worker_does_it(server, api):
    job = api.upsert("report", "send", cron_expr="0 3 * * *", params_json='{"region": "us"}')
    assert moment(job.next_run_at) == at("2027-01-01 03:00")
    stream = api.subscribe(worker_id="w1")

    server.advance(to="2027-01-01 03:00")
    [run] = stream.take()
    assert (run.job_type, run.job_name, run.data) == ("send", "report", '{"region": "us"}')
    assert moment(run.scheduled_for) == at("2027-01-01 03:00")
    assert api.state(run.id) == "RUNNING"

    stream.send(results=[result(run, info='{"sent": 3}')])
    assert stream.take(1, "acks")[0].accepted
    [ended] = api.status(run.id).run_info
    assert (ended.success, ended.info, ended.worker_id) == (True, '{"sent": 3}', "w1")
    job = api.GetJob(job_name="report").job
    assert moment(job.last_success_at) == at("2027-01-01 03:00")
    assert moment(job.next_run_at) == at("2027-01-02 03:00")


def test_a_failed_try_is_retried_with_its_checkpoint(server, api):
    run_id = api.enqueue(retry_policy={"max_retries": 1, "backoff_randomization": 0})
    [first] = api.reserve()
    assert api.heartbeat(first, checkpoint=b"\0half").held
    assert api.report(first, "FAILED", info="boom").accepted

    server.advance(19)
    assert api.reserve() == []
    server.advance(1)
    [second] = api.reserve()
    assert (second.id, second.attempts, second.checkpoint) == (run_id, 1, b"\0half")
    api.report(second, "FAILED")
    assert (api.state(run_id), api.outcomes(run_id)) == ("FAILED", ["FAILED", "FAILED"])


def test_everything_is_still_there_after_a_restart(server):
    server.api.upsert(cron_expr="@hourly")
    running, pending = server.api.enqueue(), server.api.enqueue(data="later")
    [held] = server.api.reserve()

    server.restart()
    api = server.api
    assert api.GetJob(job_name="job").job.cron_expr == "@hourly"
    assert api.report(held).accepted
    assert api.state(running) == "SUCCEEDED"
    assert [(run.id, run.data) for run in api.reserve()] == [(pending, "later")]


def test_every_kind_of_record_can_be_written_and_listed(server, api):
    api.upsert(cron_expr="* * * * *", overlap_policy="OVERLAP_POLICY_SKIP")
    api.UpdateQueue(
        name="fair", fair_tenants=True, concurrency_limit=5, rate_limit={"runs": 9, "per_ms": 1000}
    )
    api.Enqueue(
        runs=[
            {"job_type": "t", "queue": "fair", "tenant_id": n % 2, "concurrency_key": "k"}
            for n in range(4)
        ]
    )
    schedule = {"id": "s", "cron": "0 0 0 * * *", "capability": "c"}
    assert api.ApplyManifest(
        manifest={"name": "a", "provides": ["c"], "schedules": [schedule]}
    ).created == ["s"]
    for _ in range(3):
        server.advance(60)
    taken = api.reserve(10, queues=["fair"])
    assert [run.tenant_id for run in taken] == [0, 1]
    child = api.enqueue(
        parent={"run_id": taken[0].id, "lease_token": taken[0].lease_token}, unique_key="u"
    )
    api.CancelRun(run_id=taken[0].id)
    assert api.state(child) == "CANCELLED"
    assert api.RetryRuns(queue="fair", state="JOB_STATE_CANCELLED").count == 1

    assert [skip.count for skip in api.ListSkips(job_name="job").skips] == [2]
    assert [job.job_name for job in api.ListJobs().jobs] == ["a/s", "job"]
    assert [(q.name, q.pending) for q in api.ListQueues().queues] == [
        ("app/a", 0),
        ("default", 1),
        ("fair", 3),
    ]
    assert len(api.ListWorkers().workers) == len(api.ListApps().apps) == 1
    assert len(api.ListRevisions(job_name="job").revisions) == 1
    assert len(api.all_runs()) == 6
    assert "No connected worker takes `work`" in api.Explain(job_name="job").reasons[0].message
    assert api.CancelRuns(state="JOB_STATE_PENDING").count == 4
    api.DeleteApp(name="a")
    server.advance(40 * 86_400)
    assert server.run(server.engine.pruner.run_once()) >= 4
