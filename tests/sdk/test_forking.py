"""Handlers that fork, as multiprocessing does."""

import multiprocessing
from pathlib import Path

import pytest

from dueline import NewRun, RetryPolicy
from tests.sdk.statuses import WAIT_S

PROGRAM = Path(__file__).with_name("forking_program.py")
COMMAND = ("-m", "dueline", PROGRAM.stem, "--capacity", "2")
NO_RETRIES = RetryPolicy(max_retries=0)


@pytest.fixture(autouse=True)
def default_fork_support(monkeypatch):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["threads", "processes", "command"])
def test_multiprocessing_works_in_a_handler(mode, live_server, client, python, monkeypatch):
    monkeypatch.chdir(PROGRAM.parent)
    worker = python(live_server, *(COMMAND if mode == "command" else (PROGRAM, mode)))
    ways = ["executor", "process", "pool", "program"]
    runs = client.enqueue_many(NewRun(way, retry_policy=NO_RETRIES) for way in ways * 30)
    assert [run.result(WAIT_S) for run in runs] == [10] * 120
    default_method = multiprocessing.get_start_method()
    assert client.enqueue("surroundings").result(WAIT_S) == [default_method, None]
    in_fork = client.enqueue("client_in_fork").result(WAIT_S)
    assert in_fork is False if mode == "processes" else '"spawn" method' in in_fork
    worker.terminate()
    assert worker.wait(WAIT_S) == 0


def test_the_first_fork_logs_the_remedy_if_a_client_came_first(live_server, client, python, capfd):
    python(live_server, PROGRAM, "client-first")
    for _ in range(2):
        client.enqueue("bare_fork").wait(WAIT_S)
    assert capfd.readouterr().err.count("set GRPC_ENABLE_FORK_SUPPORT=0") == 1


USED_BEFORE_THE_FORK = """
import os
from dueline import Client, DuelineError

client = Client()
client.enqueue("work")
if os.fork() == 0:
    try:
        print(client.enqueue("work").duplicate, flush=True)
    except DuelineError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(client.count_runs())
"""


@pytest.mark.parametrize(("support", "child", "runs"), [("1", "False", 2), ("0", '"spawn"', 1)])
def test_a_forked_child_leaves_its_parents_connection_alone(
    support, child, runs, live_server, python, monkeypatch
):
    monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", support)
    output, _ = python(live_server, "-c", USED_BEFORE_THE_FORK).communicate(timeout=WAIT_S)
    in_child, in_parent = output.splitlines()
    assert child in in_child
    assert int(in_parent) == runs
