"""Retry policies: their defaults, their bounds and the backoff formula."""

import math
from typing import Any, NamedTuple, TypeVar

from dueline.v1.job_pb2 import RetryPolicy
from dueline_server.domain.errors import Fault
from dueline_server.domain.limits import ONE_DAY_MS

MAX_CONCURRENCY = 1_000
MAX_RETRIES = 100
ENQUEUE_DEFAULT_RETRIES = 3

_RANGES: dict[str, tuple[float, float | None]] = {
    "max_retries": (0, MAX_RETRIES),
    "base_delay_ms": (0, ONE_DAY_MS),
    "backoff_multiplier": (1.0, None),
    "backoff_randomization": (0.0, None),
    "max_delay_ms": (0, ONE_DAY_MS),
    "max_redeliveries": (0, None),
}

Number = TypeVar("Number", int, float)


class Retries(NamedTuple):
    """A RetryPolicy with every field decided."""

    max_retries: int = 0
    base_delay_ms: int = 20_000
    backoff_multiplier: float = 2.0
    backoff_randomization: float = 0.2
    max_delay_ms: int = 0
    max_redeliveries: int = 3

    def replaced_by(self, policy: RetryPolicy) -> "Retries":
        """These values, except for the fields that the policy sets."""
        return self._replace(**{field.name: value for field, value in policy.ListFields()})

    def backoff_ms(self, attempts: int, chance: float) -> float:
        """The delay after a failed try; `chance` is drawn from [0, 1)."""
        cap = min(self.max_delay_ms or ONE_DAY_MS, ONE_DAY_MS)
        try:
            delay = self.base_delay_ms * self.backoff_multiplier**attempts
        except OverflowError:
            return cap if self.base_delay_ms else 0
        return min(delay * (1 + chance * self.backoff_randomization), cap)


class Bounds:
    """Clamps values to their security bounds and notes each clamp.

    UpsertJob turns the notes into warnings; Enqueue refuses the request over them.
    """

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.warnings: list[str] = []

    def clamp(self, field: str, value: Number, least: Number, most: Number | None = None) -> Number:
        if not math.isfinite(value):
            cause, bound = "it must be finite", least
        elif value < least:
            cause, bound = f"it must be at least {least:,}", least
        elif most is not None and value > most:
            cause, bound = f"the limit is {most:,}", most
        else:
            return value
        self.faults.append(Fault(field, f"is {value:,}; {cause}"))
        self.warnings.append(f"{field}: {value:,} was clamped to {bound:,}; {cause}")
        return bound

    def concurrency(self, concurrency: int) -> int:
        return self.clamp("concurrency", concurrency or 1, 1, MAX_CONCURRENCY)

    def timeout_ms(self, timeout_ms: int) -> int:
        return self.clamp("timeout_ms", timeout_ms, 0, ONE_DAY_MS)

    def retry_fields(self, policy: RetryPolicy) -> dict[str, Any]:
        """The fields that the policy sets, by name."""
        return {
            field.name: self.clamp(f"retry_policy.{field.name}", value, *_RANGES[field.name])
            for field, value in policy.ListFields()
        }
