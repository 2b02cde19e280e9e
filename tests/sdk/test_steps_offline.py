"""The rules that the SDK adds to steps and waits, through `call_handler`."""

import asyncio
import contextlib
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import pytest

from dueline import (
    ChildrenFailed,
    Failure,
    Handler,
    JobState,
    NewRun,
    PermanentFailure,
    SignalTimeout,
    Snooze,
    Step,
    StepFailed,
    task,
)
from dueline.testing import call_handler


@dataclass
class Account:
    opened: date


def open_account() -> Account:
    return Account(date(2030, 1, 2))


def fail(error):
    raise error


def names(trial):
    return [step.name for step in trial.steps]


def test_a_step_runs_once_over_many_waits_and_loops_are_numbered():
    ran, tops = [], []

    @task
    def handler(ctx):
        tops.append(1)
        for n in range(3):
            assert ctx.step("add", lambda n: ran.append(n) or n, n) == n
            ctx.wait("add", timedelta(hours=1))

    trial = call_handler(handler)
    assert (trial.outcome, ran, len(tops)) == ("succeeded", [0, 1, 2], 7)
    assert [step.number for step in trial.steps] == [1, 1, 2, 2, 3, 3]
    assert trial.waited == timedelta(hours=3)
    tops.clear()
    assert (call_handler(handler, replay=False).outcome, len(tops)) == ("succeeded", 4)


def test_a_value_is_the_same_the_first_time_and_later():
    seen = []

    async def handler(ctx):
        seen.append((await ctx.step("open", open_account), await ctx.step("pair", lambda: (1, 2))))
        await ctx.step("builtin", time.time)
        await ctx.step("class", dict, name="a keyword of the function's own")
        await ctx.wait("pause", datetime.now(UTC))

    assert call_handler(task(handler), replay=False).outcome == "succeeded"
    assert call_handler(Handler(handler), replay=False).outcome == "succeeded"
    assert seen == [(open_account(), [1, 2])] * 4


@pytest.mark.parametrize(
    ("error", "outcome", "delay_ms"),
    [
        (ValueError("no"), "failed", None),
        (Failure("no", retry_in=3), "failed", 3_000),
        (Snooze(2), "released", 2_000),
    ],
)
def test_an_error_that_is_not_stored_ends_the_try_even_if_caught(error, outcome, delay_ms):
    @task
    def handler(ctx):
        with contextlib.suppress(Exception):
            ctx.step("ship", fail, error)
        with contextlib.suppress(Exception):
            ctx.step("refund", pytest.fail)
        with contextlib.suppress(Exception):
            ctx.enqueue("apologise")
        return "carried on"

    trial = call_handler(handler)
    assert (trial.outcome, trial.error, trial.delay_ms) == (outcome, error, delay_ms)
    assert trial.steps == trial.children == []


@pytest.mark.parametrize(
    ("error", "max_retries"), [(PermanentFailure("no", info="no"), 3), (ValueError("no"), 0)]
)
def test_a_final_failure_is_raised_on_every_try(error, max_retries):
    caught = []

    @task
    def handler(ctx):
        try:
            ctx.step("ship", fail, error)
        except StepFailed as failure:
            caught.append((failure.name, str(failure), failure.__cause__))
            assert failure.raised(KeyError, type(error)) and failure.raised(Exception)
            assert not failure.raised(KeyError)
            ctx.wait("pause", 1)
            raise

    assert call_handler(handler, max_retries=max_retries).outcome == "failed_permanently"
    (name, text, cause), again = caught
    assert (name, cause, again) == ("ship", None, (name, text, None))
    assert text.startswith("step 'ship' failed: ") and text.endswith("no")


def test_a_caught_suspension_stands():
    returned = []

    @task
    async def handler(ctx):
        with contextlib.suppress(BaseException):
            await ctx.wait("pause", 1)
        returned.append(await ctx.step("later", lambda: "once"))

    assert call_handler(handler).outcome == "succeeded"
    assert returned == ["once"]


def test_a_wait_and_the_end_of_a_try_let_steps_in_flight_finish():
    async def slow():
        await asyncio.sleep(0.01)

    @task
    async def waits(ctx):
        await asyncio.gather(ctx.step("a", slow), ctx.step("b", slow), ctx.wait("pause", 1))

    @task
    async def fails(ctx):
        await asyncio.gather(ctx.step("a", slow), ctx.step("b", fail, ValueError()))

    @task
    def threads(ctx):
        began = threading.Event()
        with ThreadPoolExecutor() as pool:
            step = pool.submit(ctx.step, "a", lambda: began.set() or time.sleep(0.01))
            step.add_done_callback(lambda _: began.set())  # The second try skips the function.
            began.wait()
            ctx.wait("pause", 1)

    assert names(call_handler(waits)) == ["a", "b", "pause"]
    assert names(call_handler(fails)) == ["a"]
    assert names(call_handler(threads)) == ["a", "pause"]


def test_a_task_group_does_not_hide_a_wait_or_a_stored_failure():
    @task
    async def handler(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.wait("pause", 1))
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("ship", fail, PermanentFailure("no")))

    trial = call_handler(handler)
    assert (trial.outcome, type(trial.error)) == ("failed_permanently", StepFailed)


def test_a_step_that_is_timed_out_from_outside_cannot_be_undone_and_then_repeated():
    ran = []

    async def ship():
        ran.append("ship")
        await asyncio.sleep(60 if len(ran) == 1 else 0)

    @task
    async def handler(ctx):
        try:
            async with asyncio.timeout(0.01):
                await ctx.step("ship", ship)
        except TimeoutError:
            await ctx.step("refund", ran.append, "refund")
        await ctx.wait("pause", 1)

    @task
    async def uncaught(ctx):
        await asyncio.wait_for(ctx.step("ship", asyncio.sleep, 60), 0.01)

    assert (call_handler(handler).outcome, ran) == ("succeeded", ["ship", "refund"])
    trial = call_handler(uncaught)
    assert (trial.outcome, trial.steps) == ("failed", [])


def test_a_replay_that_waits_for_a_cancelled_step_fails(monkeypatch):
    monkeypatch.setattr("dueline._worker.workflow.steps._CANCEL_MARGIN_S", 0)
    timeouts = [None, 0.01]

    @task
    async def handler(ctx):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.step("ship", asyncio.sleep, 60), timeouts.pop())
        await ctx.wait("pause", 1)

    trial = call_handler(handler)
    assert trial.outcome == "failed_permanently"
    assert "step 'ship' was cancelled by an earlier try" in trial.info


def test_code_outside_a_step_shows_and_each_child_is_listed_once():
    mails = []

    @task
    def handler(ctx):
        mails.append("welcome")
        ctx.enqueue("audit", {"at": len(mails)})
        ctx.step("charge", lambda: None)

    assert [child.job_type for child in call_handler(handler).children] == ["audit"]
    assert mails == ["welcome"] * 2


async def pause():
    await asyncio.sleep(0)


async def slow_wait(ctx):
    await asyncio.gather(ctx.step("a", pause), ctx.wait("one", 1), ctx.wait("two", 1))


MISUSES = {
    "is repeated while": lambda ctx: asyncio.gather(ctx.step("a", pause), ctx.step("a", pause)),
    "one thing at a time": slow_wait,
    "is called twice": lambda ctx: asyncio.gather(
        *(ctx.step(Step("a", item=7), pause) for _ in "ab")
    ),
    "with and without an item": lambda ctx: asyncio.gather(
        ctx.step("a", pause), ctx.step(Step("a", item=7), pause)
    ),
    "has no JSON form": lambda ctx: ctx.step(Step("a", item=object()), pause),
    "inside step 'outer'": lambda ctx: ctx.step("outer", ctx.wait, "inner", 1),
    "takes its name first": lambda ctx: ctx.step(pause, 1),
    "not the result of a call": lambda ctx: ctx.step("a", pause()),
    "over the limit of 256 KiB": lambda ctx: ctx.step("a", lambda: "x" * 2**18),
    "cannot be encoded as JSON": lambda ctx: ctx.step("a", object),
    "has no time zone": lambda ctx: ctx.wait("a", datetime(2030, 1, 1)),  # noqa: DTZ001
    "must be a timedelta": lambda ctx: ctx.wait_for_signal("a", timeout=None),
    "must be a NewRun": lambda ctx: ctx.wait_for_children("a", ["render"]),
    "only earlier items": lambda ctx: ctx.wait_for_children("a", [NewRun("b", after=["0"])]),
    "children[0].unique_key": lambda ctx: ctx.wait_for_children("a", [NewRun("b", unique_key="k")]),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_a_misuse_fails_the_run_for_good_and_says_why(cause):
    @task
    async def handler(ctx):
        with contextlib.suppress(Exception):
            await MISUSES[cause](ctx)

    trial = call_handler(handler)
    assert trial.outcome == "failed_permanently"
    assert cause in str(trial.error)


def test_children_and_keys_do_not_depend_on_which_steps_are_skipped():
    outside, keys = [], []

    @task
    def handler(ctx):
        for _ in range(2):
            ctx.step("add", lambda: keys.append(ctx.step_key) or ctx.enqueue("inside").id)
        outside.append(ctx.enqueue("outside").id)
        ctx.wait("pause", 1)

    run_id = str(uuid.uuid4())
    trial = call_handler(handler, id=run_id)
    assert [child.job_type for child in trial.children] == ["inside", "inside", "outside"]
    assert outside[0] == outside[1]
    call_handler(handler, id=run_id)
    assert keys[:2] == keys[2:] and len(set(keys)) == 2


def test_signals_are_consumed_in_order_and_then_time_out():
    @task
    def handler(ctx):
        votes = []
        with contextlib.suppress(SignalTimeout):
            while True:
                votes.append(ctx.wait_for_signal("vote", timeout=60))
        return votes

    trial = call_handler(handler, signals=[("vote", 1), ("other", 9), ("vote", None)])
    assert (trial.result, trial.waited) == ([1, None], timedelta(seconds=60))


def test_children_results_are_converted_and_failures_have_each_state():
    @task
    def child(ctx, day: int) -> date: ...

    @task
    def handler(ctx):
        return ctx.wait_for_children("days", [child.bind(1), child.bind(2)])[1].day

    trial = call_handler(handler, child_results=lambda run: date(2030, 1, run.data["day"]))
    assert (trial.result, len(trial.children)) == (2, 2)
    error = call_handler(handler, child_results={"days": [None, ValueError("no")]}).error
    assert isinstance(error, ChildrenFailed) and "1 of the 2 children" in str(error)
    states = [each.state for each in error.children]
    assert states == [JobState.JOB_STATE_SUCCEEDED, JobState.JOB_STATE_FAILED]
    assert "child_results: has 0 for 'days'" in call_handler(handler).info


def test_a_handler_that_waits_for_ever_comes_back_suspended(monkeypatch):
    monkeypatch.setattr("dueline._testing._MAX_RESUMPTIONS", 5)

    @task
    async def handler(ctx):
        while True:
            await ctx.wait("poll", 60)

    assert call_handler(handler).outcome == "suspended"
