"""Batch tasks: functions that are called with the items of many runs at once."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Generic, Protocol, TypeVar, Unpack, overload

from dueline._client.new_run import NewRun
from dueline._errors import InvalidArgumentError
from dueline._handler import Task
from dueline._scripts import TaskOptions
from dueline._worker.batch_adapter import BatchAdapter
from dueline.v1 import worker_pb2

Item = TypeVar("Item")
R = TypeVar("R")

# The server's limits.
_MAX_SIZE = 1_000
_MAX_WAIT_MS = 86_400_000


class BatchTask(Task[..., Any], Generic[Item, R]):
    """What `@batch_task` returns. Each of its runs has one item, and gets one result."""

    _adapter_type = BatchAdapter

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        *,
        size: int,
        wait_ms: int,
        **options: Unpack[TaskOptions],
    ) -> None:
        _check_range("size", size, 1, _MAX_SIZE)
        _check_range("wait_ms", wait_ms, 0, _MAX_WAIT_MS)
        if "weight" in options:
            raise InvalidArgumentError("weight: a batch task has none, as a batch takes one place")
        super().__init__(function, name, **options)
        self.size = size
        self.wait_ms = wait_ms

    def bind(self, item: Item) -> NewRun[R]:
        """A run of this task for one item, to pass to `enqueue`.

        Raises InvalidArgumentError if the item does not fit the annotation of the task's list.
        """
        return super().bind(item)

    def _named(self, name: str | None) -> "BatchTask[Item, R]":
        return BatchTask(self._function, name, size=self.size, wait_ms=self.wait_ms, **self.options)

    def _declaration(self) -> worker_pb2.TaskDeclaration:
        declaration = super()._declaration()
        declaration.batch_size, declaration.batch_wait_ms = self.size, self.wait_ms
        return declaration


def _check_range(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InvalidArgumentError(
            f"{name}: must be an int from {least} to {most:,}, not {value!r}"
        )


class _BatchDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[Any, list[Item]], Coroutine[Any, Any, Sequence[R | Exception]]], /
    ) -> BatchTask[Item, R]: ...
    @overload
    def __call__(
        self, function: Callable[[Any, list[Item]], Sequence[R | Exception]], /
    ) -> BatchTask[Item, R]: ...
    @overload
    def __call__(
        self, function: Callable[[Any, list[Item]], Coroutine[Any, Any, None] | None], /
    ) -> BatchTask[Item, None]: ...


def batch_task(
    *, size: int, wait_ms: int, name: str | None = None, **options: Unpack[TaskOptions]
) -> _BatchDecorator:
    """Makes a plain or async function a task that handles up to `size` runs in one call.

    It is called with `ctx` and a list of items, once that many are ready or the oldest has waited
    `wait_ms`. It returns a list with a result or an exception for each item, or else None. The
    other options are those of `@task`.
    """
    return functools.partial(BatchTask, name=name, size=size, wait_ms=wait_ms, **options)
