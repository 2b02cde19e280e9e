"""JSON's own types, whose values and annotations need neither conversion nor pydantic."""

import math
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any

Test = Callable[[Any], bool]

# Every value of these types is plain JSON. A float is not one of them, since it may be NaN.
AS_THEY_ARE = frozenset({str, int, bool, NoneType})
_TEXT = frozenset({str})


class NotPlain(Exception):
    """Some part of a value is not plain JSON."""


def copy_of(value: Any) -> Any:
    """Copies a value that is all plain JSON, as most are, several times faster than a conversion.

    Raises NotPlain for any other.
    """
    cls = type(value)
    if cls is dict and has_text_keys(value):
        return {k: v if type(v) in AS_THEY_ARE else copy_of(v) for k, v in value.items()}
    if cls is list:
        return [each if type(each) in AS_THEY_ARE else copy_of(each) for each in value]
    if cls in AS_THEY_ARE or (cls is float and math.isfinite(value)):
        return value
    raise NotPlain


def has_text_keys(members: Mapping[Any, Any]) -> bool:
    return _TEXT.issuperset(map(type, members))


def test_for(annotation: Any, *, int_is_float: bool) -> Test | None:
    """A test of whether a value has this type already. None if the type is not plain JSON."""
    if annotation is Any or annotation is object:
        return _anything
    if annotation is float:
        return lambda value: isinstance(value, float) or (int_is_float and type(value) is int)
    if any(annotation is each for each in (str, int, bool, NoneType)):
        return lambda value: type(value) is annotation
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        if not all(type(each) in (str, int, bool, NoneType) for each in arguments):
            return None
        return lambda value: any(type(value) is type(each) and value == each for each in arguments)
    if not any(origin is each for each in (list, Sequence, dict, Mapping, typing.Union, UnionType)):
        return None
    found = [test_for(each, int_is_float=int_is_float) for each in arguments]
    tests = [each for each in found if each]
    if len(tests) < len(found):
        return None
    if origin in (typing.Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    container = list if origin in (list, Sequence) else dict
    if all(test is _anything for test in tests):
        return lambda value: type(value) is container
    if container is list:
        return lambda value: type(value) is list and all(map(tests[0], value))
    if arguments[0] not in (str, Any):
        return None
    keys_fit, item = has_text_keys if arguments[0] is str else _anything, tests[1]
    if item is _anything:
        return lambda value: type(value) is dict and keys_fit(value)
    return lambda value: type(value) is dict and keys_fit(value) and all(map(item, value.values()))


def _anything(value: Any) -> bool:
    return True
