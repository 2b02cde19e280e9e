"""Addresses, outages, tokens and TLS, for clients and workers."""

import asyncio
import contextlib
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from dueline import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InvalidArgumentError,
    JobBuilder,
    PermissionDeniedError,
    Tls,
    UnauthenticatedError,
    UnavailableError,
    Worker,
)
from dueline.v1 import service_pb2
from tests.sdk.proxy import Proxy
from tests.sdk.statuses import WAIT_S, info, outcomes
from tests.support.servers import create_token
from tests.support.tools import eventually


@pytest.fixture
def proxy(live_server):
    with contextlib.closing(Proxy(live_server.address)) as running:
        yield running


@pytest.fixture
def dead_address(tmp_path):
    return f"unix:{tmp_path}/none"


def echo_worker(address, **settings):
    worker = Worker(address, **settings)
    worker.handler(lambda ctx, n=0: n, name="echo")
    return worker


@pytest.mark.parametrize("address", ["http://localhost:7717", "localhost:99999", " , "])
def test_a_misshapen_address_is_refused(address):
    with pytest.raises(InvalidArgumentError, match="address"):
        Client(address)


def test_clients_and_workers_fail_over(live_server, dead_address, start, monkeypatch):
    monkeypatch.setenv("DUELINE_ADDRESS", f"{dead_address}, {live_server.address}")
    start(echo_worker(None))
    with Client() as client:
        client.upsert_job(JobBuilder("echo", "job").params(n=1).manual())
    with Client() as client:
        assert info(client.wait_for_run(client.run_now("job").id, WAIT_S)) == 1

    async def enqueue():
        async with AsyncClient([dead_address, live_server.address], retry=False) as client:
            return await (await client.enqueue("echo", {"n": 2})).wait(WAIT_S)

    assert info(asyncio.run(enqueue())) == 2


@pytest.mark.parametrize("settings", [{"timeout": 2}, {"retry": False}])
def test_an_unreachable_server_is_named(dead_address, settings):
    with Client(dead_address, **settings) as client, pytest.raises(UnavailableError, match="none"):
        client.enqueue("work")


def test_an_enqueue_whose_reply_is_lost_is_repeated_but_not_doubled(client, proxy):
    with Client(proxy.address) as cut_off, ThreadPoolExecutor(1) as pool:
        list(cut_off.list_runs())
        proxy.drop_replies()
        pending = pool.submit(cut_off.enqueue, "work")
        eventually(lambda: list(client.list_runs()))
        proxy.reset()
        assert not pending.result().duplicate
        assert [status.id for status in client.list_runs()] == [pending.result().id]


@pytest.mark.parametrize("style", ["threads", "tasks"])
def test_a_merged_enqueue_has_its_own_whole_timeout(proxy, style, monkeypatch):
    monkeypatch.setattr("dueline._client.batching._SHORTEST_CALL_S", 0.05)
    proxy.muting_all = True

    async def time_to_fail(enqueue, delay):
        await asyncio.sleep(delay)
        began = time.monotonic()
        with pytest.raises(DeadlineExceededError):
            await enqueue("work")
        return time.monotonic() - began

    async def main():
        async with AsyncClient(proxy.address, timeout=1) as awaiting:
            with Client(proxy.address, timeout=1) as blocking:
                in_thread = functools.partial(asyncio.to_thread, blocking.enqueue)
                enqueue = awaiting.enqueue if style == "tasks" else in_thread
                # The last two wait behind the first, and then share a call.
                return await asyncio.gather(*(time_to_fail(enqueue, at) for at in (0, 0.1, 0.7)))

    assert min(asyncio.run(main())) > 0.9


def test_a_blip_is_not_blamed_for_a_later_timeout(dead_address, proxy):
    proxy.muting_all = True
    client = Client([dead_address, proxy.address], timeout=1)
    with client, pytest.raises(DeadlineExceededError, match=proxy.address):
        client.get_job("job")


def test_a_wait_that_is_cut_goes_on_for_only_the_time_left(client, proxy):
    run = client.enqueue("work")
    with Client(proxy.address, timeout=1) as cut_off, ThreadPoolExecutor(1) as pool:
        pending = pool.submit(cut_off.wait_for_run, run.id, 2)
        time.sleep(1.3)
        proxy.reset()
        with pytest.raises(DeadlineExceededError, match="still pending"):
            pending.result()


def test_a_call_that_is_unsafe_to_repeat_is_sent_once(client, proxy):
    client.upsert_job(JobBuilder("work", "job").manual())
    with Client(proxy.address) as cut_off, ThreadPoolExecutor(1) as pool:
        send = cut_off.stub.RunNow

        def lose_the_reply(request, **options):
            proxy.drop_replies()
            return send(request, **options)

        cut_off.stub.RunNow = lose_the_reply
        pending = pool.submit(cut_off.run_now, "job")
        eventually(lambda: list(client.list_runs()))
        proxy.reset()
        assert isinstance(pending.exception(), UnavailableError)
    assert len(list(client.list_runs())) == 1


def test_a_worker_keeps_its_runs_through_a_server_restart(live_server, client, start):
    worker = Worker(live_server.address, capacity=2)
    started, outage = threading.Barrier(3, timeout=WAIT_S), threading.Event()

    @worker.handler
    def slow(ctx, checkpoint):
        started.wait()
        outage.wait(WAIT_S)
        if checkpoint:
            ctx.save_checkpoint("kept")

    runs = [client.enqueue(slow, {"checkpoint": each}) for each in (False, True)]
    start(worker)
    started.wait()
    live_server.stop()
    outage.set()
    live_server.start()
    assert [outcomes(run.wait(WAIT_S)) for run in runs] == [["SUCCEEDED"]] * 2


def test_a_worker_leaves_a_silent_connection_and_resends_its_result(client, proxy, start):
    worker = Worker(proxy.address, keepalive=0.1)

    @worker.handler
    async def vanish(ctx):
        proxy.drop_requests()
        proxy.drop_replies()

    start(worker)
    assert outcomes(client.enqueue(vanish).wait(WAIT_S)) == ["SUCCEEDED"]


def test_tokens_are_sent_and_a_refused_worker_gives_up(client_db, start_server, start, monkeypatch):
    db = client_db
    server = start_server(db, auth=True)
    producer, working = create_token(db, "p", "producer"), create_token(db, "w", "worker")
    with pytest.raises(UnauthenticatedError, match="refused this worker"):
        echo_worker(server.address).run()
    with pytest.raises(PermissionDeniedError):
        echo_worker(server.address, token=producer).run()

    monkeypatch.setenv("DUELINE_TOKEN", f"{producer}\n")
    worker = echo_worker(server.address, token=working)
    worker.handler(lambda ctx: ctx.enqueue("echo", {"n": 5}).id, name="parent")
    start(worker)
    with Client(server.address) as client:
        child_id = info(client.enqueue("parent").wait(WAIT_S))
        assert info(client.wait_for_run(child_id, WAIT_S)) == 5
        assert client.stub.GetRun.future(service_pb2.GetRunRequest(run_id=child_id)).result()
        with pytest.raises(PermissionDeniedError):
            client.delete_job("job")


def test_a_worker_whose_settings_are_refused_gives_up(live_server):
    with pytest.raises(InvalidArgumentError, match="lease_ms"):
        echo_worker(live_server.address, lease_ms=5).run()


def test_mutual_tls(client_db, tmp_path, start_server, start, monkeypatch):
    authority = trustme.CA()
    ours, theirs = authority.issue_cert("client"), authority.issue_cert("dueline.test")
    ca, cert, key = (tmp_path / name for name in ("ca.pem", "cert.pem", "key.pem"))
    authority.cert_pem.write_to_path(ca)
    theirs.cert_chain_pems[0].write_to_path(cert)
    theirs.private_key_pem.write_to_path(key)
    server = start_server(client_db, tls_cert=cert, tls_key=key, tls_client_ca=ca)
    tls = Tls(
        ca=ca,
        cert=ours.cert_chain_pems[0].bytes(),
        key=ours.private_key_pem.bytes(),
        server_name="dueline.test",
    )
    start(echo_worker(server.address, tls=tls))
    with Client(server.address, tls=tls) as client:
        assert info(client.enqueue("echo", {"n": 3}).wait(WAIT_S)) == 3
    anonymous = Client(server.address, tls=Tls(ca=ca, server_name="dueline.test"), retry=False)
    with anonymous, pytest.raises(UnavailableError):
        anonymous.enqueue("echo")
    with pytest.raises(InvalidArgumentError, match=r"tls\.ca: cannot read"):
        Client(server.address, tls=Tls(ca=tmp_path / "none.pem"))

    ours.cert_chain_pems[0].write_to_path(tmp_path / "ours.pem")
    ours.private_key_pem.write_to_path(tmp_path / "ours.key")
    monkeypatch.setenv("DUELINE_ADDRESS", server.address)
    monkeypatch.setenv("DUELINE_TLS_CA", str(ca))
    monkeypatch.setenv("DUELINE_TLS_SERVER_NAME", "dueline.test")
    monkeypatch.setenv("DUELINE_TLS_CLIENT_CERT", str(tmp_path / "ours.pem"))
    monkeypatch.setenv("DUELINE_TLS_CLIENT_KEY", str(tmp_path / "ours.key"))
    bare = Worker()
    bare.handler(lambda ctx: ctx.enqueue("echo").duplicate, name="parent")
    start(bare)
    with Client(retry=False) as client:
        assert info(client.enqueue("parent").wait(WAIT_S)) is False


def test_an_argument_overrides_the_tls_variable(live_server, monkeypatch):
    monkeypatch.setenv("DUELINE_TLS", "1")
    with Client(live_server.address, retry=False) as client, pytest.raises(UnavailableError):
        client.enqueue("work")
    with Client(live_server.address, tls=False) as client:
        client.enqueue("work")
    monkeypatch.setenv("DUELINE_TLS", "0")
    with Client(live_server.address) as client:
        client.enqueue("work")
    monkeypatch.setenv("DUELINE_TLS", "ture")
    with pytest.raises(InvalidArgumentError, match="DUELINE_TLS"):
        Client(live_server.address)
