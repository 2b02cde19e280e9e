"""What retention keeps for workflows, and that it lets go of it all in the end."""

from contextlib import closing

import sqlalchemy as sa

from dueline_server.engine.maintenance import pruner
from dueline_server.store import tables
from dueline_server.store.opening import open_database
from tests.runs.steps import child_of, enqueue_many, ids, prune
from tests.support.calls import lease, result
from tests.workflows.moves import DAY_S, dependencies, finish, standing, store, suspend, take


def left_after(server, days):
    server.advance(days * DAY_S)
    # A parent may go in one sweep and its children in the next.
    while prune(server):
        pass
    return ids(server.api.all_runs())


def workflow_rows(database):
    with closing(open_database(database)) as opened, opened.read() as tx:
        of_runs = (tables.dependencies, tables.steps, tables.signals)
        return [tx.execute(sa.select(sa.func.count()).select_from(t)).scalar() for t in of_runs]


def test_children_and_dependencies_stay_until_their_run_succeeds(
    server, api, database, monkeypatch
):
    monkeypatch.setattr(pruner, "ROWS_PER_BATCH", 2)
    before = enqueue_many(api, 3, "before")
    run_id = api.enqueue(after=before)
    api.enqueue("before")
    finish(api, "before", info="kept")
    run = take(api)
    api.enqueue("child", parent=child_of(run))
    suspend(api, run, "CHILDREN", children=[{"job_type": "child"}])
    finish(api, "child")
    suspend(api, take(api), "SIGNAL", delay_ms=100 * DAY_S * 1_000)

    assert left_after(server, 90) == [*before, run_id, *ids(api.all_runs(parent_run_id=run_id))]
    assert len(api.all_runs()) == 6
    assert dependencies(api, run_id) == [("SUCCEEDED", "kept")] * 3
    api.SignalRun(run_id=run_id, name="wait")
    finish(api)
    assert left_after(server, 0) == [run_id]
    assert dependencies(api, run_id) == [("UNSPECIFIED", "")] * 3
    assert workflow_rows(database) == [4, 2, 1]
    assert (left_after(server, 8), workflow_rows(database)) == ([], [0, 0, 0])


def test_a_failure_keeps_what_it_needs_and_what_it_cancelled_for_as_long_as_itself(server, api):
    before = api.enqueue("before")
    failed = api.enqueue(after=[before])
    finish(api, "before")
    run = take(api)
    store(api, run, "a")
    # The child keeps its parent, as the parent keeps its child.
    child = api.enqueue("next", parent=child_of(run), after=[failed])
    last = api.enqueue("next", after=[child])
    api.report(run, "FAILED_PERMANENTLY")

    assert left_after(server, 29) == [before, failed, child, last]
    api.RetryRun(run_id=failed)
    assert standing(api, child, last) == ["PENDING"] * 2
    finish(api, outcome="FAILED_PERMANENTLY")
    assert left_after(server, 31) == []


def test_children_last_as_long_as_their_parent_can_be_retried(server, api, database):
    run_id = api.enqueue(retry_policy={"max_retries": 0})
    child_id = api.AddChild(**lease(run := take(api)), child={"job_type": "pay"}, key="ann").id
    finish(api, "pay")
    api.ReportResult(results=[result(run, "FAILED")])
    assert set(left_after(server, 8)) == {run_id, child_id}

    api.RetryRun(run_id=run_id)
    again = api.AddChild(**lease(run := take(api)), child={"job_type": "pay"}, key="ann")
    assert (again.id, again.duplicate) == (child_id, True)
    api.ReportResult(results=[result(run)])
    assert not left_after(server, 8)
    with closing(open_database(database)) as opened, opened.read() as tx:
        assert not tx.execute(tables.child_calls.select()).all()
