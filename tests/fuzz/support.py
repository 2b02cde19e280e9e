"""What several fuzz targets share."""

import io
import re
import sys
from unittest import mock

from google.protobuf.message_factory import GetMessageClass

from dueline.v1 import service_pb2

REQUESTS = [
    GetMessageClass(method.input_type)
    for service in service_pb2.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
_PLAIN_TERM = re.compile(r"([0-9]+)|(?:\*|([0-9]+)-([0-9]+))(?:/([0-9]+))?")


def request_byte(name):
    """The first byte of an input chooses the request."""
    return bytes([[kind.__name__ for kind in REQUESTS].index(name)])


def chosen(choices, data, position=0):
    return choices[data[position] % len(choices) if position < len(data) else 0]


def text_of(data):
    return data.decode(errors="replace")


def as_standard_input(data):
    return mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def assert_readable(error):
    """A refusal says something, and can be sent as UTF-8."""
    assert str(error).encode()


def plain_cron_values(field, low, high):
    """What every cron makes of a field of numbers and upward ranges. None for any other field."""
    values = set()
    for term in field.split(","):
        if not (found := _PLAIN_TERM.fullmatch(term)):
            return None
        only, first, last, step = found.groups()
        first, last = int(only or first or low), int(only or last or high)
        if first > last:
            return None
        values.update(range(first, last + 1, int(step or 1)))
    return tuple(sorted(values))
