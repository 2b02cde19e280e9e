"""A handler that goes on after its timeout keeps its key, or its job's slot."""

import pytest

from dueline.v1 import status_pb2
from tests.support.calls import lease

KEYED = {"concurrency_key": "k", "timeout_ms": 1_000, "retry_policy": {"max_retries": 0}}


def overrun_message(api, **subject):
    reasons = api.Explain(**subject).reasons
    [message] = [r.message for r in reasons if r.code == status_pb2.REASON_CODE_HANDLER_OVERRUN]
    return message


@pytest.fixture
def overrun(server, api):
    """The payload of a try that has timed out, and the id of the next run of its key."""
    first, second = api.enqueue(**KEYED), api.enqueue(**KEYED)
    [run] = api.reserve(worker_id="slow")
    server.advance(2)
    assert (api.state(first), api.outcomes(first)) == ("FAILED", ["TIMED_OUT"])
    assert not api.reserve()
    return run, second


def test_the_key_is_held_until_the_worker_says_that_the_handler_has_stopped(server, api, overrun):
    run, second = overrun
    for _ in range(3):
        assert not api.heartbeat(run).held
        server.advance(20)
    assert not api.reserve()
    for run_id in (run.id, second):
        assert f"run {run.id} on worker `slow` has timed out" in overrun_message(api, run_id=run_id)
    assert api.report(run, "TIMED_OUT").accepted
    assert [each.id for each in api.reserve()] == [second]


def test_a_late_result_is_refused_and_frees_the_key(api, overrun):
    run, second = overrun
    assert not api.report(run).accepted
    assert [each.id for each in api.reserve()] == [second]


def test_the_key_is_freed_a_lease_after_the_worker_falls_silent(server, api, overrun):
    server.advance(29)
    assert not api.reserve()
    server.advance(2)
    assert [each.id for each in api.reserve()] == [overrun[1]]


def test_a_worker_has_a_whole_lease_to_reach_a_restarted_server(server, overrun):
    server.advance(29)
    server.restart()
    server.advance(20)
    assert not server.api.reserve()
    server.advance(11)
    assert server.api.reserve()


def test_a_worker_that_reports_the_timeout_first_holds_nothing(api):
    first, second = api.enqueue(**KEYED), api.enqueue(**KEYED)
    assert api.report(api.reserve()[0], "TIMED_OUT").accepted
    assert "timed out after 1000 ms" in api.status(first).run_info[0].info
    assert [each.id for each in api.reserve()] == [second]


def test_a_run_with_no_timeout_cannot_be_reported_as_timed_out(api):
    run_id = api.enqueue()
    ack = api.report(api.reserve()[0], "TIMED_OUT")
    assert not ack.accepted and "has no timeout" in ack.reason
    assert api.state(run_id) == "RUNNING"


def test_a_retry_waits_for_the_handler_of_the_try_before(server, api):
    api.enqueue(**KEYED | {"retry_policy": {"base_delay_ms": 0}})
    [run] = api.reserve()
    server.advance(2)
    assert not api.reserve()
    api.report(run, "TIMED_OUT")
    assert [each.attempts for each in api.reserve()] == [1]


def test_a_jobs_next_tick_waits_for_the_handler(server, api):
    api.upsert(cron_expr="* * * * *", timeout_ms=1_000)
    server.advance(60)
    [run] = api.reserve(lease_ms=600_000)
    server.advance(2)
    server.advance(58)
    assert not api.reserve()
    assert "job `job`" in overrun_message(api, job_name="job")
    api.report(run, "TIMED_OUT")
    assert len(api.reserve()) == 1


def test_a_forced_cancel_frees_the_key_of_a_run_that_has_finished(api, overrun):
    run, second = overrun
    api.CancelRun(run_id=run.id)
    assert not api.reserve()
    api.CancelRun(run_id=run.id, force=True)
    assert api.state(run.id) == "FAILED"
    assert [each.id for each in api.reserve()] == [second]


def test_a_forced_cancel_ends_a_running_run_at_once_and_tells_its_worker(api):
    first, second = api.enqueue(concurrency_key="k"), api.enqueue(concurrency_key="k")
    stream = api.subscribe()
    [run] = stream.take()
    child = api.enqueue(parent=lease(run), queue="other")
    reply = api.CancelRun(run_id=first, force=True)
    assert (reply.status.state, reply.still_running) == (status_pb2.JOB_STATE_CANCELLED, 0)
    assert "cancelled by force" in reply.status.run_info[0].info
    assert api.state(child) == "CANCELLED"
    assert not stream.take(1, "leases")[0].held
    assert stream.take()[0].id == second
    assert not api.report(run).accepted
