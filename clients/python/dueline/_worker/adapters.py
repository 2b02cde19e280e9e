"""How a run's data becomes a function's arguments, and its return value a result."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from dueline import _json
from dueline._conversion import ConversionError, Converters, NoJsonForm
from dueline._errors import InvalidArgumentError
from dueline._values import notes, parts
from dueline._worker.results import (
    DataMismatch,
    PermanentFailure,
    TryResult,
    json_result,
    text_result,
)
from dueline._worker.signature import Signature
from dueline._worker.wrappers import call_on_thread
from dueline.v1 import payload_pb2

# The key that the server adds to the data of the runs on an app's queue.
_CALLER = "caller"
_APP_QUEUES = "app/"


class Adapter:
    """Calls a raw handler, which gets only `ctx` and returns text that is stored as it is."""

    is_typed = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._call = function
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        if not self.is_async and inspect.iscoroutinefunction(inspect.unwrap(function)):
            self._call, self.is_async = functools.partial(call_on_thread, function), True

    def check(self) -> None:
        """Raises InvalidArgumentError for a fault that would fail every run."""

    def call(self, ctx: Any, run: payload_pb2.JobPayload) -> Any:
        return self._call(ctx)

    def result(self, value: Any) -> TryResult:
        """Raises PermanentFailure if the value cannot be stored."""
        return text_result(value)

    def load_result(self, info: str) -> Any:
        return info

    def explain(self, error: BaseException) -> BaseException:
        """The error to report for one that a call raised."""
        return error


class JsonAdapter(Adapter):
    """Converts the keys of a JSON object to arguments, and stores the return value as JSON."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function)
        self.signature = Signature(function, name)
        self._name = name
        self._converters = Converters(function, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self._name)

    def check(self) -> None:
        for name in self.signature.parameters:
            try:
                self._converters.argument(name)
            except NoJsonForm:
                # An optional argument may be of any type, as long as no run passes it.
                if name in self.signature.required:
                    raise

    def call(self, ctx: Any, run: payload_pb2.JobPayload) -> Any:
        text = run.data
        if text == "{}" and not self.signature.required:
            return self._call(ctx)
        return self._call(ctx, **self._arguments(text, run))

    def result(self, value: Any) -> TryResult:
        return json_result(value)

    def load_result(self, info: str) -> Any:
        return json.loads(info)

    def explain(self, error: BaseException) -> BaseException:
        cause = self.signature.mismatch_in(error)
        return self._mismatch(cause) if cause else error

    def misfit(self, run: payload_pb2.JobPayload) -> str:
        """Why the run's data does not fit; empty if it does. The function is not called."""
        try:
            keys = self._arguments(run.data, run).keys()
        except DataMismatch as error:
            return str(error).removeprefix(str(self._mismatch("")))
        except Exception as error:  # A model's own validator may raise anything.
            return f"{type(error).__name__}: {error}"
        cause = self.signature.mismatch(keys)
        return cause and f"{cause}, unless a decorator takes it"

    def _arguments(self, text: str, run: payload_pb2.JobPayload) -> dict[str, Any]:
        document = text or run.binary_data or b"null"
        arguments = self._decode_object(document)
        noted = arguments.pop(notes.KEY, None)
        if not self.signature.required <= arguments.keys() <= self.signature.accepted:
            self._check_keys(arguments, run)
        if noted or self._converters.has_annotated_arguments:
            try:
                self._convert(arguments, noted if isinstance(noted, dict) else {}, document)
            except ConversionError as error:
                raise self._mismatch(error) from None
        return arguments

    def _check_keys(self, arguments: dict[str, Any], run: payload_pb2.JobPayload) -> None:
        signature = self.signature
        if run.from_event and not signature.takes_any:
            for name in arguments.keys() - signature.accepted:
                del arguments[name]
        wanted_as_any_key = signature.takes_any and not run.queue.startswith(_APP_QUEUES)
        if _CALLER not in signature.accepted and not wanted_as_any_key:
            arguments.pop(_CALLER, None)
        if not signature.is_decorated and (cause := signature.mismatch(arguments.keys())):
            raise self._mismatch(cause)

    def _convert(
        self, arguments: dict[str, Any], noted: dict[str, Any], document: str | bytes
    ) -> None:
        with_digits = None
        for name, plain in arguments.items():
            converter = self._converters.argument(name)
            if name in noted:
                arguments[name] = converter.restore(plain, noted[name])
            elif not converter.fits(plain):
                with_digits = with_digits or _json.decode_digits(document)
                arguments[name] = converter.load(with_digits[name])

    def _decode_object(self, document: str | bytes) -> dict[str, Any]:
        try:
            value = _json.decode(document)
        except (ValueError, RecursionError) as error:
            cause = f"it is not JSON ({error})"
        else:
            if type(value) is dict:
                return value
            if value is None:
                return {}
            cause = "it is JSON, but not an object"
        if self.signature.accepted or self.signature.takes_any:
            raise self._mismatch(cause)
        # A handler with no arguments may read such data from ctx.
        return {}

    def _mismatch(self, cause: object) -> DataMismatch:
        return DataMismatch(f"the data does not fit the arguments of {self._name}: {cause}")


class TypedAdapter(JsonAdapter):
    """Also checks arguments where they are given, and converts the result by its annotation."""

    is_typed = True

    def check(self) -> None:
        super().check()
        _ = self._converters.result

    def dump_arguments(self, arguments: Any, *, is_partial: bool = False) -> dict[str, Any]:
        """The data of a run with these arguments: a mapping, a dataclass, a model or JSON text.

        With `is_partial`, required ones may be missing, as an event will bring them.
        """
        data, noted = {}, {}
        try:
            named = self.arguments_by_name(arguments)
            to_come = self.signature.required if is_partial else frozenset()
            if cause := self.signature.mismatch(named.keys() | to_come):
                raise ConversionError(cause)
            for name, value in named.items():
                data[name], note = self._converters.argument(name).dump(value)
                if note is not None:
                    noted[name] = note
        except ConversionError as error:
            raise InvalidArgumentError(f"the arguments do not fit {self._name}: {error}") from None
        return data | {notes.KEY: noted} if noted else data

    def arguments_by_name(self, arguments: Any) -> Mapping[str, Any]:
        if isinstance(arguments, str | bytes):
            arguments = _json.decode_object(arguments, "data")
        fields = {} if arguments is None else parts.fields_of(arguments)
        if fields is None:
            raise ConversionError(f"they must be given by name, not as {type(arguments).__name__}")
        # The data of another run of this task may have a note.
        if isinstance(noted := fields.pop(notes.KEY, None), dict):
            for name in noted.keys() & fields.keys():
                fields[name] = self._converters.argument(name).restore(fields[name], noted[name])
        return fields

    def result(self, value: Any) -> TryResult:
        try:
            return text_result(self._converters.result.encode(value))
        except ConversionError as error:
            raise PermanentFailure(f"what {self._name} returned does not fit: {error}") from None

    def load_result(self, info: str) -> Any:
        return self._converters.result.decode(info)
