"""A run that is cancelled or fails for good undoes its steps before it ends."""

import json

from dueline.v1.status_pb2 import UNDO_STATE_UNDONE
from tests.support.calls import lease, refused
from tests.workflows.moves import finish, standing, steps, store, suspend, take, wait

FOREVER = {"delay_ms": 10**9}


def do(api, run, name, **fields):
    api.StoreStep(**lease(run, name=name, is_start=True, has_undo=True))
    return store(api, run, name, has_undo=True, **fields)


def undo(api, run, name, **fields):
    return store(api, run, name, is_undo=True, **fields)


def asleep_after_a_charge(api, job_type="work", **fields):
    run_id = api.enqueue(job_type, **fields)
    run = take(api, job_type)
    do(api, run, "charge")
    suspend(api, run, "TIMER", **FOREVER)
    return run_id


def explanation(api, run_id):
    return " ".join(reason.message for reason in api.Explain(run_id=run_id).reasons)


def last_message(api, run_id):
    return json.loads(api.status(run_id).run_info[-1].info)["message"]


def test_a_cancelled_sleeper_ends_only_once_it_is_undone_and_is_never_revived(api):
    run_id = asleep_after_a_charge(api)
    dependent = api.enqueue("next", after=[run_id])
    for _ in range(2):
        api.CancelRun(run_id=run_id)
    assert standing(api, run_id, dependent) == ["PENDING", "PENDING"]
    assert "was cancelled, and is undoing its steps, with 1 step" in explanation(api, run_id)

    run = take(api)
    api.CancelRun(run_id=run_id)
    assert run.undoing and not api.status(run_id).cancel_requested
    with refused("FAILED_PRECONDITION", "starts no other"):
        store(api, run, "ship")
    with refused("FAILED_PRECONDITION", "starts no other"):
        wait(api, run, "TIMER", **FOREVER)
    assert not api.AddChild(**lease(run), child={"job_type": "mail"}).id
    undo(api, run, "charge")
    assert api.report(run, "SUSPENDED").accepted

    assert standing(api, run_id, dependent) == ["REQUESTED", "DEPENDENCY"]
    assert api.status(run_id).undo_state == UNDO_STATE_UNDONE
    with refused("FAILED_PRECONDITION", "have been undone"):
        api.RetryRun(run_id=run_id)
    assert api.RetryRuns(job_type="work", state="JOB_STATE_CANCELLED").count == 0


def test_a_failed_run_keeps_its_failure_through_a_lost_undoing_try(api, server):
    run_id = api.enqueue(retry_policy={"max_retries": 0})
    run = take(api)
    do(api, run, "charge")
    do(api, run, "ship", outcome="FAILED_PERMANENTLY")
    api.report(run, "FAILED", info='{"message": "out of stock"}')
    assert "failed for good, and is undoing its steps, with 1 step" in explanation(api, run_id)

    undo(api, take(api), "charge")
    server.advance(100)
    assert (standing(api, run_id), last_message(api, run_id)) == (["FAILED"], "out of stock")


def test_a_run_with_nothing_to_undo_ends_at_once(api):
    run_id = api.enqueue()
    run = take(api)
    do(api, run, "charge", outcome="FAILED_PERMANENTLY")
    with refused("FAILED_PRECONDITION", "is not undoing"):
        undo(api, run, "charge")
    api.report(run, "FAILED_PERMANENTLY")
    assert api.RetryRun(run_id=run_id).status.undo_state == 0


def test_a_cancel_of_a_running_run_outweighs_its_success(api):
    run_id = api.enqueue()
    run = take(api)
    do(api, run, "charge")
    api.CancelRun(run_id=run_id)
    assert api.report(run).accepted
    assert take(api).undoing


def test_an_undo_that_fails_or_is_not_reached_fails_the_run_and_a_retry_goes_on(api):
    run_id = asleep_after_a_charge(api)
    api.CancelRun(run_id=run_id)
    assert api.report(take(api)).accepted
    assert standing(api, run_id) == ["FAILED"]
    assert "step 'charge' cannot be undone" in last_message(api, run_id)

    api.RetryRun(run_id=run_id)
    run = take(api)
    undo(api, run, "charge", outcome="FAILED_PERMANENTLY")
    api.report(run, "FAILED_PERMANENTLY")
    assert "A retry goes on undoing" in explanation(api, run_id)

    api.RetryRun(run_id=run_id)
    run = take(api)
    undo(api, run, "charge")
    api.report(run, "SUSPENDED")
    assert standing(api, run_id) == ["REQUESTED"]
    assert steps(api, run_id)[-1] == ("charge", "SUCCEEDED")


def test_a_parent_undoes_after_the_children_that_were_cancelled_with_it(api):
    parent_id = api.enqueue()
    parent = take(api)
    do(api, parent, "reserve")
    suspend(api, parent, "CHILDREN", children=[{"job_type": "pay"}, {"job_type": "idle"}])
    child = take(api, "pay")
    do(api, child, "charge")
    api.CancelRun(run_id=parent_id)
    assert "waits for the children" in explanation(api, parent_id)

    api.report(child, "CANCELLED")
    assert not api.reserve(9, job_types=["work"])
    undo(api, child := take(api, "pay"), "charge")
    api.report(child, "SUSPENDED")
    undo(api, parent := take(api), "reserve")
    api.report(parent, "SUSPENDED")
    assert standing(api, parent_id, child.id) == ["REQUESTED", "PARENT"]


def test_a_parents_retry_does_not_revive_an_undone_child(api):
    parent_id = api.enqueue()
    suspend(api, take(api), "CHILDREN", children=[{"job_type": "pay"}])
    do(api, child := take(api, "pay"), "charge")
    api.report(child, "FAILED_PERMANENTLY")
    undo(api, child := take(api, "pay"), "charge")
    api.report(child, "SUSPENDED")
    wait(api, take(api), "CHILDREN")
    api.CancelRun(run_id=parent_id, force=True)
    api.RetryRun(run_id=parent_id)
    assert standing(api, child.id) == ["FAILED"]


def test_a_forced_cancel_ends_a_run_that_is_undoing(api):
    asleep, running = (asleep_after_a_charge(api, job_type) for job_type in ("idle", "work"))
    api.CancelRun(run_id=running)
    take(api)
    for run_id in (asleep, running):
        api.CancelRun(run_id=run_id, force=True)
    assert standing(api, asleep, running) == ["REQUESTED"] * 2


def test_an_undoing_run_holds_its_jobs_slot(api):
    api.UpsertJob(job={"job_name": "sync", "script_name": "work"})
    first, second = (api.RunNow(job_name="sync").status.id for _ in range(2))
    do(api, run := take(api), "charge")
    api.report(run, "FAILED_PERMANENTLY")
    undo(api, run := take(api), "charge")
    api.report(run, "SUSPENDED")
    assert (run.id, take(api).id) == (first, second)


def test_a_steps_retry_policy_replaces_the_runs(api, server):
    run_id = api.enqueue(retry_policy={"max_retries": 0})
    policy = {"max_retries": 1, "base_delay_ms": 5_000, "backoff_randomization": 0}
    run = take(api)
    assert store(api, run, "call", outcome="FAILED", retry_policy=policy) is None
    api.report(run, "FAILED")
    server.advance(5)
    assert store(api, take(api), "call", outcome="FAILED", retry_policy=policy)
    finish(api)
    assert steps(api, run_id) == [("call", "FAILED")]


def test_a_steps_timeout_replaces_the_runs_for_one_try(api, server):
    longer, shorter = api.enqueue("longer", timeout_ms=1_000), api.enqueue("shorter")
    for job_type, timeout_ms in (("longer", 20_000), ("shorter", 2_000)):
        run = take(api, job_type)
        api.StoreStep(**lease(run, name="call", is_start=True, try_timeout_ms=timeout_ms))
    server.advance(10)
    assert (api.outcomes(longer), api.outcomes(shorter)) == ([], ["TIMED_OUT"])
    server.advance(10)
    server.advance(100)
    assert (api.outcomes(longer), take(api, "longer").timeout_ms) == (["TIMED_OUT"], 1_000)
