"""A run to enqueue, and its form as a message."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, TypedDict, Unpack, cast
from uuid import UUID

from dueline import _json
from dueline._client.handles import Handle
from dueline._debounce import Debounce
from dueline._errors import InvalidArgumentError
from dueline._fields import (
    FIELD_ERRORS,
    MAX_BATCH_ITEMS,
    MAX_REQUEST_BYTES,
    enum_number,
    in_utc,
    no_such_option,
)
from dueline._ids import ascending_ids
from dueline._keys import RateLimit, rate_messages, tag_texts
from dueline._payload import JobPayload
from dueline._policies import RetryPolicy
from dueline._scripts import Result, Script, TypedScript
from dueline.v1 import job_pb2, payload_pb2, service_pb2

# Room enough for a run's id, its traceparent, and the tags and lengths around its fields.
_FRAMING_BYTES = 128
_MAX_BYTES_PER_CHARACTER = 4

_BINARY = (bytes, bytearray, memoryview)


class RunOptions(TypedDict, total=False):
    """The keywords of `enqueue` and `NewRun`. NewRun in payload.proto gives their rules."""

    id: str | UUID | None
    queue: str | None
    priority: int | None
    weight: int | None
    run_at: datetime | None
    delay_ms: int | None
    retry_policy: RetryPolicy | job_pb2.RetryPolicy | None
    """Default: the task's. The message form replaces only the fields that it sets."""
    timeout_ms: int | None
    """Default: the task's. 0 means none, even if the task has one."""
    tenant_id: int | None
    actor: Any
    region: str | None
    placement: Mapping[str, str] | None
    unique_key: str | None
    debounce: Debounce | None
    start_within_ms: int | None
    concurrency_key: str | None
    concurrency_limit: int | None
    ordered: bool | None
    rate_limits: Sequence[RateLimit] | None
    tags: Mapping[str, str | int | UUID] | None
    """They are added to the task's."""
    parent: payload_pb2.Parent | None
    traceparent: str | None
    after: "Iterable[str | UUID | Handle[Any] | NewRun[Any]] | None"
    """Ids, handles, or runs that come earlier in the same list."""
    on_dependency_failure: str | int | None
    """Either "cancel", the default, or "run"."""
    parent_limits: Mapping[str, int] | None
    """With the keys "max_children" and "max_depth"."""


# Options that a message takes as they are.
_PLAIN_OPTIONS = frozenset(RunOptions.__annotations__).difference(
    ["id", "run_at", "retry_policy", "actor", "placement", "parent", "debounce"],
    ["after", "on_dependency_failure", "parent_limits", "timeout_ms", "rate_limits", "tags"],
)
# A run may have only one of these, so setting either replaces both.
_START_OPTIONS = ("run_at", "delay_ms")


class NewRun(Generic[Result]):
    """A run to enqueue, made from the arguments that `enqueue` takes or by a task's `bind`."""

    __slots__ = ("_task", "data", "job_type", "options")

    def __init__(
        self, job_type: str | Script, data: Any = None, **options: Unpack[RunOptions]
    ) -> None:
        if (after := options.get("after")) is not None:
            options["after"] = _ids_and_runs(after)
        self.data = data
        self.options = options
        self._task: TypedScript | None = None
        if isinstance(job_type, str):
            self.job_type = job_type
            return
        if not hasattr(job_type, "name"):
            advice = "; for several runs, call enqueue_many" if isinstance(job_type, list) else ""
            raise InvalidArgumentError(
                f"job_type: must be a name or a task, not {type(job_type).__name__}{advice}"
            )
        self.job_type = job_type.name
        if isinstance(job_type, TypedScript):
            if data is None and (unknown := options.keys() - RunOptions.__annotations__.keys()):
                refusal = no_such_option(min(unknown), "a run has", RunOptions.__annotations__)
                raise InvalidArgumentError(f"{refusal} (a task's arguments go in its `bind`)")
            self._task = job_type
            self.data = job_type._dump_arguments(data)
            self.options = _merged(job_type._options_for(data), options)

    def with_options(self, **options: Unpack[RunOptions]) -> "NewRun[Result]":
        """A copy with these options in place of its own. One given as None is left as it is."""
        run: NewRun[Result] = NewRun(self.job_type, self.data, **_merged(self.options, options))
        run._task = self._task
        return run

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"NewRun({self.job_type!r}, {self.data!r}{options})"


def _ids_and_runs(after: Any) -> list[str | NewRun]:
    """A list, which can be read twice, and with no handle, which cannot go to another process."""
    items = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
    found: list[str | NewRun] = []
    for position, item in enumerate(items):
        if isinstance(item, Handle) and item.error:
            raise InvalidArgumentError(f"after[{position}]: that run was refused: {item.error}")
        if not isinstance(item, str | UUID | Handle | NewRun):
            kind = type(item).__name__
            raise InvalidArgumentError(f"after[{position}]: must be an id or a handle, not {kind}")
        found.append(item if isinstance(item, NewRun) else str(getattr(item, "id", item)))
    return found


def _linked(run: NewRun, earlier: Mapping[NewRun, str]) -> NewRun:
    """The run with the name of each earlier run in its `after`, in place of that run."""
    if not (after := run.options.get("after")):
        return run
    return run.with_options(
        after=[earlier.get(each, each) if isinstance(each, NewRun) else each for each in after]
    )


def _merged(options: Mapping[str, Any], overrides: RunOptions) -> RunOptions:
    changes = {name: value for name, value in overrides.items() if value is not None}
    if not changes.keys().isdisjoint(_START_OPTIONS):
        options = {name: value for name, value in options.items() if name not in _START_OPTIONS}
    if "tags" in changes and options.get("tags"):
        changes["tags"] = tag_texts(options["tags"]) | tag_texts(overrides["tags"] or {})
    return cast(RunOptions, {**options, **changes})


def as_new_run(
    job_type: str | Script | NewRun | JobPayload, data: Any, options: RunOptions
) -> NewRun:
    """The run that the arguments of an `enqueue` describe."""
    if not isinstance(job_type, NewRun | JobPayload):
        return NewRun(job_type, data, **options)
    if data is not None:
        raise InvalidArgumentError(f"data: a {type(job_type).__name__} brings its own")
    if isinstance(job_type, JobPayload):
        return from_payload(job_type, options)
    return job_type.with_options(**options) if options else job_type


def from_payload(payload: JobPayload, overrides: RunOptions) -> NewRun:
    options: RunOptions = {
        "id": payload.id,
        "queue": payload.queue,
        "run_at": None if "delay_ms" in overrides else payload.available_at,
        "retry_policy": RetryPolicy(max_retries=payload.max_retries),
        "tenant_id": payload.tenant_id,
        "timeout_ms": payload.timeout_ms or None,
        "weight": payload.weight,
        "tags": payload.tags or None,
    }
    if payload.actor_json not in ("", "null"):
        options["actor"] = _json.decode_exactly(payload.actor_json, strict=False)
    data = payload.data if payload.binary_data is None else payload.binary_data
    return NewRun(payload.job_type, data, **(options | overrides))


def set_data(message: Any, data: Any) -> int:
    """Bytes and text go as they are, and anything else as JSON. Returns the size in bytes."""
    if data is None:
        text = "{}"
    elif isinstance(data, _BINARY):
        message.binary_data = binary = bytes(data)
        return len(binary)
    else:
        try:
            text = data if isinstance(data, str) else _json.encode(data, is_data=True)
        except _json.ENCODING_ERRORS as error:
            raise InvalidArgumentError(_json.refusal("data", error)) from None
    try:
        message.data = text
    except ValueError:
        raise InvalidArgumentError("data: text cannot hold a lone surrogate; send bytes") from None
    return len(text) if text.isascii() else len(text.encode())


@functools.lru_cache(maxsize=64)
def _policy_message(policy: RetryPolicy) -> job_pb2.RetryPolicy:
    return policy.to_proto()


def _set_option(message: payload_pb2.NewRun, name: str, value: Any) -> None:
    if name in _PLAIN_OPTIONS:
        setattr(message, name, value)
    elif name == "id":
        message.id = str(value) or message.id
    elif name == "run_at":
        message.run_at.FromDatetime(in_utc(value, name))
    elif name == "retry_policy":
        if isinstance(value, RetryPolicy):
            value = _policy_message(value)
        elif not isinstance(value, job_pb2.RetryPolicy):
            raise TypeError(f"must be a RetryPolicy, not {type(value).__name__}")
        message.retry_policy.CopyFrom(value)
    elif name == "timeout_ms":
        message.timeout_ms = value
        message.no_timeout = not value
    elif name == "actor":
        message.actor_json = _json.encode_exactly(value, name)
    elif name == "placement":
        message.placement.labels.update(value)
    elif name == "tags":
        message.tags.update(tag_texts(value))
    elif name == "rate_limits":
        message.rate_limits.extend(rate_messages(value))
    elif name == "after":
        if any(isinstance(each, NewRun) for each in value):
            raise ValueError("a run that has not been added must come earlier in the same list")
        message.after.extend(value)
    elif name == "on_dependency_failure":
        kind = payload_pb2.DependencyFailure.DESCRIPTOR
        setattr(message, name, enum_number(kind, value, name) if isinstance(value, str) else value)
    elif name == "parent_limits":
        message.parent_limits.CopyFrom(job_pb2.ParentLimits(**value))
    elif name == "debounce":
        if not isinstance(value, Debounce):
            raise TypeError(f"must be a Debounce, not {type(value).__name__}")
        message.debounce.CopyFrom(value.to_proto())
    elif name == "parent":
        message.parent.CopyFrom(value)
    else:
        raise no_such_option(name, "a run has", RunOptions.__annotations__)


def fill(message: payload_pb2.NewRun, run: NewRun, run_id: str, traceparent: str) -> int:
    """Writes a run into an empty message. Returns the most room that it needs in a request."""
    message.id = run_id
    if traceparent:
        message.traceparent = traceparent
    size = set_data(message, run.data) + _FRAMING_BYTES
    field = "job_type"
    try:
        message.job_type = run.job_type
        if run.options:
            for field, value in run.options.items():
                if value is not None:
                    _set_option(message, field, value)
            size = message.ByteSize() + _FRAMING_BYTES
        else:
            # ByteSize would cost as much as filling the message.
            size += _MAX_BYTES_PER_CHARACTER * len(run.job_type)
    except InvalidArgumentError:
        raise
    except FIELD_ERRORS as error:
        raise InvalidArgumentError(f"{field}: {error}") from None
    if size > MAX_REQUEST_BYTES:
        raise InvalidArgumentError(f"data: may be 1 MiB, but the run takes {size:,} bytes")
    return size


def to_message(run: NewRun) -> payload_pb2.NewRun:
    """The run with only the id and the trace context that it names itself."""
    message = payload_pb2.NewRun()
    fill(message, run, "", "")
    return message


def to_children(runs: Sequence[NewRun], traceparent: str) -> list[payload_pb2.NewRun]:
    """The children of a wait, which have no ids yet and so name each other by position."""
    messages = [payload_pb2.NewRun() for _ in runs]
    positions: dict[NewRun, str] = {}
    size = 0
    for index, (run, message) in enumerate(zip(runs, messages, strict=True)):
        if not isinstance(run, NewRun):
            kind = type(run).__name__
            raise InvalidArgumentError(f"children[{index}]: must be a NewRun, not {kind}")
        try:
            if any(each not in positions for each in run.options.get("after") or ()):
                raise InvalidArgumentError("after: may name only earlier items of the same list")
            size += fill(message, _linked(run, positions), "", traceparent)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"children[{index}].{error}") from None
        positions[run] = str(index)
    if size > MAX_REQUEST_BYTES:
        raise InvalidArgumentError(f"children: take {size:,} bytes, over the limit of 16 MiB")
    return messages


def to_requests(
    runs: Sequence[NewRun], traceparent: str, independent: bool
) -> list[service_pb2.EnqueueRequest]:
    """As few requests as the server's limits allow."""
    requests = [service_pb2.EnqueueRequest(independent=independent)]
    add = requests[0].runs.add
    count = used = 0
    ids: dict[NewRun, str] | None = {} if any("after" in run.options for run in runs) else None
    for index, (run, run_id) in enumerate(zip(runs, ascending_ids(), strict=False)):
        message = add()
        try:
            size = fill(message, _linked(run, ids) if ids else run, run_id, traceparent)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"runs[{index}].{error}") from None
        if ids is not None:
            ids[run] = message.id
        count += 1
        used += size
        if count > MAX_BATCH_ITEMS or used > MAX_REQUEST_BYTES:
            requests.append(service_pb2.EnqueueRequest(runs=[message], independent=independent))
            del requests[-2].runs[-1]
            add = requests[-1].runs.add
            count, used = 1, size
    return requests if count else []
