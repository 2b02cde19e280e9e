import itertools
import json
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar

import pytest

from dueline import InvalidArgumentError, JobPayload
from dueline._ids import ascending_ids

FERRO_PAYLOAD = {
    "id": "550e8400-e29b-41d4-a716-446655440000",
    "job_type": "SendMail",
    "data": '{"to": "ada"}',
    "queue": "mail",
    "attempts": 2,
    "max_retries": 3,
    "created_at": "2024-01-01T00:00:00.123456789Z",
    "available_at": "2024-01-01T00:00:10Z",
    "reserved_at": None,
    "tenant_id": None,
}


@dataclass
class SendMail:
    to: str


def test_a_dataclass_gives_the_type_and_the_data():
    @dataclass
    class Renamed:
        job_type: ClassVar[str] = "other"
        max_retries: ClassVar[int] = 9

    payload = JobPayload.new(SendMail("ada"), "mail")
    assert (payload.job_type, payload.data, payload.max_retries) == ("SendMail", '{"to":"ada"}', 3)
    assert payload.is_available()
    renamed = JobPayload.with_delay(Renamed(), "mail", timedelta(hours=1))
    assert (renamed.job_type, renamed.max_retries) == ("other", 9)
    assert not renamed.is_available()


def test_the_json_shape_round_trips_with_nanoseconds_and_explicit_nulls():
    without_tenant = {key: value for key, value in FERRO_PAYLOAD.items() if key != "tenant_id"}
    payload = JobPayload.from_json(json.dumps(without_tenant))
    assert payload.available_at == datetime(2024, 1, 1, 0, 0, 10, tzinfo=UTC)
    assert list(json.loads(payload.to_json()).items()) == list(FERRO_PAYLOAD.items())
    assert json.loads(payload.with_tenant_id(0).to_json())["tenant_id"] == 0


def test_attempts_and_reservation_change_the_object():
    payload = JobPayload.from_json(FERRO_PAYLOAD)
    assert not payload.has_exceeded_retries()
    payload.increment_attempts()
    payload.reserve()
    assert payload.has_exceeded_retries()
    assert payload.reserved_at > payload.created_at


@pytest.mark.parametrize(
    "change",
    [{"data": {}}, {"attempts": "1"}, {"queue": None}, {"created_at": "2024-01-01T00:00:00"}],
)
def test_a_misshapen_document_names_its_field(change):
    with pytest.raises(InvalidArgumentError, match=next(iter(change))):
        JobPayload.from_json(FERRO_PAYLOAD | change)


def test_bulk_ids_are_ascending_version_7_uuids():
    ids = list(itertools.islice(ascending_ids(), 10_000))
    assert ids == sorted(set(ids))
    for text in ids[::997]:
        parsed = uuid.UUID(text)
        assert (str(parsed), parsed.version, parsed.variant) == (text, 7, uuid.RFC_4122)
        made_at = datetime.fromtimestamp((parsed.int >> 80) / 1000, UTC)
        assert abs(datetime.now(UTC) - made_at) < timedelta(minutes=5)
