"""What a newcomer is likely to write either works, or is refused with what to write instead."""

from datetime import timedelta

import pytest

from dueline import Client, DeadlineExceededError, InvalidArgumentError, Worker, task
from dueline._worker.failure_log import log_mismatch
from dueline.testing import call_handler
from dueline.v1.payload_pb2 import JobPayload
from tests.cli.command import Cli


@task
def greet(ctx, name: str) -> str:
    return f"hello, {name}"


@task
def lacks_ctx(name: str) -> str:
    return f"hello, {name}"


@task(concurrency_key="member-{member}")
def notify(ctx, member: int) -> None: ...


MISTAKES = {
    "arguments go in its `bind`": lambda client: client.enqueue(greet, name="Ada"),
    "call enqueue_many": lambda client: client.enqueue([greet.bind("Ada")]),
    "a name or a task, not function": lambda client: client.enqueue(lambda ctx: None),
    "tags: must be a dict": lambda client: client.enqueue(greet.bind("Ada"), tags=["vip"]),
    "first parameter, before 'name'": lambda client: client.enqueue(lacks_ctx.bind(name="Ada")),
    "params, have no 'member'": lambda client: client.upsert_job(notify.job("j").on_event("e")),
    r"Worker\(tasks=": lambda client: Worker([greet]),
    "tasks: must be a list": lambda client: Worker(tasks=greet),
}


def test_a_mistake_is_refused_with_its_remedy(live_server):
    with Client(live_server.address) as client:
        for advice, mistake in MISTAKES.items():
            with pytest.raises(InvalidArgumentError, match=advice):
                mistake(client)
        assert client.count_runs() == 0
    assert "give its whole id" in Cli(live_server.address).attempt("explain", "greet")[2]


def test_a_timedelta_serves_as_a_timeout_and_as_a_sleep(live_server):
    moment = timedelta(milliseconds=1)

    async def doze(ctx):
        await ctx.sleep(moment)

    for handler in doze, lambda ctx: ctx.sleep(moment):
        assert call_handler(task(handler)).outcome == "succeeded"
    with Client(live_server.address) as client:
        run = client.enqueue(greet.bind("Ada"))
        with pytest.raises(DeadlineExceededError, match=r"still pending after 0\.001 s"):
            run.result(timeout=moment)


def test_a_run_that_keeps_not_fitting_is_logged_once_for_each_cause(caplog):
    run = JobPayload(id="the run that keeps coming back", job_type="greet")
    for cause in "missing 'name'", "missing 'name'", "it is not JSON":
        log_mismatch(run, ValueError(cause))
    causes = [line.rpartition(": ")[2] for line in caplog.messages if run.id in line]
    assert causes == ["missing 'name'", "it is not JSON"]
