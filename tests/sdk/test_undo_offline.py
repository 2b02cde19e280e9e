"""What the SDK does to undo steps, through `call_handler`."""

import asyncio
import contextlib

import pytest

from dueline import InvalidArgumentError, PermanentFailure, Step, task
from dueline.testing import call_handler


def out_of_stock():
    raise PermanentFailure("out of stock")


def test_a_failure_undoes_each_step_with_its_value_last_first():
    undone = []

    @task
    def order(ctx):
        for name in ("reserve", "charge"):
            ctx.step(Step(name, undo=undone.append), str.upper, name)
        ctx.step(Step("ship", undo=pytest.fail), out_of_stock)

    trial = call_handler(order)
    assert (trial.outcome, undone) == ("failed_permanently", ["CHARGE", "RESERVE"])
    assert "out of stock" in str(trial.error)


@pytest.mark.parametrize(
    ("cancel_at", "expected"), [("charge", [1]), ("nap", [1]), ("ship", [2, 1])]
)
def test_a_cancel_undoes_what_was_done_and_starts_nothing(cancel_at, expected):
    undone = []

    @task
    async def order(ctx):
        await ctx.step(Step("charge", undo=undone.append), lambda: 1)
        await ctx.wait("nap", 60)
        await ctx.step(Step("ship", undo=undone.append), lambda: 2)
        await ctx.enqueue("review")

    trial = call_handler(order, cancel_at=cancel_at)
    assert (trial.outcome, undone, trial.children) == ("cancelled", expected, [])


def test_a_step_that_its_task_group_cancelled_is_run_again_with_its_key_and_undone():
    keys, undone = [], []

    @task
    async def order(ctx):
        async def charge():
            keys.append(ctx.step_key)
            await asyncio.sleep(60 if len(keys) == 1 else 0)
            return "payment"

        async def refund(payment):
            undone.append((payment, ctx.step_key))

        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("ship", out_of_stock))
            group.create_task(ctx.step(Step("charge", undo=refund), charge))

    assert call_handler(order).outcome == "failed_permanently"
    [(payment, undo_key)] = undone
    assert (payment, keys[0]) == ("payment", keys[1]) and undo_key != keys[0]


def test_what_the_handler_has_open_is_still_open_for_an_undo():
    events = []

    @contextlib.contextmanager
    def connection():
        events.append("open")
        try:
            yield
        finally:
            events.append("close")

    @task
    def order(ctx):
        with connection():
            ctx.step(Step("charge", undo=lambda _: events.append("refund")), lambda: None)
        raise PermanentFailure("no")

    call_handler(order, replay=False)
    assert events[-3:] == ["open", "refund", "close"]


def test_options_that_make_no_sense_are_refused():
    @task
    def handler(ctx):
        ctx.wait(Step("nap", timeout_ms=5), 1)

    assert "can have no undo" in call_handler(handler).info
    with pytest.raises(InvalidArgumentError, match="undo: must be a function"):
        Step("charge", undo="refund")
