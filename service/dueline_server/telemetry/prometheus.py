"""Readings in Prometheus's text format."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from dueline_server.domain.times import SECOND
from dueline_server.telemetry.readings import BOUNDS_S, Durations, Reading

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

_BUCKETS = [*map(str, BOUNDS_S), "+Inf"]


def exposition(readings: Sequence[Reading]) -> bytes:
    return generate_latest(_Readings(readings))


class _Readings(Collector):
    def __init__(self, readings: Sequence[Reading]) -> None:
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        return map(_family, self._readings)


def _family(reading: Reading) -> Metric:
    name, description, labels = reading.name.replace(".", "_"), reading.description, reading.labels
    if isinstance(reading, Durations):
        histograms = HistogramMetricFamily(name, description, labels=labels, unit="seconds")
        for key, histogram in reading.values.items():
            buckets = list(zip(_BUCKETS, accumulate(histogram.counts), strict=True))
            histograms.add_metric(key, buckets, histogram.total_us / SECOND)
        return histograms
    kind = CounterMetricFamily if reading.is_counter else GaugeMetricFamily
    numbers = kind(name, description, labels=labels, unit="seconds" if reading.unit else "")
    for key, value in reading.values.items():
        numbers.add_metric(key, value)
    return numbers
