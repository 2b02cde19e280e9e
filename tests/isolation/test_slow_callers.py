"""A caller that sends or reads slowly, or opens too much, slows only itself."""

import queue
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import grpc
import pytest

from dueline.v1.service_pb2 import EnqueueRequest, GetRunRequest, ListRunsRequest
from dueline_server import server as server_module
from dueline_server.api import request_reader
from dueline_server.web import connections
from tests.support.calls import CALL_TIMEOUT_S, Api, refused
from tests.support.connect import HttpApi
from tests.support.probes import code_of, record_long_polls
from tests.support.servers import create_token
from tests.support.tools import eventually

MIB = 2**20
SERVICE = "/dueline.v1.SchedulerService"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(sqlite_db, start_server, clock):
    def start(**settings):
        return start_server(sqlite_db, clock=clock, http="127.0.0.1:0", http_api=True, **settings)

    return start


@pytest.fixture
def tenants(start, sqlite_db, stack):
    """A server, the token of a slow tenant, and a client of another."""
    slow, other = (create_token(sqlite_db, name, "admin") for name in ("slow", "other"))
    server = start(auth=True)
    return server, slow, stack.enter_context(closing(Api(server.address, other)))


def own_channel(stack, server):
    # Without `bdp_probe`, the client's own buffer does not grow to take in what nobody reads.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
    return stack.enter_context(grpc.insecure_channel(server.address, options))


def bearer(token):
    return [("authorization", f"Bearer {token}")] if token else []


def without_request(stack, channel, method, token=None):
    nothing = queue.Queue()
    stack.callback(nothing.put, None)
    call = channel.stream_stream(f"{SERVICE}/{method}")
    return call(iter(nothing.get, None), metadata=bearer(token))


def unread(channel, method, request, token=None):
    call = channel.unary_stream(f"{SERVICE}/{method}")
    return call(request.SerializeToString(), metadata=bearer(token))


def http_socket(stack, server, text=""):
    sock = stack.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    sock.settimeout(CALL_TIMEOUT_S)
    sock.connect(("127.0.0.1", urlsplit(server.running.http_url).port))
    sock.sendall(text.encode())
    return sock


def post(method, body="", token="", length=None):
    return (
        f"POST {SERVICE}/{method} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n"
        f"content-type: application/json\r\ncontent-length: {length or len(body)}\r\n\r\n{body}"
    )


def read_to_end(sock):
    received = bytearray()
    with suppress(ConnectionResetError):
        while chunk := sock.recv(MIB):
            received += chunk
    return received


@pytest.fixture
def held(monkeypatch):
    """Returns what the open calls of the last server to start hold between them."""
    made = []

    def recording(*arguments, make=server_module.Callers):
        made.append(make(*arguments))
        return made[-1]

    monkeypatch.setattr(server_module, "Callers", recording)
    return lambda: made[-1]._server


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_calls_without_a_body_hold_up_no_other_tenant(held, tenants, stack, monkeypatch, protocol):
    server, slow, other = tenants
    # No slot is ever handed on, so a heartbeat that had to wait for one would be refused.
    monkeypatch.setattr(request_reader, "_SLOW_SENDER_S", 600)
    if protocol == "grpc":
        channels = [own_channel(stack, server) for _ in range(10)]
        calls = [without_request(stack, each, "Heartbeat", slow) for each in channels * 15]
    else:
        other = HttpApi(server.running.http_url, other)
        text = post("Heartbeat", token=slow, length=9)
        calls = [http_socket(stack, server, text) for _ in range(150)]
    eventually(lambda: held().calls == len(calls))
    other.enqueue()
    assert other.heartbeat(other.reserve()[0]).held


def test_without_tokens_they_hold_up_no_other_connection(held, start, stack, monkeypatch):
    server = start()
    monkeypatch.setattr(request_reader, "_SLOW_SENDER_S", 600)
    channel = own_channel(stack, server)
    calls = [without_request(stack, channel, "Enqueue") for _ in range(150)]
    eventually(lambda: held().calls == len(calls))
    assert server.api.enqueue()
    channel.close()
    eventually(lambda: held().calls == 0)


def test_a_request_that_never_comes_is_given_up(held, start, stack, monkeypatch):
    server = start()
    monkeypatch.setattr(request_reader, "MAX_TRANSFER_S", 0.1)
    for method in ("Heartbeat", "Subscribe"):
        with refused("UNAVAILABLE", "the request did not arrive within"):
            next(without_request(stack, own_channel(stack, server), method))
    assert b" 503 " in http_socket(stack, server, post("Heartbeat", length=9)).recv(100)
    eventually(lambda: (held().calls, held().slow_requests) == (0, 0))

    monkeypatch.setattr(connections, "MAX_TRANSFER_S", 0.1)
    for text in ("", "GET / HTTP/1.1\r\nhost: loc"):
        assert read_to_end(http_socket(stack, server, text)) == b""


def test_only_so_many_requests_may_be_arriving_slowly(held, tenants, stack, monkeypatch):
    server, slow, other = tenants
    monkeypatch.setattr(request_reader, "_SLOW_SENDER_S", 0.01)
    text = post("Enqueue", "{", slow, length=MIB)
    for _ in range(32):
        http_socket(stack, server, text)
    eventually(lambda: held().slow_requests == 32)
    assert b" 503 " in http_socket(stack, server, text).recv(100)
    assert other.enqueue()


def test_unread_replies_are_few_and_hold_up_no_other_tenant(held, tenants, stack, monkeypatch):
    server, slow, other = tenants
    for _ in range(3):
        run_id = other.enqueue(binary_data=bytes(MIB - 1_000))
    channel = own_channel(stack, server)
    calls = [unread(channel, "ListRuns", ListRunsRequest(), slow) for _ in range(300)]
    eventually(lambda: held().calls == len(calls) and held().unread_bytes > 11 * MIB)
    assert len(other.ListRuns().runs) == 3
    assert held().unread_bytes < 16 * MIB

    # A long poll has no turn while it waits, so its reply is refused instead.
    other.CancelRun(run_id=run_id)
    request = GetRunRequest(run_id=run_id, wait_ms=1_000)
    for each in [own_channel(stack, server) for _ in range(4)] * 20:
        calls.append(unread(each, "GetRun", request, slow))
    eventually(lambda: held().unread_bytes >= 48 * MIB)
    with closing(Api(server.address, slow)) as api, refused("UNAVAILABLE", "unread replies"):
        api.status(run_id)
    assert len(other.ListRuns().runs) == 3
    assert held().unread_bytes < 54 * MIB

    for call in calls:
        call.cancel()
    eventually(lambda: (held().calls, held().unread_bytes) == (0, 0))


def test_an_http_reader_that_stalls_is_dropped_to_make_room(start, stack, monkeypatch):
    server = start()
    for _ in range(3):
        server.api.enqueue(binary_data=bytes(MIB - 1_000))
    dropped, drop = [], connections.HttpConnection.drop
    monkeypatch.setattr(connections, "_MAX_UNREAD_BYTES", 0)
    monkeypatch.setattr(connections, "_SLOW_READER_S", 0.05)
    monkeypatch.setattr(connections.HttpConnection, "drop", lambda it: dropped.append(drop(it)))
    # Four replies are more than the kernel's buffers take.
    sock = http_socket(stack, server, post("ListRuns", "{}") * 4)
    eventually(lambda: dropped)
    assert len(read_to_end(sock)) < 4 * 3 * MIB
    assert HttpApi(server.running.http_url, server.api).enqueue()


def test_open_calls_are_capped_and_one_connection_gets_half(start, stack, monkeypatch):
    server = start(max_calls=4)
    run_id, polls = server.api.enqueue(), record_long_polls(server, monkeypatch)
    apis = [stack.enter_context(closing(Api(server.address))) for _ in range(2)]
    request = GetRunRequest(run_id=run_id, wait_ms=60_000)
    calls = [apis[0].stub.GetRun.future(request) for _ in range(2)]
    eventually(lambda: len(polls) == 2)
    with refused("UNAVAILABLE", "this connection has 2 calls open, which is half of --max-calls"):
        apis[0].enqueue()
    calls += [apis[1].stub.GetRun.future(request) for _ in range(2)]
    eventually(lambda: len(polls) == 4)
    for api in (server.api, HttpApi(server.running.http_url, server.api)):
        with refused("UNAVAILABLE", "the server has 4 calls open, which is --max-calls"):
            api.enqueue()
    calls[0].cancel()
    eventually(lambda: code_of(server.api.enqueue) == "OK")


def test_connections_are_capped_on_each_port(start, stack, monkeypatch):
    server = start(max_connections=2)
    run_id, polls = server.api.enqueue(), record_long_polls(server, monkeypatch)
    second, third = (stack.enter_context(closing(Api(server.address))) for _ in range(2))
    second.enqueue()
    assert code_of(third.enqueue) == "UNAVAILABLE"
    second.close()
    eventually(lambda: code_of(third.enqueue) == "OK")

    idle = [http_socket(stack, server) for _ in range(2)]
    for _ in idle:
        http_socket(stack, server, post("GetRun", f'{{"runId": "{run_id}", "waitMs": 60000}}'))
    eventually(lambda: len(polls) == 2)
    assert [read_to_end(sock) for sock in idle] == [b"", b""]
    with closing(HTTPConnection(urlsplit(server.running.http_url).netloc)) as client:
        client.request("GET", "/")
        answer = client.getresponse()
        assert (answer.status, b"--max-connections" in answer.read()) == (503, True)


def test_the_default_caps_take_a_thousand_long_polls_and_a_burst_of_enqueues(start, monkeypatch):
    server = start()
    api, polls = server.api, record_long_polls(server, monkeypatch)
    run_id = api.enqueue()
    request = GetRunRequest(run_id=run_id, wait_ms=60_000)
    calls = [api.stub.GetRun.future(request) for _ in range(1_000)]
    eventually(lambda: len(polls) == len(calls))
    batch = EnqueueRequest(runs=[{"job_type": "work"}])
    calls += [api.stub.Enqueue.future(batch) for _ in range(200)]
    api.CancelRun(run_id=run_id)
    assert {call.code().name for call in calls} == {"OK"}
