"""Splits a value into plain JSON and a note of the types that JSON lacks, and joins them again.

`{"total": Decimal("9.90")}` is `{"total": "9.90"}`, which any language can read, and the note
`{"type": "dict", "of": {"total": "Decimal"}}`. A note has one of these forms:

- None, for plain JSON; or AS_IS, for plain JSON that its annotation would otherwise convert.
- The name of a type that is written as one JSON value. That of a time may add its zone.
- An object with the "type" of a container or a "class", and the notes "of" its parts. These are
  by key or index, or else a list of the one note that all share. A dict's "keys" have notes too.
"""

import base64
import dataclasses
import json
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from dueline import _json
from dueline._values import parts
from dueline._values.classes import Classes
from dueline._values.parts import LostPart, at
from dueline._values.plain_types import AS_THEY_ARE, has_text_keys

KEY = "$python"
"""The member of a run's data, a result or a step's value that holds the note."""
_VALUE_KEY = "$value"
# JSON without a note is compact, so the space tells a note from a value's own key of that name.
_PREFIX = f'{{"{KEY}": '

Note = Any
AS_IS = "as is"


class _Scalar(NamedTuple):
    cls: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


# A subclass comes before its base.
_SCALARS = {
    "datetime": _Scalar(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": _Scalar(date, date.isoformat, date.fromisoformat),
    "time": _Scalar(time, time.isoformat, time.fromisoformat),
    "timedelta": _Scalar(
        timedelta,
        lambda span: {"days": span.days, "seconds": span.seconds + span.microseconds / 1e6},
        lambda fields: timedelta(**fields),
    ),
    "Decimal": _Scalar(Decimal, str, Decimal),
    "UUID": _Scalar(UUID, str, UUID),
    "bytes": _Scalar(bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    **{each.__name__: _Scalar(each, str, each) for each in (Path, PurePosixPath, PureWindowsPath)},
}
_LISTS = {each.__name__: each for each in (list, tuple, set, frozenset, deque)}
_DICTS = {each.__name__: each for each in (dict, OrderedDict, Counter)}
_BUILT_IN: tuple[type, ...] = (str, int, list, tuple, dict)


def to_text(plain: Any, note: Note) -> str:
    """One JSON text for both. An object keeps its members, and anything else is wrapped in one."""
    if note is None:
        return _json.encode(plain)
    is_open = type(plain) is dict and plain and KEY not in plain and _VALUE_KEY not in plain
    members = _json.encode(plain if is_open else {_VALUE_KEY: plain})
    return f"{_PREFIX}{_json.encode(note)},{members[1:]}"


def from_text(text: str) -> tuple[Any, Note]:
    """The plain JSON and the note. Raises ValueError."""
    value = json.loads(text)
    if not text.startswith(_PREFIX):
        return value, None
    note = value.pop(KEY)
    return value.get(_VALUE_KEY, value), note


def split(value: Any, classes: Classes, keep_tuples: bool = False) -> tuple[Any, Note]:
    """A copy of the value as plain JSON, and its note. Raises LostPart."""
    cls = type(value)
    if cls in AS_THEY_ARE:
        return value, None
    if cls is dict:
        return _split_mapping(value, classes, keep_tuples)
    if cls is list or (cls is tuple and not keep_tuples):
        items, notes = _split_parts(enumerate(value), classes, keep_tuples)
        return list(items.values()), {"type": "list", "of": notes} if notes else None
    if isinstance(value, float) and not isinstance(value, Enum):
        if not math.isfinite(value):
            raise parts.not_a_number(value)
        return float(value), None
    return _split_rich(value, classes)


def _split_parts(
    members: Iterable[tuple[Any, Any]], classes: Classes, keep_tuples: bool = True
) -> tuple[dict[Any, Any], Any]:
    """The plain JSON of each member by its key, and the notes of them all."""
    plain, notes = {}, {}
    for key, member in members:
        if type(member) in AS_THEY_ARE:
            plain[key] = member
        else:
            plain[key], note = at(key, split, member, classes, keep_tuples)
            if note is not None:
                notes[str(key)] = note
    return plain, _shortened(notes, len(plain)) if notes else None


def _shortened(notes: dict[str, Note], count: int) -> Any:
    first = next(iter(notes.values()))
    is_shared = 1 < count == len(notes) and all(each == first for each in notes.values())
    return [first] if is_shared else notes


def _split_mapping(
    value: Mapping[Any, Any], classes: Classes, keep_tuples: bool
) -> tuple[Any, Note]:
    key_notes = {}
    if not has_text_keys(value):
        spelled: dict[str, Any] = {}
        for key in value:
            text, note = at(key, split, key, classes, True)
            if not isinstance(text, str):
                text, note = _json.encode(text), {"type": "json", "of": note}
            if text in spelled:
                raise LostPart(f"the keys {spelled[text]!r} and {key!r} are the same in JSON")
            spelled[text] = key
            if note is not None:
                key_notes[text] = note
        value_type, value = type(value), dict(zip(spelled, value.values(), strict=True))
    else:
        value_type = type(value)
    plain, notes = _split_parts(value.items(), classes, keep_tuples)
    name = value_type.__name__ if value_type in _DICTS.values() else "dict"
    if not (notes or key_notes) and name == "dict":
        return plain, None
    keys = _shortened(key_notes, len(plain)) if key_notes else None
    return plain, _note(type=name, of=notes, keys=keys)


def _note(**members: Any) -> Note:
    return {name: each for name, each in members.items() if each is not None}


def _split_rich(value: Any, classes: Classes) -> tuple[Any, Note]:
    cls = type(value)
    if isinstance(value, Enum):
        plain, note = split(value.value, classes, True)
        return plain, {"class": classes.name(cls)} | _note(of=note)
    if parts.is_model(value):
        return _split_model(value, classes)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _split_fields(value, classes)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        items, notes = _split_parts(enumerate(value), classes)
        return list(items.values()), {"class": classes.name(cls)} | _note(of=notes)
    if cls in _LISTS.values():
        items, notes = _split_parts(enumerate(_in_order(value)), classes)
        return list(items.values()), _note(type=cls.__name__, of=notes)
    if parts.is_secret(value):
        raise LostPart(parts.SECRET)
    for name, scalar in _SCALARS.items():
        if isinstance(value, scalar.cls):
            zone = parts.zone_of(value) if isinstance(value, datetime | time) else None
            plain, note = scalar.write(value), f"{name} {zone}" if zone else name
            _check_scalar(value, plain, note)
            return plain, note
    for base in _BUILT_IN:
        if isinstance(value, base) and parts.has_own_state(value, base):
            cause = f"{cls.__name__} would arrive as {base.__name__}, without its attributes"
            raise LostPart(f"{cause}; convert it with {base.__name__}(), or use a dataclass")
        if isinstance(value, base) and base is not dict:
            return split(str.__str__(value) if isinstance(value, str) else base(value), classes)
    if isinstance(value, Mapping):
        return _split_mapping(value, classes, True)
    raise parts.no_json_form(value)


def _in_order(items: Iterable[Any]) -> Iterable[Any]:
    """Sorts a set, so that its JSON is the same in every process."""
    return sorted(items, key=repr) if isinstance(items, set | frozenset) else items


def _check_scalar(value: Any, plain: Any, note: str) -> None:
    try:
        parts.check_same(value, _join_scalar(plain, note))
    except (LookupError, ValueError, OSError):
        name, _, zone = note.partition(" ")
        remedy = "give it a zoneinfo.ZoneInfo" if zone else f"convert it to a plain {name}"
        raise LostPart(f"{value!r} would arrive changed; {remedy}") from None


def _split_model(model: Any, classes: Classes) -> tuple[Any, Note]:
    """A model goes as its own JSON if that holds all of it, and otherwise field by field."""
    cls = type(model)
    try:
        plain = model.model_dump(mode="json", round_trip=True, warnings=False)
        parts.check_same(model, cls.model_validate_json(_json.encode(plain), by_name=True))
    except _json.ENCODING_ERRORS as error:
        # A serializer may be there to keep a field from being stored as it is.
        if _has_serializers(cls):
            raise error if isinstance(error, LostPart) else LostPart(_UNREADABLE) from None
        return _split_fields(model, classes)
    return plain, {"class": classes.name(cls)}


_UNREADABLE = "cannot be read back from what its serializers write; mend them, or send a dict"


def _has_serializers(model: Any) -> bool:
    decorators = model.__pydantic_decorators__
    markers = (each for field in model.model_fields.values() for each in field.metadata)
    is_marked = any(type(each).__name__.endswith("Serializer") for each in markers)
    return bool(is_marked or decorators.field_serializers or decorators.model_serializers)


def _split_fields(value: Any, classes: Classes) -> tuple[Any, Note]:
    fields = parts.fields_of(value) or {}
    for name in parts.excluded_fields(value):
        del fields[name]
    for name, member in fields.items():
        # A model makes its URLs and addresses again from their text.
        if parts.is_model(value) and type(member).__module__ in ("pydantic.networks", "ipaddress"):
            fields[name] = str(member)
    plain, notes = _split_parts(fields.items(), classes)
    return plain, {"class": classes.name(type(value)), "of": notes or {}}


def join(plain: Any, note: Note, classes: Classes) -> Any:
    """The value that was split. A note that does not fit its JSON may raise any exception."""
    if note is None or note == AS_IS:
        return plain
    if isinstance(note, str):
        return _join_scalar(plain, note)
    notes = note.get("of")
    if "class" in note:
        return _join_instance(classes.find(note["class"]), plain, notes, classes)
    if note["type"] == "json":
        return join(json.loads(plain), notes, classes)
    if note["type"] in _LISTS:
        return _LISTS[note["type"]](_join_items(plain, notes, classes))
    keys = [join(key, _note_for(key, note.get("keys")), classes) for key in plain]
    members = _join_members(plain, notes, classes).values()
    return _DICTS[note["type"]](dict(zip(keys, members, strict=True)))


def _note_for(key: str, notes: Any) -> Note:
    return notes[0] if isinstance(notes, list) else (notes or {}).get(key)


def _join_members(plain: dict[str, Any], notes: Any, classes: Classes) -> dict[str, Any]:
    return {key: join(each, _note_for(key, notes), classes) for key, each in plain.items()}


def _join_items(plain: list[Any], notes: Any, classes: Classes) -> list[Any]:
    return [join(each, _note_for(str(index), notes), classes) for index, each in enumerate(plain)]


def _join_scalar(plain: Any, note: str) -> Any:
    name, _, zone = note.partition(" ")
    value = _SCALARS[name].read(plain)
    if not zone:
        return value
    if isinstance(value, time):
        return value.replace(tzinfo=ZoneInfo(zone))
    # When the clocks go back, the offset tells which of two equal readings is meant.
    for fold in 0, 1:
        if (
            moment := value.replace(tzinfo=ZoneInfo(zone), fold=fold)
        ).utcoffset() == value.utcoffset():
            return moment
    return value.astimezone(ZoneInfo(zone))


def _join_instance(cls: Any, plain: Any, notes: Any, classes: Classes) -> Any:
    if issubclass(cls, Enum):
        return cls(join(plain, notes, classes))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return cls(*_join_items(plain, notes, classes))
    if hasattr(cls, "model_validate"):
        if notes is None:
            return cls.model_validate_json(_json.encode(plain), by_name=True)
        fields = _join_members(plain, notes, classes)
        given = fields["root"] if cls.__pydantic_root_model__ else fields
        return cls.model_validate(given, strict=False, by_name=True, by_alias=False)
    computed = [field.name for field in dataclasses.fields(cls) if not field.init]
    fields = _join_members(plain, notes, classes)
    instance = cls(**{name: each for name, each in fields.items() if name not in computed})
    for name in fields.keys() & computed:
        object.__setattr__(instance, name, fields[name])
    return instance
