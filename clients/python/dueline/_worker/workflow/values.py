"""How a step's value becomes JSON text and comes back."""

import inspect
import json
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dueline._client.new_run import NewRun
from dueline._conversion import ConversionError, Converter, Converters
from dueline._errors import InvalidArgumentError
from dueline._values.classes import Classes
from dueline._worker.results import MAX_RESULT_BYTES, DataMismatch, PermanentFailure
from dueline._worker.signature import return_annotation
from dueline._worker.workflow.outcomes import Dependency

# For a step whose annotation is not consulted. Its value still comes back as it was returned.
PLAIN_JSON = Converter("result", Classes(may_import=True))


class _Known(NamedTuple):
    module: dict[str, Any]
    annotation: Any
    converter: Converter


_converters: WeakKeyDictionary[CodeType, _Known] = WeakKeyDictionary()


def converter_for(name: str, function: Callable[..., Any]) -> Converter:
    """By the function's return annotation. That of a class would be its constructor's, None."""
    if isinstance(function, type):
        return PLAIN_JSON
    try:
        plain = function.__func__ if isinstance(function, MethodType) else function
        if hasattr(plain, "__wrapped__"):
            plain = inspect.unwrap(plain, stop=lambda each: hasattr(each, "__signature__"))
        if isinstance(plain, FunctionType) and not hasattr(plain, "__signature__"):
            return _converter_of_plain_function(name, plain)
        return Converters(function, name).result
    except InvalidArgumentError as error:
        raise PermanentFailure(f"step {name!r}: {error}") from None
    except ValueError:  # A function written in C may have no signature.
        return PLAIN_JSON


def _converter_of_plain_function(name: str, function: FunctionType) -> Converter:
    """Making a converter takes longer than the rest of a step, so each is kept for its code."""
    code, module = function.__code__, function.__globals__
    annotation = return_annotation(function)
    known = _converters.get(code)
    if known is None or known.module is not module or known.annotation != annotation:
        # The converter keeps its function, which must not hold a closure's values or the code.
        stand_in = FunctionType((lambda: None).__code__, module)
        stand_in.__annotations__ = {"return": annotation}
        known = _converters[code] = _Known(module, annotation, Converters(stand_in, name).result)
    return known.converter


def encode_value(name: str, converter: Converter, value: Any) -> str:
    """Raises PermanentFailure, as a retry would only repeat the work."""
    try:
        text = converter.encode(value)
    except ConversionError as error:
        raise PermanentFailure(f"what step {name!r} returned does not fit: {error}") from None
    if (size := len(text.encode())) > MAX_RESULT_BYTES:
        raise PermanentFailure(f"step {name!r} returned {size:,} bytes, over the limit of 256 KiB")
    return text


def decode_value(name: str, converter: Converter, text: str) -> Any:
    try:
        return converter.decode(text)
    except ConversionError as error:
        raise DataMismatch(f"the stored value of step {name!r} does not fit: {error}") from None


def decode_signal(text: str) -> Any:
    """A signal's data is plain JSON, whatever its sender wrote in it."""
    return json.loads(text)


def decode_results(name: str, runs: Sequence[NewRun], children: Sequence[Dependency]) -> list[Any]:
    """Each child's result, as its task's return type.

    This try's list may differ from the one that was added, and then only one type can be assumed.
    """
    tasks = [run._task for run in runs]
    if len(tasks) != len(children):
        tasks = [tasks[0] if len(set(tasks)) == 1 else None] * len(children)
    try:
        return [
            task._load_result(child.info or "null") if task else child.result
            for task, child in zip(tasks, children, strict=True)
        ]
    except ValueError as error:
        raise DataMismatch(f"a child of {name!r} returned what does not fit: {error}") from None
