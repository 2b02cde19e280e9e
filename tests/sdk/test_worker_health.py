"""A worker's health endpoint, in a program and in every worker command."""

import re
import socket
import sys
import threading

import psutil
import pytest

from dueline import DuelineError, InvalidArgumentError, NewRun, RetryPolicy, Worker
from tests.cli.command import Service
from tests.sdk.statuses import WAIT_S
from tests.support.servers import DUELINE
from tests.support.tools import eventually
from tests.support.web import Web

ANNOUNCEMENT = re.compile(r"Health is at (\S+)")


def probes(log):
    """Returns a function that gives the worker's word, and the status of /healthz and /livez."""
    web = Web(eventually(lambda: ANNOUNCEMENT.search(log()), 60)[1])

    def read():
        ready = web.get("/healthz")
        return ready.body.strip(), ready.status, web.get("/livez").status

    return read


@pytest.fixture
def probed(live_server, start, caplog):
    """`probed(handler)` starts a worker, and returns it with its probes once it is ready."""
    caplog.set_level("INFO", "dueline.worker")

    def start_worker(handler):
        worker = Worker(live_server.address, health_address=0, grace=WAIT_S)
        worker.handler(handler, name="work")
        assert not worker.is_ready
        start(worker)
        read = probes(lambda: caplog.text)
        eventually(lambda: read() == ("ok", 200, 200))
        assert worker.is_ready
        return worker, read

    return start_worker


def test_an_outage_and_a_drain_fail_readiness_and_not_liveness(probed, live_server, client):
    started, release = threading.Event(), threading.Event()
    worker, read = probed(lambda ctx: (started.set(), release.wait(WAIT_S))[1])
    live_server.stop()
    eventually(lambda: read() == ("disconnected", 503, 200))
    live_server.start()
    eventually(lambda: read() == ("ok", 200, 200))
    client.enqueue("work")
    assert started.wait(WAIT_S)
    worker.stop()
    eventually(lambda: read() == ("draining", 503, 200))
    assert not worker.is_ready
    release.set()


def test_stuck_handlers_fail_liveness(probed, client):
    release = threading.Event()
    _, read = probed(lambda ctx: release.wait(WAIT_S * 2))
    client.enqueue_many(
        [NewRun("work", timeout_ms=50, retry_policy=RetryPolicy(max_retries=0))] * 200
    )
    try:
        eventually(lambda: read() == ("stuck", 503, 503))
    finally:
        release.set()
    eventually(lambda: read() == ("ok", 200, 200))


def test_a_handler_that_blocks_the_event_loop_fails_no_probe(probed, client):
    started, release = threading.Event(), threading.Event()

    async def blocks(ctx):
        started.set()
        release.wait(WAIT_S)

    _, read = probed(blocks)
    client.enqueue("work")
    assert started.wait(WAIT_S)
    assert read() == ("ok", 200, 200)
    release.set()


@pytest.mark.parametrize("address", ["", ":7719", "localhost", "70000", "http://host:7719", True])
def test_an_unclear_address_is_refused(address):
    with pytest.raises(InvalidArgumentError, match=r"health_address: .* is not PORT or HOST:PORT"):
        Worker(health_address=address)


def test_a_port_in_use_stops_the_start(live_server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = Worker(live_server.address, health_address=taken.getsockname()[1])
        worker.raw_handler()(lambda ctx: "")
        with pytest.raises(DuelineError, match=r"health_address: cannot listen on 127.0.0.1:\d+"):
            worker.run()


def listening_on(service):
    sockets = psutil.Process(service.process.pid).net_connections()
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "word"),
    [
        ([sys.executable, "-m", "dueline", "tasks", "--processes"], "ok"),
        ([*DUELINE, "work", "--type", "work", "--exec", "true"], "ok"),
        ([*DUELINE, "work", "--type", "work", "--post", "http://{server}/unused"], "ok"),
        # With no app to serve, a host opens no stream.
        ([*DUELINE, "host", "."], "disconnected"),
    ],
    ids=["tasks", "exec", "post", "host"],
)
def test_each_command_answers_on_loopback(command, word, live_server, tmp_path):
    (tmp_path / "tasks.py").write_text("import dueline\n@dueline.task()\ndef work(ctx): pass")
    command = [each.format(server=live_server.address) for each in command]
    flags = "--address", live_server.address, "--health-address", "0"
    with Service(*flags, command=command, cwd=tmp_path) as service:
        read = probes(service.log)
        eventually(lambda: read()[::2] == (word, 200), 60)
        assert listening_on(service) == ["127.0.0.1"]
        assert service.stop() == 0


@pytest.mark.slow
def test_no_port_is_open_unless_asked_for(live_server):
    flags = "--type", "work", "--exec", "true", "--address", live_server.address
    with Service("work", *flags) as service:
        service.wait_for("is connected")
        assert listening_on(service) == []
