"""`call_handler(flow, tasks=[...])`."""

from datetime import timedelta

import pytest

from dueline import ChildrenFailed, InvalidArgumentError, RetryPolicy, Snooze, task
from dueline.testing import call_handler

DAY = timedelta(days=1)


@task()
def count(ctx, depth: int) -> int:
    if not depth:
        ctx.wait("rest", DAY)
        return 1
    return sum(ctx.wait_for_children("halves", [count.bind(depth - 1), count.bind(depth - 1)]))


def test_children_run_with_their_own_children_and_wait_side_by_side():
    trial = call_handler(count, {"depth": 3}, tasks=[count])
    assert (trial.result, trial.waited) == (8, DAY)
    assert [child.result for child in trial.child_trials] == [4, 4]


def test_a_child_is_retried_by_its_policy_and_keeps_its_steps():
    calls = []

    @task(retry_policy=RetryPolicy(max_retries=1))
    async def flaky(ctx, failures: int) -> list:
        await ctx.step("once", lambda: calls.append(failures))
        if "snoozed" not in ctx.state:
            ctx.state.append("snoozed")
            raise Snooze(60)
        if ctx.payload.attempts < failures:
            raise ConnectionError("away")
        return [ctx.payload.tenant_id, ctx.payload.attempts]

    @task()
    async def flow(ctx, failures: int) -> list:
        return await ctx.wait_for_children("all", [flaky.bind(failures)])

    given = {"tasks": [flaky], "state": [], "tenant_id": 7}
    assert call_handler(flow, {"failures": 1}, **given).result == [[7, 1]]
    failed = call_handler(flow, {"failures": 2}, **given)
    assert isinstance(failed.error, ChildrenFailed)
    assert isinstance(failed.child_trials[0].error, ConnectionError)
    assert calls == [1, 2]


@task()
def divide(ctx, by: int) -> int:
    return 6 // by


@task()
def total(ctx) -> int:
    return sum(each.result for each in ctx.dependencies())


@task()
def pipeline(ctx, by: int) -> list:
    first = divide.bind(by)
    return ctx.wait_for_children("all", [first, total.bind().with_options(after=[first])])


def test_a_child_gets_its_dependencies_or_is_cancelled_by_their_failure():
    assert call_handler(pipeline, {"by": 2}, tasks=[divide, total]).result == [3, 3]
    trials = call_handler(pipeline, {"by": 0}, tasks=[divide, total]).child_trials
    assert [each.outcome for each in trials] == ["failed", "cancelled"]


def test_a_child_that_is_not_among_the_tasks_needs_a_result():
    assert "tasks: lacks 'divide'" in call_handler(pipeline, {"by": 2}, tasks=[total]).info
    stubbed = call_handler(pipeline, {"by": 2}, tasks=[total], child_results=lambda run: 5)
    assert stubbed.result == [5, 5]


def test_enqueued_children_run_once_each_after_the_handler():
    @task()
    def flow(ctx) -> None:
        first = ctx.enqueue(divide.bind(3))
        ctx.enqueue("elsewhere")
        ctx.wait("rest", DAY)
        ctx.enqueue(total.bind(), after=[first])

    trial = call_handler(flow, tasks=[divide, total])
    assert [child.job_type for child in trial.children] == ["divide", "elsewhere", "total"]
    assert [child.result for child in trial.child_trials] == [2, 2]


def test_a_task_that_adds_itself_without_end_is_refused():
    again = task(lambda ctx: ctx.enqueue("again").id, name="again")
    with pytest.raises(InvalidArgumentError, match="100 levels down"):
        call_handler(again, tasks=[again])
