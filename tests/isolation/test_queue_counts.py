"""A queue with a concurrency limit counts its own running runs, and no others."""

from dueline_server.store import queue_places
from dueline_server.store.opening import open_database


def fill(api, queue, runs):
    api.Enqueue(runs=[{"job_type": "work", "queue": queue}] * runs)


def take(api, queue, most=10):
    return api.reserve(most, queues=[queue])


def steps_to_count(path, queue):
    """The number of instructions that SQLite runs."""
    database, steps = open_database(path), []
    try:
        with database.read() as tx:
            tx.flush()
            raw = tx._connection.connection.driver_connection
            raw.set_progress_handler(lambda: steps.append(None), 1)
            queue_places.send_count(tx, [queue])
            steps.clear()
            assert queue_places.send_count(tx, [queue]).rows == [(queue, 2)]
            return len(steps)
    finally:
        database.close()


def test_the_count_reads_no_run_of_another_queue_and_none_that_has_ended(
    sqlite_db, start_server, clock
):
    api = start_server(sqlite_db, clock=clock).api
    api.UpdateQueue(name="capped", concurrency_limit=2)
    fill(api, "capped", 12)
    held = take(api, "capped")
    alone = steps_to_count(sqlite_db, "capped")

    for _ in range(5):
        for payload in held:
            api.report(payload)
        held = take(api, "capped")
    fill(api, "other", 300)
    assert len(take(api, "other", 300)) == 300
    assert 0 < steps_to_count(sqlite_db, "capped") <= alone


def test_runs_that_started_before_the_limit_count(api):
    fill(api, "mail", 6)
    first, *_ = take(api, "mail", 2)
    api.UpdateQueue(name="mail", concurrency_limit=3)
    assert len(take(api, "mail")) == 1

    api.UpdateQueue(name="mail", concurrency_limit=0)
    assert len(take(api, "mail", 1)) == 1
    api.UpdateQueue(name="mail", concurrency_limit=4)
    assert not take(api, "mail")
    api.report(first)
    assert len(take(api, "mail")) == 1


def test_a_run_that_is_tried_again_takes_one_place(api):
    api.UpdateQueue(name="mail", concurrency_limit=2)
    fill(api, "mail", 1)
    api.report(take(api, "mail")[0], "RELEASED")
    assert len(take(api, "mail")) == 1
    fill(api, "mail", 3)
    assert len(take(api, "mail")) == 1


def test_a_run_that_has_moved_to_another_queue_gives_up_its_place(api):
    api.UpdateQueue(name="old", concurrency_limit=1)
    api.upsert(pool="old")
    api.RunNow(job_name="job")
    [payload] = take(api, "old")
    api.upsert(pool="new")
    api.report(payload, "RELEASED")
    assert len(take(api, "new")) == 1
    fill(api, "old", 2)
    assert len(take(api, "old")) == 1
