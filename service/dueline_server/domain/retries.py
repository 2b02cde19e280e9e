"""Retry policies: their defaults and the backoff formula."""

from typing import NamedTuple

from dueline.v1.job_pb2 import RetryPolicy
from dueline_server.domain.limits import ONE_DAY_MS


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
