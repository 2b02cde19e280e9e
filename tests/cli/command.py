"""Runs the real `dueline` command: in this process, or as one of its own."""

import io
import json
import os
import pty
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from dueline_cli.main import main
from tests.support.servers import DUELINE
from tests.support.tools import eventually


def environment(**variables):
    """Without the developer's own settings, which could name a real server."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("DUELINE_") and name != "TRACEPARENT"
    }
    return kept | {name: value for name, value in variables.items() if value is not None}


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    def __init__(self, address=None):
        self.address = address

    def attempt(self, *arguments, stdin=b"", **variables):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        variables = environment(**{"DUELINE_ADDRESS": self.address, **variables})
        with (
            mock.patch.dict(os.environ, variables, clear=True),
            mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            code = main([str(argument) for argument in arguments])
        return Result(code, out.buffer.getvalue().decode(), err.getvalue())

    def __call__(self, *arguments, **options):
        """Expects success, and returns standard output."""
        result = self.attempt(*arguments, **options)
        assert result.code == 0, result.err
        return result.out

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options))

    def refusal(self, *arguments, code=1, **options):
        """Expects one line on standard error and nothing else, and returns it."""
        result = self.attempt(*arguments, **options)
        assert (result.code, result.out) == (code, ""), result
        [line] = result.err.splitlines()
        assert line.startswith("dueline: ")
        return line


class Service:
    """A `dueline` command that keeps running."""

    def __init__(self, *arguments, cwd=None, command=DUELINE, **variables):
        self._log = tempfile.NamedTemporaryFile(prefix="dueline-log-")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            env=environment(**variables),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )

    def log(self):
        return Path(self._log.name).read_text()

    def wait_for(self, text, times=1):
        eventually(lambda: self.process.poll() is not None or self.log().count(text) >= times, 60)
        assert self.log().count(text) >= times, self.log()

    def stop(self, signum=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(signum)
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.stop(signal.SIGKILL)
        print(self.log())


class Terminal:
    """A `dueline` command that prints to a terminal."""

    def __init__(self, *arguments):
        self._screen, self._device = pty.openpty()
        self._seen = bytearray()
        self._process = subprocess.Popen(
            [*DUELINE, *arguments],
            env=environment(TERM="xterm", COLUMNS="200"),
            stdout=self._device,
            stderr=self._device,
        )

    def _read(self):
        while select.select([self._screen], [], [], 0)[0]:
            self._seen += os.read(self._screen, 65_536)
        return self._seen

    def wait_for(self, text):
        eventually(lambda: text.encode() in self._read(), 60, f"{text!r} was never shown")

    def interrupt(self):
        """Returns the exit code."""
        self._process.send_signal(signal.SIGINT)
        eventually(lambda: self._read() and self._process.poll() is not None)
        return self._process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.wait()
        os.close(self._screen)
        os.close(self._device)
