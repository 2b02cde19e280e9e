"""Round trips to PostgreSQL are few, however many queues and types there are."""

from tests.support.calls import result

QUEUES = [f"queue-{number}" for number in range(100)]


def reserving(api, count, **worker):
    def reserve():
        assert len(api.reserve(count, **worker)) == count

    return reserve


def test_an_enqueue_takes_two(distant, round_trips):
    assert round_trips.cost_of(distant.api.enqueue) <= 2


def test_a_reserve_takes_four(distant, round_trips):
    api = distant.api
    assert round_trips.cost_of(reserving(api, 1), prepare=api.enqueue) <= 4


def test_a_result_and_the_next_run_of_its_key_take_five(distant, round_trips):
    distant.api.Enqueue(runs=[{"job_type": "work", "concurrency_key": "key"}] * 10)
    stream = distant.api.subscribe()
    held = stream.take()

    def finish_and_take():
        stream.send(results=[result(held.pop())])
        held.extend(stream.take())

    assert round_trips.cost_of(finish_and_take) <= 5


def test_a_reserve_from_a_hundred_queues_takes_eight(distant, round_trips):
    api = distant.api
    api.Enqueue(runs=[{"job_type": "work", "queue": queue} for queue in QUEUES] * 7)
    assert round_trips.cost_of(reserving(api, 100, queues=QUEUES)) <= 8


def test_a_reserve_from_a_hundred_types_on_a_fair_queue_takes_eight(distant, round_trips):
    api = distant.api
    api.UpdateQueue(name="default", fair_tenants=True)
    api.Enqueue(runs=[{"job_type": f"type-{n % 100}", "tenant_id": n % 7} for n in range(900)])
    assert round_trips.cost_of(reserving(api, 100)) <= 8


def test_a_worker_finishes_four_hundred_queues_in_few_and_enqueues_go_on(distant, link):
    api, queues = distant.api, [f"queue-{number}" for number in range(400)]
    api.Enqueue(runs=[{"job_type": "work", "queue": queue} for queue in queues])
    before = link.round_trips
    stream = api.subscribe(queues=queues, capacity=400)
    assert api.enqueue(queue="other")
    stream.send(results=[result(run) for run in stream.take(400)])
    assert all(ack.accepted for ack in stream.take(400, "acks"))
    assert link.round_trips - before < 100


def test_a_worker_on_paused_and_full_queues_adds_none_to_an_enqueue(distant, link, round_trips):
    api, paused, full = distant.api, QUEUES[:50], QUEUES[50:]
    round_trip_ms, link.round_trip_ms = link.round_trip_ms, 0
    for queue in paused:
        api.UpdateQueue(name=queue, paused=True)
    for queue in full:
        api.UpdateQueue(name=queue, concurrency_limit=1)
    api.Enqueue(runs=[{"job_type": "work", "queue": queue} for queue in QUEUES] * 2)
    stream = api.subscribe(queues=QUEUES, capacity=200)
    assert {run.queue for run in stream.take(50)} == set(full)
    link.round_trip_ms = round_trip_ms
    assert round_trips.cost_of(lambda: api.enqueue(queue="other")) <= 2
    assert stream.runs.empty()
