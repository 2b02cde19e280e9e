"""`--reload` and `dueline dev`: this process watches the source, and a child is the worker."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dueline._worker.signals import on_exit_signals

# Tells the child that it is one, and whose.
_WATCHER_VARIABLE = "DUELINE_RELOAD_WATCHER"
_ORPHAN_CHECK_S = 0.3
# Beyond its grace, a worker needs this long to stop its handlers and leave its lifespan.
_EXIT_S = 10.0


def join_watcher(grace_s: float) -> bool:
    """Whether a watcher started this process. If one did, this process stops when that dies."""
    watcher = os.environ.pop(_WATCHER_VARIABLE, None)
    # On Windows a virtual environment's launcher stands between the two.
    if watcher and sys.platform != "win32":
        arguments = int(watcher), grace_s
        threading.Thread(target=_stop_when_orphaned, args=arguments, daemon=True).start()
    return bool(watcher)


def _stop_when_orphaned(watcher: int, grace_s: float) -> None:
    while os.getppid() == watcher:
        time.sleep(_ORPHAN_CHECK_S)
    os.kill(os.getpid(), signal.SIGTERM)
    # A thread that the user's code started may keep the process from exiting.
    time.sleep(grace_s + _EXIT_S)
    os._exit(1)


class Reloader:
    """Runs a worker's command, and runs it again after each edit."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], grace_s: float
    ) -> None:
        self._command = command
        self._variables = {**variables, _WATCHER_VARIABLE: str(os.getpid())}
        self._grace_s = grace_s
        self._worker: subprocess.Popen[bytes] | None = None
        self._stopping = False

    def follow(self, edits: Iterator[set[Path]], *, must_load: bool = False) -> bool:
        """Goes on until SIGTERM or SIGINT. A worker that exits is started again at the next edit.

        With `must_load`, it returns False as soon as the first worker has ended with an error.
        """
        with on_exit_signals(self._on_signal):
            next(edits)
            try:
                worker = self._start()
                for changed in edits:
                    if self._stopping:
                        break
                    if changed:
                        _say(f"{min(changed)} has changed; restarting")
                        self._stop()
                        _forget_bytecode(changed)
                        worker, must_load = self._start(), False
                    elif self._worker and worker.poll() is not None:
                        if must_load and worker.returncode == 1:
                            return False
                        self._worker = None
                        _say("the worker has exited, and will start again when a file changes")
            finally:
                self._stop()
        return True

    def _start(self) -> "subprocess.Popen[bytes]":
        self._worker = subprocess.Popen(self._command, env=self._variables)
        return self._worker

    def _stop(self) -> None:
        if worker := self._worker:
            worker.terminate()
            try:
                worker.wait(self._grace_s + _EXIT_S)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    def _on_signal(self) -> None:
        """A second signal is passed on at once, which ends the worker's grace."""
        if self._stopping and self._worker:
            self._worker.terminate()
        self._stopping = True


def _forget_bytecode(paths: Iterable[Path]) -> None:
    """Python would take it for current after an edit of the same size within the same second."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(str(path)))


def _say(text: str) -> None:
    print(f"dueline: {text}", file=sys.stderr, flush=True)
