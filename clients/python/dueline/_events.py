"""An event's key, data and request. This needs no gRPC, so a child process may import it."""

from typing import Any
from uuid import UUID

from dueline import _json
from dueline._errors import InvalidArgumentError
from dueline._fields import build
from dueline._ids import new_id
from dueline._tracing import current_traceparent
from dueline.v1 import service_pb2 as pb

EventKey = str | int | UUID


def key_text(key: object) -> str:
    """Takes only what every language writes in the same way, so that 42 and "42" are one key."""
    if isinstance(key, str):
        return key
    if type(key) is int or isinstance(key, UUID):
        return str(key)
    raise InvalidArgumentError(f"key: must be text, an integer or a UUID, not {key!r}")


def encode_data(data: Any) -> str:
    """The JSON text of a signal's or an event's data."""
    try:
        return _json.encode(data, is_data=True)
    except _json.ENCODING_ERRORS as error:
        raise InvalidArgumentError(_json.refusal("data", error)) from None


def publish_request(
    name: str,
    data_json: str | None,
    key: EventKey,
    event_id: str | None,
    tenant_id: int | None,
    reason: str | None = None,
) -> pb.PublishEventRequest:
    return build(
        pb.PublishEventRequest,
        name=name,
        key=key_text(key),
        data_json=data_json,
        event_id=event_id or new_id(),
        tenant_id=tenant_id,
        traceparent=current_traceparent(),
        reason=reason,
    )
