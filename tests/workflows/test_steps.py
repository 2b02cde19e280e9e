"""What a run remembers between tries."""

from dueline.v1.service_pb2 import StoreStepRequest
from dueline_server.domain import steps as rules
from dueline_server.domain import tries
from tests.support.calls import lease, refused, result
from tests.workflows.moves import state_of, steps, store, suspend, take, wait

ONE_RETRY = {"max_retries": 1, "base_delay_ms": 1, "backoff_randomization": 0}


def test_a_step_is_stored_once_by_the_holder_of_the_lease_and_survives_a_restart(server, api):
    run_id = api.enqueue()
    lost = take(api, lease_ms=1_000)
    assert store(api, lost, "a", ' {"n":  1e0}').value_json == ' {"n":  1e0}'
    assert store(api, lost, "a", "2").value_json == ' {"n":  1e0}'
    assert store(api, lost, "a", number=2).value_json == "null"
    server.advance(2)
    run = take(api)
    for call in (lambda: store(api, lost, "b"), lambda: wait(api, lost, "TIMER", delay_ms=1)):
        with refused("ABORTED", "lease_token"):
            call()
    with refused("ABORTED"):
        api.ListSteps(run_id=run_id, lease_token=lost.lease_token)

    server.restart()
    first = server.api.ListSteps(run_id=run_id, lease_token=run.lease_token, page_size=1)
    rest = server.api.ListSteps(run_id=run_id, page_token=first.next_page_token)
    assert [(step.name, step.number) for step in (*first.steps, *rest.steps)] == [
        ("a", 1),
        ("a", 2),
    ]
    assert (run.step_count, server.api.status(run_id).step_count) == (2, 2)


def test_each_step_has_the_whole_retry_policy_and_only_a_final_failure_is_stored(server, api):
    run_id = api.enqueue(retry_policy=ONE_RETRY)
    take(api, lease_ms=1_000)
    server.advance(2)
    run = take(api)
    for name in ("a", "b"):
        assert store(api, run, name, outcome="FAILED") is None
        api.report(run, "FAILED")
        server.advance(1)
        run = take(api)
        assert run.attempts == 1
        assert state_of(store(api, run, name, '{"message": "no"}', "FAILED")) == "FAILED"
        status = api.status(run_id)
        assert (status.current_try, status.redeliveries) == (0, 0)
    assert state_of(store(api, run, "c", outcome="FAILED_PERMANENTLY")) == "FAILED"
    assert state_of(store(api, run, "a", "1")) == "FAILED"


def test_a_retry_forgets_a_failure_only_if_nothing_was_stored_after_it(api):
    run_id = api.enqueue()

    def fail_and_retry(run):
        api.report(run, "FAILED_PERMANENTLY")
        api.RetryRun(run_id=run_id)
        return take(api)

    run = take(api)
    store(api, run, "charge")
    store(api, run, "ship", outcome="FAILED_PERMANENTLY")
    run = fail_and_retry(run)
    assert (steps(api, run_id), run.step_count) == ([("charge", "SUCCEEDED")], 1)

    store(api, run, "ship", outcome="FAILED_PERMANENTLY")
    assert state_of(wait(api, run, "SIGNAL", "approved", delay_ms=0)) == "FAILED"
    run = fail_and_retry(fail_and_retry(run))
    assert steps(api, run_id) == [("charge", "SUCCEEDED"), ("ship", "FAILED")]
    store(api, run, "refund")
    assert fail_and_retry(run).step_count == 3


def test_a_step_or_signal_past_a_limit_is_refused_and_changes_nothing(api, monkeypatch):
    monkeypatch.setattr(rules, "MAX_PER_RUN", 3)
    monkeypatch.setattr(rules, "MAX_BYTES_PER_RUN", 2_048)
    run_id = api.enqueue()
    run, kib = take(api), f'"{"x" * 1_022}"'
    for fragment, call in [
        ("name: is required", lambda: store(api, run, "")),
        ("number: is -1", lambda: store(api, run, "a", number=-1)),
        ("outcome: must be", lambda: store(api, run, "a", outcome="RELEASED")),
        ("value_json: is not valid JSON", lambda: store(api, run, "a", "{")),
        ("the limit is 256 KiB", lambda: store(api, run, "a", "1" * (2**18 + 1))),
        ("kind: must be", lambda: wait(api, run, "FUNCTION")),
        ("delay_ms: is required", lambda: wait(api, run, "SIGNAL")),
        ("delay_ms: cannot be", lambda: wait(api, run, "CHILDREN", delay_ms=1)),
        ("children: can be", lambda: wait(api, run, "TIMER", delay_ms=1, children=[{}])),
        ("data_json: is not valid", lambda: api.SignalRun(run_id=run_id, name="a", data_json="{")),
    ]:
        with refused("INVALID_ARGUMENT", fragment):
            call()

    for name in ("a", "b"):
        store(api, run, name, kib)
        api.SignalRun(run_id=run_id, name=name, data_json=kib)
    for call in (
        lambda: store(api, run, "c", "1"),
        lambda: api.SignalRun(run_id=run_id, name="c", data_json="1"),
        lambda: wait(api, run, "SIGNAL", "a", delay_ms=1),
    ):
        with refused("FAILED_PRECONDITION", "the limit is 2 KiB"):
            call()
    store(api, run, "c")
    with refused("FAILED_PRECONDITION", "has 3 steps"):
        wait(api, run, "CHILDREN", children=[{"job_type": "child"}])
    assert [name for name, _ in steps(api, run_id)] == ["a", "b", "c"]
    assert len(api.all_runs()) == 1


def test_waits_and_snoozes_push_no_failure_out_of_the_history(server, api, monkeypatch):
    monkeypatch.setattr(tries, "KEPT_TRIES", 3)
    run_id = api.enqueue(retry_policy={"max_retries": 9})
    for number in range(1, 4):
        api.report(take(api), "FAILED", delay_ms=0)
        api.report(take(api), "RELEASED")
        suspend(api, take(api), "TIMER", number=number, delay_ms=1)
        server.advance(1)
    assert api.outcomes(run_id) == ["FAILED"] * 3 + ["SUSPENDED"]
    api.report(take(api))
    assert api.outcomes(run_id) == ["FAILED", "FAILED", "SUCCEEDED"]


def test_steps_that_share_a_commit_each_stand_alone(api):
    api.enqueue(), api.enqueue()
    first, second = api.reserve(capacity=2)
    stale = type(first)(id=first.id, lease_token=second.lease_token)
    calls = [(run, f"step-{n % 10}", str(n)) for n in range(30) for run in (first, second, stale)]
    requests = [
        StoreStepRequest(**lease(run, name=name, value_json=value, outcome="OUTCOME_SUCCEEDED"))
        for run, name, value in calls
    ]
    replies = [api.stub.StoreStep.future(request) for request in requests]
    codes = [reply.code().name for reply in replies]
    assert codes == ["OK", "OK", "ABORTED"] * 30

    for offset, run in enumerate((first, second)):
        stored = api.ListSteps(run_id=run.id).steps
        assert len(stored) == api.status(run.id).step_count == 10
        answered = {(r.result().step.name, r.result().step.value_json) for r in replies[offset::3]}
        assert answered == {(step.name, step.value_json) for step in stored}


def test_a_step_that_ends_beside_a_wait_leaves_the_run_waiting(api):
    run_id = api.enqueue()
    run = take(api)
    api.StartWait(**lease(run, kind="STEP_KIND_TIMER", name="nap", delay_ms=60_000))
    api.StoreStep(**result(run, name="beside"))
    api.ReportResult(results=[result(run, "SUSPENDED")])
    assert not api.ReserveRun(worker={}).runs
    assert "`nap`" in api.Explain(run_id=run_id).reasons[0].message
