"""Two tasks of one name are kept apart, and a parent that holds up its child is named."""

import pytest

from dueline.v1 import status_pb2
from tests.support.calls import lease
from tests.support.tools import eventually


def reasons(api, run_id):
    found = api.Explain(run_id=run_id).reasons
    return {
        status_pb2.ReasonCode.Name(r.code).removeprefix("REASON_CODE_"): r.message for r in found
    }


def sender(api, module, worker_id=None, **fields):
    tasks = {"send": {"module": module}}
    stream = api.subscribe(worker_id=worker_id or module, capacity=9, tasks=tasks, **fields)
    stream.sync()
    return stream


def received(stream):
    stream.sync()
    return [run.job_type for run in stream.take(stream.runs.qsize())]


def test_the_second_task_of_a_name_gets_no_runs_while_the_first_is_connected(api, caplog):
    first, second = sender(api, "news"), sender(api, "billing")
    first.send(drain=True)
    first.sync()
    run_id, _ = api.enqueue("send"), api.enqueue("other")
    assert received(second) == ["other"]
    for text in (reasons(api, run_id)["TASK_CONFLICT"], caplog.text):
        assert "`news.send` on worker `news`, and `billing.send` on worker `billing`" in text

    first.cancel()
    assert second.take()[0].id == run_id
    assert "TASK_CONFLICT" not in reasons(api, run_id)


def test_a_module_keeps_its_name_through_a_rolling_restart(server, api):
    old, rival, new = sender(api, "news", "z"), sender(api, "billing"), sender(api, "news", "y")
    old.cancel()
    eventually(lambda: sum(worker.connected for worker in api.ListWorkers().workers) == 2)
    server.advance()
    for _ in range(4):
        api.enqueue("send")
    assert (received(rival), received(new)) == ([], ["send"] * 4)


@pytest.mark.parametrize("first", [{"module": ""}, {"module": "news", "queues": ["other"]}])
def test_an_explicit_name_or_another_queue_is_no_conflict(sqlite_db, start_server, first):
    api = start_server(sqlite_db).api
    sender(api, **first).send(drain=True)
    second = sender(api, "billing")
    eventually(lambda: api.enqueue("send") and received(second))


def test_tasks_are_kept_apart_across_servers(postgres_db, start_server, clock):
    one, other = (start_server(postgres_db, clock=clock) for _ in range(2))
    first = sender(one.api, "news", job_types=["send"])
    first.send(drain=True)
    one.publish_workers()
    second = sender(other.api, "billing")
    other.publish_workers()
    for server in (one, other):
        server.advance()
    run_id = other.api.enqueue("send")
    assert received(second) == []
    assert "`billing.send` on worker `billing`. The" in reasons(one.api, run_id)["TASK_CONFLICT"]
    first.cancel()
    assert second.take()[0].id == run_id


@pytest.mark.parametrize("held", ["concurrency key `k`", "queue `default`"])
def test_explain_names_the_parent_that_holds_what_its_child_needs(api, held):
    key = {"concurrency_key": "k"} if "key" in held else {}
    if "queue" in held:
        api.UpdateQueue(name="default", concurrency_limit=1)
    api.enqueue("parent", **key)
    stream = api.subscribe(capacity=2)
    [parent] = stream.take()
    child = api.enqueue(parent=lease(parent), **key)
    found = reasons(api, child)
    assert "WORKERS_BUSY" not in found
    for part in (parent.id, held, "`wait_for_children`"):
        assert part in found["BLOCKED_BY_PARENT"]
