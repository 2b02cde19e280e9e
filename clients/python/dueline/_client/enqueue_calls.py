"""Calls that add runs."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, Unpack

from dueline._client.batching import Batcher, refusal
from dueline._client.calls import Calls
from dueline._client.handles import H, wait_for_run
from dueline._client.new_run import NewRun, RunOptions, as_new_run, fill, from_payload, to_requests
from dueline._client.styles import dual
from dueline._errors import DuelineError, InvalidArgumentError
from dueline._ids import new_id
from dueline._payload import JobPayload
from dueline._scripts import Script
from dueline._tracing import current_traceparent
from dueline.v1 import payload_pb2, status_pb2


class EnqueueCalls(Calls, Generic[H]):
    _batcher: Batcher
    _handle_type: type[H]

    @dual
    async def enqueue(
        self,
        job_type: str | Script | NewRun | JobPayload,
        data: Any = None,
        **options: Unpack[RunOptions],
    ) -> H:
        """Adds a run, which is on disk when this returns.

        It takes a type or a handler and its `data`, or a whole run, such as a task's `bind` makes.
        `data` is sent as it is if it is text or bytes, and otherwise as JSON. Calls made at the
        same time share one request, but each succeeds or fails alone.
        """
        return await self._enqueue(as_new_run(job_type, data, options))

    async def _enqueue(self, run: NewRun) -> H:
        chosen_id, message = new_id(), payload_pb2.NewRun()
        size = fill(message, run, chosen_id, current_traceparent())
        answer = await self._batcher.enqueue(message, size)
        # A match on an id chosen just now is this very call, repeated after a lost reply.
        duplicate = answer.duplicate and answer.id != chosen_id
        return self._handle_type(self._wait_for_run, answer.id, duplicate, run._task)

    async def _wait_for_run(
        self, run_id: str, timeout: float | None, on_slow_start: Callable[[], None] | None = None
    ) -> status_pb2.JobStatus:
        return await wait_for_run(self._connection, run_id, timeout, on_slow_start)

    @dual
    async def enqueue_many(
        self, runs: Iterable[NewRun | JobPayload], *, independent: bool = False
    ) -> list[H]:
        """Adds runs in batches of up to 10,000 and 16 MiB, and returns their handles in order.

        Each batch is all or nothing; if one fails, the error's `stored` has the handles of those
        before it. With `independent`, a run that the server refuses gets a handle with `error`
        set, and the rest are added. A run's `after` may hold earlier items.
        """
        items = [run if isinstance(run, NewRun) else _from_payload(run) for run in runs]
        connection, wait, handle_type = self._connection, self._wait_for_run, self._handle_type
        handles: list[H] = []
        # The runs that earlier batches turned out to duplicate, by the id that was sent.
        originals: dict[str, str] = {}
        for request in to_requests(items, current_traceparent(), independent):
            if originals:
                for run in request.runs:
                    run.after[:] = [originals.get(each, each) for each in run.after]
            first = len(handles)
            try:
                response = await connection.call(lambda stub: stub.Enqueue, request)
            except DuelineError as error:
                if handles:
                    cause = _with_list_positions(str(error), first)
                    error.args = (f"{cause} (the first {first:,} runs were stored)",)
                    error.stored = handles
                raise
            for answer in response.runs:
                run_id = answer.id
                if not run_id:
                    answer.error = _with_list_positions(answer.error, first)
                    handles.append(handle_type(wait, "", False, None, refusal(answer)))
                    continue
                item = items[len(handles)]
                duplicate = answer.duplicate
                if duplicate:
                    sent_id = request.runs[len(handles) - first].id
                    originals[sent_id] = run_id
                    duplicate = bool(item.options.get("id")) or run_id != sent_id
                handles.append(handle_type(wait, run_id, duplicate, item._task))
        return handles


def _with_list_positions(message: str, first: int) -> str:
    """Renumbers each `runs[i]`, which the server counts from the batch that starts at `first`."""
    return re.sub(r"(^|; )runs\[(\d+)]", lambda m: f"{m[1]}runs[{first + int(m[2])}]", message)


def _from_payload(run: object) -> NewRun:
    if not isinstance(run, JobPayload):
        raise InvalidArgumentError(
            f"runs: each must be a NewRun or a JobPayload, not a {type(run).__name__}"
        )
    return from_payload(run, {})
