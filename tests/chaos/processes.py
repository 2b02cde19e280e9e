"""The servers and workers of a chaos run, each started again when it ends.

They are forked from a process that has only made their imports, which are most of a start's cost.
"""

import multiprocessing
import multiprocessing.connection
import os
import runpy
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

# Nothing is timed: this only turns a hang into a failure.
PATIENCE_S = 90
_PRELOADED = ["dueline", "dueline_cli.main", "dueline_server.server", "psycopg", "alembic.command"]
_REST_AFTER_FAILED_START_S = 0.2

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(_PRELOADED)
# Starting a process also collects the exit codes of others, and each can be read only once.
_forking = threading.Lock()


def _run_module(arguments, output, log_path):
    os.dup2(output.fileno(), sys.__stdout__.fileno())
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), sys.__stderr__.fileno())
    sys.argv = list(map(str, arguments))
    runpy.run_module(arguments[0], run_name="__main__")


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Supervised:
    """It runs a module as `python -m` would, and is up from the first line that it prints."""

    def __init__(self, name, arguments, folder, relay=None):
        self.name, self.relay, self.log_path = name, relay, folder / f"{name}.log"
        self.log_path.touch()
        self.unprovoked_exits = []
        self.is_up = threading.Event()
        self._arguments = arguments
        self._process, self._expected_exit, self._closed = None, None, False
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def _keep_running(self):
        while output := self._start():
            with output, open(output.fileno(), closefd=False) as lines:
                # A server that starts while the database is down says nothing here, and exits.
                if greeting := lines.readline():
                    if self.relay:
                        self.relay.target_port = int(greeting.split(",")[0].rpartition(":")[2])
                    self.is_up.set()
                multiprocessing.connection.wait([self._process.sentinel])
            self.is_up.clear()
            if self.relay:
                self.relay.target_port = None
            with _forking:
                self._process.join()
            if not greeting:
                time.sleep(_REST_AFTER_FAILED_START_S)
            elif self._process.exitcode != self._expected_exit and not self._closed:
                self.unprovoked_exits.append(self._process.exitcode)

    def _start(self):
        """Returns the pipe of its output, or None once it is closed."""
        with _forking:
            if self._closed:
                return None
            output, its_end = _forks.Pipe(duplex=False)
            arguments = self._arguments, its_end, self.log_path
            self._process = _forks.Process(target=_run_module, args=arguments, daemon=True)
            self._expected_exit = None
            with its_end:
                self._process.start()
            return output

    def wait_until_up(self):
        assert self.is_up.wait(PATIENCE_S), self.log_path.read_text()[-2_000:]

    def end(self, signum):
        self.is_up.clear()
        self._expected_exit = 0 if signum == signal.SIGTERM else -signum
        os.kill(self._process.pid, signum)

    def frozen(self):
        return frozen(self._process.pid)

    def close(self):
        with _forking, suppress(ProcessLookupError):
            self._closed = True
            if self._process:
                self._process.kill()
        self._thread.join()
