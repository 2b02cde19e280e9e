"""A child process as its parent sees it."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from dueline._errors import DuelineError
from dueline._worker import failure_log, sentry
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.executor import LIFESPAN_EXIT_TIMEOUT_S, STOP_TIMEOUT_S
from dueline._worker.processes import child, messages
from dueline._worker.processes.log_forwarding import RemoteRecord, logger_levels
from dueline._worker.processes.remote_errors import RemoteError
from dueline._worker.results import Cancelled, Failure, TryResult, error_result
from dueline._worker.server_calls import Link, ServerCall
from dueline._worker.try_output import Progress

# A dead child's socket stays open if a process that it forked has left its group.
_LAST_MESSAGES_TIMEOUT_S = 1.0


class ProcessDied(Failure):
    """The child that was running a try ended without a result."""


class ChildProcess:
    """Lives on the event loop, and never blocks it, whatever the child does."""

    _writer: asyncio.StreamWriter

    def __init__(
        self,
        link: Link,
        on_ready: Callable[["ChildProcess"], None],
        on_result: Callable[["ChildProcess", Attempt, TryResult], None],
        on_worker_call: Callable[..., None],
    ) -> None:
        self.tries = 0
        self.is_usable = False
        """Whether it has started, and has not been told to exit, killed or found dead."""
        self._link = link
        self._notify_ready = on_ready
        self._notify_result = on_result
        self._on_worker_call = on_worker_call
        self._loop = asyncio.get_running_loop()
        self._start_failure: str | None = ""
        self._attempt: Attempt | None = None
        self._unlogged_stop: StopReason | None = None
        self._kill_timer: asyncio.TimerHandle | None = None
        self._calls: set[asyncio.Task[None]] = set()

    async def run(self, code: bytes) -> None:
        """Starts the process and serves it until it has ended. Raises if it was never ready."""
        ours, theirs = socket.socketpair()
        reader, self._writer = await asyncio.open_connection(sock=ours)
        with contextlib.closing(self._writer):
            # A fork would copy gRPC's state without its threads.
            self._process = multiprocessing.get_context("spawn").Process(
                target=child.main,
                args=(theirs, code, multiprocessing.get_start_method(), logger_levels()),
                name="dueline-child",
            )
            with theirs:
                self._process.start()
            exited = self._watch_for_exit()
            reading = asyncio.create_task(self._read(reader))
            try:
                await exited.wait()
            finally:
                self.kill()
                await exited.wait()
                await asyncio.wait([reading], timeout=_LAST_MESSAGES_TIMEOUT_S)
                for task in (reading, *self._calls):
                    task.cancel()
                self._fail_current_try()
        if self._start_failure is not None:
            raise DuelineError(f"a child process could not start: {self._why_not_started()}")

    def _watch_for_exit(self) -> asyncio.Event:
        """No pipe can tell of the exit, since a process that a handler forked may hold it open."""
        exited = asyncio.Event()

        def watch() -> None:
            self._process.join()
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(exited.set)

        threading.Thread(target=watch, name="dueline-child-watcher", daemon=True).start()
        return exited

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                [length] = messages.HEADER.unpack(await reader.readexactly(messages.HEADER.size))
                body = await reader.readexactly(length)
                try:
                    messages.dispatch(self, body)
                except Exception:
                    # Otherwise the child might wait for ever for a reply.
                    failure_log.log.exception("Killing a child whose message could not be handled")
                    self.kill()

    def _send(self, name: str, *args: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(name, *args))

    def start(self, attempt: Attempt) -> None:
        self.tries += 1
        self._attempt = attempt
        self._send("run", attempt.run.SerializeToString())

    def stop(self, reason: StopReason) -> None:
        """Tells the handler to stop, and kills the process if it does not."""
        if reason in ("timed_out", "lost"):
            # The child logs it if it can, since only the child knows the handler's stack.
            self._unlogged_stop = reason
        self._send("stop", reason)
        self._kill_timer = self._kill_timer or self._loop.call_later(STOP_TIMEOUT_S, self.kill)

    def close(self) -> None:
        """Lets an idle child leave its lifespan and exit. Any other is killed."""
        if self.is_usable and not self._attempt:
            self.is_usable = False
            self._send("close")
            self._kill_timer = self._loop.call_later(LIFESPAN_EXIT_TIMEOUT_S, self.kill)
        elif self._attempt:
            self.kill()

    def kill(self) -> None:
        """Also kills whatever the child's handlers have started."""
        self.is_usable = False
        self._cancel_kill_timer()
        self._process.kill()
        if sys.platform != "win32" and self._process.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _cancel_kill_timer(self) -> None:
        if self._kill_timer:
            self._kill_timer.cancel()
            self._kill_timer = None

    def _on_ready(self) -> None:
        self._start_failure = None
        self.is_usable = self._process.is_alive()
        self._notify_ready(self)

    def _on_start_failed(self, traceback: str) -> None:
        self._start_failure = traceback

    def _on_stopping(self, reason: StopReason) -> None:
        if reason == self._unlogged_stop:
            self._unlogged_stop = None

    def _on_finishing_step(self, reason: StopReason) -> None:
        """A cancel lets a step with an undo finish, however long that takes."""
        if not self._unlogged_stop:
            self._cancel_kill_timer()

    def _on_result(self, *fields: Any) -> None:
        self._end_try(TryResult(*fields))

    def _end_try(self, result: TryResult) -> None:
        attempt, self._attempt = self._attempt, None
        assert attempt
        self._cancel_kill_timer()
        if self._unlogged_stop:
            failure_log.log_abandoned(attempt, self._unlogged_stop)
            self._unlogged_stop = None
        self._notify_result(self, attempt, result)

    def _on_output(self, token: str, log: bytes, progress: Progress | None, skipped: int) -> None:
        if self._attempt and self._attempt.token == token:
            self._attempt.write_output(log, progress, skipped)

    def _on_log(self, record: RemoteRecord) -> None:
        record.log()

    def _on_failure(self, error: RemoteError, run_id: str, job_type: str) -> None:
        if sentry.is_active():
            sentry.report(error.rebuild(), run_id, job_type)

    def _on_call(self, call_id: int, *call: Any) -> None:
        task = asyncio.create_task(self._answer(call_id, *call))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _answer(
        self, call_id: int, token: str, function: ServerCall[..., Any], args: Any, kwargs: Any
    ) -> None:
        try:
            # A thread that a handler left behind may call after its try has ended.
            if self._attempt is None or self._attempt.token != token:
                raise Cancelled("lost")
            value = await self._link.call(function, self._attempt, *args, **kwargs)
            self._send("reply", call_id, value, None)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._send("reply", call_id, None, error)

    def _fail_current_try(self) -> None:
        if not (attempt := self._attempt):
            return
        error = ProcessDied(f"the handler's process {self._how_it_ended()}")
        if attempt.stop_reason:
            run = attempt.run
            failure_log.log.warning(
                "Run %s of %r did not stop, so its process was killed", run.id, run.job_type
            )
        else:
            failure_log.log_failure(attempt.run, error)
        self._end_try(error_result(error))

    def _how_it_ended(self) -> str:
        code = self._process.exitcode or 0
        if code >= 0:
            return f"exited with status {code}"
        name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
        hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
        return f"was killed by {name}{hint}"

    def _why_not_started(self) -> str:
        if self._start_failure:
            return f"loading the handlers or entering the lifespan failed\n{self._start_failure}"
        return (
            f"it {self._how_it_ended()}. Each child imports the main module again, so that must "
            'run the worker only under `if __name__ == "__main__":`'
        )
