"""How the server gathers the runs of a batch task."""

import pytest

from tests.support.calls import refused, result

WAIT_S = 5


def subscribe(api, size=3, **worker):
    task = {"batch_size": size, "batch_wait_ms": WAIT_S * 1_000}
    return api.subscribe(tasks={"work": task}, **worker)


def enqueue(api, count, job_type="work", **fields):
    return [run.id for run in api.Enqueue(runs=[{"job_type": job_type, **fields}] * count).runs]


def received(stream):
    stream.sync()
    return stream.take(stream.runs.qsize())


def ids(runs):
    return [run.id for run in runs]


def finish(stream, runs):
    stream.send(results=[result(run) for run in runs])
    assert all(ack.accepted for ack in stream.take(len(runs), "acks"))


def test_a_batch_starts_when_it_is_full_and_takes_one_place(server, api):
    stream = subscribe(api, capacity=2)
    line = enqueue(api, 2, weight=2)
    assert received(stream) == []
    server.publish_workers()
    assert "starts in a batch" in api.Explain(run_id=line[0]).reasons[0].message
    line += enqueue(api, 8)
    runs = received(stream)
    assert ids(runs) == line[:6]
    finish(stream, runs[:3])
    assert ids(received(stream)) == line[6:9]


def test_a_batch_that_is_not_full_waits_unleased_for_its_oldest_run(server, api):
    stream = subscribe(api)
    line = enqueue(api, 1, timeout_ms=1_000)
    server.advance(WAIT_S - 1)
    line += enqueue(api, 1)
    assert received(stream) == []
    server.advance(1)
    assert ids(stream.take(2)) == line
    assert (api.state(line[0]), api.outcomes(line[0])) == ("RUNNING", [])


def test_a_batch_goes_to_another_worker_when_the_first_has_left(server, api):
    first, second = subscribe(api), subscribe(api)
    line = enqueue(api, 1)
    first.send(drain=True)
    first.sync()
    server.advance(WAIT_S)
    assert ids(second.take()) == line


def test_tenants_are_never_mixed_and_a_full_batch_passes_one_that_waits(server, api):
    stream = subscribe(api)
    system, few = enqueue(api, 1), enqueue(api, 2, tenant_id=0)
    many = enqueue(api, 3, tenant_id=7)
    runs = received(stream)
    assert ids(runs) == many
    server.advance(WAIT_S)
    for expected in (system, few):
        finish(stream, runs)
        runs = received(stream)
        assert ids(runs) == expected


def test_no_tenant_waits_longer_for_being_one_of_many(server, api):
    stream = subscribe(api, size=1_000)
    oldest = enqueue(api, 1, tenant_id=9)
    server.advance(WAIT_S - 1)
    for tenant_id in range(5):
        enqueue(api, 1, tenant_id=tenant_id)
    server.advance(1)
    assert ids(stream.take()) == oldest


def test_tenants_of_a_fair_queue_take_turns(api):
    api.UpdateQueue(name="default", fair_tenants=True)
    enqueue(api, 9, tenant_id=1)
    enqueue(api, 3, tenant_id=2)
    runs = received(subscribe(api, capacity=3))
    assert [run.tenant_id for run in runs] == [1] * 3 + [2] * 3 + [1] * 3


def test_batches_and_single_runs_go_in_one_order(api):
    turns = [enqueue(api, 1, "single"), enqueue(api, 3), enqueue(api, 1, "single"), enqueue(api, 3)]
    stream = subscribe(api, prefetch=10)
    for expected in turns:
        runs = received(stream)
        assert ids(runs) == expected
        finish(stream, runs)


def test_a_batch_keeps_the_limits_of_its_queue_and_its_runs(server, api):
    api.UpdateQueue(name="default", concurrency_limit=2)
    keyed, plain = enqueue(api, 2, concurrency_key="k"), enqueue(api, 2)
    stream = subscribe(api, capacity=5)
    assert ids(received(stream)) == [keyed[0], plain[0]]


def test_a_batch_is_full_when_its_message_is(api):
    line = [api.enqueue(data="x" * 1_000_000) for _ in range(4)]
    assert ids(received(subscribe(api, size=10, capacity=2))) == line[:3]


def test_a_run_that_was_lost_twice_goes_alone(server, api):
    line = enqueue(api, 3)
    for _ in range(2):
        assert len(api.reserve(capacity=3, lease_ms=1_000)) == 3
        server.advance(2)
        server.advance(600)
    assert ids(received(subscribe(api, capacity=3))) == line[:1]


@pytest.mark.parametrize("task", [{"batch_size": 1_001}, {"batch_wait_ms": 1}])
def test_a_bad_declaration_is_refused(api, task):
    with refused("INVALID_ARGUMENT", "worker.tasks", *task):
        api.reserve(tasks={"work": task})
