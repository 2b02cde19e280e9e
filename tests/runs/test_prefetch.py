"""Which runs the server sends beyond a stream's capacity, and on what terms."""

import grpc
import pytest

from tests.support.calls import result

LEASE_MS = 30_000


def enqueue_many(api, count, **fields):
    return [run.id for run in api.Enqueue(runs=[{"job_type": "work", **fields}] * count).runs]


def received(stream):
    stream.sync()
    return stream.take(stream.runs.qsize())


def ids(runs):
    return [run.id for run in runs]


def held_for_ms(run):
    return run.expires_at.ToMilliseconds() - run.reserved_at.ToMilliseconds()


def test_a_stream_holds_its_capacity_and_as_much_more_as_it_asks_for(api):
    run_ids = enqueue_many(api, 12)
    stream = api.subscribe(capacity=2, prefetch=3)
    runs = received(stream)
    assert ids(runs) == run_ids[:5]
    assert list(map(held_for_ms, runs)) == [LEASE_MS] * 2 + [LEASE_MS + 1_000] * 3
    assert api.ListWorkers().workers[0].load == 2

    stream.send(results=[result(runs[0])], prefetch=0)
    assert received(stream) == []
    stream.send(results=[result(runs[1])], prefetch=2)
    assert ids(received(stream)) == run_ids[5:6]
    stream.send(results=[result(runs[2])], prefetch=1_000)
    assert ids(received(stream)) == run_ids[6:8]
    stream.send(results=[result(runs[3])], drain=True)
    assert received(stream) == []
    assert len(api.reserve(capacity=1, prefetch=3)) == 1


def test_left_to_choose_it_sends_nothing_ahead_before_any_try_has_ended(api):
    enqueue_many(api, 9)
    assert len(received(api.subscribe(capacity=2, prefetch=9, auto_prefetch=True))) == 2


def test_a_pause_recalls_only_from_the_streams_that_serve_its_queue(api):
    for queue in "default", "other":
        enqueue_many(api, 2, queue=queue)
    paused, other = (api.subscribe(queues=[queue], prefetch=1) for queue in ("default", "other"))
    assert len(received(paused)) == len(received(other)) == 2
    api.UpdateQueue(name="default", paused=True)
    assert received(paused) == received(other) == []
    assert (paused.recalls, other.recalls) == (1, 0)


def test_prefetch_counts_weight(api):
    run_ids = enqueue_many(api, 4, weight=2)
    assert ids(received(api.subscribe(capacity=3, prefetch=4))) == run_ids[:3]


def test_idle_workers_are_filled_before_any_run_is_sent_ahead(api):
    eager = api.subscribe(capacity=1, prefetch=50)
    others = [api.subscribe(capacity=2, labels={"n": str(n)}) for n in range(3)]
    for stream in (eager, *others):
        stream.sync()
    enqueue_many(api, 8)
    assert [len(received(stream)) for stream in others] == [2, 2, 2]
    assert len(received(eager)) == 2


@pytest.mark.parametrize(
    "restriction",
    [
        {"concurrency_key": "key", "concurrency_limit": 9},
        {"retry_policy": {"max_redeliveries": 0}},
        {"start_within_ms": 60_000},
        {"debounce": {"key": "key", "wait_ms": 1}},
        {"data": "x" * 70_000},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_restricted_run_waits_for_room_and_nothing_passes_it(server, api, restriction):
    plain = enqueue_many(api, 2)
    restricted = api.enqueue(**restriction)
    server.advance(1)
    last = api.enqueue()
    stream = api.subscribe(prefetch=9)
    runs = received(stream)
    assert ids(runs) == plain
    stream.send(results=[result(runs[0])])
    assert received(stream) == []
    stream.send(results=[result(runs[1])])
    assert ids(received(stream)) == [restricted, last]


def test_the_first_loss_of_a_run_that_was_sent_ahead_is_free(server, api):
    started, waiting = enqueue_many(api, 2, retry_policy={"max_redeliveries": 1})
    stream = api.subscribe(prefetch=1)
    assert len(received(stream)) == 2
    stream.cancel()
    for redeliveries in {started: 1, waiting: 0}, {waiting: 1}, {}:
        server.advance(LEASE_MS / 1_000 + 1)
        assert {run.id: run.redeliveries for run in api.reserve(capacity=2)} == redeliveries
    assert (api.outcomes(started), api.outcomes(waiting)) == (["LOST"] * 2, ["LOST"] * 3)


@pytest.mark.parametrize("outcome", ["LOST", "RELEASED", "FAILED"])
def test_a_run_is_sent_ahead_again_only_if_a_handler_has_had_it(server, api, outcome):
    _, run_id = enqueue_many(api, 2, retry_policy={"base_delay_ms": 0})
    stream = api.subscribe(prefetch=1)
    first, ahead = received(stream)
    ended = [] if outcome == "LOST" else [result(ahead, outcome)]
    stream.send(results=[result(first), *ended], drain=True)
    stream.sync()
    server.advance(LEASE_MS / 1_000 + 1)
    assert api.outcomes(run_id) == [outcome]
    urgent = api.enqueue(priority=1)
    again = [run_id] if outcome == "FAILED" else []
    assert ids(received(api.subscribe(prefetch=1))) == [urgent, *again]


def test_a_run_that_was_lost_is_not_put_at_risk_again(server, api):
    enqueue_many(api, 2)
    api.reserve(capacity=2)
    server.advance(LEASE_MS / 1_000)
    assert len(received(api.subscribe(prefetch=9))) == 1


@pytest.mark.parametrize(
    "limit", [{"concurrency_limit": 9}, {"rate_limit": {"runs": 9, "per_ms": 1_000}}], ids=str
)
def test_the_runs_of_a_limited_queue_are_not_sent_ahead_or_passed(api, limit):
    api.UpdateQueue(name="limited", **limit)
    run_ids = enqueue_many(api, 2, queue="limited") + enqueue_many(api, 1)
    stream = api.subscribe(queues=["limited", "default"], prefetch=9)
    [first] = received(stream)
    stream.send(results=[result(first)])
    assert ids([first, *received(stream)]) == run_ids


def test_fair_tenants_keep_their_turns(api):
    api.UpdateQueue(name="default", fair_tenants=True)
    for tenant_id in (1, 2):
        enqueue_many(api, 5, tenant_id=tenant_id)
    runs = received(api.subscribe(prefetch=5))
    assert [run.tenant_id for run in runs] == [1, 2] * 3


@pytest.mark.parametrize("heartbeats", [False, True])
def test_a_run_sent_ahead_times_out_a_second_later_on_that_try_only(server, api, heartbeats):
    api.enqueue()
    run_id = api.enqueue(timeout_ms=5_000, retry_policy={"base_delay_ms": 0})
    stream = api.subscribe(prefetch=1)
    _, run = received(stream)
    assert (run.timeout_ms, held_for_ms(run)) == (5_000, 6_000)
    stream.send(drain=True)
    stream.sync()
    server.advance(5.9)
    if heartbeats:
        assert api.heartbeat(run).expires_at == run.expires_at
    assert api.outcomes(run_id) == []
    server.advance(0.1)
    assert api.outcomes(run_id) == ["TIMED_OUT"]
    assert held_for_ms(api.reserve()[0]) == 5_000


def test_a_negative_prefetch_is_refused(api):
    later = api.subscribe()
    later.send(prefetch=-1)
    for stream, field in (api.subscribe(prefetch=-1), "worker.prefetch"), (later, "prefetch"):
        assert stream.ending() == grpc.StatusCode.INVALID_ARGUMENT
        assert stream.call.details().startswith(f"{field}: ")
