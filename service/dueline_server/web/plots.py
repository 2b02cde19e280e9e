"""Lays out the overview's plots. Positions are percentages from the top left."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from dueline_server.web.history import MINUTE, MINUTES, Minute, Sample

_HOUR = MINUTES * MINUTE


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


def _round_top(most: int) -> int:
    """The first round number that is high enough and has a whole half."""
    tops: Iterator[int] = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
    return next(top for top in tops if top >= most)


def throughput(minutes: Sequence[Minute]) -> BarPlot:
    top = _round_top(max(minute.succeeded + minute.failed for minute in minutes))
    earliest = minutes[0].start + MINUTE - _HOUR

    def height(runs: int) -> float:
        # One failure among thousands must still show.
        return max(100 * runs / top, 1.5) if runs else 0

    bars = [
        Bar(m, 100 * (m.start - earliest) / _HOUR, height(m.succeeded), height(m.failed))
        for m in minutes
        if m.succeeded or m.failed
    ]
    return BarPlot(top, bars, is_idle=not bars and len(minutes) == MINUTES)


def backlog(samples: Sequence[Sample], latest: Sample) -> LinePlot:
    earliest = latest.at - _HOUR
    shown = [*(sample for sample in samples if earliest <= sample.at < latest.at), latest]
    top = _round_top(max(sample.backlog for sample in shown))
    points = [(100 * (at - earliest) / _HOUR, 100 - 100 * runs / top) for at, runs in shown]
    return LinePlot(top, [(round(x, 2), round(y, 2)) for x, y in points])
