"""A retried parent gets its children back in batches, and waits for all of them."""

import pytest

from dueline_server.engine.coordination import revival
from tests.support.tools import eventually
from tests.workflows.moves import dependencies, finish, state_of, suspend, take, wait

CHILDREN = 25


@pytest.fixture
def parent(api, monkeypatch):
    monkeypatch.setattr(revival, "CHILDREN_PER_BATCH", 4)
    run_id = api.enqueue()
    suspend(api, take(api), "CHILDREN", children=[{"job_type": "child"}] * CHILDREN)
    return run_id


@pytest.fixture
def paused_cascades(monkeypatch):
    """While the list has an item, cascades of children are recorded again instead of done."""
    pause = [True]

    def carry_on(tx, recorded, unpaused=revival.carry_on):
        (revival.cascades.record if pause else unpaused)(tx, recorded)

    monkeypatch.setattr(revival, "carry_on", carry_on)
    return pause


def fail_all(api):
    assert finish(api, "child", "FAILED_PERMANENTLY") == CHILDREN
    run = take(api)
    assert state_of(wait(api, run, "CHILDREN")) == "FAILED"
    api.report(run, "FAILED_PERMANENTLY")


def pending_children(api):
    return len(api.all_runs(job_type="child", state="JOB_STATE_PENDING"))


def test_the_wait_stays_open_until_the_last_batch_has_run(api, parent, paused_cascades):
    fail_all(api)
    api.RetryRun(run_id=parent)
    assert finish(api, "child") == 4
    suspend(api, take(api), "CHILDREN")
    assert finish(api, "child") == 4
    assert not api.reserve()

    paused_cascades.clear()
    eventually(lambda: pending_children(api) == CHILDREN - 8)
    finish(api, "child")
    assert state_of(wait(api, take(api), "CHILDREN")) == "SUCCEEDED"


def test_a_cancel_stops_the_batches_that_are_left(server, api, parent, paused_cascades):
    fail_all(api)
    api.RetryRun(run_id=parent)
    api.CancelRun(run_id=parent)
    paused_cascades.clear()
    server.advance()
    states = [state for state, _ in dependencies(api, parent, step_name="wait")]
    assert states == ["CANCELLED"] * 4 + ["FAILED"] * (CHILDREN - 4)


def test_a_child_cancelled_by_hand_before_its_batch_fails_the_wait(api, parent, paused_cascades):
    api.CancelRun(run_id=parent)
    api.RetryRun(run_id=parent)
    suspend(api, take(api), "CHILDREN")
    api.CancelRun(run_id=api.all_runs(job_type="child")[-1].id)

    paused_cascades.clear()
    eventually(lambda: pending_children(api) == CHILDREN - 1)
    finish(api, "child")
    assert state_of(wait(api, *eventually(api.reserve), "CHILDREN")) == "FAILED"
