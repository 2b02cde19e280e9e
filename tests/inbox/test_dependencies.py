"""`after`, to and from runs that were enqueued in SQL."""

import uuid

from tests.workflows.moves import finish, standing

RUN_ANYWAY = "DEPENDENCY_FAILURE_RUN"


def test_a_chain_keeps_its_order_across_batches(caller, server, api, monkeypatch):
    monkeypatch.setattr("dueline_server.engine.maintenance.inbox.BATCH_ROWS", 2)
    ids = [api.enqueue()]
    with caller.transaction():
        for _ in range(5):
            ids.append(caller.enqueue(after=[ids[-1].upper()]))
    server.advance()
    for run_id in ids:
        [run] = api.reserve(9)
        assert run.id == run_id
        api.report(run)


def test_an_enqueue_may_come_after_a_run_in_the_inbox(no_inbox_polling, caller, api):
    holder, absorbed = (caller.enqueue(unique_key="k") for _ in range(2))
    waiting = api.enqueue("next", after=[absorbed])
    assert [each.run_id for each in api.ListDependencies(run_id=waiting).dependencies] == [holder]
    assert [run.id for run in api.all_runs(after_run_id=absorbed)] == [waiting]
    assert (finish(api, "next"), finish(api), finish(api, "next")) == (0, 1, 1)


def test_an_absorbed_id_stands_for_its_run_in_the_same_batch_and_later(caller, server, api):
    holder = api.enqueue(unique_key="k")
    with caller.transaction():
        absorbed = caller.enqueue(unique_key="k")
        ids = [caller.enqueue("next", after=[absorbed])]
    server.advance()
    ids.append(caller.enqueue("next", after=[absorbed]))
    for run_id in ids:
        [dependency] = api.ListDependencies(run_id=run_id).dependencies
        assert dependency.run_id == holder


def test_a_refused_run_is_a_failed_dependency(caller, server, api):
    with caller.transaction():
        unknown = caller.enqueue(after=[str(uuid.uuid4())])
        malformed = caller.enqueue(job_type="a\x85")
        cancelled = caller.enqueue(after=[unknown])
        below = caller.enqueue(after=[cancelled])
        anyway = caller.enqueue(after=[unknown, malformed], on_dependency_failure=RUN_ANYWAY)
    server.advance()
    assert standing(api, unknown, malformed) == ["FAILED"] * 2
    assert "after[0]: there is no run" in api.status(unknown).run_info[0].info
    assert standing(api, cancelled, below) == ["DEPENDENCY"] * 2
    assert [run.id for run in api.reserve(9)] == [anyway]


def test_a_run_of_another_tenant_or_a_later_call_is_no_dependency(caller, server, api):
    later = str(uuid.uuid4())
    with caller.transaction():
        ids = [caller.enqueue(after=[later])]
        caller.enqueue(id=later, tenant_id=1)
        ids.append(caller.enqueue(after=[later]))
    server.advance()
    assert standing(api, *ids, later) == ["FAILED", "FAILED", "PENDING"]
