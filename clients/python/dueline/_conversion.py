"""Checks and converts values by a function's annotations, so that each arrives as it was sent."""

import functools
import importlib.util
import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from dueline import _json
from dueline._errors import InvalidArgumentError
from dueline._values import notes, parts, plain_types
from dueline._values.classes import Classes, nodes_of
from dueline._values.notes import Note
from dueline._values.parts import LostPart
from dueline._worker.signature import read_signature

# A long list can have a fault in every item, and the first few tell the story.
_MAX_FAULTS_NAMED = 5


class ConversionError(ValueError):
    """A value does not fit its annotation, or would not survive. The text starts with its name."""


class NoJsonForm(InvalidArgumentError):
    """An annotation is of a type that no run can pass, such as a connection."""


class Converter:
    """Converts a value that has no annotation: it is plain JSON, with a note of any other types."""

    def __init__(self, name: str, classes: Classes) -> None:
        self._name = name
        self._classes = classes

    def encode(self, value: Any) -> str:
        plain, note = self.dump(value)
        if plain is None and note is None:
            return "null"
        try:
            return notes.to_text(plain, note)
        except _json.ENCODING_ERRORS as error:
            raise self._refusal(error) from None

    def decode(self, text: str) -> Any:
        plain, note = notes.from_text(text)
        if note is not None:
            return self.restore(plain, note)
        return plain if self.fits(plain) else self.load(_json.decode_digits(text))

    def dump(self, value: Any) -> tuple[Any, Note]:
        """Checks a Python value, and returns a copy as plain JSON, with a note if it needs one."""
        try:
            return plain_types.copy_of(value), None
        except (plain_types.NotPlain, RecursionError):
            pass
        return self._split(value)

    def fits(self, plain: Any) -> bool:
        """Whether plain JSON is of the annotated type as it is."""
        return True

    def load(self, plain: Any) -> Any:
        """Checks and converts plain JSON that came from `decode_digits` with no note."""
        return plain

    def restore(self, plain: Any, note: Note) -> Any:
        """The value that `dump` gave a note for."""
        try:
            return notes.join(plain, note, self._classes)
        except Exception as error:
            cause = f"cannot be made again from its JSON: {type(error).__name__}: {error}"
            raise self._refusal(LostPart(cause)) from None

    def _split(self, value: Any, overrides_annotation: bool = False) -> tuple[Any, Note]:
        try:
            plain, note = notes.split(value, self._classes, keep_tuples=overrides_annotation)
            if overrides_annotation:
                note = note or notes.AS_IS
            if note is not None:
                parts.check_same(value, self.restore(plain, note))
        except (LostPart, RecursionError) as error:
            raise self._refusal(error) from None
        return plain, note

    def _refusal(self, error: Exception) -> ConversionError:
        return ConversionError(_json.refusal(self._name, error))


class _PydanticConverter(Converter):
    def __init__(self, name: str, annotation: Any, classes_of: Callable[[Any], Classes]) -> None:
        from pydantic import TypeAdapter, ValidationError

        self._type: TypeAdapter[Any] = TypeAdapter(annotation)
        # This raises NameError if a field's annotation names something that is not imported.
        self._type.rebuild()
        self._invalid = ValidationError
        super().__init__(name, classes_of(self._type.core_schema))

    def dump(self, value: Any) -> tuple[Any, Note]:
        checked = self._validate(self._type.validate_python, value)
        try:
            parts.check_none_dropped(value, checked)
        except (LostPart, RecursionError) as error:
            if not self._classes.may_import:
                raise self._refusal(error) from None
            return self._split(value, overrides_annotation=True)
        try:
            plain = self._type.dump_python(checked, mode="json", round_trip=True, warnings=False)
            parts.check_same(checked, self._read(plain))
        except _json.ENCODING_ERRORS:
            # The annotation's JSON does not hold all of the value, so it needs a note.
            return self._split(checked, overrides_annotation=True)
        return plain, None

    def fits(self, plain: Any) -> bool:
        return False

    def load(self, plain: Any) -> Any:
        value = self._read(plain)
        if self._has_decimals and _json.has_written_floats(plain):
            # From JSON text, pydantic makes a float before it makes a Decimal.
            return self._validate(self._type.validate_python, plain, strict=False)
        return value

    def restore(self, plain: Any, note: Note) -> Any:
        value = super().restore(plain, note)
        if self._classes.may_import:
            return value
        return self._validate(self._type.validate_python, value, strict=False)

    @functools.cached_property
    def _has_decimals(self) -> bool:
        return any(each.get("type") == "decimal" for each in nodes_of(self._type.core_schema))

    def _read(self, plain: Any) -> Any:
        try:
            text = _json.encode(plain)
        except _json.ENCODING_ERRORS as error:
            raise self._refusal(error) from None
        # Only from JSON text does a strict model take a string for a datetime.
        return self._validate(self._type.validate_json, text)

    def _validate(self, validate: Callable[..., Any], value: Any, **options: Any) -> Any:
        try:
            return validate(value, by_name=True, **options)
        except self._invalid as error:
            faults = [
                f"{'.'.join(map(str, [self._name, *fault['loc']]))}: {fault['msg']}"
                for fault in error.errors()[:_MAX_FAULTS_NAMED]
            ]
            raise ConversionError("; ".join(faults)) from None


class _PlainTypeConverter(Converter):
    """Converts by an annotation such as `list[str]`, with pydantic only if a value does not fit."""

    def __init__(
        self, name: str, classes: Classes, test: plain_types.Test, other: Callable[[], Converter]
    ) -> None:
        super().__init__(name, classes)
        self._test = test
        self._other = functools.cache(other)

    def dump(self, value: Any) -> tuple[Any, Note]:
        return super().dump(value) if self._test(value) else self._other().dump(value)

    def fits(self, plain: Any) -> bool:
        return self._test(plain)

    def load(self, plain: Any) -> Any:
        return self._other().load(plain)

    def restore(self, plain: Any, note: Note) -> Any:
        value = super().restore(plain, note)
        return value if self._test(value) else self._other().restore(plain, note)


class Converters:
    """A function's converters, made on first use so that annotations may name later classes."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        self._by_parameter: dict[str, Converter] = {}

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return read_signature(self._function)

    @functools.cached_property
    def has_annotated_arguments(self) -> bool:
        after_ctx = list(self._signature.parameters.values())[1:]
        return any(each.annotation is not each.empty for each in after_ctx)

    @functools.cached_property
    def result(self) -> Converter:
        try:
            return self._make("result", self._signature.return_annotation, is_result=True)
        except NameError:
            # A result brings a note of its types, so it comes back equal with no annotation.
            return self._make("result", Any, is_result=True)

    def argument(self, name: str) -> Converter:
        """Raises InvalidArgumentError if the argument's annotation cannot be honoured."""
        if converter := self._by_parameter.get(name):
            return converter
        parameters = self._signature.parameters
        extras = (each for each in parameters.values() if each.kind is each.VAR_KEYWORD)
        parameter = parameters.get(name) or next(extras, None)
        if parameter is None:
            return self._make(name, Any)
        if parameter.name != name:
            return self.argument(parameter.name)
        try:
            converter = self._make(
                name, parameter.annotation, may_be_none=parameter.default is None
            )
        except NameError as error:
            raise InvalidArgumentError(
                f"{self._name}: the annotation of {name!r} cannot be honoured, because "
                f"{_first_line(error)}; import it at the top of the module, and not under "
                "TYPE_CHECKING"
            ) from None
        self._by_parameter[name] = converter
        return converter

    def _make(
        self, name: str, annotation: Any, *, is_result: bool = False, may_be_none: bool = False
    ) -> Converter:
        home = self._globals.get("__name__", "__main__")
        classes_of = functools.partial(Classes, may_import=is_result, home=home)
        if annotation is inspect.Signature.empty or (resolved := self._resolve(annotation)) is Any:
            return Converter(name, classes_of())
        if may_be_none:
            resolved = typing.Optional[resolved]  # noqa: UP045
        with_pydantic = functools.partial(self._with_pydantic, name, resolved, classes_of)
        if test := plain_types.test_for(resolved, int_is_float=not _has_pydantic()):
            other = with_pydantic if _has_pydantic() else lambda: _refuse(name, resolved)
            return _PlainTypeConverter(name, classes_of(), test, other)
        if not _has_pydantic():
            raise InvalidArgumentError(
                f"{self._name}: the type of {name!r}, {resolved!r}, needs pydantic 2.11 or "
                "later; install dueline-client[pydantic]"
            )
        return with_pydantic()

    def _with_pydantic(
        self, name: str, annotation: Any, classes_of: Callable[[Any], Classes]
    ) -> Converter:
        from pydantic import PydanticUserError

        try:
            return _PydanticConverter(name, annotation, classes_of)
        except PydanticUserError as error:
            raise NoJsonForm(
                f"{self._name}: the type of {name!r}, {annotation!r}, has no JSON form "
                f"({_first_line(error)})"
            ) from error

    @functools.cached_property
    def _globals(self) -> dict[str, Any]:
        function = self._function
        while isinstance(function, functools.partial):
            function = function.func
        function = inspect.unwrap(function)
        if not inspect.isroutine(function):
            function = type(function).__call__
        return getattr(function, "__globals__", {})

    def _resolve(self, annotation: Any) -> Any:
        """Evaluates one annotation alone, so that another that cannot be does not matter."""
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return typing.get_type_hints(holder, self._globals, include_extras=True)["value"]


def _has_pydantic() -> bool:
    """One older than 2.11 lacks arguments that are used here, and so counts as none."""
    is_installed = sys.modules.get("pydantic") or importlib.util.find_spec("pydantic")
    return bool(is_installed) and _pydantic_version() >= [2, 11]


@functools.cache
def _pydantic_version() -> list[int]:
    from pydantic import VERSION

    return [int(number) for number in VERSION.split(".")[:2]]


def _refuse(name: str, annotation: Any) -> typing.NoReturn:
    raise ConversionError(f"{name}: must be {inspect.formatannotation(annotation)}")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0]
