"""The processes of a trial, and what they cost."""

import contextlib
import importlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import psutil  # type: ignore[import-untyped]

from benchmarks.lab import PATIENCE_S, TrialFailed

ROOT = Path(__file__).parents[1]
TOTAL_CPU = "all µs/run"
_SETTINGS_PREFIXES = ("DUELINE_", "OTEL_", "PGQUEUER_")


def output_of(program: str, *arguments: str, cwd: Path = ROOT) -> str:
    """Runs a tool to its end. The trial fails if the tool is missing, or fails."""
    if not shutil.which(program):
        raise TrialFailed(f"{program} is not installed")
    done = subprocess.run(
        [program, *arguments], cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_S
    )
    if done.returncode:
        raise TrialFailed(f"{program} {arguments[0]}: {done.stderr.strip()}")
    return done.stdout.strip()


def free_addresses(count: int) -> list[str]:
    tools = importlib.import_module("tests.support.tools")
    return [f"127.0.0.1:{tools.free_port()}" for _ in range(count)]


class Process:
    def __init__(self, name: str, command: Sequence[str], stderr: IO[bytes] | None = None) -> None:
        self._name = name
        defaults = {k: v for k, v in os.environ.items() if not k.startswith(_SETTINGS_PREFIXES)}
        # In a session of its own, so that Ctrl-C reaches only the harness, which ends it.
        self._popen = subprocess.Popen(
            command,
            cwd=ROOT,
            env=defaults,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )
        self.pid = self._popen.pid

    def _read_line(self) -> bytes:
        assert self._popen.stdout
        if not select.select([self._popen.stdout], [], [], PATIENCE_S)[0]:
            raise TrialFailed(f"{self._name} did not answer within {PATIENCE_S:g} s")
        if not (line := self._popen.stdout.readline()):
            raise TrialFailed(f"{self._name} ended with status {self._popen.wait()}")
        return line

    def rss_mib(self) -> float:
        return float(psutil.Process(self.pid).memory_info().rss / 2**20)

    def peak_rss_mib(self) -> float:
        """The most that it has held since it started."""
        if sys.platform != "linux":
            raise TrialFailed("peak memory can be read only on Linux")
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1_024

    def kill(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._popen:
            self._popen.kill()

    def kill_group(self) -> None:
        """Also kills the processes that it has forked."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.kill()


class Server(Process):
    """`dueline serve` with its defaults, but for the database, free ports and any `flags`."""

    def __init__(self, db: str, flags: Sequence[str] = ()) -> None:
        self.address, self.http = free_addresses(2)
        flags = ["--db", db, "--listen", self.address, "--http", self.http, *flags]
        command = [sys.executable, "-m", "dueline_cli", "serve", *flags]
        super().__init__("the server", command)

    def wait_until_listening(self) -> None:
        self._read_line()


class Client(Process):
    """A producer or a worker. It takes the orders of `clients.orders`, one JSON line each."""

    def send(self, order: str, **arguments: object) -> None:
        assert self._popen.stdin
        # If it has ended, waiting for the answer says so.
        with contextlib.suppress(BrokenPipeError):
            self._popen.stdin.write(json.dumps({"order": order, **arguments}).encode() + b"\n")
            self._popen.stdin.flush()

    def answer(self) -> Any:
        return json.loads(self._read_line())

    def ask(self, order: str, **arguments: object) -> Any:
        self.send(order, **arguments)
        return self.answer()


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or not."""
    parent = psutil.Process(pid)
    total = 0.0
    for process in (parent, *parent.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class CpuMeter:
    """The CPU that named groups of processes have used since it was made."""

    def __init__(self, groups: dict[str, list[int]]) -> None:
        self._groups = {name: pids for name, pids in groups.items() if pids}
        self._before = self._read()

    def _read(self) -> dict[str, float]:
        return {name: sum(map(cpu_seconds, pids)) for name, pids in self._groups.items()}

    def seconds(self) -> dict[str, float]:
        return {name: used - self._before[name] for name, used in self._read().items()}

    def per_run(self, runs: int) -> dict[str, float]:
        each = {f"{name} µs/run": used * 1e6 / runs for name, used in self.seconds().items()}
        return {**each, TOTAL_CPU: sum(each.values())}
