"""The server decides what a shutdown, or data that does not fit, costs a run."""

import json

from tests.workflows.moves import suspend

AT_MOST_ONCE = {"max_retries": 0, "max_redeliveries": 0}
UNFIT = {"data_mismatch": True, "info": json.dumps({"message": "unexpected 'loud'"})}


def last_message(api, run_id):
    return json.loads(api.status(run_id).run_info[-1].info)["message"]


def mismatch(api, **fields):
    """Each call is a new worker."""
    [run] = api.reserve()
    assert api.report(run, "FAILED", **UNFIT, **fields).accepted
    return run


def test_a_shutdown_fails_a_run_that_must_not_start_twice(api):
    run_id = api.enqueue(retry_policy=AT_MOST_ONCE)
    [unstarted] = api.reserve()
    api.report(unstarted, "RELEASED")
    [started] = api.reserve()
    for _ in range(2):
        assert api.report(started, "RELEASED", interrupted=True).accepted
    assert (api.state(run_id), api.outcomes(run_id)) == ("FAILED", ["RELEASED", "FAILED"])
    assert "the worker shut down while the handler was running" in last_message(api, run_id)


def test_a_shutdown_costs_a_retry_only_where_no_redelivery_is_allowed(api):
    for policy, attempts in ({"max_redeliveries": 0}, 1), ({"max_retries": 0}, 0):
        api.enqueue(retry_policy=policy)
        api.report(api.reserve()[0], "RELEASED", interrupted=True)
        [again] = api.reserve()
        assert again.attempts == attempts


def test_the_deploy_window_runs_from_the_first_mismatch_through_restarts(server, api):
    run_id = api.enqueue(retry_policy={"max_retries": 1, "base_delay_ms": 0})
    server.advance(3_600)
    first = mismatch(api)
    assert last_message(api, run_id) == "snoozed: unexpected 'loud'"
    assert api.report(first, "FAILED", **UNFIT).accepted
    assert not api.reserve()

    server.restart()
    api = server.api
    server.advance(295)
    api.report(api.reserve()[0], "RELEASED")
    mismatch(api)
    server.advance(5)
    mismatch(api)
    mismatch(api)
    assert api.outcomes(run_id) == ["RELEASED"] * 3 + ["FAILED"] * 2
    assert last_message(api, run_id) == "unexpected 'loud'"

    api.RetryRun(run_id=run_id)
    mismatch(api)
    assert api.outcomes(run_id)[-1] == "RELEASED"


def test_a_worker_may_set_the_window_or_have_none(server, api):
    run_id = api.enqueue(retry_policy=AT_MOST_ONCE)
    mismatch(api, deploy_window_ms=10_000)
    server.advance(10)
    mismatch(api, deploy_window_ms=10_000)
    assert api.outcomes(run_id) == ["RELEASED", "FAILED"]
    run_id = api.enqueue(retry_policy=AT_MOST_ONCE)
    mismatch(api, deploy_window_ms=0)
    assert api.outcomes(run_id) == ["FAILED"]


def test_a_workflow_has_a_new_window_after_a_wait(server, api):
    run_id = api.enqueue()
    mismatch(api)
    server.advance(5)
    suspend(api, api.reserve()[0], "TIMER", delay_ms=86_400_000)
    server.advance(86_400)
    mismatch(api)
    assert api.outcomes(run_id) == ["RELEASED", "SUSPENDED", "RELEASED"]
