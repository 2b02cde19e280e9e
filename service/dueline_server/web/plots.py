"""Lays out the plots. Positions are percentages from the top left."""

from collections.abc import Iterator, Sequence
from itertools import count
from statistics import median_low
from typing import NamedTuple

from dueline.v1.status_pb2 import JobStatus
from dueline_server.domain.times import MILLISECOND
from dueline_server.store.summaries.backlog import Sample
from dueline_server.web.durations import took
from dueline_server.web.history import MINUTE, MINUTES, Minute

# How many of a job's runs the plot of durations has room for.
RUNS = 60

_HOUR = MINUTES * MINUTE
# One failure among thousands, or a quick run beside a slow one, must still show.
_LEAST_HEIGHT = 1.5


class Bar(NamedTuple):
    minute: Minute
    left: float
    succeeded_height: float
    failed_height: float


class BarPlot(NamedTuple):
    top: int
    bars: list[Bar]
    is_idle: bool


class LinePlot(NamedTuple):
    top: int
    points: list[tuple[float, float]]


class Duration(NamedTuple):
    run: JobStatus
    took_ms: int
    height: float


class DurationPlot(NamedTuple):
    top_ms: int
    median_ms: int
    # Oldest first.
    bars: list[Duration]


def _round_top(most: int) -> int:
    """The first round number that is high enough and has a whole half."""
    tops: Iterator[int] = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
    return next(top for top in tops if top >= most)


def throughput(minutes: Sequence[Minute]) -> BarPlot:
    top = _round_top(max(minute.succeeded + minute.failed for minute in minutes))
    earliest = minutes[0].start + MINUTE - _HOUR

    def height(runs: int) -> float:
        return max(100 * runs / top, _LEAST_HEIGHT) if runs else 0

    bars = [
        Bar(m, 100 * (m.start - earliest) / _HOUR, height(m.succeeded), height(m.failed))
        for m in minutes
        if m.succeeded or m.failed
    ]
    return BarPlot(top, bars, is_idle=not bars and len(minutes) == MINUTES)


def backlog(samples: Sequence[Sample], latest: Sample) -> LinePlot:
    earliest = latest.at - _HOUR
    shown = [*(sample for sample in samples if earliest <= sample.at < latest.at), latest]
    top = _round_top(max(sample.runs for sample in shown))
    points = [(100 * (at - earliest) / _HOUR, 100 - 100 * runs / top) for at, runs in shown]
    return LinePlot(top, [(round(x, 2), round(y, 2)) for x, y in points])


def durations(newest_first: Sequence[JobStatus]) -> DurationPlot | None:
    """How long each finished run took. None if there is no such run."""
    timed = [(run, span) for run in reversed(newest_first) if (span := took(run)) is not None]
    if not timed:
        return None
    runs, took_ms = [run for run, _ in timed], [span // MILLISECOND for _, span in timed]
    longest_ms = max(took_ms)
    # The axis is round in the unit that it is worded in.
    unit_ms = next((unit for unit in (3_600_000, 60_000, 1_000) if longest_ms > 2 * unit), 1)
    top_ms = unit_ms * _round_top(-(-longest_ms // unit_ms))
    bars = [
        Duration(run, ms, round(max(100 * ms / top_ms, _LEAST_HEIGHT), 2))
        for run, ms in zip(runs, took_ms, strict=True)
    ]
    return DurationPlot(top_ms, median_low(took_ms), bars)
