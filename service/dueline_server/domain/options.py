"""The options of a run: their checks, and what they make of a new run.

Options are matched by name. One that both NewRun and Job have is checked, kept in a job's
definition and passed on to the job's runs. One that `Spec` also has is stored with the run.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf.message import Message

from dueline.v1.job_pb2 import Job, ParentLimits
from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain import keys, limits, tags
from dueline_server.domain.errors import Fault, Faults, Invalid
from dueline_server.domain.limits import MAX_DELAY_MS, ONE_DAY_MS
from dueline_server.domain.runs import InsertParams, Lane
from dueline_server.domain.scoped_keys import scoped_key
from dueline_server.domain.spec import Rate, Spec
from dueline_server.domain.task_policies import unset_fields

_MAX_INT32, _MAX_INT64 = 2**31 - 1, 2**63 - 1

# The least and the most of each whole number. `dueline.enqueue` is given this table and `NAMES`.
RANGES = {
    "priority": (-_MAX_INT32 - 1, _MAX_INT32),
    "weight": (1, limits.MAX_WEIGHT),
    "tenant_id": (-_MAX_INT64 - 1, _MAX_INT64),
    "delay_ms": (0, MAX_DELAY_MS),
    "start_within_ms": (0, MAX_DELAY_MS),
    "timeout_ms": (0, ONE_DAY_MS),
    "concurrency_limit": (1, _MAX_INT32),
    "debounce.wait_ms": (0, MAX_DELAY_MS),
    "debounce.max_wait_ms": (0, MAX_DELAY_MS),
    "parent_limits.max_children": (0, _MAX_INT32),
    "parent_limits.max_depth": (0, _MAX_INT32),
    "retry_policy.max_retries": (0, 100),
    "retry_policy.base_delay_ms": (0, ONE_DAY_MS),
    "retry_policy.max_delay_ms": (0, ONE_DAY_MS),
    "retry_policy.max_redeliveries": (0, _MAX_INT32),
}
NAMES = ("region", "unique_key", "concurrency_key", "debounce.key")


def _check_factor(field: str, value: float, least: float) -> None:
    if not math.isfinite(value):
        raise Invalid(field, f"is {value}; it must be finite")
    if value < least:
        raise Invalid(field, f"is {value:,}; it must be at least {least}")


# Each takes the option's name and its value, and raises Invalid.
_CHECKS: dict[str, Callable[[str, Any], object]] = {
    **{name: partial(limits.check_range, least=a, most=b) for name, (a, b) in RANGES.items()},
    **dict.fromkeys(NAMES, limits.check_name),
    "actor_json": partial(limits.check_json, most_bytes=limits.MAX_ACTOR_BYTES),
    "placement.labels": limits.check_labels,
    "rate_limits": lambda _, rates: keys.checked_rates(rates),
    "retry_policy.backoff_multiplier": partial(_check_factor, least=1.0),
    "retry_policy.backoff_randomization": partial(_check_factor, least=0.0),
    "tags": lambda _, given: tags.checked_tags(given),
    "traceparent": lambda _, text: limits.check_traceparent(text),
}
# The options that hold other options.
_GROUPS = {name.partition(".")[0] for name in _CHECKS if "." in name}

_OF_A_RUN = set(NewRun.DESCRIPTOR.fields_by_name)
_SHARED = _OF_A_RUN.intersection(Job.DESCRIPTOR.fields_by_name)
# A run's tags are added to those that it inherits. The others replace what it has.
_COPIED_TO_SPEC = _OF_A_RUN.intersection(Spec._fields) - {"tags"}


def check(given: Message) -> None:
    """Takes any message that names its options as NewRun does. Raises Invalid with every fault."""
    faults = Faults()
    _check_fields(given, "", faults)
    if isinstance(given, NewRun | Job) and given.no_timeout and given.timeout_ms:
        faults.append(Fault("no_timeout", "cannot be given together with timeout_ms"))
    faults.raise_any()


def _check_fields(given: Message, prefix: str, faults: Faults) -> None:
    for field, value in given.ListFields():
        if (name := prefix + field.name) in _CHECKS:
            faults.check(_CHECKS[name], name, value)
        elif name in _GROUPS:
            _check_fields(value, f"{name}.", faults)


def of_definition(job: Job) -> dict[str, Any]:
    """A job's checked options as fields of Job, which are equal for jobs that mean the same.

    The retry policy and the timeout get no defaults, since the job's task may declare them.
    """
    defaults = Spec()
    family = ParentLimits(max_children=defaults.max_children, max_depth=defaults.max_depth)
    family.MergeFrom(job.parent_limits)
    return {field.name: value for field, value in job.ListFields() if field.name in _SHARED} | {
        "actor_json": job.actor_json or defaults.actor_json,
        "parent_limits": family,
        "placement": job.placement if job.placement.labels else None,
        "rate_limits": keys.rate_messages(_rates(job)),
        "retry_policy": job.retry_policy if job.retry_policy.ListFields() else None,
        "weight": job.weight or 1,
    }


def _rates(given: NewRun | Job) -> tuple[Rate, ...]:
    return tuple(Rate(r.key, r.limit, r.per_ms, r.cost or 1, r.shared) for r in given.rate_limits)


def lane_of(
    given: NewRun | Job, queue: str, job_type: str, tenant_id: int | None, sig_hash: str = ""
) -> Lane:
    labels = tuple(sorted(given.placement.labels.items())) if given.HasField("placement") else ()
    weight, tenanted = given.weight or 1, tenant_id is not None
    return Lane(queue, job_type, given.region, labels, sig_hash, weight, tenanted)


def insert_params(
    given: NewRun | Job, lane: Lane, tenant_id: int | None, spec: Spec
) -> InsertParams:
    """Takes checked options. `spec` has the settings that they leave out."""
    spec = spec._replace(
        retries=spec.retries.replaced_by(given.retry_policy),
        unset=unset_fields(given),
        rates=_rates(given),
        tags=tags.merged(spec.tags, given.tags),
        **{name: value for name in _COPIED_TO_SPEC if (value := getattr(given, name, None))},
        **{field.name: value for field, value in given.parent_limits.ListFields()},
    )
    key = scoped_key(given.concurrency_key, tenant_id)
    defined = keys.limits_defined_by(key, tenant_id, spec)
    return InsertParams(
        lane=lane,
        spec=spec.encode(),
        priority=given.priority,
        timeout_ms=given.timeout_ms,
        tenant_id=tenant_id,
        slot_key=defined[0].name if defined else None,
        concurrency_key=key,
        limits=defined,
        root_id=spec.root_run_id or None,
        start_within_ms=spec.start_within_ms,
        tags=spec.tags,
    )
