"""Retry, misfire and alert policies, and their JSON forms."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from dueline._fields import build
from dueline._json import as_whole
from dueline.v1 import job_pb2


@dataclass(frozen=True)
class RetryPolicy:
    """How failed and lost tries are repeated.

    The delay is `base_delay_ms * backoff_multiplier ** attempts`, stretched at random by up to
    `backoff_randomization` of itself and capped by `max_delay_ms` (0: no cap). Without
    `max_retries`, a run gets its task's; failing that, an enqueued run gets 3 and a job's run none.
    """

    max_retries: int | None = None
    base_delay_ms: int = 20_000
    backoff_multiplier: float = 2.0
    backoff_randomization: float = 0.2
    max_delay_ms: int = 0
    max_redeliveries: int = 3

    def to_proto(self) -> job_pb2.RetryPolicy:
        return build(job_pb2.RetryPolicy, **vars(self))


@dataclass(frozen=True)
class MisfirePolicy:
    """What becomes of ticks that are over 15 s late.

    With no window, any of them may still fire; with one, only those inside it, unless
    `run_immediately` is False. Of those that may, the newest `max_catch_up` do.
    """

    run_immediately: bool | None = None
    max_misfire_window_secs: int = 0
    max_catch_up: int = 1

    def to_proto(self) -> job_pb2.MisfirePolicy:
        return build(job_pb2.MisfirePolicy, **vars(self))


@dataclass(frozen=True)
class AlertPolicy:
    """Makes each change of a job's health add a run of type "alert" to `queue`.

    The job is failing after `after_failures` failed runs in a row, and overdue after
    `no_success_for_ms` without a success (0: never). With `on_output`, each run that logged
    anything raises an alert too, with the text.
    """

    after_failures: int = 1
    no_success_for_ms: int = 0
    queue: str = "alerts"
    on_output: bool = False

    def to_proto(self) -> job_pb2.AlertPolicy:
        return build(job_pb2.AlertPolicy, **vars(self))


Policy = TypeVar("Policy", RetryPolicy, MisfirePolicy)

_KINDS: dict[Any, tuple[tuple[type, ...], str]] = {
    bool | None: ((bool,), "true or false"),
    float: ((int, float), "a number"),
}
_WHOLE_NUMBER = ((int,), "a whole number")


def read_policy(policy_type: type[Policy], found: Any) -> tuple[Policy, list[str]]:
    """The policy in a JSON object whose keys are its field names, and each value's fault."""
    if not isinstance(found, Mapping):
        return policy_type(), ["must be an object"]
    values: dict[str, Any] = {}
    faults = []
    for field in dataclasses.fields(policy_type):
        value = found.get(field.name) if field.type is float else as_whole(found.get(field.name))
        if value is None:
            continue
        types, wording = _KINDS.get(field.type, _WHOLE_NUMBER)
        if not _is_one_of(value, types):
            faults.append(f"{field.name} must be {wording}, not {value!r}")
        elif value < 0 and field.type is not float:
            faults.append(f"{field.name} must not be negative")
        else:
            values[field.name] = value
    return policy_type(**values), faults


def _is_one_of(value: Any, types: tuple[type, ...]) -> bool:
    # To isinstance, True is an int.
    return bool in types if isinstance(value, bool) else isinstance(value, types)


def set_fields(message: Any) -> dict[str, Any]:
    """The fields that a flat message has set."""
    return {field.name: value for field, value in message.ListFields()}
