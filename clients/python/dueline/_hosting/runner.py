"""Turns a run into a child process, and the child's exit into the run's result."""

import asyncio
import contextlib
import errno
import logging
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dueline import AsyncContext, Failure
from dueline._command import words
from dueline._hosting import environment
from dueline._hosting.child import Exit, Launch, run_child
from dueline._hosting.outcome_log import log_success
from dueline._worker.results import Interrupted

log = logging.getLogger(__name__)

# A service manager signals its processes one by one, so a program may end before its worker knows.
_OWN_SIGNAL_LAG_S = 1.0


class Runner:
    def __init__(self, server: Mapping[str, Any], capacity: int) -> None:
        self.stopping = asyncio.Event()
        self._inherited = environment.inherited(server)
        # The server frees a slot the moment a try times out, while its child is still ending.
        self._slots = asyncio.Semaphore(capacity)

    @property
    def is_full(self) -> bool:
        return self._slots.locked()

    async def run(self, ctx: AsyncContext, program: str | Path, folder: Path | None) -> str:
        """Runs a shell command or an executable file on the run's data."""
        return await self.launch(ctx, Launch(program, folder, self.variables_for(ctx), ctx.data))

    def variables_for(self, ctx: AsyncContext) -> dict[str, str]:
        return self._inherited | environment.about(ctx.payload)

    async def launch(self, ctx: AsyncContext, launch: Launch) -> str:
        """Returns the program's standard output, or raises Failure."""
        async with self._slots:
            began = time.monotonic()
            try:
                ended = await run_child(launch, ctx.log)
            except OSError as error:
                path = launch.program if isinstance(launch.program, Path) else Path("/bin/sh")
                cause = entrypoint_fault(path) or _start_fault(error)
                raise Failure(f"cannot start {path}: {cause}") from None
        if ended.was_told_to_stop and await self._is_stopping_too():
            log.info("Run %s of %r was stopped with this worker", ctx.run_id, ctx.job_type)
            raise Interrupted
        if ended.status:
            raise _failure(ended)
        log_success(log, ctx, began)
        return ended.result

    async def _is_stopping_too(self) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), _OWN_SIGNAL_LAG_S)
        return self.stopping.is_set()


def entrypoint_fault(path: Path) -> str:
    """Empty if it looks as if it can be started."""
    if not os.path.exists(path):
        hint = "; an entrypoint is one file, not a command line" if " " in path.name else ""
        return f"there is no such file{hint}"
    if not os.path.isfile(path):
        return "it is not a file"
    return "" if os.access(path, os.X_OK) else "it is not executable; use chmod +x"


def _start_fault(error: OSError) -> str:
    """For a file that exists and is executable."""
    return {
        errno.ENOENT: "the interpreter in its #! line is missing, or that line ends in CRLF",
        errno.ENOEXEC: "it is not a program, and does not begin with a #! line",
    }.get(error.errno or 0, error.strerror or str(error))


def _failure(ended: Exit) -> Failure:
    if ended.status < 0:
        how = f"killed by signal {-ended.status} ({signal.strsignal(-ended.status)})"
        info = {"signal": -ended.status, "stderr": ended.stderr}
    else:
        how = f"exit status {ended.status}"
        info = {"exit_code": ended.status, "stderr": ended.stderr}
    last_line = words.excerpt(ended.stderr.strip().rpartition("\n")[2])
    message = f"{how}: {last_line}" if last_line else how
    return Failure(message, info=info)
