"""Instants and spans as whole microseconds, and their forms on the wire and in messages."""

from datetime import UTC, datetime, timedelta

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from dueline_server.domain.errors import Invalid

MILLISECOND = 1_000
SECOND = 1_000_000
DAY = 86_400 * SECOND

# The range of a protobuf Timestamp: years 1 to 9999.
EARLIEST = -62_135_596_800 * SECOND
LATEST = 253_402_300_800 * SECOND - 1
# Later than any instant, and still far from overflowing a column.
NEVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_timestamp(instant: int | None) -> Timestamp | None:
    if instant is None:
        return None
    seconds, micros = divmod(min(instant, LATEST), SECOND)
    return Timestamp(seconds=seconds, nanos=micros * 1_000)


def from_timestamp(timestamp: Timestamp) -> int:
    return timestamp.seconds * SECOND + timestamp.nanos // 1_000


def checked_instant(field: str, timestamp: Timestamp) -> int:
    instant = from_timestamp(timestamp)
    if not 0 <= timestamp.nanos < 1_000_000_000 or not EARLIEST <= instant <= LATEST:
        raise Invalid(field, "is not a time between the years 1 and 9999")
    return instant


def given_instant(message: Message, field: str) -> int | None:
    """The checked instant in a field of the message, or None if it is not set."""
    return checked_instant(field, getattr(message, field)) if message.HasField(field) else None


def instant_in_words(instant: int) -> str:
    moment = _EPOCH + timedelta(microseconds=min(instant, LATEST))
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def relative_in_words(instant: int, now: int) -> str:
    span = span_in_words(abs(instant - now))
    return f"{instant_in_words(instant)} ({f'in {span}' if instant > now else f'{span} ago'})"


def span_in_words(span: int) -> str:
    seconds = max(span, 0) / SECOND
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
