"""A worker that freezes with its stream open gets no more runs, and uses up no run's retries."""

from tests.support.calls import Stream, result
from tests.support.tools import eventually

TIMED = {"timeout_ms": 1_000, "retry_policy": {"max_retries": 0}}


def counting_stream(api, request, **worker):
    stream = Stream(api, worker=worker, runs_started=0)
    request.addfinalizer(stream.cancel)
    return stream


def is_unresponsive(api):
    return [worker.unresponsive for worker in api.ListWorkers().workers] == [True]


def test_runs_that_it_had_not_started_are_lost_and_only_a_started_one_times_out(
    server, api, request
):
    started, *others = [run.id for run in api.Enqueue(runs=[{"job_type": "w", **TIMED}] * 4).runs]
    stream = counting_stream(api, request, capacity=2, prefetch=1)
    stream.take(3)
    stream.send(runs_started=1)
    eventually(lambda: [api.outcomes(run_id) for run_id in others] == [["LOST"], ["LOST"], []])
    assert [(lease.run_id, lease.held) for lease in stream.take(2, "leases")] == [
        (run_id, False) for run_id in others[:2]
    ]
    server.advance(1)
    assert api.outcomes(started) == ["TIMED_OUT"]
    assert {api.state(run_id) for run_id in others} == {"PENDING"}
    assert stream.runs.empty()


def test_the_unstarted_runs_of_a_worker_that_dies_do_not_time_out(api, request):
    run_id = api.enqueue(**TIMED)
    stream = counting_stream(api, request)
    stream.take()
    stream.cancel()
    eventually(lambda: api.outcomes(run_id) == ["LOST"])
    assert api.state(run_id) == "PENDING"


def test_it_gets_no_more_runs_until_it_speaks(api, request):
    stream = counting_stream(api, request, capacity=9)
    api.enqueue()
    [first] = stream.take()
    eventually(lambda: is_unresponsive(api))
    second = api.enqueue()
    assert api.state(second) == "PENDING"
    stream.send(results=[result(first)], runs_started=1)
    assert stream.take()[0].id == second
