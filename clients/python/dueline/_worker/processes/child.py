"""What runs in a child process. Nothing here imports gRPC.

Plain handlers and a plain lifespan run on the main thread, as they would in a script. A second
thread has the event loop, and a third reads the parent's messages.
"""

import asyncio
import contextlib
import faulthandler
import itertools
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import traceback
from concurrent.futures import Future, InvalidStateError
from typing import Any, NoReturn

from dueline._errors import DuelineError
from dueline._worker import sentry
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.event_loop import run_to_end
from dueline._worker.executor import UserCode
from dueline._worker.invoker import Invoker
from dueline._worker.local_executor import LocalExecutor
from dueline._worker.processes import messages
from dueline._worker.processes.log_forwarding import Forwarder
from dueline._worker.processes.output_forwarding import OutputForwarder
from dueline._worker.processes.remote_errors import RemoteError
from dueline._worker.results import TryResult
from dueline._worker.server_calls import ServerCall
from dueline._worker.signals import on_exit_signals
from dueline._worker.threads import SingleThread
from dueline.v1 import payload_pb2

log = logging.getLogger("dueline.worker")

current: "Child | None" = None
"""This process, if it is a worker's child."""


def main(connection: socket.socket, code: bytes, start_method: str, levels: dict[str, int]) -> None:
    global current
    connection.set_inheritable(False)
    _die_with_parent()
    # The "spawn" that started this process would otherwise be its handlers' default too.
    multiprocessing.set_start_method(start_method, force=True)
    with contextlib.suppress(OSError, RuntimeError):  # Standard error may not be a file.
        faulthandler.enable()
    # A service manager signals every process at once, and it is for the parent to drain.
    with on_exit_signals(lambda: None):
        current = Child(connection)
        current.run(code, levels)


def _die_with_parent() -> None:
    if sys.platform != "win32":
        # A group of its own lets whatever a handler starts be killed with it.
        os.setsid()
    if sys.platform == "linux":
        import fcntl

        # The kernel kills the group when the parent's end of this pipe closes. That works even
        # while a handler holds the GIL, when the reading thread could do nothing.
        parent = multiprocessing.parent_process()
        assert parent
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)


def _exit_at_once() -> NoReturn:
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


class Child:
    """Runs the tries that the parent sends, one at a time."""

    _loop: asyncio.AbstractEventLoop
    _executor: LocalExecutor
    _output: OutputForwarder

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._send_lock = threading.Lock()
        # Keeps word that a try is stopping from following its result, which another thread sends.
        self._ending_lock = threading.Lock()
        self._main_thread = SingleThread()
        self._attempt: Attempt | None = None
        self._call_ids = itertools.count()
        self._replies: dict[int, Future[Any]] = {}

    def send(self, name: str, *args: Any) -> None:
        """Safe from any thread. The parent is always reading, so it never waits for long."""
        if os.getpid() != self._pid:
            raise DuelineError("ctx cannot be used in a process that a handler has forked")
        message = messages.encode(name, *args)
        with self._send_lock:
            self._connection.sendall(message)

    def run(self, encoded_code: bytes, levels: dict[str, int]) -> None:
        threading.Thread(target=self._read, name="dueline-reader", daemon=True).start()
        try:
            code = messages.decode_code(encoded_code)
        except BaseException:
            self.send("start_failed", traceback.format_exc())
            return
        self._forwarder = Forwarder(lambda record: self.send("log", record), levels)
        sentry.fallback = lambda error, *run: self.send("failure", RemoteError.of(error), *run)
        loop = threading.Thread(target=self._run_loop, args=[code], name="dueline", daemon=True)
        loop.start()
        self._main_thread.serve()
        loop.join()

    def _run_loop(self, code: UserCode) -> None:
        try:
            run_to_end(self._serve(code))
        finally:
            self._main_thread.shutdown()

    async def _serve(self, code: UserCode) -> None:
        self._loop = asyncio.get_running_loop()
        invoker = Invoker(_ParentLink(self, blocking=True), _ParentLink(self, blocking=False))
        self._executor = LocalExecutor(code, invoker, self._main_thread)
        self._executor.on_result = self._report
        announcing = asyncio.create_task(self._announce_when_ready())
        try:
            await self._executor.serve()
        except BaseException:
            if self._executor.ready.is_set():
                log.exception("The lifespan failed")
            else:
                self.send("start_failed", traceback.format_exc())
        finally:
            announcing.cancel()

    async def _announce_when_ready(self) -> None:
        await self._executor.ready.wait()
        self._forwarder.attach()
        self.send("ready")

    def _read(self) -> NoReturn:
        try:
            with contextlib.suppress(OSError), self._connection.makefile("rb") as stream:
                while header := stream.read(messages.HEADER.size):
                    messages.dispatch(self, stream.read(*messages.HEADER.unpack(header)))
        except BaseException:
            traceback.print_exc()
        _exit_at_once()

    def _soon(self, action: Any, *args: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and the process is ending.
            self._loop.call_soon_threadsafe(action, *args)

    def _on_run(self, run: bytes) -> None:
        attempt = self._attempt = Attempt(payload_pb2.JobPayload.FromString(run))
        self._output = OutputForwarder(self.send)
        attempt.on_output = self._output.notice
        if self._executor.needs_loop(attempt):
            self._soon(self._executor.start, [attempt])
        else:
            self._executor.start([attempt])

    def _on_stop(self, reason: StopReason) -> None:
        if self._attempt:
            self._soon(self._stop, self._attempt, reason)

    def _stop(self, attempt: Attempt, reason: StopReason) -> None:
        with self._ending_lock:
            if attempt is self._attempt:
                self._executor.stop(attempt, reason)
                self.send("stopping" if attempt.stop_reason else "finishing_step", reason)

    def _on_close(self) -> None:
        self._soon(self._executor.closing.set)

    def _report(self, attempt: Attempt, result: TryResult) -> None:
        with self._ending_lock:
            self._attempt = None
        # What is still in a buffer would be lost if a later try got this process killed.
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        self._output.flush(attempt)
        self.send("result", *result)

    def call_parent(self, *call: Any) -> Future[Any]:
        call_id = next(self._call_ids)
        reply = self._replies[call_id] = Future()
        try:
            self.send("call", call_id, *call)
        except BaseException:
            del self._replies[call_id]
            raise
        return reply

    def _on_reply(self, call_id: int, value: Any, error: BaseException | None) -> None:
        reply = self._replies.pop(call_id)
        with contextlib.suppress(InvalidStateError):  # The handler's task has been cancelled.
            if error is None:
                reply.set_result(value)
            else:
                reply.set_exception(error)


class _ParentLink:
    """Has the parent make each server call; see `server_calls`."""

    def __init__(self, child: Child, blocking: bool) -> None:
        self._child = child
        self._blocking = blocking

    async def call(
        self, function: ServerCall[..., Any], attempt: Attempt, /, *args: Any, **kwargs: Any
    ) -> Any:
        reply = self._child.call_parent(attempt.token, function, args, kwargs)
        return reply.result() if self._blocking else await asyncio.wrap_future(reply)
