"""What a call in SQL asked for, and the failed run that stands for a refused one."""

import json
from collections.abc import Callable
from typing import NamedTuple

from dueline.v1.payload_pb2 import NewRun
from dueline.v1.service_pb2 import PublishEventRequest
from dueline_server.domain import events, limits
from dueline_server.domain.access import Principal, Role, tenant_of
from dueline_server.domain.dependencies import checked_after
from dueline_server.domain.errors import Invalid
from dueline_server.domain.runs import InsertParams, Lane
from dueline_server.domain.spec import Spec

# Whoever may call the function is a producer for every tenant and queue.
SQL_CALLER = Principal("sql", Role.PRODUCER)

# Reads protobuf's JSON form, or raises Invalid.
RunDecoder = Callable[[bytes], NewRun]

# `dueline.publish` writes this before an event's name, in the place of a run's type.
EVENT_MARK = "\x1f"
_REFUSED_EVENT_TYPE = "dueline.publish"

_SCOPE_KEYS = ("queue", "tenant_id", "tenantId")


class Options(NamedTuple):
    fields: NewRun
    # Why they are refused. `fields` then has only what says who may see the failed run.
    fault: str | None = None


def decoded_options(options_json: bytes, decode: RunDecoder) -> Options:
    try:
        return Options(decode(options_json or b"{}"))
    except Invalid as refusal:
        fault = str(refusal)
    try:
        given = json.loads(options_json)
        scope = {key: given[key] for key in _SCOPE_KEYS if key in given}
        return Options(decode(json.dumps(scope).encode()), fault)
    except (Invalid, ValueError, TypeError, RecursionError):
        return Options(NewRun(), fault)


def decoded_event(marked_name: str, options_json: bytes, data: bytes) -> events.NewEvent:
    """`dueline.publish` has checked the options' names, and written each value as text."""
    options = json.loads(options_json)
    if "tenant_id" in options:
        options["tenant_id"] = int(options["tenant_id"])
    name = marked_name.removeprefix(EVENT_MARK)
    request = PublishEventRequest(name=name, data_json=data.decode(), **options)
    return events.checked_event(request, SQL_CALLER)


def refused_params(job_type: str, is_binary: bool, fields: NewRun) -> InsertParams:
    """It has no key and no dependency, so that it can hold up no other run."""
    tenant_id = tenant_of(fields)
    lane = Lane(
        queue=_as_name(fields.queue or limits.DEFAULT_QUEUE),
        job_type=_REFUSED_EVENT_TYPE if job_type.startswith(EVENT_MARK) else _as_name(job_type),
        tenanted=tenant_id is not None,
    )
    return InsertParams(lane, Spec(binary=is_binary, is_refused=True).encode(), tenant_id=tenant_id)


def _as_name(text: str) -> str:
    """The name may be the very thing that was refused."""
    try:
        return limits.check_name("name", text, required=True)
    except Invalid:
        return ascii(text)[: limits.MAX_NAME_CHARS]


def dependencies_of(item: NewRun) -> list[str]:
    """A faulty list is left for admission to refuse."""
    try:
        return checked_after(item.after)
    except Invalid:
        return []
