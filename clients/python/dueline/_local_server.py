"""A `dueline serve` that is a child of this process, and stops when this process ends in any way.

The server stops at the end of its standard input, a pipe that only this process holds open.
"""

import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple
from weakref import WeakSet

from dueline._errors import DuelineError, InvalidArgumentError

log = logging.getLogger("dueline.server")

_STOP_TIMEOUT_S = 10.0
_RESTART_AFTER_S = 1.0
_LISTENING = re.compile(r"dueline: listening on (\S+), storing in ")
_DASHBOARD = re.compile(r"dueline: dashboard at (\S+)")


class Ready(NamedTuple):
    address: str
    dashboard_url: str | None


class LocalServer:
    """Starts the server, logs what it logs, and starts it again at its address if it crashes."""

    def __init__(
        self,
        db: str | os.PathLike[str],
        *,
        listen: str = "127.0.0.1:0",
        http: str = "off",
        flags: Sequence[str] = (),
        program: Sequence[str] = (),
    ) -> None:
        if not os.fspath(db):
            raise InvalidArgumentError("db: is empty; give the path of a file")
        # Settings such as DUELINE_AUTH are meant for another server.
        self._variables = {k: v for k, v in os.environ.items() if not k.startswith("DUELINE_")}
        # Other users can read a command line, and a URL may hold a password.
        self._variables["DUELINE_DB"] = os.fspath(db)
        self._command = [*(program or [_find_program()]), "serve", *flags]
        self._command += [f"--http={http}", "--log-format=json", "--stop-with-stdin"]
        self._has_dashboard = http.strip().lower() != "off"
        self._folder = os.getcwd()
        self._owner = os.getpid()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self.ready: Future[Ready] = Future()
        """Raises DuelineError, with the server's own line, if it cannot start."""
        self.ready.set_running_or_notify_cancel()
        self._process = self._spawn(listen)
        _running.add(self)
        self._thread = threading.Thread(target=self._supervise, name="dueline-server", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Returns once the server has gone. In a forked process it does nothing."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            self._stopping.set()
            self._close_input()
        self._thread.join(_STOP_TIMEOUT_S)
        self._process.kill()
        self._process.wait()

    def _close_input(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def _spawn(self, listen: str) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                [*self._command, f"--listen={listen}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self._folder,
                env=self._variables,
                # Ctrl-C must not reach it, as workers still have results to report.
                start_new_session=True,
            )
        except OSError as error:
            raise DuelineError(f"cannot start {self._command[0]}: {error}") from None

    def _supervise(self) -> None:
        while True:
            last_words = self._read_output()
            code = self._process.wait()
            cause = last_words or f"the server ended with exit code {code}"
            if not self.ready.done():
                self.ready.set_exception(DuelineError(cause))
                return
            if code == 0 or self._stopping.is_set():
                return
            log.error("%s; starting it again", cause)
            self._stopping.wait(_RESTART_AFTER_S)
            with self._lock:
                if self._stopping.is_set():
                    return
                self._close_input()
                self._process = self._spawn(self.ready.result().address)

    def _read_output(self) -> str:
        """Reads until the server ends. Returns its last line that was not a greeting or a log."""
        address = last_words = ""
        assert self._process.stdout
        with self._process.stdout as output:
            for line in (raw.decode(errors="replace").rstrip() for raw in output):
                if listening := _LISTENING.match(line):
                    address = listening[1]
                    if not self._has_dashboard:
                        self._announce(Ready(address, None))
                elif dashboard := _DASHBOARD.match(line):
                    self._announce(Ready(address, dashboard[1]))
                elif not _relay_record(line):
                    last_words = line.removeprefix("dueline: ")
                    log.debug("%s", line)
        return last_words

    def _announce(self, ready: Ready) -> None:
        if not self.ready.done():
            self.ready.set_result(ready)


def _relay_record(line: str) -> bool:
    """Logs a line of the server's JSON log. Returns False for any other line."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        fields = json.loads(line)
        level = logging.getLevelNamesMapping()[fields["level"].upper()]
        words = [fields.pop("message")]
        words += [f"{k}={v!r}" for k, v in fields.items() if k not in ("time", "level", "logger")]
        log.log(level, "%s", " ".join(words))
        return True
    return False


def _find_program() -> str:
    beside = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable)])
    program = shutil.which("dueline", path=beside) or shutil.which("dueline")
    if program is None:
        raise DuelineError(
            "the `dueline` command is neither beside this Python nor on PATH; give the path or "
            "git URL of Dueline's repository to `uv tool install` or `pipx install`"
        )
    return program


_running: WeakSet[LocalServer] = WeakSet()


def _let_go_after_fork() -> None:
    """A forked process that kept the pipe open would keep the server alive."""
    for server in list(_running):
        server._close_input()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_after_fork)
