"""Gives a run its task's retry policy and timeout, wherever the run names none of its own.

Only a worker knows what its tasks declare. So a run records which fields it left unset, and the
dispatcher fills those in each time that it leases the run.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from dueline.v1.job_pb2 import Job
from dueline.v1.payload_pb2 import NewRun
from dueline.v1.worker_pb2 import TaskDeclaration
from dueline_server.domain.retries import Retries
from dueline_server.domain.spec import Spec

# The bits of `Spec.unset`, which are stored.
_BITS = {name: 1 << position for position, name in enumerate(("timeout_ms", *Retries._fields))}

# The name and value of each field that a task declares.
TaskPolicy = tuple[tuple[str, Any], ...]


class RunPolicy(NamedTuple):
    """What to store on a run that takes some of its task's policy."""

    spec: bytes
    # None leaves the run's timeout as it is.
    timeout_ms: int | None


def unset_fields(given: NewRun | Job) -> int:
    named = {field.name for field, _ in given.retry_policy.ListFields()}
    if given.timeout_ms or given.no_timeout:
        named.add("timeout_ms")
    return sum(bit for name, bit in _BITS.items() if name not in named)


def policy_of(task: TaskDeclaration) -> TaskPolicy:
    named = [(field.name, value) for field, value in task.retry_policy.ListFields()]
    return (*named, ("timeout_ms", task.timeout_ms)) if task.timeout_ms else tuple(named)


@lru_cache(maxsize=256)
def run_policy(stored_spec: bytes, task: TaskPolicy) -> RunPolicy | None:
    """Returns None if the task's policy changes nothing about the run."""
    spec = Spec.decode(stored_spec)
    taken = {name: value for name, value in task if spec.unset & _BITS[name]}
    timeout_ms = taken.pop("timeout_ms", None)
    retries = spec.retries._replace(**taken)
    if timeout_ms is None and retries == spec.retries:
        return None
    return RunPolicy(spec._replace(retries=retries).encode(), timeout_ms)
