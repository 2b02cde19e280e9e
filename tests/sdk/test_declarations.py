"""What a worker tells the server about its tasks, and what it logs of the answers."""

import json

import pytest

from dueline import Job, JobBuilder, RetryPolicy, Worker, task
from dueline._client import handles
from tests.sdk.statuses import WAIT_S
from tests.support.tools import eventually


@task(retry_policy=RetryPolicy(max_retries=7), timeout_ms=60_000)
def policy(ctx) -> list[int]:
    return [ctx.payload.max_retries, ctx.payload.timeout_ms]


def sender(module, **options):
    def send(ctx):
        return module

    send.__module__ = module
    return task(send, **options)


def test_runs_and_jobs_that_name_a_task_as_text_get_its_policy(live_server, client, start):
    start(Worker(live_server.address, tasks=[policy]))
    assert client.enqueue("policy").result(WAIT_S) == [7, 60_000]
    assert client.enqueue(policy.bind().with_options(timeout_ms=0)).result(WAIT_S) == [7, 0]

    own = JobBuilder("policy", "own").manual().timeout_ms(0).retry_policy(RetryPolicy(0))
    for job, expected in (JobBuilder("policy", "plain").manual(), [7, 60_000]), (own, [0, 0]):
        # An export and an import change nothing.
        stored = Job.from_proto(client.upsert_job(job).job)
        client.upsert_job(Job.from_json(stored.to_json()))
        status = client.wait_for_run(client.run_now(stored.job_name).id, WAIT_S)
        assert json.loads(status.run_info[-1].info) == expected


def test_a_second_task_of_one_name_waits_and_says_why(live_server, client, start, caplog):
    start(first := Worker(live_server.address, tasks=[sender("billing")]))
    assert client.enqueue("send").result(WAIT_S) == "billing"
    start(Worker(live_server.address, tasks=[sender("news")], capacity=9))
    [logged] = eventually(
        lambda: [
            r for r in caplog.records if r.name == "dueline.worker" and "Two tasks" in r.message
        ]
    )
    assert "`billing.send`" in logged.message and "`news.send`" in logged.message
    runs = [client.enqueue("send") for _ in range(6)]
    assert {run.result(WAIT_S) for run in runs} == {"billing"}
    first.stop()
    eventually(lambda: client.enqueue("send").result(WAIT_S) == "news")


@pytest.mark.parametrize("second", [sender("news", name="send"), sender("__main__")])
def test_a_task_with_a_name_or_in_main_may_be_anywhere(second, live_server, client, start):
    start(Worker(live_server.address, tasks=[sender("billing")]))
    assert client.enqueue("send").result(WAIT_S) == "billing"
    start(Worker(live_server.address, tasks=[second], region="there"))
    assert client.enqueue("send", region="there").result(WAIT_S) == second(None)


def test_a_parent_blocked_on_its_child_is_named(live_server, client, start, caplog, monkeypatch):
    monkeypatch.setattr(handles, "_SLOW_START_S", 0.05)
    parent = task(lambda ctx: ctx.enqueue(policy.bind()).result(WAIT_S), name="parent")
    start(Worker(live_server.address, tasks=[parent, policy]))
    run = client.enqueue(parent.bind())
    eventually(lambda: f"Run {run.id} of 'parent' is blocked on its child" in caplog.text)
    assert "ctx.wait_for_children" in caplog.text
    start(Worker(live_server.address, tasks=[policy]))
    assert run.result(WAIT_S) == [7, 60_000]
