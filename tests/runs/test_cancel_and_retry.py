"""Cancelling and reviving runs, one at a time and in bulk."""

from functools import partial

from dueline.v1 import status_pb2
from tests.runs.steps import NO_RETRIES, child_of, enqueue_many, get_queue, ids
from tests.support.calls import refused, result
from tests.support.clock import at, moment


def test_a_pending_run_is_cancelled_at_once_whatever_it_waits_for(server, api):
    ready, blocked, heir = enqueue_many(api, 3, concurrency_key="k")
    for run_id in (blocked, ready, api.enqueue(delay_ms=1_000)):
        status = api.CancelRun(run_id=run_id).status
        assert (status.state, status.run_info) == (status_pb2.JOB_STATE_CANCELLED, [])
        assert moment(status.finished_at) == server.clock.now
        assert not (status.HasField("run_at") or status.HasField("current_try"))
        server.advance(0.1)
        assert api.CancelRun(run_id=run_id).status == status
    server.advance(1)
    assert ids(api.reserve(9)) == [heir]


def test_a_running_run_keeps_its_slot_until_the_try_ends_and_only_a_success_stands(server, api):
    endings = ["SUCCEEDED", "FAILED", "FAILED_PERMANENTLY", "RELEASED", "CANCELLED"]
    endings += ["LOST", "TIMED_OUT"]
    enqueue_many(api, len(endings), concurrency_key="k", timeout_ms=40_000)
    for ending in endings:
        [run] = api.reserve(9, lease_ms=30_000 if ending == "LOST" else 60_000)
        status = api.CancelRun(run_id=run.id).status
        assert (status.state, status.cancel_requested) == (status_pb2.JOB_STATE_RUNNING, True)
        lease = api.heartbeat(run)
        assert lease.held and lease.cancel_requested and api.reserve() == []

        if ending in ("LOST", "TIMED_OUT"):
            server.advance(40)
        else:
            assert api.report(run, ending).accepted
        assert api.state(run.id) == ("SUCCEEDED" if ending == "SUCCEEDED" else "CANCELLED")
        assert api.outcomes(run.id) == [ending]
        assert not api.CancelRun(run_id=run.id).status.cancel_requested


def test_retry_gives_fresh_retries_and_keeps_the_history(server, api):
    run_id = api.enqueue(data="d", retry_policy={"max_retries": 1, "max_redeliveries": 1})
    api.reserve()
    server.advance(30)
    for _ in range(2):
        api.report(*api.reserve(), "FAILED", delay_ms=0)
    server.advance(30)

    status = api.RetryRun(run_id=run_id).status
    assert (status.current_try, status.redeliveries, status.payload) == (0, 0, "d")
    assert moment(status.run_at) == at("2027-01-01 00:01")
    assert moment(status.orig_run_at) == at("2027-01-01")
    assert not status.HasField("finished_at")
    with refused("FAILED_PRECONDITION", "pending"):
        api.RetryRun(run_id=run_id)

    [run] = api.reserve()
    api.CancelRun(run_id=run_id)
    api.report(run, "CANCELLED")
    api.RetryRun(run_id=run_id)
    [run] = api.reserve()
    assert not api.heartbeat(run).cancel_requested
    api.report(run, "FAILED", delay_ms=0)
    api.report(*api.reserve())
    assert api.outcomes(run_id) == ["LOST", "FAILED", "FAILED", "CANCELLED", "FAILED", "SUCCEEDED"]
    with refused("FAILED_PRECONDITION", "succeeded"):
        api.RetryRun(run_id=run_id)


def test_a_retried_run_needs_its_unique_key_and_waits_for_its_slot(api):
    twins = []
    for _ in range(3):
        twins.append(api.enqueue(unique_key="u", concurrency_key="k"))
        api.CancelRun(run_id=twins[-1])
    holder = api.enqueue(unique_key="u")
    with refused("ALREADY_EXISTS", "unique_key"):
        api.RetryRun(run_id=twins[0])
    assert api.RetryRuns(concurrency_key="k", state="JOB_STATE_CANCELLED").count == 0

    api.enqueue(concurrency_key="k")
    unique, keyed = api.reserve(9)
    assert unique.id == holder
    api.report(unique)
    assert api.RetryRuns(concurrency_key="k", state="JOB_STATE_CANCELLED").count == 1
    assert api.reserve() == []
    api.report(keyed)
    [revived] = api.reserve(9)
    assert revived.id in twins and api.enqueue(unique_key="u") == revived.id


def test_dead_letters_are_retried_and_cancelled_across_many_batches(api):
    mail = enqueue_many(api, 1_200, "mail", retry_policy=NO_RETRIES)
    other = api.enqueue("other", retry_policy=NO_RETRIES)
    api.ReportResult(results=[result(run, "FAILED") for run in api.reserve(1_201)])
    for call in (api.RetryRuns, api.CancelRuns):
        with refused("INVALID_ARGUMENT", "at least one"):
            call(dry_run=True)

    assert api.RetryRuns(job_type="mail", dry_run=True).count == 1_200
    assert api.CancelRuns(job_type="mail").count == get_queue(api).pending == 0
    assert api.RetryRuns(job_type="mail").count == 1_200
    assert api.state(other) == "FAILED"
    succeeds, goes_on = api.reserve(2)
    assert ids([succeeds, goes_on]) == mail[:2]
    api.report(succeeds)

    assert api.CancelRuns(queue="default", dry_run=True).count == 1_199
    assert api.CancelRuns(queue="default", state="JOB_STATE_PENDING").count == 1_198
    assert not api.heartbeat(goes_on).cancel_requested
    assert api.CancelRuns(queue="default").count == 1
    assert api.heartbeat(goes_on).cancel_requested
    assert api.RetryRuns(state="JOB_STATE_FAILED").count == 1
    assert ids(api.reserve(9)) == [other]


def test_bulk_calls_touch_only_what_each_filter_matches(server, api):
    api.upsert()
    api.enqueue()
    [parent] = api.reserve()
    targets = [
        ({"job_name": "job"}, api.RunNow(job_name="job").status.id),
        ({"queue": "q"}, api.enqueue(queue="q")),
        ({"job_type": "t"}, api.enqueue("t")),
        ({"tenant_id": 0}, api.enqueue(tenant_id=0)),
        ({"parent_run_id": parent.id}, api.enqueue(parent=child_of(parent))),
        ({"concurrency_key": "k"}, api.enqueue(concurrency_key="k")),
    ]
    server.advance(1)
    within = {"start": at("2027-01-01 00:00:01"), "end": at("2027-01-01 00:00:02")}
    targets.append((within, api.enqueue()))
    server.advance(1)
    api.enqueue()

    retry_cancelled = partial(api.RetryRuns, state="JOB_STATE_CANCELLED")
    for call, state in [(api.CancelRuns, "CANCELLED"), (retry_cancelled, "PENDING")]:
        for filters, run_id in targets:
            assert (call(**filters).count, api.state(run_id)) == (1, state), filters
