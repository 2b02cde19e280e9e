"""What a caller cancelled stays cancelled until it is itself retried."""

import pytest

from tests.runs.steps import child_of
from tests.support.calls import refused
from tests.workflows.moves import finish, standing, state_of, suspend, take, wait


def family(api, *children):
    """Returns the ids of a parent that waits for these children, and of the children."""
    parent = api.enqueue()
    suspend(api, take(api), "CHILDREN", children=children)
    return parent, *(run.id for run in api.all_runs(parent_run_id=parent))


def fail_because_of_children(api):
    run = take(api)
    assert state_of(wait(api, run, "CHILDREN")) == "FAILED"
    api.report(run, "FAILED_PERMANENTLY")


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_dependent_that_was_cancelled_does_not_come_back_with_its_dependency(api, in_bulk):
    first = api.enqueue("first")
    unwanted, wanted = api.enqueue("unwanted", after=[first]), api.enqueue("wanted", after=[first])
    last = api.enqueue("last", after=[unwanted])
    finish(api, "first", "FAILED_PERMANENTLY")
    if in_bulk:
        api.CancelRuns(job_type="unwanted")
    else:
        api.CancelRun(run_id=unwanted)

    api.RetryRun(run_id=first)
    finish(api, "first")
    assert standing(api, unwanted, wanted, last) == ["REQUESTED", "PENDING", "DEPENDENCY"]
    api.RetryRun(run_id=unwanted)
    assert (finish(api, "unwanted"), finish(api, "last")) == (1, 1)


def test_a_cancelled_workflow_comes_back_only_from_its_top(api):
    parent, first, second = family(api, {"job_type": "a"}, {"job_type": "b", "after": ["0"]})
    finish(api, "a", "FAILED_PERMANENTLY")
    api.CancelRun(run_id=parent)
    api.RetryRun(run_id=first)
    finish(api, "a")
    assert standing(api, parent, second) == ["REQUESTED", "PARENT"]

    api.RetryRun(run_id=parent)
    suspend(api, take(api), "CHILDREN")
    assert finish(api, "b") == 1


def test_a_retried_parent_runs_no_child_that_was_cancelled_or_has_expired(server, api):
    failing, late = {"job_type": "failing"}, {"job_type": "late", "start_within_ms": 1_000}
    parent, *children = family(api, failing, failing, {"job_type": "idle"}, late)
    finish(api, "failing", "FAILED_PERMANENTLY")
    api.CancelRun(run_id=children[1])
    api.CancelRun(run_id=children[2])
    server.advance(2)
    fail_because_of_children(api)

    api.RetryRun(run_id=parent)
    suspend(api, take(api), "CHILDREN")
    assert standing(api, *children) == ["PENDING", "FAILED", "REQUESTED", "EXPIRED"]


def test_a_child_that_went_with_its_parent_can_still_be_cancelled_by_name(api):
    parent, kept, dropped = family(api, {"job_type": "a"}, {"job_type": "a"})
    api.CancelRun(run_id=parent)
    api.CancelRun(run_id=dropped)
    api.RetryRun(run_id=parent)
    suspend(api, take(api), "CHILDREN")
    assert standing(api, kept, dropped) == ["PENDING", "REQUESTED"]


def test_a_parent_that_is_being_cancelled_cannot_bring_a_child_back(api):
    api.enqueue()
    parent = take(api)
    child = api.enqueue("child", parent=child_of(parent))
    api.CancelRun(run_id=parent.id)
    api.enqueue("child", id=child, parent=child_of(parent))
    assert standing(api, child) == ["PARENT"]


@pytest.mark.parametrize("through_parent", [False, True])
def test_a_success_in_spite_of_a_cancel_starts_no_dependent(api, through_parent):
    parent, child = family(api, {"job_type": "child"})
    dependent = api.enqueue("next", after=[child])
    cleanup = api.enqueue("tidy", after=[child], on_dependency_failure="DEPENDENCY_FAILURE_RUN")
    running = take(api, "child")
    api.CancelRun(run_id=parent if through_parent else child)
    api.report(running)
    assert standing(api, child, dependent, cleanup) == ["SUCCEEDED", "DEPENDENCY", "PENDING"]
    assert not api.status(child).cancel_cause
    assert "runs it anyway" in api.Explain(run_id=dependent).reasons[0].message

    api.RetryRun(run_id=dependent)
    api.enqueue("next", after=[child])
    assert finish(api, "next") == 2


def test_a_bulk_retry_takes_failed_runs_unless_it_is_given_a_state(server, api):
    runs = [api.enqueue(), api.enqueue("transfer"), api.enqueue("code", start_within_ms=1_000)]
    finish(api, "work", "FAILED_PERMANENTLY")
    api.CancelRun(run_id=runs[1])
    server.advance(2)
    assert api.RetryRuns(queue="default", dry_run=True).count == 1
    assert api.RetryRuns(queue="default").count == 1
    assert standing(api, *runs) == ["PENDING", "REQUESTED", "EXPIRED"]
    assert api.RetryRuns(job_type="transfer", state="JOB_STATE_CANCELLED").count == 1


def test_a_bulk_retry_leaves_a_failed_run_that_was_then_cancelled(api):
    unwanted, wanted = api.enqueue(), api.enqueue()
    finish(api, "work", "FAILED_PERMANENTLY")
    counted = api.RetryRuns(job_type="work", dry_run=True)
    api.CancelRun(run_id=unwanted)
    assert api.RetryRuns(job_type="work", dry_run=True).count == 1
    assert api.RetryRuns(job_type="work", selection=counted.selection).count == 1
    assert api.RetryRuns(state="JOB_STATE_FAILED").count == 0
    assert standing(api, unwanted, wanted) == ["FAILED", "PENDING"]

    api.RetryRun(run_id=unwanted)
    assert finish(api, "work", "FAILED_PERMANENTLY") == 2
    assert api.RetryRuns(job_type="work").count == 2


def test_a_state_that_a_bulk_call_cannot_change_is_refused(api):
    for state in ("PENDING", "RUNNING", "SUCCEEDED"):
        with refused("INVALID_ARGUMENT", "cannot be retried; give failed or cancelled"):
            api.RetryRuns(state=f"JOB_STATE_{state}")
    for state in ("SUCCEEDED", "FAILED", "CANCELLED"):
        with refused("INVALID_ARGUMENT", "give pending or running"):
            api.CancelRuns(state=f"JOB_STATE_{state}")
