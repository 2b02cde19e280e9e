"""How the runs of a batch become a function's list, and the list that it returns their results."""

import functools
import inspect
import types
import typing
from collections import abc
from collections.abc import Callable, Sequence
from typing import Any

from dueline._conversion import Converter, Converters
from dueline._errors import InvalidArgumentError
from dueline._worker.adapters import TypedAdapter
from dueline._worker.batch_context import BatchContext
from dueline._worker.results import Failure, TryResult
from dueline._worker.signature import Signature, read_signature
from dueline.v1 import payload_pb2

# The one key of a run's data.
ITEM = "item"

_LISTS = (list, abc.Sequence, abc.Collection, abc.Iterable)


def _one_run(ctx: Any, item: Any) -> None:
    """Has the signature that a batch task shows to those who enqueue it."""


class BatchAdapter(TypedAdapter):
    """Converts each item and each result by itself. `call` and `result` make a batch of one."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, name)
        if not self.signature.is_decorated and len(self.signature.parameters) != 1:
            raise InvalidArgumentError(
                f"batch task {name}: must take ctx and one list, as in (ctx, pages: list[Page])"
            )
        self.signature = Signature(_one_run, name)
        self._converters = _ItemConverters(function, name)

    def item_of(self, run: payload_pb2.JobPayload) -> Any:
        """Raises DataMismatch if the run's data does not fit."""
        return self._arguments(run.data, run)[ITEM]

    def call_with(self, ctx: BatchContext, items: list[Any]) -> Any:
        return self._call(ctx, items)

    def one_for_each(self, returned: Any, count: int) -> Sequence[Any]:
        """Raises Failure unless it is plain which run each value belongs to."""
        if returned is None:
            return [None] * count
        if not isinstance(returned, list | tuple):
            raise Failure(f"{self._name} must return a list or None, not {type(returned).__name__}")
        if len(returned) != count:
            raise Failure(
                f"{self._name} returned {len(returned)} results for {count} items; it must return "
                "one for each, in the same order"
            )
        return returned

    def item_result(self, value: Any) -> TryResult:
        return super().result(value)

    def call(self, ctx: Any, run: payload_pb2.JobPayload) -> Any:
        return self.call_with(BatchContext(ctx, [ctx._attempt]), [self.item_of(run)])

    def result(self, value: Any) -> TryResult:
        [only] = self.one_for_each(value, 1)
        if isinstance(only, BaseException):
            raise only
        return self.item_result(only)


class _ItemConverters(Converters):
    """Converts by the type of a list's elements, where the function's annotations name lists."""

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        whole = read_signature(self._function)
        ctx, item = read_signature(_one_run).parameters.values()
        given = list(whole.parameters.values())[1:]
        annotation = given[0].annotation if given else item.empty
        return whole.replace(parameters=[ctx, item.replace(annotation=annotation)])

    def _make(
        self, name: str, annotation: Any, *, is_result: bool = False, may_be_none: bool = False
    ) -> Converter:
        if annotation is not inspect.Signature.empty:
            annotation = self._element_type(name, self._resolve(annotation))
        return super()._make(name, annotation, is_result=is_result)

    def _element_type(self, name: str, annotation: Any) -> Any:
        if annotation in (Any, types.NoneType):
            return annotation
        if (typing.get_origin(annotation) or annotation) not in _LISTS:
            what = "its argument" if name == ITEM else "what it returns"
            raise InvalidArgumentError(
                f"batch task {self._name}: {what} must be annotated as a list, not as "
                f"{inspect.formatannotation(annotation)}"
            )
        [element] = typing.get_args(annotation) or [Any]
        is_union = typing.get_origin(element) in (typing.Union, types.UnionType)
        choices = typing.get_args(element) if is_union else [element]
        values = tuple(each for each in choices if not _is_exception(each))
        return typing.Union[values] if values else Any  # noqa: UP007


def _is_exception(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseException)
