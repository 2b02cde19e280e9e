"""Steps and waits that travel on a worker's stream."""

import pytest

from dueline import Worker
from dueline._client.workflow_calls import WorkflowCalls
from dueline._worker.step_queue import StepQueue
from tests.sdk.statuses import WAIT_S, outcomes
from tests.support.calls import lease
from tests.workflows.moves import state_of, steps, take


def step(run, name, value_json="1", outcome="SUCCEEDED", **fields):
    fields |= {"name": name, "value_json": value_json, "outcome": f"OUTCOME_{outcome}"}
    return {"step": lease(run, **fields)}


def wait(run, kind, name="wait", **fields):
    return {"wait": lease(run, kind=f"STEP_KIND_{kind}", name=name, **fields)}


def send(stream, *calls):
    stream.send(steps=calls)
    return stream.take(len(calls), "step_acks")


def accepted(acks):
    return [ack.accepted for ack in acks]


def test_the_steps_of_many_runs_are_on_disk_when_they_are_acknowledged(server, api):
    api.Enqueue(runs=[{"job_type": "work"}] * 70)
    stream = api.subscribe(capacity=70)
    runs = stream.take(70)
    calls = [step(run, name) for name in "ab" for run in runs]
    assert all(accepted(send(stream, *calls, *calls[:3])))
    server.restart()
    for run in runs[0], runs[-1]:
        assert steps(server.api, run.id) == [("a", "SUCCEEDED"), ("b", "SUCCEEDED")]
        assert server.api.status(run.id).step_count == 2


def test_whatever_is_not_a_plain_success_is_left_to_a_unary_call_and_harms_no_other(server, api):
    api.enqueue()
    lost = take(api, lease_ms=1_000)
    server.advance(2)
    stream = api.subscribe()
    [run] = stream.take()
    others = [
        step(run, "first", "2"),
        step(run, "", "1"),
        step(run, "malformed", "{"),
        step(lost, "stale"),
        step(run, "retried", outcome="FAILED"),
        wait(run, "TIMER"),
        wait(run, "CHILDREN", children=[{"job_type": "child"}]),
        {},
    ]
    acks = send(stream, step(run, "first"), *others, step(run, "last"))
    assert accepted(acks) == [True, *[False] * len(others), True]
    stored = api.ListSteps(run_id=run.id).steps
    assert [(each.name, each.value_json) for each in stored] == [("first", "1"), ("last", "1")]


def test_a_wait_that_is_sent_twice_consumes_one_signal(api):
    run_id = api.enqueue()
    for data in "12":
        api.SignalRun(run_id=run_id, name="go", data_json=data)
    stream = api.subscribe()
    [run] = stream.take()
    first = wait(run, "SIGNAL", "go", delay_ms=1_000)
    acks = [*send(stream, first, first), *send(stream, first)]
    assert accepted(acks) == [True, False, True]
    assert (acks[0].wait.value_json, acks[2].wait.value_json) == ("1", "1")
    [second] = send(stream, wait(run, "SIGNAL", "go", number=2, delay_ms=1_000))
    [timer] = send(stream, wait(run, "TIMER", delay_ms=1_000))
    assert (second.wait.value_json, state_of(timer.wait)) == ("2", "WAITING")


def test_answers_with_large_signals_fit_a_message_and_none_is_lost(api):
    data = '"' + "x" * 250_000 + '"'
    for reply in api.Enqueue(runs=[{"job_type": "work"}] * 20).runs:
        api.SignalRun(run_id=reply.id, name="go", data_json=data)
    stream = api.subscribe(capacity=20)
    calls = [wait(run, "SIGNAL", "go", delay_ms=1_000) for run in stream.take(20)]
    for call, ack in zip(calls, send(stream, *calls), strict=True):
        ended = ack.wait if ack.accepted else api.StartWait(**call["wait"]).step
        assert ended.value_json == data


@pytest.mark.parametrize("stream_breaks", [False, True])
def test_a_worker_makes_unary_calls_only_if_its_stream_breaks(
    live_server, client, start, monkeypatch, stream_breaks
):
    unary, called = [], []
    for name in "_store_step", "_start_wait":

        def counted(self, request, method=getattr(WorkflowCalls, name)):  # noqa: B008
            unary.append(request.name)
            return method(self, request)

        monkeypatch.setattr(WorkflowCalls, name, counted)
    acknowledge = StepQueue.acknowledge

    def lose_first_answer(self, acks):
        monkeypatch.setattr(StepQueue, "acknowledge", acknowledge)
        worker.set_queues(["default", "other"])  # The worker ends its stream, and opens another.

    if stream_breaks:
        monkeypatch.setattr(StepQueue, "acknowledge", lose_first_answer)
    worker = Worker(live_server.address)

    def note(value):
        called.append(value)
        return value

    @worker.handler
    def plain(ctx):
        first = ctx.step("first", note, 1)
        ctx.wait("no time", 0)
        return first + ctx.step("second", note, 2)

    @worker.handler
    async def awaiting(ctx):
        return await ctx.step("third", note, 3)

    start(worker)
    for job_type in "plain", "awaiting":
        handle = client.enqueue(job_type)
        assert (handle.result(WAIT_S), outcomes(handle.wait(WAIT_S))) == (3, ["SUCCEEDED"])
    assert called == [1, 2, 3]
    assert unary[:1] == (["first"] if stream_breaks else [])
