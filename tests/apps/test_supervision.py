"""`work` and `host` under a service manager, as a container's first process, and when killed."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.apps.programs import invoke, last_info, processes_in, until_gone, write_app
from tests.cli.command import Service
from tests.support.servers import DUELINE
from tests.support.tools import eventually, missing

IDLE = "until [ -e go ]; do sleep 0.02; done"
CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]


class Programs:
    """One app's script, under either command."""

    def __init__(self, kind, server, root):
        self.kind, self.api, self.root = kind, server.api, root
        self.home, self._address = root / "app", server.address

    def service(self, script, command=DUELINE):
        write_app(self.root, "app", script)
        flags = [self.root] if self.kind == "host" else ["--type", "t", "--exec", script]
        flags += ["--capacity", 10, "--address", self._address]
        return Service(self.kind, *flags, cwd=self.home, command=command)

    def start(self, service, data="{}"):
        service.wait_for("is connected")
        if self.kind == "host":
            return invoke(self.api, "app", data)
        return self.api.enqueue("t", data=data)

    def first_outcome(self, run_id):
        return eventually(lambda: self.api.outcomes(run_id))[0]


@pytest.fixture(params=["work", "host"])
def programs(request, live_server, tmp_path):
    return Programs(request.param, live_server, tmp_path)


def children(service):
    return psutil.Process(service.process.pid).children()


def test_a_program_that_is_stopped_just_before_its_worker_is_handed_back(programs):
    with programs.service(f"echo $$ > pids; {IDLE}") as service:
        run_id = programs.start(service)
        [program] = processes_in(programs.home / "pids", 1)
        program.terminate()
        until_gone([program])
        assert service.stop() == 0
    assert programs.first_outcome(run_id) == "RELEASED"


def test_when_every_process_is_signalled_any_failure_is_handed_back(programs):
    with programs.service(f"trap 'exit 1' TERM; echo $$ > pids; {IDLE}") as service:
        run_id = programs.start(service)
        processes_in(programs.home / "pids", 1)
        for process in [service.process, *children(service)]:
            process.terminate()
        assert service.process.wait(60) == 0
    assert programs.first_outcome(run_id) == "RELEASED"


@pytest.mark.parametrize("programs", ["work"], indirect=True)
def test_a_program_that_is_stopped_with_its_worker_runs_at_most_once(programs):
    with programs.service(f"echo $$ > pids; {IDLE}") as service:
        once = {"max_retries": 0, "max_redeliveries": 0}
        run_id = programs.api.enqueue("t", retry_policy=once)
        processes_in(programs.home / "pids", 1)
        for process in [service.process, *children(service)]:
            process.terminate()
        assert service.process.wait(60) == 0
    assert "the worker shut down" in last_info(programs.api, run_id, "FAILED")


@pytest.mark.parametrize("programs", ["work"], indirect=True)
def test_a_programs_own_failure_counts_even_during_a_drain(programs):
    script = f"grep -q itself && kill $$; echo $$ > pids; {IDLE}; exit 3"
    with programs.service(script) as service:
        killed = programs.start(service, '"itself"')
        assert programs.first_outcome(killed) == "FAILED"
        failing = programs.start(service)
        processes_in(programs.home / "pids", 1)
        service.process.terminate()
        service.wait_for("Draining")
        (programs.home / "go").touch()
        assert programs.first_outcome(failing) == "FAILED"


@pytest.mark.parametrize("programs", ["work"], indirect=True)
def test_the_watchdog_outlasts_a_signal_to_every_process(programs):
    with programs.service(f"trap '' TERM; echo $$ > pids; {IDLE}") as service:
        programs.start(service)
        group = processes_in(programs.home / "pids", 1)
        for process in [service.process, *children(service)]:
            process.terminate()
        service.wait_for("Draining")
        service.stop(signal.SIGKILL)
    until_gone(group)


def test_the_first_process_of_a_container_leaves_no_zombies(programs):
    if subprocess.run(["sh", "-c", " ".join([*CONTAINER, "true"])]).returncode:
        missing("unshare, with the right to make a PID namespace,")
    script = "(sleep 100 | sleep 100) >/dev/null 2>&1 &"
    with programs.service(script, [*CONTAINER, *DUELINE]) as service:
        for run_id in [programs.start(service) for _ in range(10)]:
            last_info(programs.api, run_id)
        [first] = children(service)
        eventually(lambda: len(first.children(recursive=True)) == 1, message="some are left")
        first.terminate()
        assert service.process.wait(60) == 0
        assert "Draining" in service.log()


def test_a_program_never_runs_if_its_worker_dies_before_the_watchdog_knows_of_it(programs):
    dying = """
        import sys, time
        from dueline._hosting.watchdog import Watchdog
        from dueline_cli.main import main

        def hang(self, group):
            print("unguarded", flush=True)
            time.sleep(100)

        Watchdog.guard = hang
        main(sys.argv[1:])
    """
    command = [sys.executable, "-c", textwrap.dedent(dying)]
    with programs.service("touch ran", command) as service:
        programs.start(service)
        service.wait_for("unguarded")
        started = children(service)
        service.stop(signal.SIGKILL)
    assert len(started) == 2
    until_gone(started)
    assert not (programs.home / "ran").exists()


@pytest.mark.parametrize("programs", ["work"], indirect=True)
def test_input_that_a_dead_worker_left_half_written_never_ends(programs):
    with programs.service(f"echo $$ > pids; {IDLE}; cat > got; touch ended") as service:
        programs.start(service, json.dumps("x" * 900_000))
        [program] = processes_in(programs.home / "pids", 1)
        [watchdog] = set(children(service)) - {program}
        watchdog.suspend()
        try:
            service.stop(signal.SIGKILL)
            (programs.home / "go").touch()
            got = programs.home / "got"
            eventually(lambda: got.exists() and got.stat().st_size)
            assert [each.name() for each in program.children()] == ["cat"]
        finally:
            watchdog.resume()
    until_gone([program])
    assert not (programs.home / "ended").exists()


@pytest.mark.parametrize("programs", ["host"], indirect=True)
def test_an_app_gets_unusual_variables_and_default_signals(programs, monkeypatch):
    monkeypatch.setitem(os.environ, "spring.profile", "blue")
    script = "tr '\\0' '\\n' < /proc/$$/environ | grep spring; yes | head -1"
    with programs.service(f"exec 2>&1; {script}") as service:
        assert last_info(programs.api, programs.start(service)) == "spring.profile=blue\ny\n"
