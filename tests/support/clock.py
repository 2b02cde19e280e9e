"""A clock that moves only when told."""

from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def at(text):
    """A UTC time from ISO text such as "2027-01-01 00:00:30"."""
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def moment(timestamp: Timestamp):
    return timestamp.ToDatetime(UTC)


class ManualClock:
    def __init__(self, start="2027-01-01 00:00:00"):
        self.now = at(start)

    def __call__(self):
        return (self.now - _EPOCH) // timedelta(microseconds=1)
