"""Limits: what a due run must take before it is ready, and the keys that name them.

A run takes its job's slot, then its concurrency key, and last its rates. It holds them until its
try ends, with three exceptions: a job's suspended run keeps the job's slot, an ordered run keeps
its place at the front of the line, and a rate's units come back `per_ms` after the try started.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from dueline.v1.limit_pb2 import KeyRateLimit
from dueline_server.domain import limits
from dueline_server.domain.access import Principal
from dueline_server.domain.errors import Invalid, PermissionDenied, quoted
from dueline_server.domain.runs import Limit, LimitKind
from dueline_server.domain.scoped_keys import KEY_SEPARATOR, scoped_key
from dueline_server.domain.spec import Rate, Spec
from dueline_server.domain.times import SECOND

MAX_RATES = 4
_MAX_WINDOW_MS = 31 * limits.ONE_DAY_MS
# Sums of costs stay far inside 64 bits.
_MAX_UNITS = 10**15

# A ready run gives back its rates if no worker has taken it for this long and another run waits.
TAKEN_WITHIN_US = 2 * SECOND
# In place of a limit's name: the run gives back what it holds, and takes its limits afresh.
START_OVER = f"{KEY_SEPARATOR * 2}start over"


class Claim(NamedTuple):
    """What one run needs of one limit. `limit` is as the run's enqueuer defined it."""

    name: str
    is_rate: bool
    cost: int
    limit: Limit

    @classmethod
    def of(cls, limit: Limit, cost: int = 1) -> "Claim":
        return cls(limit.name, limit.kind == LimitKind.RATE, cost, limit)


class Claimant(Protocol):
    """The fields of a run that say which limits it needs."""

    @property
    def spec(self) -> bytes: ...
    @property
    def tenant_id(self) -> int | None: ...
    @property
    def job_name(self) -> str | None: ...
    @property
    def slot_key(self) -> str | None: ...
    @property
    def concurrency_key(self) -> str | None: ...
    @property
    def keeps_slot(self) -> int: ...
    @property
    def is_resuming(self) -> int: ...


def claims_of(run: Claimant) -> tuple[Claim, ...]:
    """What the run's next try needs, in the order in which it is taken."""
    if run.slot_key is None:
        return ()
    claims = key_claims(run.concurrency_key, run.tenant_id, Spec.decode(run.spec))
    if run.is_resuming:
        claims = tuple(claim._replace(cost=0) if claim.is_rate else claim for claim in claims)
    if run.job_name and not run.keeps_slot:
        claims = (Claim.of(job_slot(run.slot_key, 1)), *claims)
    return claims


def first_limit(run: Claimant) -> str | None:
    """The limit at which the run begins to wait for its next try."""
    if not (claims := claims_of(run)):
        return None
    # A run that pays nothing does not wait behind those that do, but a pause still stops it.
    return claims[0].name if claims[0].cost else START_OVER


def key_claims(concurrency_key: str | None, tenant_id: int | None, spec: Spec) -> tuple[Claim, ...]:
    """The claims that come of a caller's keys. Takes a concurrency key that is already scoped."""
    return _key_claims(concurrency_key, tenant_id, spec.concurrency_limit, spec.ordered, spec.rates)


@lru_cache(maxsize=16_384)
def _key_claims(
    key: str | None, tenant_id: int | None, capacity: int, ordered: bool, rates: tuple[Rate, ...]
) -> tuple[Claim, ...]:
    claims = [Claim.of(_rate_limit(rate, tenant_id), rate.cost) for rate in rates]
    claims.sort(key=lambda claim: slowness(claim.limit))
    if key is not None:
        kind = LimitKind.ORDERED if ordered else LimitKind.CONCURRENCY
        claims.insert(0, Claim.of(Limit(key, kind, capacity, 0, pause_name(key))))
    return tuple(claims)


def limits_defined_by(
    concurrency_key: str | None, tenant_id: int | None, spec: Spec
) -> tuple[Limit, ...]:
    if concurrency_key is None and not spec.rates:
        return ()
    return tuple(claim.limit for claim in key_claims(concurrency_key, tenant_id, spec))


def job_slot(name: str, concurrency: int) -> Limit:
    return Limit(name, LimitKind.CONCURRENCY, concurrency)


def _rate_limit(rate: Rate, tenant_id: int | None) -> Limit:
    scoped = scoped_key(rate.key, None if rate.shared else tenant_id) or ""
    name = _suffixed(scoped, "shared rate" if rate.shared else "rate")
    return Limit(name, LimitKind.RATE, rate.limit, rate.per_ms, pause_name(scoped))


def rate_names(scoped: str) -> list[str]:
    """The names that a rate of this scoped key can have."""
    return [_suffixed(scoped, "rate"), _suffixed(scoped, "shared rate")]


def is_rate(name: str) -> bool:
    return name.endswith(_RATE_SUFFIXES)


def is_shared(rate_name: str) -> bool:
    return rate_name.endswith(_suffixed("", "shared rate"))


def pause_name(scoped: str) -> str:
    return _suffixed(scoped, "pause")


def _suffixed(scoped: str, suffix: str) -> str:
    return f"{scoped}{KEY_SEPARATOR}{suffix}"


_RATE_SUFFIXES = tuple(rate_names(""))


def slowness(rate: Limit) -> tuple[float, str]:
    """Sorts rates from the fastest to the slowest."""
    return rate.per_ms / rate.capacity, rate.name


def checked_rates(given: Sequence[KeyRateLimit]) -> tuple[Rate, ...]:
    limits.check_count("rate_limits", given, MAX_RATES)
    rates: dict[tuple[str, bool], Rate] = {}
    for position, each in enumerate(given):
        field = f"rate_limits[{position}]"
        rate = Rate(
            limits.check_name(f"{field}.key", each.key, required=True),
            limits.check_range(f"{field}.limit", each.limit, 1, _MAX_UNITS),
            limits.check_range(f"{field}.per_ms", each.per_ms, 1, _MAX_WINDOW_MS),
            limits.check_range(f"{field}.cost", each.cost or 1, 1),
            each.shared,
        )
        if rate.cost > rate.limit:
            cause = f"is {rate.cost:,}, above the limit of {rate.limit:,}, so it could never start"
            raise Invalid(f"{field}.cost", cause)
        if rates.setdefault((rate.key, rate.shared), rate) is not rate:
            cause = f"{quoted(rate.key)} is given twice; give each rate a key of its own"
            raise Invalid(f"{field}.key", cause)
    return tuple(rates.values())


def check_may_share(rates: Sequence[KeyRateLimit], principal: Principal) -> None:
    if principal.tenant_id is not None and any(rate.shared for rate in rates):
        raise PermissionDenied(
            f"rate_limits: {principal.label} is confined to a tenant and may not name a shared key"
        )


def rate_messages(rates: Sequence[Rate]) -> list[KeyRateLimit]:
    return [KeyRateLimit(**rate._asdict()) for rate in rates]
