"""Batch tasks in Python. The conformance suite has what all the SDKs share."""

import contextlib
import threading
from dataclasses import dataclass
from datetime import date

import pytest

from dueline import (
    InvalidArgumentError,
    NewRun,
    PermanentFailure,
    RetryPolicy,
    Worker,
    batch_task,
    task,
)
from dueline.testing import call_handler
from tests.sdk.statuses import WAIT_S, info, outcomes

NEVER_MS = 3_600_000
ONCE = RetryPolicy(max_retries=0)


@dataclass
class Page:
    day: int


@batch_task(size=3, wait_ms=NEVER_MS, retry_policy=ONCE)
def dates(ctx, pages: list[Page]) -> list[date | Exception]:
    ctx.log(f"{len(pages)} pages")
    return [date(2027, 1, page.day) if page.day else PermanentFailure("no day") for page in pages]


def test_each_item_is_converted_and_ends_by_itself(live_server, client, start):
    @task
    def single(ctx) -> str:
        return "alone"

    start(Worker(live_server.address, tasks=[dates, single], deploy_window=0))
    misfit, good, bad = client.enqueue_many(
        [NewRun("dates", {"item": "text"}), dates.bind(Page(2)), dates.bind(Page(0))]
    )
    assert good.result(WAIT_S) == date(2027, 1, 2)
    assert info(bad.wait(WAIT_S)) == {"message": "no day"}
    assert "does not fit" in info(misfit.wait(WAIT_S))["message"]
    assert client.enqueue(single.bind()).result(WAIT_S) == "alone"


@pytest.mark.parametrize(
    ("returned", "message"),
    [([1], "returned 1 results for 2 items"), ("ab", "must return a list"), (None, "it broke")],
)
def test_a_bad_return_or_a_raise_fails_every_run(live_server, client, start, returned, message):
    @batch_task(size=2, wait_ms=NEVER_MS, retry_policy=ONCE)
    async def broken(ctx, items):
        if returned is None:
            raise ValueError("it broke")
        return returned

    start(Worker(live_server.address, tasks=[broken]))
    for run in client.enqueue_many([broken.bind(1), broken.bind(2)]):
        status = run.wait(WAIT_S)
        assert outcomes(status) == ["FAILED"]
        assert message in info(status)["message"]


def test_middleware_wraps_the_call_and_none_is_a_success_for_each(live_server, client, start):
    seen = []

    @contextlib.contextmanager
    def around(ctx):
        seen.append("enter")
        yield

    worker = Worker(live_server.address, middleware=[around])

    @worker.handler("store")
    @batch_task(size=2, wait_ms=NEVER_MS)
    def insert(ctx, rows: list[int]) -> None:
        seen.append((ctx.tenant_id, rows, [run.run_id for run in ctx.runs]))

    start(worker)
    runs = client.enqueue_many(NewRun("store", {"item": n}, tenant_id=4) for n in (1, 2))
    assert [run.result(WAIT_S) for run in runs] == [None, None]
    assert seen == ["enter", (4, [1, 2], [run.id for run in runs])]


def test_a_batch_is_stopped_once_all_its_runs_are(live_server, client, start):
    started = threading.Event()

    @batch_task(size=2, wait_ms=NEVER_MS)
    async def endless(ctx, items):
        started.set()
        await ctx.sleep(3_600)

    start(Worker(live_server.address, tasks=[endless]))
    runs = client.enqueue_many([endless.bind(1), endless.bind(2)])
    assert started.wait(WAIT_S)
    for run in runs:
        client.cancel_run(run.id)
    assert [outcomes(run.wait(WAIT_S)) for run in runs] == [["CANCELLED"]] * 2


def test_a_batch_that_times_out_is_stopped_and_frees_its_place(live_server, client, start):
    stopped = threading.Event()

    @batch_task(size=2, wait_ms=NEVER_MS, timeout_ms=1_000, retry_policy=ONCE)
    def slow(ctx, items):
        try:
            ctx.sleep(3_600)
        finally:
            stopped.set()

    start(Worker(live_server.address, tasks=[slow, dates]))
    runs = client.enqueue_many([slow.bind(1), slow.bind(2)])
    assert stopped.wait(WAIT_S)
    assert [outcomes(run.wait(WAIT_S)) for run in runs] == [["TIMED_OUT"]] * 2
    later = client.enqueue_many([dates.bind(Page(1))] * 3)
    assert later[-1].result(WAIT_S) == date(2027, 1, 1)


def test_call_handler_makes_a_batch_of_one():
    trial = call_handler(dates, {"item": {"day": 3}})
    assert (trial.result, trial.log) == (date(2027, 1, 3), "1 pages\n")
    assert call_handler(dates, {"item": {"day": 0}}).outcome == "failed_permanently"


def test_a_batch_has_no_steps():
    stepping = batch_task(size=2, wait_ms=0, name="s")(lambda ctx, items: ctx.step("a", list))
    assert "need an ordinary task" in call_handler(stepping, {"item": 1}).info


def test_what_cannot_work_is_refused_at_once():
    def scalar(ctx, page: Page): ...

    with pytest.raises(InvalidArgumentError, match="item"):
        dates.bind("text")
    with pytest.raises(InvalidArgumentError, match="size: must be an int from 1 to 1,000"):
        batch_task(size=0, wait_ms=0)(scalar)
    with pytest.raises(InvalidArgumentError, match="must take ctx and one list"):
        batch_task(size=2, wait_ms=0)(lambda ctx, a, b: None)
    with pytest.raises(InvalidArgumentError, match="must be annotated as a list"):
        Worker(tasks=[batch_task(size=2, wait_ms=0)(scalar)]).run()
    with pytest.raises(InvalidArgumentError, match="processes: cannot run the batch task 'dates'"):
        Worker(tasks=[dates], processes=True).run()
