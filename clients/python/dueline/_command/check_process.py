"""Runs a `Check` in the application's Python, which need not be that of the `dueline` command.

The two processes exchange pickles. The parent sends the modules' names, the runs and jobs, and
None. The child answers the names with its tasks' queues or an error, and None with its findings.
"""

import contextlib
import os
import pickle
import signal
import subprocess
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

from dueline._command import importing
from dueline._command.checking import Check, Findings
from dueline._command.options import DEFAULT_ADDRESS
from dueline._errors import DuelineError
from dueline._worker.worker import Worker
from dueline.v1.job_pb2 import Job
from dueline.v1.status_pb2 import JobStatus

# Every Python that the SDK supports reads this one.
_PROTOCOL = 5


class CheckProcess:
    """The parent's side. It raises DuelineError for whatever keeps the child from checking."""

    def __init__(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdin and child.stdout
        self._child, self._requests, self._replies = child, child.stdin, child.stdout

    def load(self, modules: Sequence[str], ignored_types: Collection[str]) -> list[str]:
        """Returns the queues of the modules' tasks."""
        queues: list[str] = self._ask((modules, ignored_types))
        return queues

    def add(self, record: Job | JobStatus) -> None:
        with self._noticing_exit():
            pickle.dump(record, self._requests, _PROTOCOL)

    def findings(self) -> Findings:
        findings: Findings = self._ask(None)
        return findings

    def _ask(self, request: object) -> Any:
        with self._noticing_exit():
            _send(request, self._requests)
            reply = pickle.load(self._replies)
        if isinstance(reply, DuelineError):
            raise reply
        return reply

    @contextlib.contextmanager
    def _noticing_exit(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, BrokenPipeError):
            code = self._child.wait()
            raise DuelineError(f"the process that checks ended with exit code {code}") from None


@contextlib.contextmanager
def started(python: str) -> Iterator[CheckProcess]:
    command = [python, "-c", f"import {__name__} as child; child.main()"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        yield CheckProcess(child)
    finally:
        child.kill()
        # This closes the pipes, and drops whatever is still unsent.
        with contextlib.suppress(BrokenPipeError), child:
            pass


def main() -> None:
    """The child's side."""
    # Ctrl-C is for the parent to report.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    # The application's modules may print, or read their input, as they are imported.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    modules, ignored_types = pickle.load(requests)
    try:
        tasks = importing.tasks_in(importing.importable_names(modules))
        # This refuses what a worker would, such as two tasks of one name.
        Worker(DEFAULT_ADDRESS, token="", tls=False, tasks=tasks)._user_code()
    except DuelineError as error:
        return _send(DuelineError(str(error)), replies)
    _send([task.queue for task in tasks], replies)
    check = Check(tasks, ignored_types)
    while (record := pickle.load(requests)) is not None:
        if isinstance(record, Job):
            check.add_job(record)
        else:
            check.add_run(record)
    _send(check.findings(), replies)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, _PROTOCOL)
    pipe.flush()
