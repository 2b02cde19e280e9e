"""Events: what may be published, what a job's run gets of one, and what a wait may ask for."""

import json
from typing import NamedTuple

from dueline.v1 import service_pb2 as pb
from dueline_server.domain import json_objects, limits, steps
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import Invalid, PermissionDenied
from dueline_server.domain.ids import new_id
from dueline_server.domain.job_slips import padding_in
from dueline_server.domain.scoped_keys import KEY_SEPARATOR, callers_key
from dueline_server.domain.times import MILLISECOND

# One wait may name this many events, and as many signals.
MAX_AWAITED = 32


def topic_of(name: str, key: str, tenant_id: int | None) -> str:
    """Joins the three things by which a wait matches an event. The key is first, for searching."""
    return KEY_SEPARATOR.join((key, name, "" if tenant_id is None else str(tenant_id)))


def name_and_key(topic: str) -> tuple[str, str]:
    key, name, _ = topic.split(KEY_SEPARATOR)
    return name, key


class NewEvent(NamedTuple):
    event_id: str
    topic: str
    name: str
    tenant_id: int | None
    data: bytes
    traceparent: str


class Event(NamedTuple):
    """A stored event. Within a topic, `seq` and `published_at` both follow the order of commits."""

    seq: int
    event_id: str
    topic: str
    name: str
    tenant_id: int | None
    published_at: int
    data: bytes

    @property
    def key(self) -> str:
        return callers_key(self.topic)


class Awaited(NamedTuple):
    """What a wait of the kind EVENT or ANY is for."""

    # Pairs of a name and a key.
    events: frozenset[tuple[str, str]]
    signals: frozenset[str]
    look_back_us: int


def check_not_confined_to_queues(principal: Principal, action: str) -> None:
    if principal.queues is not None:
        raise PermissionDenied(
            f"{principal.label} is confined to queues and may not {action}, as events reach every "
            "queue"
        )


def checked_event(request: pb.PublishEventRequest, principal: Principal) -> NewEvent:
    check_not_confined_to_queues(principal, "publish events")
    name, key = _checked_name("name", request.name), limits.check_name("key", request.key)
    tenant_id = principal.tenant_for(tenant_of(request))
    return NewEvent(
        event_id=limits.check_name("event_id", request.event_id) or new_id(),
        topic=topic_of(name, key, tenant_id),
        name=name,
        tenant_id=tenant_id,
        data=steps.checked_value("data_json", request.data_json),
        traceparent=limits.check_traceparent(request.traceparent),
    )


def _checked_name(field: str, name: str) -> str:
    if cause := padding_in(limits.check_name(field, name, required=True)):
        raise Invalid(field, cause)
    return name


def checked_awaited(request: pb.StartWaitRequest) -> Awaited | None:
    """Returns None if the request names nothing, as when it goes on with a stored wait."""
    if request.signals and request.kind != steps.ANY:
        raise Invalid("signals", "can be given only for a wait of the kind ANY")
    if request.look_back_ms and not request.events:
        raise Invalid("look_back_ms", "can be given only together with events")
    if not (request.events or request.signals):
        return None
    if request.kind not in steps.LISTENING_KINDS:
        raise Invalid("events", "can be given only for a wait of the kind EVENT or ANY")
    limits.check_count("events", request.events, MAX_AWAITED if request.kind == steps.ANY else 1)
    limits.check_count("signals", request.signals, MAX_AWAITED)
    return Awaited(
        frozenset(
            (_checked_name("events.name", each.name), limits.check_name("events.key", each.key))
            for each in request.events
        ),
        frozenset(limits.check_name("signals", name, required=True) for name in request.signals),
        limits.check_range("look_back_ms", request.look_back_ms, 0, limits.MAX_DELAY_MS)
        * MILLISECOND,
    )


def labelled(data: bytes, name: str, key: str | None = None) -> bytes:
    """The value of a wait of the kind ANY. A signal has no key."""
    label = {"name": name} if key is None else {"name": name, "key": key}
    return json.dumps(label).encode()[:-1] + b', "data": ' + data + b"}"


def run_data(event_data: bytes, params_json: str) -> bytes:
    """Lays a job's params over an event's object. Each value keeps its text, and so its digits."""
    text = event_data.decode().strip()
    if not text.startswith("{"):
        text = "{}" if text == "null" else f'{{"data":{text}}}'
    if not (params := dict(json_objects.members(params_json))):
        return text.encode()
    return f"{{{','.join((dict(json_objects.members(text)) | params).values())}}}".encode()
