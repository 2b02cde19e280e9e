"""A metric's values at one moment, in a form that belongs to neither Prometheus nor OTLP."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dueline_server.domain.times import SECOND

# From a pickup on an idle server to the longest timeout.
BOUNDS_S = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 86400.0)
_BOUNDS_US = [round(bound * SECOND) for bound in BOUNDS_S]

# The label of whatever is past a limit on label values.
OTHER = "(other)"


@dataclass(slots=True)
class Histogram:
    """Takes many equal durations at once, which the libraries' histograms cannot."""

    # One for each bound, and one for all that is longer.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_S) + 1))
    total_us: int = 0

    def add(self, duration_us: int, times: int) -> None:
        # A clock that steps back can make a duration negative.
        if duration_us > 0:
            self.total_us += duration_us * times
        self.counts[bisect_left(_BOUNDS_US, duration_us)] += times

    def copy(self) -> "Histogram":
        return Histogram(self.counts.copy(), self.total_us)


class Numbers(NamedTuple):
    # In OpenTelemetry's style, with dots and no unit.
    name: str
    description: str
    labels: tuple[str, ...]
    values: Mapping[tuple[str, ...], float]
    unit: Literal["", "s"] = ""
    is_counter: bool = False


class Durations(NamedTuple):
    name: str
    description: str
    labels: tuple[str, ...]
    values: Mapping[tuple[str, ...], Histogram]


Reading = Numbers | Durations
