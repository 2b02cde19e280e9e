"""Decorated and indirect handlers behave as they do when called directly."""

import asyncio
import contextvars
import functools
import json
import sys
from datetime import date

import pytest

from dueline import RunFailedError, Worker, task
from dueline.testing import call_handler
from tests.sdk import sample_tasks as tasks
from tests.sdk.statuses import WAIT_S, outcomes

DAY = date(2030, 1, 2)


@pytest.mark.parametrize("processes", [False, True])
def test_wrapped_and_interrupted_handlers_in_a_worker(processes, live_server, client, start):
    indirect = task(tasks.without_wraps)
    wrapped = [tasks.supplied, tasks.supplied_async, indirect]
    start(Worker(live_server.address, tasks=[*wrapped, tasks.interrupted], processes=processes))
    with pytest.raises(RunFailedError, match="KeyboardInterrupt"):
        client.enqueue(tasks.interrupted.bind()).result(WAIT_S)
    for each in wrapped:
        assert client.enqueue(each.bind(DAY)).result(WAIT_S) == "Wednesday False"


def test_a_lambda_around_an_async_function_is_cancelled_like_one(client, worker, start):
    async def wait(ctx):
        await ctx.enqueue("started")
        await asyncio.sleep(WAIT_S * 2)

    run = client.enqueue(worker.handler(lambda ctx: wait(ctx), name="wait"))
    worker.handler(lambda ctx: bool(client.cancel_run(run.id)), name="started")
    start(worker)
    assert outcomes(run.wait(WAIT_S)) == ["CANCELLED"]


def positional(function):
    return functools.wraps(function)(lambda ctx, **keys: function("db", ctx, **keys))


def consuming(function):
    return functools.wraps(function)(lambda ctx, times, **keys: function(ctx, **keys) * times)


def cached(function):
    return functools.wraps(function)(lambda ctx, **keys: "cached")


async def never_called(ctx, n):
    raise AssertionError


class Multiplier:
    async def __call__(self, ctx, n: "int"):
        return 2 * n


@pytest.mark.parametrize("register", [task, lambda *args, name: Worker().handler(*args, name=name)])
@pytest.mark.parametrize(
    ("function", "data", "result"),
    [
        (positional(lambda db, ctx, n: [db, n]), {"n": 1}, ["db", 1]),
        (consuming(lambda ctx, n: n), {"n": 2, "times": 3}, 6),
        (cached(never_called), {"n": 1}, "cached"),
        (functools.partial(Multiplier()), {"n": 2}, 4),
        (Multiplier(), {"n": 2}, 4),
    ],
)
def test_a_wrapper_may_supply_consume_or_skip(register, function, data, result):
    assert call_handler(register(function, name="h"), data).result == result


@pytest.mark.parametrize("each", [tasks.supplied, tasks.supplied_async])
@pytest.mark.parametrize(("data", "cause"), [({}, "'day'"), ({"day": DAY, "cc": 1}, "'cc'")])
def test_data_that_does_not_fit_a_decorated_function_is_named(each, data, cause):
    message = json.loads(call_handler(each, data).info)["message"]
    assert message.startswith("the data does not fit")
    assert cause in message


def test_a_type_error_in_a_decorated_functions_body_is_its_own():
    @task
    @tasks.with_db
    def recursive(ctx, n, db):
        recursive(ctx)

    assert type(call_handler(recursive, {"n": 1}).error) is TypeError


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_annotations_may_name_what_only_type_checkers_import():
    def function(ctx: Unimported, day: date) -> Unimported:  # noqa: F821
        return type(day).__name__

    assert call_handler(Worker().handler(function), {"day": DAY}).result == "date"
    assert call_handler(task(function), {"day": DAY}).result == "date"


@pytest.mark.parametrize("processes", [False, True])
def test_a_plain_wrapper_may_run_its_own_event_loop(processes, live_server, client, start):
    start(Worker(live_server.address, tasks=[tasks.on_own_loop], processes=processes))
    run = client.enqueue(tasks.on_own_loop.bind(DAY))
    assert run.result(WAIT_S) == "Wednesday"
    assert [child.job_type for child in client.list_runs(parent_run_id=run.id)] == ["child"]
    assert call_handler(tasks.on_own_loop, {"day": DAY}).result == "Wednesday"


def test_a_variable_that_a_plain_wrapper_sets_reaches_its_async_function():
    tenant = contextvars.ContextVar("tenant")

    async def read(ctx):
        return tenant.get()

    @functools.wraps(read)
    def wrapper(ctx):
        tenant.set(7)
        return read(ctx)

    assert call_handler(task(wrapper)).result == 7
