import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from dueline import AsyncClient, InvalidArgumentError, NewRun, RetryPolicy
from dueline._client.new_run import to_requests
from dueline.v1 import worker_pb2
from tests.support.clock import at

MIB = 1024 * 1024


def count_enqueue_calls(client):
    """The size of each request, noted on its way to the real stub."""
    sizes, stub = [], client.stub
    send = stub.Enqueue

    def noting(request, **options):
        sizes.append(len(request.runs))
        return send(request, **options)

    stub.Enqueue = noting
    return sizes


def test_every_option_reaches_the_server(client):
    run_id = uuid.uuid4()
    run = client.enqueue(
        "work",
        {"text": "é\ud800"},
        id=run_id,
        queue="q",
        priority=1,
        weight=2,
        run_at=at("2020-01-01"),
        retry_policy=RetryPolicy(base_delay_ms=5),
        timeout_ms=60_000,
        tenant_id=0,
        actor={"user": 1},
        region="eu",
        placement={"gpu": "yes"},
        unique_key="u",
        concurrency_key="c",
        concurrency_limit=2,
    )
    status = client.get_run(run.id)
    assert (status.id, status.payload) == (str(run_id), '{"text":"é\\ud800"}')
    assert (status.priority, status.weight, status.timeout_ms) == (1, 2, 60_000)
    assert (status.max_retries, status.backoff_initial_interval.ToMilliseconds()) == (3, 5)
    assert (status.actor_json, status.concurrency_key) == ('{"user":1}', "c")
    assert status.orig_run_at.ToDatetime(UTC) == at("2020-01-01")
    worker = worker_pb2.Worker(queues=["q"], capacity=2, region="eu")
    assert not client.reserve_run(worker)
    worker.labels["gpu"] = "yes"
    assert client.reserve_run(worker)

    again = client.enqueue("work", tenant_id=0, unique_key="u")
    assert (run.duplicate, again.duplicate, again.id) == (False, True, run.id)
    assert client.enqueue_many([NewRun("work", id=run_id, tenant_id=0)])[0].duplicate


@pytest.mark.parametrize(
    ("data", "options", "fault"),
    [
        ({"n": float("nan")}, {}, "data"),
        ("\ud800", {}, "data"),
        (None, {"priority": "high"}, "priority"),
        (None, {"run_at": datetime.fromisoformat("2027-01-01")}, "run_at.*time zone"),
        (None, {"delay": 1}, "delay"),
    ],
)
def test_a_bad_run_is_named_before_anything_is_sent(data, options, fault):
    with pytest.raises(InvalidArgumentError, match=rf"runs\[1\]\.{fault}"):
        to_requests([NewRun("work"), NewRun("work", data, **options)], "", False)


def test_a_large_batch_is_split_within_the_servers_limits(client):
    sizes = count_enqueue_calls(client)
    runs = [NewRun("work", {"n": n}) for n in range(10_001)] + [NewRun("big", "é" * 500_000)] * 17
    handles = client.enqueue_many(runs)
    assert sizes == [10_000, 17, 1]
    assert [handle.id for handle in handles] == sorted({handle.id for handle in handles})
    assert client.get_run(handles[10_000].id).payload == '{"n":10000}'
    assert client.enqueue_many([]) == []
    with pytest.raises(InvalidArgumentError, match="1 MiB"):
        client.enqueue("work", bytes(17 * MIB))


def test_a_batch_is_all_or_nothing_unless_independent(client):
    runs = [NewRun("work"), NewRun("work", weight=-1)]
    with pytest.raises(InvalidArgumentError, match="weight"):
        client.enqueue_many(runs)
    assert not list(client.list_runs())
    good, bad = client.enqueue_many(runs, independent=True)
    assert [status.id for status in client.list_runs()] == [good.id]
    assert isinstance(bad.error, InvalidArgumentError)


def test_concurrent_tasks_share_a_call_and_fail_alone(live_server):
    async def main():
        async with AsyncClient(live_server.address) as client:
            sizes = count_enqueue_calls(client)
            calls = [client.enqueue("work", str(n), weight=-1 if n == 3 else 1) for n in range(9)]
            tasks = [asyncio.create_task(call) for call in calls]
            await asyncio.sleep(0)
            tasks[0].cancel()
            handles = await asyncio.gather(*tasks, return_exceptions=True)
            assert sizes == [9]
            assert isinstance(handles[3], InvalidArgumentError)
            for n in (1, 2, 4, 8):
                assert (await client.get_run(handles[n].id)).payload == str(n)

    asyncio.run(main())


def test_concurrent_threads_share_calls_and_get_their_own_answers(client):
    sizes = count_enqueue_calls(client)
    with ThreadPoolExecutor(16) as pool:
        handles = list(pool.map(lambda n: client.enqueue("work", str(n)), range(200)))
    stored = {status.id: status.payload for status in client.list_runs()}
    assert [stored[handle.id] for handle in handles] == [str(n) for n in range(200)]
    assert sum(sizes) == 200
    assert max(sizes) > 1
