"""What Connect's own clients and load balancers expect of the HTTP port."""

import gzip
import os
import time
import tracemalloc
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from connectrpc.client import ConnectClientSync
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType

from dueline.v1 import service_pb2
from dueline_server.domain.limits import MAX_REQUEST_BYTES, MIB
from tests.support.connect import HttpApi

GZIPPED = {"content-encoding": "gzip"}


@pytest.fixture
def served(client_db, start_server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return start_server(client_db, http="127.0.0.1:0", http_api=True)


@pytest.mark.parametrize("codec", [google_protobuf_binary_codec, google_protobuf_json_codec])
def test_connects_python_client_works_with_its_defaults(served, codec):
    """The codec is what a client generated for google.protobuf's messages sets."""
    client = ConnectClientSync(served.running.http_url, codec=codec())

    def call(name, **fields):
        request, response = (getattr(service_pb2, name + end) for end in ("Request", "Response"))
        method = MethodInfo(
            name=name,
            service_name="dueline.v1.SchedulerService",
            input=request,
            output=response,
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.UNARY,
        )
        return client.execute_unary(request=request(**fields), method=method)

    assert not call("ListJobs").jobs
    data = os.urandom(100_000)
    [enqueued] = call("Enqueue", runs=[{"job_type": "work", "binary_data": data}]).runs
    [run] = call("ReserveRun", worker={}).runs
    assert run.binary_data == data
    result = {"run_id": run.id, "lease_token": run.lease_token, "outcome": "OUTCOME_SUCCEEDED"}
    assert call("ReportResult", results=[result]).acks[0].accepted
    assert served.api.state(enqueued.id) == "SUCCEEDED"
    with pytest.raises(ConnectError, match="job_type") as refusal:
        call("Enqueue", runs=[{}])
    assert refusal.value.code == Code.INVALID_ARGUMENT


def test_decompression_stops_at_the_limit_on_a_request(served):
    http = HttpApi(served.running.http_url, served.api)
    largest = b"{}".ljust(MAX_REQUEST_BYTES)
    assert http.post("ListJobs", gzip.compress(largest, 1), GZIPPED).status == 200

    oversized = gzip.compress(largest.ljust(128 * MIB), 1)
    tracemalloc.start()
    try:
        answer = http.post("ListJobs", oversized, GZIPPED)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answer.status == 400 and "the limit is 16 MiB" in answer.body
    assert peak < 4 * MAX_REQUEST_BYTES


def test_a_body_that_is_not_whole_gzip_stores_nothing(served):
    http, plain = HttpApi(served.running.http_url, served.api), b'{"runs": [{"job_type": "work"}]}'
    whole = gzip.compress(plain)
    for body in (plain, whole[:-4], whole + whole):
        answer = http.post("Enqueue", body, GZIPPED)
        assert answer.status == 400 and "gzip" in answer.body
    assert not served.api.all_runs()
    empty = http.post("ListJobs", b"", GZIPPED | {"content-type": "application/proto"})
    assert empty.status == 200


@pytest.mark.slow
def test_an_idle_connection_outlasts_uvicorns_default_of_5_s(sqlite_site):
    with closing(HTTPConnection(urlsplit(sqlite_site.running.http_url).netloc)) as connection:
        for idle_s in (0, 6):
            time.sleep(idle_s)
            connection.request("GET", "/healthz")
            assert connection.getresponse().read() == b"ok\n"
