"""Pauses of a type, a tenant or a key. A pause is a limit that grants nothing until it ends."""

from collections.abc import Iterator
from typing import NamedTuple

from dueline.v1.service_pb2 import PauseRequest, ResumeRequest
from dueline_server.domain import keys, limits
from dueline_server.domain.access import Principal, tenant_of
from dueline_server.domain.errors import Invalid, PermissionDenied
from dueline_server.domain.runs import Run
from dueline_server.domain.scoped_keys import KEY_SEPARATOR, callers_key, scoped_key
from dueline_server.domain.spec import Spec
from dueline_server.domain.times import (
    MILLISECOND,
    NEVER,
    given_instant,
    instant_in_words,
)
from dueline_server.domain.tries import Report

# No key or job has a name that starts with two separators.
TYPE_PREFIX = f"{KEY_SEPARATOR * 2}type{KEY_SEPARATOR}"
TENANT_PREFIX = f"{KEY_SEPARATOR * 2}tenant{KEY_SEPARATOR}"


class Target(NamedTuple):
    """What a pause covers: a type, a tenant, or a key with its tenant."""

    job_type: str = ""
    tenant_id: int | None = None
    key: str = ""

    @property
    def name(self) -> str:
        if scoped := scoped_key(self.key, self.tenant_id):
            return keys.pause_name(scoped)
        return TYPE_PREFIX + self.job_type if self.job_type else f"{TENANT_PREFIX}{self.tenant_id}"

    @property
    def key_limits(self) -> list[str]:
        """The names of the limits that it stops."""
        scoped = scoped_key(self.key, self.tenant_id)
        return [scoped, *keys.rate_names(scoped)] if scoped else []

    def in_words(self) -> str:
        if self.job_type:
            return f"type `{self.job_type}`"
        if not self.key:
            return f"tenant {self.tenant_id}"
        of_tenant = "" if self.tenant_id is None else f" of tenant {self.tenant_id}"
        return f"key `{self.key}`{of_tenant}"


class Pause(NamedTuple):
    name: str
    job_type: str
    tenant_id: int | None
    key: str
    # NEVER if only a resume ends it.
    until_at: int
    reason: str
    paused_at: int
    paused_by: str

    @classmethod
    def of(cls, target: Target, until_at: int, reason: str, now: int, by: str) -> "Pause":
        return cls(target.name, *target, until_at, reason, now, by)

    @property
    def target(self) -> Target:
        return Target(self.job_type, self.tenant_id, self.key)


def names_over(run: keys.Claimant, job_type: str) -> Iterator[str]:
    """The name of each pause that would cover the run."""
    yield TYPE_PREFIX + job_type
    if run.tenant_id is not None:
        yield f"{TENANT_PREFIX}{run.tenant_id}"
    if run.slot_key is not None:
        claims = keys.key_claims(run.concurrency_key, run.tenant_id, Spec.decode(run.spec))
        yield from (claim.limit.pause or "" for claim in claims)


def checked_target(request: PauseRequest | ResumeRequest, principal: Principal) -> Target:
    job_type = limits.check_name("job_type", request.job_type)
    key = limits.check_name("key", request.key)
    tenant_id = tenant_of(request)
    if job_type and (key or tenant_id is not None):
        raise Invalid("job_type", "cannot be given together with tenant_id or key")
    if not (job_type or key or tenant_id is not None):
        raise Invalid("job_type", "is required, or else tenant_id or key")
    if principal.queues is not None:
        raise PermissionDenied(f"{principal.label} is confined to queues, and a pause spans them")
    if not key:
        # Otherwise a tenant could lift the pause that was put on it.
        principal.check_all_tenants("pause or resume a type or a tenant")
    return Target(job_type, principal.tenant_for(tenant_id), key)


def checked_end(request: PauseRequest, now: int) -> int:
    if request.HasField("for_ms"):
        if request.HasField("until_at"):
            raise Invalid("for_ms", "cannot be given together with until_at")
        span_ms = limits.check_range("for_ms", request.for_ms, 1, limits.MAX_DELAY_MS)
        return now + span_ms * MILLISECOND
    if (until_at := given_instant(request, "until_at")) is None:
        return NEVER
    if until_at <= now:
        raise Invalid("until_at", f"{instant_in_words(until_at)} has passed")
    return until_at


def asked_for(run: Run, report: Report, now: int) -> list[Pause]:
    """The pauses that a result with `pause_key` asks for. Takes the run as its try left it."""
    until_at = now + max(report.delay_ms or 0, report.min_delay_ms) * MILLISECOND
    if until_at == now and report.delay_ms is None and run.is_pending:
        until_at = run.run_at
    if run.concurrency_key is None:
        names = [rate.key for rate in Spec.decode(run.spec).rates if not rate.shared]
    else:
        # The key of a job's alerts is the server's own, and no caller could resume it.
        key = callers_key(run.concurrency_key)
        names = [key] if scoped_key(key, run.tenant_id) == run.concurrency_key else []
    targets = (Target("", run.tenant_id, name) for name in names if until_at > now)
    return [Pause.of(target, until_at, "", now, f"run:{run.id}") for target in targets]
