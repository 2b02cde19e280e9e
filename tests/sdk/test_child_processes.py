"""Workers with `processes=True`."""

import functools
import logging
import os
import signal
import sys
import threading
import types
from datetime import date

import psutil
import pytest

from dueline import DuelineError, InvalidArgumentError, RunFailedError, Task, Worker, task
from tests.sdk import sample_tasks as tasks
from tests.sdk.statuses import WAIT_S, info, outcomes
from tests.support.tools import eventually

ALL = [each for each in vars(tasks).values() if isinstance(each, Task)]
DAY = date(2030, 1, 2)

PROGRAM = """
from dueline import Worker
from tests.sdk.sample_tasks import holds_gil, sleeps

worker = Worker(tasks=[holds_gil, sleeps], capacity=2, processes=True)

@worker.handler
def stop(ctx):
    worker.stop()

if __name__ == "__main__":
    worker.run()
"""


@pytest.fixture
def pool(live_server, start):
    """`pool(**settings)` starts a worker of the sample tasks, and returns what stops it."""

    def start_pool(**settings):
        worker = Worker(live_server.address, tasks=ALL, processes=True, grace=0, **settings)
        thread = start(worker)
        return lambda: worker.stop() or thread.join(WAIT_S)

    return start_pool


@pytest.fixture
def quick_kill(monkeypatch):
    monkeypatch.setattr("dueline._worker.processes.child_process.STOP_TIMEOUT_S", 0.3)


def pids_in(note):
    return list(map(int, eventually(lambda: note.exists() and note.read_text()).split()))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctx_logs_and_the_lifespan_work_in_a_child(client, pool, tmp_path, caplog):
    caplog.set_level(logging.INFO, "shop")
    lifespan = functools.partial(tasks.journaled, tmp_path)
    stop = pool(capacity=2, lifespan=lifespan, middleware=[tasks.logged])

    def result(run):
        return client.enqueue(run).result(WAIT_S)

    checkpoint, day, refusal = result(tasks.uses_ctx.bind(DAY))
    assert (checkpoint, day, "app/" in refusal) == ("saved", "2030-01-02", True)
    assert result(tasks.awaits_ctx.bind(DAY)) == ["saved", DAY, 200_000]
    child = result(tasks.describe.bind())
    assert child == {"pid": child["state"], "state": child["pid"], "main": True, "grpc": False}
    assert child["pid"] != os.getpid()
    with pytest.raises(RunFailedError, match="Unpicklable: out of stock"):
        result(tasks.fails.bind())
    assert "describe begins" in caplog.text
    assert 'return {}["key"]' in caplog.text
    stop()
    assert [entry.read_text() for entry in tmp_path.glob("[0-9]*")] == ["left"] * 2
    assert is_gone(child["pid"])


@pytest.mark.slow
def test_a_child_that_dies_or_spins_costs_only_its_own_try(
    client, pool, tmp_path, quick_kill, caplog
):
    pool(capacity=2)
    neighbour = client.enqueue(tasks.sleeps.bind(tmp_path / "note"))
    pids_in(tmp_path / "note")
    causes = {
        "segfault": "SIGSEGV",
        "memory": "SIGKILL, as happens when memory",
        "exit": "status 3",
    }
    for way, cause in causes.items():
        status = client.enqueue(tasks.dies.bind(way)).wait(WAIT_S)
        assert outcomes(status)[-1] == "FAILED"
        assert cause in info(status)["message"]
    for spinner in (tasks.spins, tasks.spins_on_a_thread):
        pid = client.enqueue(tasks.describe.bind()).result(WAIT_S)["pid"]
        spinning = client.enqueue(spinner.bind(), timeout_ms=500)
        # Its timeout is shorter than the wait for a new child.
        queued = client.enqueue(tasks.echo.bind(1), timeout_ms=500)
        assert outcomes(spinning.wait(WAIT_S)) == ["TIMED_OUT"]
        assert queued.result(WAIT_S) == 1
        assert is_gone(pid)
        assert caplog.text.count(f"of '{spinner.name}' failed for good: TimeoutError") == 1
    assert "in spins\n" in caplog.text
    (tmp_path / "note").unlink()
    assert outcomes(neighbour.wait(WAIT_S)) == ["SUCCEEDED"]


def test_a_cancel_kills_only_a_child_that_does_not_stop(client, pool, tmp_path):
    pool()
    run = client.enqueue(tasks.sleeps.bind(tmp_path / "sleeps"))
    [pid] = pids_in(tmp_path / "sleeps")
    client.cancel_run(run.id)
    assert outcomes(run.wait(WAIT_S)) == ["CANCELLED"]
    run = client.enqueue(tasks.holds_gil.bind(tmp_path / "stuck"))
    same_pid, program = pids_in(tmp_path / "stuck")
    client.cancel_run(run.id)
    assert outcomes(run.wait(WAIT_S)) == ["CANCELLED"]
    assert (same_pid, is_gone(pid)) == (pid, True)
    eventually(lambda: is_gone(program))


@pytest.mark.slow
def test_a_call_that_holds_the_gil_loses_no_lease(client, pool, tmp_path):
    pool(capacity=2, lease_ms=2_000)
    neighbour = client.enqueue(tasks.sleeps.bind(tmp_path / "note"))
    run = client.enqueue(tasks.holds_gil.bind(tmp_path / "gil", seconds=4))
    assert outcomes(run.wait(WAIT_S)) == ["SUCCEEDED"]
    (tmp_path / "note").unlink()
    assert outcomes(neighbour.wait(WAIT_S)) == ["SUCCEEDED"]


def test_children_are_recycled_and_a_failed_start_is_tried_again(client, pool, tmp_path, caplog):
    pool(max_runs_per_process=2, lifespan=functools.partial(tasks.journaled, tmp_path))
    first = client.enqueue(tasks.describe.bind()).result(WAIT_S)["pid"]
    (tmp_path / "broken").touch()
    second, third = client.enqueue_many([tasks.describe.bind()] * 2)
    eventually(lambda: "ConnectionError: no database" in caplog.text)
    (tmp_path / "broken").unlink()
    assert second.result(WAIT_S)["pid"] == first != third.result(WAIT_S)["pid"]
    assert (tmp_path / str(first)).read_text() == "left"


def test_what_cannot_be_sent_to_a_child_is_one_error_at_start(monkeypatch, capfd):
    def run(**settings):
        Worker("127.0.0.1:1", processes=True, capacity=3, **settings).run()

    with pytest.raises(InvalidArgumentError, match=r"handler local: cannot be sent .* top level"):
        run(tasks=[task(lambda ctx: None, name="local")])
    with pytest.raises(InvalidArgumentError, match="lifespan: cannot be sent"):
        run(tasks=[tasks.echo], lifespan=threading.Lock())
    module = types.ModuleType("only_in_memory")
    exec("def ghost(ctx): pass", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(DuelineError, match="No module named 'only_in_memory'"):
        run(tasks=[task(module.ghost)])
    assert capfd.readouterr().err == ""
    with pytest.raises(InvalidArgumentError, match="needs processes=True"):
        Worker(max_runs_per_process=1)


@pytest.mark.slow
def test_killing_the_parent_leaves_no_process(live_server, client, python, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    parent = python(live_server, tmp_path / "program.py")
    client.enqueue(tasks.holds_gil.bind(tmp_path / "note"))
    busy = pids_in(tmp_path / "note")
    descendants = [each.pid for each in psutil.Process(parent.pid).children(recursive=True)]
    assert set(busy) < set(descendants)
    parent.kill()
    eventually(lambda: all(map(is_gone, descendants)))


@pytest.mark.slow
def test_a_signal_to_every_process_at_once_is_a_drain(live_server, client, python, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    parent = python(live_server, tmp_path / "program.py")
    run = client.enqueue(tasks.sleeps.bind(tmp_path / "note"))
    pids_in(tmp_path / "note")
    for process in (*psutil.Process(parent.pid).children(), parent):
        process.send_signal(signal.SIGTERM)
    (tmp_path / "note").unlink()
    assert outcomes(run.wait(WAIT_S)) == ["SUCCEEDED"]
    assert parent.wait(WAIT_S) == 0


@pytest.mark.slow
def test_a_handler_in_the_main_module_runs_if_the_start_is_guarded(
    live_server, client, python, tmp_path, capfd
):
    (tmp_path / "program.py").write_text(PROGRAM.replace('__name__ == "__main__"', "True"))
    assert python(live_server, tmp_path / "program.py").wait(WAIT_S) == 1
    assert 'only under `if __name__ == "__main__":`' in capfd.readouterr().err
    (tmp_path / "program.py").write_text(PROGRAM)
    run = client.enqueue("stop")
    assert python(live_server, tmp_path / "program.py").wait(WAIT_S) == 0
    assert outcomes(run.wait(WAIT_S)) == ["SUCCEEDED"]
