"""Calls a batch task once for all the runs of a batch, and gives each its own result.

The server gathers the batches, and sends each in a message by itself.
"""

import dataclasses
import inspect
from collections.abc import Awaitable, Sequence
from typing import Any

from dueline._worker.adapters import Adapter
from dueline._worker.attempt import Attempt, StopReason
from dueline._worker.batch_adapter import BatchAdapter
from dueline._worker.batch_context import BatchContext
from dueline._worker.executor import Executor, UserCode
from dueline._worker.invoker import Invoker
from dueline._worker.local_executor import LocalExecutor
from dueline._worker.results import Failure, TryResult, error_result
from dueline._worker.try_output import Progress
from dueline.v1 import payload_pb2
from dueline.v1.status_pb2 import OUTCOME_SUCCEEDED

_NO_RESULT = error_result(Failure("the batch ended with no result for this run"))


class _Batch(Attempt):
    """One call of a batch task. To middleware and the worker's log it is a try of its first run."""

    __slots__ = ("members", "misfits", "returned")

    def __init__(self, members: Sequence[Attempt]) -> None:
        super().__init__(members[0].run)
        self.members = members
        # The runs whose data does not fit, and which the handler therefore never sees.
        self.misfits: dict[Attempt, Exception] = {}
        self.returned: dict[Attempt, TryResult | BaseException] = {}

    @property
    def handled(self) -> list[Attempt]:
        return [each for each in self.members if each not in self.misfits]

    def write_output(self, log: bytes, progress: Progress | None, skipped_bytes: int = 0) -> None:
        for member in self.handled:
            member.write_output(log, progress, skipped_bytes)


class _WholeBatch(Adapter):
    """Lets a batch be run as one try is, and leaves the result of each run on the `_Batch`."""

    def __init__(self, items: BatchAdapter) -> None:
        super().__init__(items.function)
        self._items = items

    def call(self, ctx: Any, run: payload_pb2.JobPayload) -> Any:
        batch: _Batch = ctx._attempt
        # The worker counts stuck threads by their tries, and a batch has one thread.
        batch.members[0].thread_id = batch.thread_id
        items = []
        for member in batch.members:
            try:
                items.append(self._items.item_of(member.run))
            except Exception as error:
                batch.misfits[member] = error
        if not items:
            return None
        returned = self._items.call_with(BatchContext(ctx, batch.handled), items)
        if inspect.isawaitable(returned):
            return self._share_out_later(batch, returned)
        self._share_out(batch, returned)
        return None

    async def _share_out_later(self, batch: _Batch, returned: Awaitable[Any]) -> None:
        self._share_out(batch, await returned)

    def _share_out(self, batch: _Batch, returned: Any) -> None:
        handled = batch.handled
        values = self._items.one_for_each(returned, len(handled))
        for member, value in zip(handled, values, strict=True):
            try:
                is_error = isinstance(value, BaseException)
                batch.returned[member] = value if is_error else self._items.item_result(value)
            except Exception as error:
                batch.returned[member] = error


class BatchExecutor(Executor):
    """Takes the place of a `LocalExecutor` in a worker that has batch tasks."""

    def __init__(self, code: UserCode, invoker: Invoker) -> None:
        self._adapters = {
            name: _WholeBatch(adapter)
            for name, adapter in code.adapters.items()
            if isinstance(adapter, BatchAdapter)
        }
        code = dataclasses.replace(code, adapters={**code.adapters, **self._adapters})
        self._local = LocalExecutor(code, invoker, None)
        self._local.on_result = self._finish
        self.ready, self.closing = self._local.ready, self._local.closing
        self._batch_of: dict[Attempt, _Batch] = {}

    async def serve(self) -> None:
        await self._local.serve()

    def start(self, attempts: Sequence[Attempt]) -> None:
        if attempts and attempts[0].run.job_type in self._adapters:
            batch = _Batch(attempts)
            self._batch_of |= dict.fromkeys(attempts, batch)
            attempts = [batch]
        self._local.start(attempts)

    def stop(self, attempt: Attempt, reason: StopReason) -> None:
        """A batch goes on for as long as any of its runs is wanted."""
        self._local.stop(attempt, reason)
        batch = self._batch_of.get(attempt)
        if batch and all(each.stop_reason for each in batch.handled):
            batch.stop(reason)

    def _finish(self, attempt: Attempt, result: TryResult) -> None:
        if not isinstance(attempt, _Batch):
            self.on_result(attempt, result)
            return
        adapter = self._adapters[attempt.run.job_type]
        for member in attempt.members:
            del self._batch_of[member]
            member.thread_id = None
            own: TryResult | BaseException = result
            if member in attempt.misfits:
                own = attempt.misfits[member]
            elif result.outcome == OUTCOME_SUCCEEDED:
                own = attempt.returned.get(member, _NO_RESULT)
            if isinstance(own, BaseException):
                own = self._local.after_error(adapter, member, own)
            self.on_result(member, own)
