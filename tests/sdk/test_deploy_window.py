"""Data that does not fit a worker waits for one that it does."""

import pytest

from dueline import Client, NewRun, RetryPolicy, RunFailedError, Worker, task
from tests.sdk import sample_tasks as tasks
from tests.sdk.statuses import WAIT_S, info, outcomes
from tests.support.tools import eventually

NO_RETRIES = RetryPolicy(max_retries=0)


@pytest.mark.parametrize("processes", [False, True])
def test_each_run_reaches_the_worker_that_it_fits(processes, live_server, client, start):
    settings = {"deploy_window": 10, "processes": processes}
    start(Worker(live_server.address, tasks=[tasks.echo], **settings))
    newer = task(lambda ctx, renamed=0, loud=False, value=0: "new", name="echo")
    runs = client.enqueue_many(
        NewRun("echo", data, retry_policy=NO_RETRIES)
        for data in [{"value": 1, "loud": True}, {"renamed": 1}] * 4
    )
    eventually(lambda: client.get_run(runs[-1].id).run_info)
    start(Worker(live_server.address, tasks=[newer]))
    assert [run.result(WAIT_S) for run in runs] == ["new"] * 8


@pytest.mark.parametrize("kind", ["task", "task in a process", "handler"])
def test_a_restart_does_not_renew_the_window(kind, client_db, start_server, clock, start, caplog):
    server = start_server(client_db, clock=clock)

    def new_worker():
        settings = {"lease_ms": 3_600_000, "processes": "process" in kind}
        worker = Worker(server.address, tasks=[tasks.echo] if "task" in kind else [], **settings)
        if kind == "handler":
            worker.handler(lambda ctx, value: value, name="echo")
        return worker

    with Client(server.address) as client:
        run = client.enqueue("echo", {"other": 1}, retry_policy=NO_RETRIES)
        for tries in (1, 2):
            thread = start(worker := new_worker())
            eventually(lambda: len(client.get_run(run.id).run_info) == tries)  # noqa: B023
            worker.stop()
            thread.join(WAIT_S)
            server.advance(300)
        status = client.get_run(run.id)
    assert outcomes(status) == ["RELEASED", "FAILED"]
    assert "missing 'value'; unexpected 'other'" in info(status)["message"]
    assert caplog.text.count("failed for good: the data does not fit") == 1


def test_a_window_of_zero_fails_the_try_at_once(live_server, client, start):
    start(Worker(live_server.address, tasks=[tasks.echo], deploy_window=0))
    with pytest.raises(RunFailedError, match="unexpected 'n'"):
        client.enqueue("echo", {"n": 1}, retry_policy=NO_RETRIES).result(WAIT_S)


def test_a_job_saved_with_a_renamed_argument_keeps_its_waiting_runs_data(
    live_server, client, start
):
    newer = task(lambda ctx, renamed: renamed, name="echo")
    client.upsert_job(tasks.echo.job("j").manual().params(value=1))
    run_id = client.run_now("j").id
    client.upsert_job(newer.job("j").manual().params(renamed=2))
    start(Worker(live_server.address, tasks=[newer], deploy_window=10))
    snoozed = eventually(lambda: client.get_run(run_id).run_info)
    assert "unexpected 'value'" in snoozed[0].info
