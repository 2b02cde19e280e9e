"""Calls that would do more, or say less, than their caller expects."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import grpc
import pytest

from dueline import (
    AsyncClient,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    NewRun,
    Worker,
    __version__,
    _conversion,
    task,
)
from dueline._client import new_run
from dueline._client.repeatable import is_repeatable
from dueline.v1 import service_pb2 as pb
from dueline.v1 import service_pb2_grpc
from tests.sdk.statuses import WAIT_S
from tests.support.connect import HttpApi
from tests.support.probes import record_long_polls
from tests.support.proxies import nginx
from tests.support.tools import eventually


class ServerOfVersion(service_pb2_grpc.SchedulerServiceServicer):
    """Answers GetServerInfo, unless its version is None, and ListApps."""

    def __init__(self, version):
        self.version, self.calls = version, []

    def GetServerInfo(self, request, context):
        self.calls.append("GetServerInfo")
        if self.version is None:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such method")
        return pb.GetServerInfoResponse(version=self.version)

    def ListApps(self, request, context):
        self.calls.append("ListApps")
        return pb.ListAppsResponse()


@contextmanager
def serving(servicer):
    server = grpc.server(ThreadPoolExecutor(2))
    service_pb2_grpc.add_SchedulerServiceServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


@pytest.mark.parametrize("version", ["0.1.0", "0.1.99", None])
def test_an_older_server_is_refused_until_it_is_upgraded(version):
    server = ServerOfVersion(version)
    with serving(server) as address, Client(address) as client:
        worker = Worker(address)
        worker.handler(lambda ctx: None, name="work")
        for call in (lambda: client.enqueue("work"), lambda: list(client.list_apps()), worker.run):
            with pytest.raises(FailedPreconditionError, match=r"older than .* upgrade the server"):
                call()
        assert set(server.calls) == {"GetServerInfo"}
        if version:
            assert client.get_server_info().version == version

        server.version = __version__
        assert list(client.list_apps()) == []


@pytest.mark.parametrize("version", [__version__, "0.100.0", "10.0.0rc1"])
def test_a_server_that_is_new_enough_is_asked_once(version):
    server = ServerOfVersion(version)
    with serving(server) as address, Client(address) as client:
        assert list(client.list_apps()) == list(client.list_apps()) == []
    assert server.calls == ["GetServerInfo", "ListApps", "ListApps"]


def test_only_calls_that_the_proto_marks_and_dry_runs_are_repeated():
    for request in pb.PauseJobRequest(), pb.UpsertJobRequest(), pb.RetryRunsRequest(dry_run=True):
        assert is_repeatable(request)
    unsafe = pb.BackfillRequest(), pb.UpdateRunRequest(), pb.RetryRunsRequest(), pb.RunNowRequest()
    for request in *unsafe, pb.UpsertJobRequest(expected_revision=0):
        assert not is_repeatable(request)


EMPTY_FILTERS = [("tenant_id", None), ("queue", ""), ("state", 0), ("retrying", False)]


def test_an_empty_filter_never_widens_a_bulk_call(client):
    runs = [client.enqueue("work", tenant_id=tenant_id) for tenant_id in (0, 1)]
    for call in client.cancel_runs, client.retry_runs:
        for name, value in EMPTY_FILTERS:
            with pytest.raises(InvalidArgumentError, match=f"^{name}: .* would match every run"):
                call(job_type="work", **{name: value})
    assert client.cancel_runs(job_type="work", due=False) == 0
    assert client.cancel_runs(job_type="work", tenant_id=0) == 1
    assert [run.id for run in client.list_runs(state="pending")] == [runs[1].id]


def test_nor_does_it_in_json(sqlite_db, start_server):
    server = start_server(sqlite_db, http="127.0.0.1:0", http_api=True)
    api = HttpApi(server.running.http_url, server.api)
    run_id = api.enqueue()
    for method in "CancelRuns", "RetryRuns":
        for name, value in EMPTY_FILTERS:
            answer = api.post(method, json.dumps({"jobType": "work", name: value}))
            assert answer.status == 400
            assert json.loads(answer.body)["message"].startswith(f"{name}: is ")
    assert api.state(run_id) == "PENDING"
    assert api.post("CancelRuns", '{"jobType": "work", "dryRun": false}').status == 200
    assert api.state(run_id) == "CANCELLED"


def test_enqueue_many_says_what_it_stored_and_blames_the_right_item(client, monkeypatch):
    monkeypatch.setattr(new_run, "MAX_BATCH_ITEMS", 3)
    runs = [*(NewRun("work", str(n)) for n in range(7)), NewRun("work", weight=-1)]
    blame = r"^runs\[7]\.weight: .*the first 6 runs were stored"
    with pytest.raises(InvalidArgumentError, match=blame) as refused:
        client.enqueue_many(runs)
    stored = [status.id for status in client.list_runs()]
    assert [handle.id for handle in refused.value.stored] == stored[::-1]
    assert len(stored) == 6

    with pytest.raises(InvalidArgumentError, match=r"^runs\[1]") as refused:
        client.enqueue_many(runs[-2:])
    assert not refused.value.stored
    assert "runs[1]" not in str(client.enqueue_many(runs, independent=True)[7].error)


def test_a_worker_survives_bad_queues_and_is_listed_once_after_good_ones(client, worker, start):
    worker.handler(lambda ctx: "done", name="work")
    start(worker)
    for queues in [f"q{n}" for n in range(1_001)], [""], ["x" * 201], ["a\nb"]:
        with pytest.raises(InvalidArgumentError, match=r"^queues: "):
            worker.set_queues(queues)
    assert client.enqueue("work").result(WAIT_S) == "done"

    for queue in "a", "b", "c":
        worker.set_queues([queue])
        assert client.enqueue("work", queue=queue).result(WAIT_S) == "done"
    eventually(lambda: [(w.queues, w.connected) for w in client.list_workers()] == [(["c"], True)])


def test_many_waits_behind_nginx_hold_up_no_other_call(live_server, monkeypatch):
    waits, arrived = 300, record_long_polls(live_server, monkeypatch)

    async def main(address):
        async with AsyncClient(address) as client:
            run = await client.enqueue("work")
            polls = [asyncio.create_task(run.wait()) for _ in range(waits)]
            await asyncio.to_thread(eventually, lambda: len(arrived) >= waits)
            await client.enqueue("work")
            assert len(arrived) == waits, "the enqueue had to wait until a poll ran out"
            await client.cancel_run(run.id)
            assert len(await asyncio.gather(*polls)) == waits
            assert not client._connection._temporary

    with nginx(live_server.address) as proxy:
        asyncio.run(main(proxy.address))


def test_an_old_pydantic_is_named(monkeypatch):
    def charge(ctx, amount: Decimal):
        pass

    monkeypatch.setattr(_conversion, "_pydantic_version", lambda: [2, 10])
    with pytest.raises(InvalidArgumentError, match=r"'amount'.* needs pydantic 2\.11 or later"):
        task(charge).bind(Decimal(1))
