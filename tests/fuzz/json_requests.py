"""A JSON request that is accepted means what it does to protobuf's own parser."""

import json

from google.protobuf import json_format

from dueline_server.api.json_requests import decode_json
from dueline_server.domain.errors import Invalid
from tests.fuzz.support import REQUESTS, assert_readable, chosen, request_byte

RUN = {
    "jobType": "t",
    "data": "{}",
    "priority": 3,
    "tenantId": "7",
    "runAt": "2027-01-31T09:00:00.5+01:00",
    "retryPolicy": {"maxRetries": 2, "backoffMultiplier": 1.5},
    "tags": {"a": "b"},
    "after": ["x"],
    "rateLimits": [{"key": "k", "limit": 1, "shared": True}],
}
JOB = {"job_name": "j", "overlap_policy": "OVERLAP_POLICY_SKIP", "excluded_dates": ["2027-01-01"]}
SEEDS = [
    request_byte(name) + json.dumps(document, separators=(",", ":")).encode()
    for name, document in [
        ("EnqueueRequest", {"runs": [RUN], "independent": True}),
        ("EnqueueRequest", {"runs": [{"binaryData": "AP8="}]}),
        ("UpsertJobRequest", {"job": JOB}),
        ("ClaimDueRequest", {"partitions": [1, "2"], "limit": 1e2}),
        ("CancelRunsRequest", {"queue": "q", "state": 1, "dryRun": False}),
        ("CancelRunsRequest", {"queue": None}),
        ("ListRunsRequest", {"qeue": []}),
    ]
]


def keys_of(message):
    for field in message.fields:
        yield f'"{field.json_name}":'
        yield from keys_of(field.message_type) if field.message_type else ()


WORDS = [
    *sorted({key for kind in REQUESTS for key in keys_of(kind.DESCRIPTOR)}),
    *("null", "true", "[]", "{}", '""', "[null]", "[true]", "1e400", "-0.5", '"NaN"', "\\ud800"),
    *("4294967296", "9223372036854775808", '"0001-01-01T00:00:00+23:59"', "\ufeff"),
]


def check(data):
    kind, text = chosen(REQUESTS, data), data[1:]
    try:
        request = decode_json(kind, text)
    except Invalid as refusal:
        assert_readable(refusal)
        return False
    # A null sets nothing, where the library would clear what the field's other spelling has set.
    reference = json_format.ParseDict(without_nulls(json.loads(text.decode("utf-8-sig"))), kind())
    assert encoded(request) == encoded(reference)
    assert encoded(decode_json(kind, json_format.MessageToJson(request).encode())) == encoded(
        request
    )
    return True


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def encoded(message):
    """Messages are compared as bytes, since NaN does not equal itself."""
    return message.SerializeToString(deterministic=True)
