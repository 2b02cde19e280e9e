"""Python values into message fields, with errors that name the field."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, TypeVar
from uuid import UUID

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.message import Message

from dueline._errors import InvalidArgumentError

M = TypeVar("M", bound=Message)

# The server's limits on one request.
MAX_BATCH_ITEMS = 10_000
MAX_REQUEST_BYTES = 16 * 1024 * 1024
MAX_WORKER_QUEUES = 1_000
_MAX_NAME_CHARACTERS = 200

FIELD_ERRORS = (TypeError, ValueError, OverflowError, AttributeError)


def build(message_type: type[M], /, **fields: Any) -> M:
    """A message from Python values. None leaves a field unset, and enums may be spelled freely."""
    known = message_type.DESCRIPTOR.fields_by_name
    values = {}
    for name, value in fields.items():
        if name not in known:
            raise InvalidArgumentError(f"{name}: there is no such field")
        if value is None:
            continue
        if isinstance(value, datetime):
            value = in_utc(value, name)
        elif isinstance(value, str) and known[name].enum_type:
            value = enum_number(known[name].enum_type, value, name)
        elif name == "tags" and isinstance(value, Mapping):
            value = {k: str(v) if isinstance(v, int | UUID) else v for k, v in value.items()}
        elif hasattr(value, "to_proto"):
            value = value.to_proto()
        values[name] = value
    try:
        return message_type(**values)
    except FIELD_ERRORS:
        # Protobuf's errors do not say which field they are about.
        for name, value in values.items():
            try:
                message_type(**{name: value})
            except FIELD_ERRORS as error:
                raise InvalidArgumentError(f"{name}: {cause_of(error, value)}") from None
        raise


def cause_of(error: Exception, value: object) -> str:
    """Protobuf refuses anything but text for a string without naming either type."""
    if str(error) != "bad argument type for built-in operation" or isinstance(value, Iterable):
        return str(error)
    hint = "; pass its id" if isinstance(getattr(value, "id", None), str) else ""
    return f"must be text, not {type(value).__name__}{hint}"


def check_name(field: str, name: str) -> str:
    """Applies the server's rule for names, for callers that cannot wait for its answer."""
    if not name.strip():
        raise InvalidArgumentError(f"{field}: a name is blank")
    if len(name) > _MAX_NAME_CHARACTERS:
        cause = f"has {len(name):,} characters; the limit is {_MAX_NAME_CHARACTERS}"
        raise InvalidArgumentError(f"{field}: {name[:20]!r}... {cause}")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InvalidArgumentError(f"{field}: {name!r} contains a control character")
    return name


def no_such_option(name: str, owner: str, known: Collection[str]) -> InvalidArgumentError:
    # "retries" is not much like "retry_policy", but it starts as nothing else does.
    alike = [each for each in known if each[:4] == name[:4]]
    close = get_close_matches(name, known, n=1) or alike
    hint = f"; did you mean {close[0]}?" if close else ""
    return InvalidArgumentError(f"{name}: {owner} no such option{hint}")


def _prefix(enum: Any) -> str:
    return str(enum.values[0].name).removesuffix("UNSPECIFIED")


def enum_word(enum: EnumDescriptor, number: int) -> str:
    """OVERLAP_POLICY_BUFFER_ONE as "buffer_one"."""
    return str(enum.values_by_number[number].name).removeprefix(_prefix(enum)).lower()


# A sync reads the same few spellings for each of thousands of jobs.
@lru_cache(maxsize=64)
def enum_number(enum: Any, spelling: str, field: str) -> int:
    """Reads "buffer_one", "buffer-one", "BufferOne" and "OVERLAP_POLICY_BUFFER_ONE" alike."""

    def letters(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).lower()

    words = {enum_word(enum, value.number): int(value.number) for value in list(enum.values)[1:]}
    wanted = letters(spelling).removeprefix(letters(_prefix(enum)))
    for word, number in words.items():
        if letters(word) == wanted:
            return number
    raise InvalidArgumentError(f"{field}: {spelling!r} is not one of {', '.join(words)}")


def in_utc(moment: datetime, field: str) -> datetime:
    if moment.utcoffset() is None:
        raise InvalidArgumentError(
            f"{field}: {moment.isoformat()} has no time zone; give one, as in datetime.now(UTC)"
        )
    return moment.astimezone(UTC)


def date_texts(dates: Iterable[date | str]) -> list[str]:
    """A datetime keeps its time and is refused for it, since its date depends on the zone."""
    listed = dates if isinstance(dates, Iterable) and not isinstance(dates, str) else [dates]
    return [each.isoformat() if isinstance(each, date) else each for each in listed]


def time_in(message: Message, field: str) -> datetime | None:
    """A Timestamp field, or None if it is unset."""
    return getattr(message, field).ToDatetime(UTC) if message.HasField(field) else None


def as_timedelta(span: float | timedelta) -> timedelta:
    return span if isinstance(span, timedelta) else timedelta(seconds=span)


def as_seconds(span: float | timedelta) -> float:
    return span.total_seconds() if isinstance(span, timedelta) else span


class _NanosecondTime(datetime):
    """Remembers the three decimals that a datetime drops, so that a document round-trips."""

    last_decimals = ""


def parse_time(text: Any, field: str) -> datetime:
    """Reads RFC 3339 with up to nine decimals."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except (ValueError, AttributeError):
        raise InvalidArgumentError(f"{field}: {text!r} is not an RFC 3339 time") from None
    moment = in_utc(moment, field)
    if beyond_microseconds := re.search(r"\.\d{6}(\d{1,3})", text):
        moment = _NanosecondTime.combine(moment.date(), moment.timetz())
        moment.last_decimals = beyond_microseconds[1].ljust(3, "0")
    return moment


def format_time(moment: datetime, field: str) -> str:
    """RFC 3339 in UTC, with as many of 0, 3, 6 or 9 decimals as are needed."""
    text = in_utc(moment, field).replace(tzinfo=None).isoformat(timespec="microseconds")
    text += getattr(moment, "last_decimals", "")
    return re.sub(r"\.?(000)+$", "", text) + "Z"
