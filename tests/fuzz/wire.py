"""The scanner that counts a request's items must agree with protobuf's own decoder."""

from unittest import mock

from google.protobuf.message import DecodeError

from dueline.v1 import service_pb2
from dueline_server.api import protobuf_requests
from dueline_server.api.protobuf_requests import decode_protobuf, is_repeated, item_limit
from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid
from tests.fuzz.support import REQUESTS, assert_readable, chosen, request_byte

# Messages that follow each other are merged, so copies take a short input past the limits.
COPIES = (1, 1, 1, 1, 2, 3, 9, 70)


def seed(request, copies=1):
    chooser = request_byte(type(request).__name__) + bytes([COPIES.index(copies)])
    return chooser + request.SerializeToString(deterministic=True)


def placed_run(labels):
    return {"job_type": "t", "placement": {"labels": {str(n): "" for n in range(labels)}}}


SEEDS = [
    seed(service_pb2.EnqueueRequest(runs=[placed_run(2), placed_run(limits.MAX_LABELS)])),
    seed(service_pb2.EnqueueRequest(runs=[placed_run(limits.MAX_LABELS + 1)])),
    seed(service_pb2.EnqueueRequest(runs=[placed_run(limits.MAX_LABELS + 1)], independent=True)),
    seed(service_pb2.ClaimDueRequest(coordinator_id="c", partitions=[1, 300] * 80), 70),
    seed(service_pb2.UpsertJobRequest(job={"job_name": "j", "excluded_dates": [""] * 60}), 70),
    seed(service_pb2.ReserveRunRequest(worker={"queues": ["q"] * 20, "labels": {"a": "b"}}), 9),
]
WORDS = ["\n\0", "\x12\0", "\x10\x01", "\x10\0"]


def check(data):
    kind, encoded = chosen(REQUESTS, data), data[2:] * chosen(COPIES, data, 1)
    decoded = scanned(kind, encoded)
    try:
        reference = kind.FromString(encoded)
    except DecodeError:
        assert decoded is None
        return False
    counts = list(item_counts(reference))
    most = protobuf_requests._most_items_in(encoded, kind.DESCRIPTOR)
    assert sum(count for count, _ in counts) <= most
    is_within_limits = all(count <= limit for count, limit in counts)
    if decoded is not None:
        assert is_within_limits or getattr(reference, "independent", False)
    # The scanner also counts what the decoder drops, such as a map's repeated keys.
    reference.DiscardUnknownFields()
    if is_within_limits:
        assert scanned(kind, reference.SerializeToString()) is not None
    return decoded is not None


def scanned(kind, encoded):
    """Decodes a request as if it were large enough to be scanned. None if it is refused."""
    with mock.patch.object(protobuf_requests, "_CHEAP_ITEMS", 0):
        try:
            return decode_protobuf(kind, encoded)
        except Invalid as refusal:
            assert_readable(refusal)
            return None


def item_counts(message):
    """Yields the length and the limit of each list and map in a message."""
    for field, value in message.ListFields():
        if is_repeated(field):
            yield len(value), item_limit(field)
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in value if is_repeated(field) else [value]:
                yield from item_counts(inner)
