"""Runs handlers in this process: async ones as tasks, and plain ones on threads."""

import asyncio
import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Sequence

from dueline._worker import failure_log, lifespan, log_capture
from dueline._worker.adapters import Adapter
from dueline._worker.attempt import Attempt, StopReason, current_attempt
from dueline._worker.executor import ANY_TYPE, Executor, UserCode
from dueline._worker.invoker import Invoker
from dueline._worker.middleware import built_in_middleware, with_clean_waits
from dueline._worker.results import (
    NOT_FAILURES,
    DataMismatch,
    TryResult,
    error_result,
    mismatch_result,
)
from dueline._worker.threads import DaemonThreads, SingleThread


class LocalExecutor(Executor):
    def __init__(self, code: UserCode, invoker: Invoker, only_thread: SingleThread | None) -> None:
        """With `only_thread`, plain code runs there; otherwise on as many threads as it needs.

        A plain handler's try then bypasses the event loop: any thread may start it, and
        `on_result` is called on `only_thread`.
        """
        super().__init__()
        self._code = code
        self._invoker = invoker
        self._middleware = [with_clean_waits(each) for each in code.middleware]
        self._loop = asyncio.get_running_loop()
        self._threads = only_thread or DaemonThreads()
        self._lifespan_thread = only_thread or SingleThread.started_on_first_use()
        self._variables = contextvars.copy_context()
        self._finished_on_threads: deque[tuple[Attempt, TryResult]] = deque()
        self._collection_due = False
        self._reports_from_thread = only_thread is not None
        # Cancelling a task does not stop its `to_thread` calls, so the handler counts as running
        # until they end. After a cancel that is of use only in a child, which can be killed.
        self._reasons_to_await_threads = {"timed_out", "lost"}
        if only_thread:
            self._reasons_to_await_threads.add("cancelled")

    async def serve(self) -> None:
        try:
            async with lifespan.entered(self._code.lifespan, self._lifespan_thread) as entered:
                self._invoker.state, self._variables = entered
                with log_capture.capturing(self._code.capture_level, self._variables):
                    self.ready.set()
                    await self.closing.wait()
        finally:
            self._threads.shutdown()
            self._lifespan_thread.shutdown()

    def needs_loop(self, attempt: Attempt) -> bool:
        adapters = self._code.adapters
        return (adapters.get(attempt.run.job_type) or adapters[ANY_TYPE]).is_async

    def start(self, attempts: Sequence[Attempt]) -> None:
        self._invoker.middleware = built_in_middleware() + self._middleware
        adapters, loop = self._code.adapters, self._loop
        for attempt in attempts:
            adapter = adapters.get(attempt.run.job_type) or adapters[ANY_TYPE]
            # Each try gets its own context variables, so that none leaks into the next.
            variables = self._variables.copy()
            if adapter.is_async:
                # This is a quarter cheaper than create_task, which also numbers each task.
                call = self._run_async(adapter, attempt)
                attempt.task = asyncio.Task(call, loop=loop, name="dueline", context=variables)
                continue
            try:
                self._threads.start(variables.run, self._run_plain, adapter, attempt)
            except RuntimeError as error:
                self.on_result(attempt, self.after_error(adapter, attempt, error))

    def stop(self, attempt: Attempt, reason: StopReason) -> None:
        if reason in ("timed_out", "lost"):
            failure_log.log_abandoned(attempt, reason)
        attempt.stop(reason)

    async def _run_async(self, adapter: Adapter, attempt: Attempt) -> None:
        current_attempt.set(attempt)
        try:
            result = await self._invoker.call_async(adapter, attempt)
        except BaseException as error:
            result = self.after_error(adapter, attempt, error)
        try:
            if (
                attempt.thread_calls
                and attempt.stop_reason in self._reasons_to_await_threads
                and (calls := attempt.thread_calls.copy())
            ):
                await asyncio.wait([asyncio.wrap_future(each) for each in calls])
        finally:
            # The task's variables hold the attempt, so only the collector could free the pair.
            attempt.task = None
            self.on_result(attempt, result)

    def _run_plain(self, adapter: Adapter, attempt: Attempt) -> None:
        current_attempt.set(attempt)
        attempt.thread_id = threading.get_ident()
        try:
            result = self._invoker.call_plain(adapter, attempt)
        except BaseException as error:
            result = self.after_error(adapter, attempt, error)
        attempt.thread_id = None
        if self._reports_from_thread:
            self.on_result(attempt, result)
            return
        self._finished_on_threads.append((attempt, result))
        if not self._collection_due:
            self._collection_due = True
            # The loop is closed if this handler has outlived the worker.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collection_due = False
        while self._finished_on_threads:
            self.on_result(*self._finished_on_threads.popleft())

    def after_error(self, adapter: Adapter, attempt: Attempt, error: BaseException) -> TryResult:
        error = adapter.explain(error)
        if isinstance(error, DataMismatch) and self._code.deploy_window_s != 0:
            failure_log.log_mismatch(attempt.run, error)
            return mismatch_result(error, self._code.deploy_window_s)
        if not attempt.stop_reason and not isinstance(error, NOT_FAILURES):
            failure_log.log_failure(attempt.run, error)
        return error_result(error)
