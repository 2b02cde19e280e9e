"""A run as a worker receives it, and its form as ferro-queue's JSON."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from dueline import _json
from dueline._errors import InvalidArgumentError
from dueline._fields import as_timedelta, format_time, parse_time, time_in
from dueline._ids import new_id
from dueline.v1 import payload_pb2

# As for any enqueued run.
_DEFAULT_MAX_RETRIES = 3

# ferro-queue's fields, in its order, with the JSON type of each.
_JSON_FIELDS: dict[str, type] = {
    "id": str,
    "job_type": str,
    "data": str,
    "queue": str,
    "attempts": int,
    "max_retries": int,
    "created_at": datetime,
    "available_at": datetime,
    "reserved_at": datetime,
    "tenant_id": int,
}
_NULLABLE = ("reserved_at", "tenant_id")


@dataclass
class JobPayload:
    """One run, with fields as in payload.proto. `enqueue` takes one, and `ctx.payload` is one."""

    id: str
    job_type: str
    data: str
    queue: str
    attempts: int
    max_retries: int
    created_at: datetime
    available_at: datetime
    reserved_at: datetime | None = None
    tenant_id: int | None = None
    _: KW_ONLY
    binary_data: bytes | None = None
    lease_token: str = dataclasses.field(default="", repr=False)
    expires_at: datetime | None = None
    timeout_ms: int = 0
    weight: int = 1
    redeliveries: int = 0
    checkpoint: bytes = b""
    actor_json: str = "null"
    job_name: str = ""
    scheduled_for: datetime | None = None
    traceparent: str = ""
    tags: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def new(cls, job: Any, queue: str = "default") -> Self:
        """A run that is due now. `job` is a dataclass: its name is the type, its fields the data.

        The class attributes `job_type` and `max_retries` override the type and the 3 retries.
        """
        return cls.with_delay(job, queue, 0)

    @classmethod
    def with_delay(cls, job: Any, queue: str, delay: float | timedelta) -> Self:
        """As `new`, but due after `delay` (a timedelta, or seconds)."""
        if not dataclasses.is_dataclass(job) or isinstance(job, type):
            raise InvalidArgumentError(f"job: must be an instance of a dataclass, not {job!r}")
        own_fields = {each.name for each in dataclasses.fields(job)}

        def setting(name: str, default: Any) -> Any:
            return default if name in own_fields else getattr(job, name, default)

        now = datetime.now(UTC)
        return cls(
            id=new_id(),
            job_type=setting("job_type", type(job).__name__),
            data=_json.encode_exactly(job, "job"),
            queue=queue,
            attempts=0,
            max_retries=setting("max_retries", _DEFAULT_MAX_RETRIES),
            created_at=now,
            available_at=now + as_timedelta(delay),
        )

    def with_tenant_id(self, tenant_id: int | None) -> Self:
        """A copy for that tenant. None is system scope; 0 is a tenant."""
        return replace(self, tenant_id=tenant_id)

    def is_available(self) -> bool:
        return datetime.now(UTC) >= self.available_at

    def has_exceeded_retries(self) -> bool:
        """Whether a failure now would be the last."""
        return self.attempts >= self.max_retries

    def increment_attempts(self) -> None:
        """Changes only this object; the server keeps its own count."""
        self.attempts += 1

    def reserve(self) -> None:
        """Sets `reserved_at` on this object; it takes no lease."""
        self.reserved_at = datetime.now(UTC)

    def to_json(self) -> str:
        """The first ten fields, in ferro-queue's shape."""
        if self.binary_data is not None:
            raise InvalidArgumentError("binary_data: the JSON shape holds only text data")
        values = {name: getattr(self, name) for name in _JSON_FIELDS}
        for name, value in values.items():
            if isinstance(value, datetime):
                values[name] = format_time(value, name)
        return _json.encode_exactly(values, "payload")

    @classmethod
    def from_json(cls, document: str | bytes | Mapping[str, Any]) -> Self:
        """Reads ferro-queue's shape. A missing `tenant_id` or `reserved_at` is none."""
        found = _json.decode_object(document, "payload")
        values: dict[str, Any] = {}
        for name, kind in _JSON_FIELDS.items():
            value = found.get(name)
            if value is None:
                if name not in _NULLABLE:
                    raise InvalidArgumentError(f"{name}: is required")
            elif kind is datetime:
                values[name] = parse_time(value, name)
            elif type(value) is kind:
                values[name] = value
            else:
                raise InvalidArgumentError(
                    f"{name}: must be of type {kind.__name__}, not {type(value).__name__}"
                )
        return cls(**values)

    @classmethod
    def from_proto(cls, message: payload_pb2.JobPayload) -> Self:
        values: dict[str, Any] = {}
        for each in dataclasses.fields(cls):
            if each.name.endswith(("_at", "_for")):
                values[each.name] = time_in(message, each.name)
            else:
                values[each.name] = getattr(message, each.name)
        values["tags"] = dict(message.tags)
        for name in ("tenant_id", "binary_data"):
            if not message.HasField(name):
                values[name] = None
        return cls(**values)
