"""Runs one try of a Django task in a worker, and sends Django's signals about it."""

import asyncio
import inspect
from dataclasses import dataclass
from typing import Any

from asgiref.sync import async_to_sync
from django.db import reset_queries
from django.tasks import TaskResult
from django.utils.json import normalize_json

from dueline import Cancelled, Context, PermanentFailure, Snooze
from dueline._worker.results import DataMismatch, json_result
from dueline._worker.signature import read_signature
from dueline.django import _results
from dueline.django._calls import Call, UnknownTaskError

# How soon an async task is cancelled once its try should stop.
_STOP_POLL_S = 0.1


@dataclass(frozen=True)
class TaskHandler:
    """A plain handler, even for async tasks, so that each try has a thread's own connections.

    The worker closes those that are broken or too old, before and after each try.
    """

    backend: str
    worker_id: str

    def __call__(self, ctx: Context) -> str:
        reset_queries()
        run = ctx.payload
        try:
            call = Call.read(run.job_type, run.data, run.queue, self.backend)
        except UnknownTaskError as error:
            raise DataMismatch(str(error)) from None
        _check_arguments(call)
        enqueued_at = _results.enqueue_time(run.id, run.job_name, run.created_at)
        result = _results.ready(call, run.id, self.backend, enqueued_at)
        # A worker is not told who made the earlier attempts.
        _results.start(result, [""] * (run.attempts + run.redeliveries) + [self.worker_id])
        try:
            value = normalize_json(_call(result, ctx))
            info = json_result(value).info
            if ctx.cancel_reason != "cancelled":
                ctx.raise_if_cancelled()  # The result has come too late to count.
        except BaseException as error:
            if _is_final(error, ctx):
                _results.fail(result, error)
            raise
        _results.succeed(result, value)
        return info


def _check_arguments(call: Call) -> None:
    """Arguments that do not fit may be meant for a newer worker."""
    task = call.task
    # A decorator may supply arguments, so only the outermost function's signature counts.
    signature = read_signature(task.func, follow_wrapped=False)
    try:
        signature.bind(*(["context"] if task.takes_context else []), *call.args, **call.kwargs)
    except TypeError as error:
        cause = f"the data does not fit the arguments of {task.module_path}: {error}"
        raise DataMismatch(cause) from None


def _call(result: TaskResult, ctx: Context) -> Any:
    task, args = result.task, _results.arguments(result)
    if inspect.iscoroutinefunction(task.func):
        return async_to_sync(_await_unless_stopped)(task.acall(*args, **result.kwargs), ctx)
    return task.call(*args, **result.kwargs)


async def _await_unless_stopped(coroutine: Any, ctx: Context) -> Any:
    running = asyncio.ensure_future(coroutine)
    while not (running.done() or ctx.cancelled):
        await asyncio.wait([running], timeout=_STOP_POLL_S)
    if running.cancel():
        await asyncio.wait([running])
        if running.cancelled():
            raise Cancelled(ctx.cancel_reason)
    return running.result()


def _is_final(error: BaseException, ctx: Context) -> bool:
    if ctx.cancel_reason == "timed_out":
        return ctx.payload.has_exceeded_retries()
    if ctx.cancelled:
        return ctx.cancel_reason == "cancelled"
    if isinstance(error, Snooze):
        return False
    return isinstance(error, PermanentFailure) or ctx.payload.has_exceeded_retries()
