"""What is pruned, when, and at what cost to dispatch."""

import threading
from concurrent.futures import ThreadPoolExecutor

from dueline_server.domain.enqueue import EnqueueBatch
from dueline_server.domain.times import DAY, SECOND
from dueline_server.engine.maintenance.pruner import Retention
from dueline_server.store import pruning
from tests.runs.steps import enqueue_many, get_queue, ids, prune
from tests.support.calls import refused, result
from tests.support.tools import eventually

DAY_S = 86_400


def finish_one_of_each(api):
    endings = ("SUCCEEDED", "CANCELLED", "FAILED_PERMANENTLY")
    for ending in endings:
        api.enqueue(queue="q", data=ending)
        api.report(*api.reserve(queues=["q"], worker_id="departed"), ending)


def kept(api):
    return [run.payload for run in api.all_runs(queue="q")]


def test_records_go_a_week_after_they_end_and_failed_runs_after_thirty_days(server, api):
    old = api.enqueue(data="added long before it ended")
    api.upsert(cron_expr="@daily", enabled=False)
    server.advance(10 * DAY_S)
    api.CancelRun(run_id=old)
    api.upsert(schedule_kind="SCHEDULE_KIND_MANUAL")
    finish_one_of_each(api)

    def counts():
        prune(server)
        records = api.ListSkips(job_name="job").skips, api.ListWorkers().workers
        return [len(found) for found in (api.all_runs(), *records)]

    server.publish_workers()
    server.advance(7 * DAY_S - 1)
    assert counts() == [4, 1, 1]
    server.advance(2)
    assert counts() == [1, 0, 0]
    with refused("NOT_FOUND", old):
        api.status(old)
    server.advance(23 * DAY_S - 2)
    assert (counts(), kept(api)) == ([1, 0, 0], ["FAILED_PERMANENTLY"])
    server.advance(2)
    assert counts() == [0, 0, 0]
    assert len(api.ListRevisions(job_name="job").revisions) == 2


def test_retention_is_configurable_and_runs_by_itself(database, start_server, clock):
    server = start_server(database, clock=clock, retention=Retention(SECOND, DAY))
    finish_one_of_each(server.api)
    server.advance(2)
    eventually(lambda: kept(server.api) == ["FAILED_PERMANENTLY"])


def test_limits_outlive_pruning(server, api):
    api.upsert(concurrency=2)
    failed = enqueue_many(api, 3, concurrency_key="k", concurrency_limit=2)
    for _ in failed:
        api.report(*api.reserve(), "FAILED_PERMANENTLY")
    server.advance(20 * DAY_S)
    prune(server)

    api.RetryRuns(concurrency_key="k")
    for _ in range(3):
        api.RunNow(job_name="job")
    assert sorted(run.job_name for run in api.reserve(9)) == ["", "", "job", "job"]


def test_pruning_goes_in_batches_between_dispatches_and_spares_pending_runs(
    server, api, monkeypatch
):
    enqueue_many(api, 3_500)
    while taken := api.reserve(2_000):
        api.ReportResult(results=[result(run) for run in taken])
    pending = enqueue_many(api, 1_000, queue="forgotten")
    stream = api.subscribe(queues=["urgent"])
    batches, pruned_before_dispatch = [], []
    first_batch, enqueued = threading.Event(), threading.Event()

    def prune_runs(*arguments, unwatched=pruning.prune_runs):
        count, place = unwatched(*arguments)
        batches.append(count)
        if batches[-1] and not first_batch.is_set():
            first_batch.set()
            assert enqueued.wait(20)
        return count, place

    def submit(work, *rest, unwatched=server.engine.writer.submit):
        if isinstance(work, EnqueueBatch):
            enqueued.set()
        return unwatched(work, *rest)

    def on_commit(committed):
        if committed.dispatched.deliveries:
            pruned_before_dispatch.append(sum(batches))

    # The first batch is held open until a new run is waiting behind it.
    monkeypatch.setattr(pruning, "prune_runs", prune_runs)
    monkeypatch.setattr(server.engine.writer, "submit", submit)
    server.engine.writer.commit_listeners.append(on_commit)
    server.advance(60 * DAY_S)
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(prune, server)
        assert first_batch.wait(20)
        fresh = api.enqueue(queue="urgent")
        assert ids(stream.take()) == [fresh]
        sweep.result()

    assert pruned_before_dispatch[0] <= 2_000
    assert (sum(batches), max(batches)) == (3_500, 1_000)
    assert ids(api.all_runs(omit_payload=True)) == [*pending, fresh]
    assert get_queue(api, "forgotten").ready == 1_000
