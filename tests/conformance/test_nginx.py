"""Every SDK works behind nginx, and says what to set where nginx stands in the way."""

import json
import re

import pytest
import trustme

from tests.cli.command import Cli
from tests.conformance.languages import bulk, enqueue, finished, result_of
from tests.support.probes import record_long_polls
from tests.support.proxies import nginx, nginx_block_in, nginx_with
from tests.support.tools import eventually, free_port

REMEDY = "client_max_body_size"
KIB = 1024
# That of a conformance worker, unless a test says otherwise.
CAPACITY = 10


def echo_all(api, language, count, size):
    """Each run must succeed at its first try: one stranded by a cut stream would need a second."""
    data = {"text": "é" * (size // 2), "number": 1}
    text = json.dumps(data, ensure_ascii=False)
    runs = [{"job_type": "echo", "queue": language, "data": text}] * count
    ids = [run.id for run in api.Enqueue(runs=runs).runs]
    assert all(result_of(api, run_id) == data for run_id in ids)
    tries = [ended for run_id in ids for ended in api.status(run_id).run_info]
    assert len(tries) == count
    # A new stream must not bring more runs while the results of the old one still wait.
    spans = [(ended.start.ToNanoseconds(), ended.end.ToNanoseconds()) for ended in tries]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= CAPACITY


def test_stock_nginx(live_server, api, language, start_worker):
    with nginx(live_server.address) as proxy:
        worker = start_worker(language, address=proxy.address, prefetch=0)
        echo_all(api, language, count=10, size=200_000)
        echo_all(api, language, count=20, size=200_000)
        echo_all(api, language, count=100, size=20_000)
        # One cut taught the worker the limit.
        assert proxy.log().count("too large") == worker.output().count(REMEDY) == 1

        # Each of these fits alone, so they must not fail for being sent together.
        assert result_of(api, bulk(api, language, 10, 400 * KIB, batch=False)) == {"count": 10}
        [refused] = finished(api, bulk(api, language, 10, 400 * KIB, batch=True)).run_info
        assert REMEDY in refused.info
        assert len(api.all_runs(queue="sink")) == 10
        assert worker.stop() == 0


def test_more_waits_than_a_connection_may_hold_stall_no_call(
    live_server, api, language, start_worker, monkeypatch
):
    waits, polled = 150, record_long_polls(live_server, monkeypatch)
    data = json.dumps({"queue": "sink", "text": "", "number": 1})
    with nginx(live_server.address) as proxy:
        start_worker(language, address=proxy.address, capacity=waits + 1)
        api.Enqueue(runs=[{"job_type": "relay", "queue": language, "data": data}] * waits)
        eventually(lambda: len(set(polled)) == waits)
        assert result_of(api, bulk(api, language, 1, 1, batch=False)) == {"count": 1}


@pytest.mark.slow
def test_a_larger_limit_is_learnt_too(live_server, api, language, start_worker):
    with nginx(live_server.address, "client_max_body_size 4m;") as proxy:
        worker = start_worker(language, address=proxy.address, capacity=1)
        echo_all(api, language, count=60, size=200_000)
        assert proxy.log().count("too large") == 1
        assert int(re.search(r"every (\d+) KiB", worker.output())[1]) > 3 * KIB


@pytest.mark.slow
def test_a_limit_below_one_result_says_what_to_set(live_server, api, language, start_worker):
    with nginx(live_server.address, "client_max_body_size 100k;") as proxy:
        worker = start_worker(language, address=proxy.address)
        enqueue(api, language, "echo", {"text": "x" * 200_000, "number": 1})
        worker.await_line(REMEDY)


def test_the_command_says_what_to_set(live_server):
    with nginx(live_server.address) as proxy:
        data = json.dumps("x" * (1024 * KIB - 2))
        assert REMEDY in Cli(proxy.address).refusal("enqueue", "work", data)


def test_the_block_in_the_manual(live_server, api, language, start_worker, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "own.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    port = free_port()
    # The first server is down.
    upstreams = {"10.0.0.1:7717": f"127.0.0.1:{free_port()}", "10.0.0.2:7717": live_server.address}
    block = nginx_block_in("production.md", upstreams, port, pem)

    with nginx_with(port, block) as proxy:
        worker = start_worker(language, address=proxy.address, ca=ca)
        echo_all(api, language, count=10, size=200_000)
        assert result_of(api, bulk(api, language, 10, 400 * KIB, batch=True)) == {"count": 10}
        assert worker.stop() == 0
        assert "too large" not in proxy.log() and "No stream" not in worker.output()
