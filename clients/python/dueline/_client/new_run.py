"""A run to enqueue, and its form as a message."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict, Unpack
from uuid import UUID

from dueline import _json
from dueline._builder import Script
from dueline._errors import InvalidArgumentError
from dueline._fields import FIELD_ERRORS, MAX_BATCH_ITEMS, MAX_REQUEST_BYTES, build
from dueline._ids import ascending_ids
from dueline._payload import JobPayload
from dueline._policies import RetryPolicy
from dueline.v1 import payload_pb2, service_pb2

# What an item costs in a request beyond its own size: a tag, a length and a share of the rest.
_FRAMING_BYTES = 8


class RunOptions(TypedDict, total=False):
    """The keywords of `enqueue` and `NewRun`. NewRun in payload.proto gives their rules."""

    id: str | UUID | None
    queue: str | None
    priority: int | None
    weight: int | None
    run_at: datetime | None
    delay_ms: int | None
    retry_policy: RetryPolicy | None
    timeout_ms: int | None
    tenant_id: int | None
    actor: Any
    region: str | None
    placement: Mapping[str, str] | None
    unique_key: str | None
    concurrency_key: str | None
    concurrency_limit: int | None
    parent: payload_pb2.Parent | None
    traceparent: str | None


# Options that a message takes as they are.
_PLAIN_OPTIONS = frozenset(RunOptions.__annotations__) - {
    "id",
    "run_at",
    "retry_policy",
    "actor",
    "placement",
    "traceparent",
}


class NewRun:
    """One item of `enqueue_many`. It takes the same arguments as `enqueue`."""

    __slots__ = ("data", "job_type", "options")

    def __init__(
        self, job_type: str | Script, data: Any = None, **options: Unpack[RunOptions]
    ) -> None:
        self.job_type = job_type if isinstance(job_type, str) else job_type.name
        self.data = data
        self.options = options

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"NewRun({self.job_type!r}, {self.data!r}{options})"


def from_payload(payload: JobPayload, overrides: RunOptions) -> NewRun:
    options: RunOptions = {
        "id": payload.id,
        "queue": payload.queue,
        "run_at": None if "delay_ms" in overrides else payload.available_at,
        "retry_policy": RetryPolicy(max_retries=payload.max_retries),
        "tenant_id": payload.tenant_id,
        "timeout_ms": payload.timeout_ms,
        "weight": payload.weight,
    }
    if payload.actor_json not in ("", "null"):
        options["actor"] = _json.decode_exactly(payload.actor_json, strict=False)
    data = payload.data if payload.binary_data is None else payload.binary_data
    return NewRun(payload.job_type, data, **(options | overrides))


def body_field(data: Any) -> dict[str, Any]:
    """Bytes and text go as they are; anything else as JSON."""
    if isinstance(data, bytes | bytearray | memoryview):
        return {"binary_data": bytes(data)}
    if isinstance(data, str):
        return {"data": data}
    return {"data": "{}" if data is None else _json.encode_exactly(data, "data")}


def to_message(run: NewRun, run_id: str, traceparent: str) -> payload_pb2.NewRun:
    """Raises InvalidArgumentError, naming the field at fault."""
    fields: dict[str, Any] = dict(run.options)
    if unknown := fields.keys() - RunOptions.__annotations__.keys():
        raise InvalidArgumentError(f"{min(unknown)}: a run has no such option")
    fields["id"] = str(fields.get("id") or run_id)
    fields["traceparent"] = fields.get("traceparent") or traceparent
    if (actor := fields.pop("actor", None)) is not None:
        fields["actor_json"] = _json.encode_exactly(actor, "actor")
    if fields.get("placement") is not None:
        fields["placement"] = {"labels": fields["placement"]}
    return build(payload_pb2.NewRun, job_type=run.job_type, **body_field(run.data), **fields)


def add_run(
    make: Any, run: NewRun, run_id: str, traceparent: str
) -> tuple[payload_pb2.NewRun, int]:
    """Calls `make` with a run's fields. Returns the message, and the room that it needs.

    The usual run takes a short way. Anything else, faults included, goes through `to_message`.
    """
    data, options = run.data, run.options
    message = None
    if not options or _PLAIN_OPTIONS.issuperset(options):
        try:
            if type(data) is dict:
                text = _json.encode(data)
                message = make(id=run_id, job_type=run.job_type, data=text, **options)
            elif data is None:
                message = make(id=run_id, job_type=run.job_type, data="{}", **options)
        except (*FIELD_ERRORS, RecursionError):
            pass
    if message is None:
        full = to_message(run, run_id, traceparent)
        message = make()
        message.CopyFrom(full)
    elif traceparent:
        message.traceparent = traceparent
    size = message.ByteSize() + _FRAMING_BYTES
    if size > MAX_REQUEST_BYTES:
        raise InvalidArgumentError(f"data: may be 1 MiB, but the run takes {size:,} bytes")
    return message, size


def to_requests(
    runs: Iterable[NewRun], traceparent: str, independent: bool
) -> list[service_pb2.EnqueueRequest]:
    """As few requests as the server's limits allow."""
    requests = [service_pb2.EnqueueRequest(independent=independent)]
    add = requests[0].runs.add
    count = used = 0
    for index, (run, run_id) in enumerate(zip(runs, ascending_ids(), strict=False)):
        try:
            message, size = add_run(add, run, run_id, traceparent)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"runs[{index}].{error}") from None
        count += 1
        used += size
        if count > MAX_BATCH_ITEMS or used > MAX_REQUEST_BYTES:
            requests.append(service_pb2.EnqueueRequest(runs=[message], independent=independent))
            del requests[-2].runs[-1]
            add = requests[-1].runs.add
            count, used = 1, size
    return requests if count else []
