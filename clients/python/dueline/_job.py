"""A job's definition, and its forms as a message and as chronon's JSON."""

import dataclasses
import functools
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any, Self, TypeVar

from dueline import _json
from dueline._errors import InvalidArgumentError
from dueline._fields import (
    build,
    date_texts,
    enum_number,
    enum_word,
    format_time,
    parse_time,
    time_in,
)
from dueline._keys import RateLimit, rate_messages, tag_texts
from dueline._policies import AlertPolicy, MisfirePolicy, RetryPolicy, read_policy, set_fields
from dueline.v1 import job_pb2

J = TypeVar("J")

# The server's security bounds.
_MAX_CONCURRENCY = 1_000
_MAX_RETRIES = 100
_MAX_SPAN_MS = 86_400_000

# Chronon's shape lacks these, so they are written only when they are set.
_LATER_FIELDS = (
    "start_within_ms",
    "anchor_at",
    "excluded_dates",
    "alert",
    "owner",
    "health",
    "on_event",
    "concurrency_key",
    "rate_limits",
    "tags",
)

_MESSAGE_FIELDS = job_pb2.Job.DESCRIPTOR.fields_by_name


class _Unchosen(int):
    """The default of `concurrency`, which an event job does not share."""


class _TrueUntilSet:
    """Reads as True until it is assigned, and remembers whether it was."""

    def __get__(self, job: "Job | None", owner: type) -> bool:
        if job is None:
            return None  # type: ignore[return-value]  # How a dataclass asks for the default.
        return vars(job)["enabled"] is not False

    def __set__(self, job: "Job", value: bool | None) -> None:
        vars(job).update(enabled=value, _enabled_unset=value is None)


_ONE_UNLESS_ON_EVENT = _Unchosen(1)


def _keeping_enabled_unset(cls: type[J]) -> type[J]:
    """Keeps `dataclasses.replace` from setting `enabled` to the True that an unset one reads as.

    It passes the caller's changes first, then the other fields in order. So an `enabled` that
    comes after `_enabled_unset` was copied, and one that comes before it was asked for.
    """
    init = cls.__init__

    @functools.wraps(init)
    def __init__(self: J, /, *args: Any, **fields: Any) -> None:
        if fields.get("_enabled_unset") and fields.get("enabled") is True:
            names = list(fields)
            if names.index("enabled") > names.index("_enabled_unset"):
                del fields["enabled"]
        init(self, *args, **fields)

    cls.__init__ = __init__  # type: ignore[assignment, method-assign]
    return cls


def _now() -> datetime:
    return datetime.now(UTC)


def _retry_policy_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `RetryPolicy` that are set, under chronon's names."""
    named = ((name, value) for name, value in fields.items() if value is not None)
    return {"max_attempts" if name == "max_retries" else name: value for name, value in named}


def _misfire_policy_json(policy: MisfirePolicy) -> dict[str, Any]:
    values = dict(vars(policy))
    if policy.run_immediately is None:
        # Chronon's shape has no way to leave it unset.
        values["run_immediately"] = policy.max_misfire_window_secs > 0
    if policy.max_catch_up == MisfirePolicy.max_catch_up:
        del values["max_catch_up"]
    return values


@_keeping_enabled_unset
@dataclass
class Job:
    """What runs and when. `JobBuilder` is the short way to make one.

    Fields are named as in job.proto, which gives their rules, except that `*_json` fields hold
    JSON values and not text. `enabled` is sent only if you set it, so that upserting a job again
    never undoes a pause. Copies, including those of `dataclasses.replace`, keep it unset. The job's
    task decides any key that `retry_policy_json` lacks, and `timeout_ms` if that is None.
    """

    job_name: str
    script_name: str
    _: KW_ONLY
    job_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    script_sig_hash: str = ""
    _enabled_unset: InitVar[bool] = False  # Must come before `enabled`.
    enabled: _TrueUntilSet = _TrueUntilSet()
    schedule_kind: str = "cron"
    cron_expr: str | None = None
    timezone: str | None = None
    start_at: datetime | None = None
    end_at: datetime | None = None
    anchor_at: datetime | None = None
    excluded_dates: Sequence[date | str] = field(default_factory=list)
    run_once_at: datetime | None = None
    on_event: str | None = None
    pool: str | None = None
    region: str | None = None
    placement_json: Any = None
    actor_json: Any = None
    params_json: Any = field(default_factory=dict)
    concurrency: int = _ONE_UNLESS_ON_EVENT
    overlap_policy: str = "buffer_one"
    timeout_ms: int | None = None
    retry_policy_json: Any = field(default_factory=dict)
    misfire_policy_json: Any = field(default_factory=lambda: _misfire_policy_json(MisfirePolicy()))
    parent_limits_json: Any = None
    alert: AlertPolicy | None = None
    priority: int = 0
    weight: int = 1
    tenant_id: int | None = None
    jitter_ms: int = 0
    start_within_ms: int | None = None
    concurrency_key: str | None = None
    rate_limits: Sequence[RateLimit] = field(default_factory=list)
    tags: Mapping[str, str] = field(default_factory=dict)

    # The server sets the rest, and ignores them on input.
    next_run_at: datetime | None = None
    last_success_at: datetime | None = None
    current_revision: int = 1
    created_at: datetime = field(default_factory=_now)
    updated_at: datetime = field(default_factory=_now)
    partition_hash: int | None = None
    claim_lease_id: str | None = None
    claim_lease_until: datetime | None = None
    run_once_claimed_at: datetime | None = None
    run_once_claimed_by: str | None = None
    run_once_claim_expires_at: datetime | None = None
    run_once_completed_at: datetime | None = None
    external_type: str | None = None
    external_id: str | None = None
    schedule_error: str | None = None
    owner: str | None = None
    # It changes with the job's runs, and does not make two definitions differ.
    health: str | None = field(default=None, compare=False)

    def __post_init__(self, _enabled_unset: bool) -> None:
        self._fill_in_event_defaults()

    def _fill_in_event_defaults(self) -> None:
        """Unless it sets one, an event job has no limit on its concurrency, written as 0."""
        if self.on_event and self.schedule_kind == "cron" and not self.cron_expr:
            self.schedule_kind = "event"
        if self.on_event and isinstance(self.concurrency, _Unchosen):
            self.concurrency = 0

    def retry_policy(self) -> RetryPolicy:
        """The policy in `retry_policy_json`; if that is null or invalid, the default."""
        return RetryPolicy(**{"max_retries": 0, **self._named_retry_fields()})

    def _named_retry_fields(self) -> dict[str, Any]:
        found = self.retry_policy_json
        if isinstance(found, Mapping) and "max_attempts" in found:
            found = {**found, "max_retries": found["max_attempts"]}
        policy, faults = read_policy(RetryPolicy, found)
        return {} if faults else {k: v for k, v in vars(policy).items() if found.get(k) is not None}

    def misfire_policy(self) -> MisfirePolicy:
        """The policy in `misfire_policy_json`; if that is null or invalid, the default."""
        policy, faults = read_policy(MisfirePolicy, self.misfire_policy_json)
        if faults:
            return MisfirePolicy()
        # With no window, false is only how chronon's shape writes the default.
        is_default = not (policy.run_immediately or policy.max_misfire_window_secs)
        return replace(policy, run_immediately=None) if is_default else policy

    def set_retry_policy(self, policy: RetryPolicy) -> None:
        # Fields that chronon lacks are written only when they say something.
        extra = ("backoff_randomization", "max_redeliveries")
        self.retry_policy_json = _retry_policy_json(
            {
                name: value
                for name, value in vars(_without_faults(policy, "retry_policy")).items()
                if name not in extra or value != getattr(RetryPolicy, name)
            }
        )

    def set_misfire_policy(self, policy: MisfirePolicy) -> None:
        self.misfire_policy_json = _misfire_policy_json(_without_faults(policy, "misfire_policy"))

    def clamp_security_bounds(self) -> None:
        """Brings concurrency, timeout and retries within the bounds that the server accepts."""
        self.concurrency = min(max(self.concurrency, 0 if self.on_event else 1), _MAX_CONCURRENCY)
        if self.timeout_ms is not None:
            self.timeout_ms = None if self.timeout_ms < 0 else min(self.timeout_ms, _MAX_SPAN_MS)
        policy = self.retry_policy()
        multiplier, randomization = policy.backoff_multiplier, policy.backoff_randomization
        clamped = replace(
            policy,
            max_retries=min(policy.max_retries or 0, _MAX_RETRIES),
            base_delay_ms=min(policy.base_delay_ms, _MAX_SPAN_MS),
            backoff_multiplier=multiplier if 1 <= multiplier < math.inf else 1.0,
            backoff_randomization=randomization if 0 <= randomization < math.inf else 0.0,
            max_delay_ms=min(policy.max_delay_ms, _MAX_SPAN_MS),
        )
        named = {name: getattr(clamped, name) for name in self._named_retry_fields()}
        self.retry_policy_json = _retry_policy_json(named)

    def to_json(self) -> str:
        """The job in chronon's shape."""
        values = {name: getattr(self, name) for name in _FIELD_NAMES}
        values["concurrency"] = int(self.concurrency)
        for name in _TIME_FIELDS:
            values[name] = values[name] and format_time(values[name], name)
        for name in _LATER_FIELDS:
            if not values[name]:
                del values[name]
        return _json.encode_exactly(values, "job")

    @classmethod
    def from_json(cls, document: str | bytes | Mapping[str, Any]) -> Self:
        """Reads chronon's shape. Only `job_name` and `script_name` are required."""
        found = _json.decode_object(document, "job")
        values = {}
        for name, value in found.items():
            if name not in _FIELD_NAMES:
                raise InvalidArgumentError(f"{name}: a job has no such field")
            if value is not None or name.endswith("_json"):
                values[name] = _from_json_value(name, value)
        for name in ("job_name", "script_name"):
            if name not in values:
                raise InvalidArgumentError(f"{name}: is required")
        return cls(**values)

    def to_proto(self) -> job_pb2.Job:
        self._fill_in_event_defaults()
        values = {name: getattr(self, name) for name in _FIELD_NAMES if name in _MESSAGE_FIELDS}
        placement = self.placement_json
        if isinstance(placement, Mapping) and not isinstance(placement.get("labels"), Mapping):
            placement = {"labels": placement}
        values.update(
            enabled=vars(self)["enabled"],
            excluded_dates=date_texts(self.excluded_dates),
            # The server ignores these, but one too old to know them would be refused the job.
            owner=None,
            health=None,
            actor_json=_json.encode_exactly(self.actor_json, "actor_json"),
            params_json=_json.encode_exactly(self.params_json, "params_json"),
            placement=placement or None,
            retry_policy=self._named_retry_fields() or None,
            no_timeout=self.timeout_ms == 0,
            misfire_policy=self.misfire_policy(),
            parent_limits=self.parent_limits_json,
            rate_limits=rate_messages(self.rate_limits),
            tags=tag_texts(self.tags),
        )
        return build(job_pb2.Job, **values)

    @classmethod
    def from_proto(cls, message: job_pb2.Job) -> Self:
        """The job in a reply, to edit and upsert again or to export."""
        values: dict[str, Any] = {}
        for descriptor, value in message.ListFields():
            name = descriptor.name
            if name in _TIME_FIELDS:
                values[name] = time_in(message, name)
            elif descriptor.enum_type:
                values[name] = enum_word(descriptor.enum_type, value)
            elif name.endswith("_json"):
                values[name] = _json.decode_exactly(value, strict=False)
            elif name in _FIELD_NAMES:
                values[name] = value
        job = cls(**{"job_name": "", "script_name": "", **values})
        if message.placement.labels:
            job.placement_json = {"labels": dict(message.placement.labels)}
        job.excluded_dates = list(message.excluded_dates)
        job.rate_limits = list(map(RateLimit.from_proto, message.rate_limits))
        job.tags = dict(message.tags)
        job.alert = AlertPolicy(**set_fields(message.alert)) if message.HasField("alert") else None
        job.parent_limits_json = set_fields(message.parent_limits) or None
        job.retry_policy_json = _retry_policy_json(set_fields(message.retry_policy))
        if message.no_timeout:
            job.timeout_ms = 0
        job.set_misfire_policy(MisfirePolicy(**set_fields(message.misfire_policy)))
        return job


_FIELD_NAMES = [each.name for each in dataclasses.fields(Job)]
_TIME_FIELDS = [name for name in _FIELD_NAMES if name.endswith(("_at", "_until"))]


def _without_faults(policy: Any, name: str) -> Any:
    """A stored invalid policy would read as the default, so it is refused on the way in."""
    _, faults = read_policy(type(policy), vars(policy))
    if faults:
        raise InvalidArgumentError(f"{name}: {'; '.join(faults)}")
    return policy


def _from_json_value(name: str, value: Any) -> Any:
    if name.endswith("_json"):
        return value
    if name in _TIME_FIELDS:
        return parse_time(value, name)
    if name == "excluded_dates":
        return list(build(job_pb2.Job, excluded_dates=date_texts(value)).excluded_dates)
    if name == "rate_limits":
        return list(map(RateLimit.from_proto, build(job_pb2.Job, rate_limits=value).rate_limits))
    if name == "tags":
        return dict(build(job_pb2.Job, tags=value).tags)
    if name == "alert":
        return AlertPolicy(**set_fields(build(job_pb2.Job, alert=value).alert))
    if enum := _MESSAGE_FIELDS[name].enum_type:
        return enum_word(enum, enum_number(enum, str(value), name))
    expected = type(_MESSAGE_FIELDS[name].default_value)
    value = _json.as_whole(value)
    if type(value) is not expected:
        raise InvalidArgumentError(f"{name}: must be of type {expected.__name__}, not {value!r}")
    return value
