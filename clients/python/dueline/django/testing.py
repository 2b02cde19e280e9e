"""Lets a test see the Django tasks that were enqueued, and run them, with no server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.tasks import TaskResult
from django.utils import timezone
from django.utils.json import normalize_json

from dueline.django import _memory, _results
from dueline.django._calls import as_aware

__all__ = ["capture_tasks", "run_task"]


@contextmanager
def capture_tasks(*, run: bool = False) -> Iterator[list[TaskResult]]:
    """Gives a list that gains the result of each task that is sent inside the block.

    With `run`, the end of the block runs them in that order, and those that they enqueue. A task
    that is deferred to a later time is left READY.
    """
    captured: list[TaskResult] = []
    _memory.captures.append(captured)
    try:
        yield captured
        # The list grows as tasks enqueue others.
        for result in captured if run else ():
            if not result.attempts and _is_due(result):
                run_task(result)
    finally:
        _memory.captures[:] = [each for each in _memory.captures if each is not captured]


def run_task(result: TaskResult) -> Any:
    """Tries a captured task once, in this thread. Returns or raises what the task does."""
    _results.start(result, ["test"])
    try:
        value = normalize_json(result.task.call(*_results.arguments(result), **result.kwargs))
    except Exception as error:
        _results.fail(result, error)
        raise
    _results.succeed(result, value)
    return value


def _is_due(result: TaskResult) -> bool:
    run_after = result.task.run_after
    return not run_after or bool(as_aware(run_after) <= as_aware(timezone.now()))
