"""Decodes a request's bytes, after counting its items if decoding them could be expensive.

Two bytes on the wire can become a message of 256 in memory, so a request within the size limit
could otherwise take gigabytes to refuse. The exact limits are still the handlers' to check.
"""

from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from dueline_server.domain import limits
from dueline_server.domain.errors import Fault, Invalid
from dueline_server.domain.exclusions import MAX_EXCLUDED_DATES
from dueline_server.domain.manifests import MAX_SCHEDULES
from dueline_server.domain.workers import MAX_DECLARED_NAMES

# Any repeated field or map that is not here may have MAX_BATCH_ITEMS.
_ITEM_LIMITS = {
    "dueline.v1.AppManifest.schedules": MAX_SCHEDULES,
    "dueline.v1.Job.excluded_dates": MAX_EXCLUDED_DATES,
    "dueline.v1.PreviewScheduleRequest.excluded_dates": MAX_EXCLUDED_DATES,
    "dueline.v1.Placement.labels": limits.MAX_LABELS,
    "dueline.v1.Worker.labels": limits.MAX_LABELS,
    "dueline.v1.Worker.queues": MAX_DECLARED_NAMES,
    "dueline.v1.Worker.job_types": MAX_DECLARED_NAMES,
    "dueline.v1.Worker.script_sig_hashes": MAX_DECLARED_NAMES,
}
# This many items decode in some 25 MiB, so a request that cannot have more is not counted.
_CHEAP_ITEMS = 100_000
# An independent batch whose runs are only this far past their own limits goes on to its handler,
# which refuses only the runs at fault.
TOLERATED_EXCESS_ITEMS = 10_000
# Enough for a full batch whose runs each have every field and label.
MAX_FIELDS = 1_000_000

_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_MORE_FOLLOWS = 0x80
_CONTINUATION_BYTES = bytes(range(_MORE_FOLLOWS, 256))
_MAX_VARINT_BITS = 70
_UNPACKABLE_TYPES = (FieldDescriptor.CPPTYPE_STRING, FieldDescriptor.CPPTYPE_MESSAGE)

Request = TypeVar("Request", bound=Message)


def decode_protobuf(kind: type[Request], data: bytes) -> Request:
    limits.check_size("request", data, limits.MAX_REQUEST_BYTES)
    try:
        if len(data) > _CHEAP_ITEMS and _most_items_in(data, kind.DESCRIPTOR) > _CHEAP_ITEMS:
            _ItemCounter(data, kind.DESCRIPTOR).check()
        return kind.FromString(data)
    except (DecodeError, IndexError):
        cause = f"is not a well-formed {kind.__name__}; is every string UTF-8?"
        raise Invalid("request", cause) from None


def is_repeated(field: Any) -> bool:
    """Protobuf 5 has no `field.is_repeated`, and 7 has no `field.label`."""
    return isinstance(field.default_value, list)


def item_limit(field: Any) -> int:
    return _ITEM_LIMITS.get(field.full_name, limits.MAX_BATCH_ITEMS)


class _Field(NamedTuple):
    """A field that is repeated, or is a message with a repeated field somewhere inside."""

    name: str
    # None unless it is repeated.
    limit: int | None
    # Numbers may be sent packed, many after one tag.
    is_packable: bool
    inner: "dict[int, _Field]"


@cache
def _layout(message: Any) -> dict[int, _Field]:
    """By field number. No request's message contains itself."""
    fields = {}
    for field in message.fields:
        inner = _layout(field.message_type) if field.message_type else {}
        if is_repeated(field) or inner:
            limit = item_limit(field) if is_repeated(field) else None
            is_packable = field.cpp_type not in _UNPACKABLE_TYPES
            fields[field.number] = _Field(field.name, limit, is_packable, inner)
    return fields


def _most_items_in(data: bytes, message: Any) -> int:
    """An upper bound, found at the speed of a copy: every item starts with one of a few bytes."""
    return len(data) - len(data.translate(None, _first_bytes_of_items(message)))


@cache
def _first_bytes_of_items(message: Any) -> bytes:
    found: set[int] = set()
    layouts = [_layout(message)]
    while layouts:
        for number, field in layouts.pop().items():
            layouts.append(field.inner)
            if field.is_packable:
                return bytes(range(256))
            if field.limit is not None:
                # A decoder also accepts a tag that is padded to more bytes than it needs.
                low_bits = (number << 3 | _LENGTH_DELIMITED) % _MORE_FOLLOWS
                found |= {low_bits, low_bits | _MORE_FOLLOWS}
    return bytes(found)


class _ItemCounter:
    """Steps over the fields of an encoded message. Raises IndexError if it ends too soon."""

    def __init__(self, data: bytes, message: Any) -> None:
        self._data = data
        self._layout = _layout(message)
        flag = message.fields_by_name.get("independent")
        self._independent_tag = flag.number << 3 | _VARINT if flag else None
        self._is_independent = False
        self._fields = 0
        self._excess_items = 0
        self._first_fault: Fault | None = None

    def check(self) -> None:
        self._count(self._layout, 0, len(self._data), "", defaultdict(int))
        # The flag usually comes after the runs, so it is not known any sooner.
        if self._first_fault and not self._is_independent:
            raise Invalid(*self._first_fault)

    def _count(
        self, layout: dict[int, _Field], at: int, end: int, path: str, counts: dict[str, int]
    ) -> None:
        data = self._data
        while at < end:
            self._fields += 1
            if self._fields > MAX_FIELDS:
                raise Invalid("request", f"is past the limit of {MAX_FIELDS:,} fields and items")
            # Most tags and sizes are one byte, and a call for each would double the time.
            tag, at = (data[at], at + 1) if data[at] < _MORE_FOLLOWS else self._varint(at)
            wire_type, start = tag & 7, at
            if wire_type == _LENGTH_DELIMITED:
                size, start = (data[at], at + 1) if data[at] < _MORE_FOLLOWS else self._varint(at)
                at = start + size
            elif wire_type == _VARINT:
                at = at + 1 if data[at] < _MORE_FOLLOWS else self._varint(at)[1]
                if tag == self._independent_tag and not path:
                    self._is_independent = self._varint(start)[0] != 0
            elif wire_type in (_FIXED_64, _FIXED_32):
                at += 8 if wire_type == _FIXED_64 else 4
            else:
                raise DecodeError
            if (field := layout.get(tag >> 3)) is None:
                continue
            name, limit, is_packable, inner = field
            if limit is None:
                # A message that is sent twice is merged, so its items add up.
                if wire_type == _LENGTH_DELIMITED:
                    self._count(inner, start, at, f"{path}{name}.", counts)
                continue
            if is_packable:
                added = len(data[start:at].translate(None, _CONTINUATION_BYTES))
            elif inner:
                added = 1
            else:
                added, at = self._skip_short_items(tag, at, end, limit)
            count = counts[path + name] = counts[path + name] + added
            if count > limit:
                self._note_excess(path + name, count, limit, min(added, count - limit))
            if inner and wire_type == _LENGTH_DELIMITED:
                self._count(inner, start, at, f"{path}{name}[{count - 1}].", defaultdict(int))

    def _note_excess(self, path: str, count: int, limit: int, excess: int) -> None:
        fault = Fault(path, f"has {count:,} items or more; the limit is {limit:,}")
        self._first_fault = self._first_fault or fault
        self._excess_items += excess
        is_in_batch = "[" in path
        if not is_in_batch or self._excess_items > TOLERATED_EXCESS_ITEMS:
            raise Invalid(*fault)

    def _skip_short_items(self, tag: int, at: int, end: int, most: int) -> tuple[int, int]:
        """Having passed one item, passes those like it. Returns how many in all, and their end."""
        data, count = self._data, 1
        if tag < _MORE_FOLLOWS and tag & 7 == _LENGTH_DELIMITED:
            while count <= most and at < end and data[at] == tag and data[at + 1] < _MORE_FOLLOWS:
                at += 2 + data[at + 1]
                count += 1
        self._fields += count - 1
        return count, at

    def _varint(self, at: int) -> tuple[int, int]:
        """Returns the value, and where it ends."""
        value = 0
        for shift in range(0, _MAX_VARINT_BITS, 7):
            byte, at = self._data[at], at + 1
            value |= byte % _MORE_FOLLOWS << shift
            if byte < _MORE_FOLLOWS:
                return value, at
        raise DecodeError
