"""Sends traces and metrics through the OpenTelemetry SDK, which reads its own variables."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from importlib.metadata import entry_points
from threading import Thread
from typing import Any

import grpc
from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from dueline import __version__
from dueline_server.domain.times import SECOND
from dueline_server.engine import tracing
from dueline_server.settings import CannotStart
from dueline_server.telemetry.environment import Signal, compression_for, unset_empty_variables
from dueline_server.telemetry.metrics import Metrics
from dueline_server.telemetry.readings import BOUNDS_S, Durations, Reading

log = logging.getLogger(__name__)

# A collector that is down must not hold up a restart.
_FLUSH_TIMEOUT_S = 2.0

_ENTRY_POINTS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_GRPC_COMPRESSIONS = {
    "none": grpc.Compression.NoCompression,
    "gzip": grpc.Compression.Gzip,
    "deflate": grpc.Compression.Deflate,
}
_CUMULATIVE = export.AggregationTemporality.CUMULATIVE
_SCOPE = InstrumentationScope("dueline_server", __version__)


@asynccontextmanager
async def exporting(
    metrics: Metrics, of_traces: Collection[str], of_metrics: Collection[str]
) -> AsyncIterator[None]:
    """Takes the answers of `environment.exporters_for`. Leaving sends what is left."""
    unset_empty_variables()
    producer = _Producer(metrics, asyncio.get_running_loop())
    try:
        resource = _resource()
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in of_traces:
            tracers.add_span_processor(BatchSpanProcessor(_exporter("TRACES", name)))
        readers = [
            export.PeriodicExportingMetricReader(
                _exporter("METRICS", name), metric_producers=[producer]
            )
            for name in of_metrics
        ]
        meters = MeterProvider(readers, resource, shutdown_on_exit=False)
    except Exception as error:
        # The SDK has no one class for a setting that it refuses.
        raise CannotStart(f"an OTEL_* variable cannot be used: {error}") from None
    if of_traces:
        tracing.enable(tracers.get_tracer(_SCOPE.name, _SCOPE.version))
    try:
        yield
    finally:
        tracing.enable(None)
        await asyncio.gather(_flush("traces", tracers.shutdown), _flush("metrics", meters.shutdown))


def _resource() -> Resource:
    detected = Resource.create()
    is_unnamed = str(detected.attributes[SERVICE_NAME]).startswith("unknown_service")
    defaults = Resource({SERVICE_VERSION: __version__}).merge(detected)
    return defaults.merge(Resource({SERVICE_NAME: "dueline"})) if is_unnamed else defaults


def _exporter(signal: Signal, name: str) -> Any:
    group = entry_points(group=f"opentelemetry_{signal.lower()}_exporter")
    kind = group[_ENTRY_POINTS.get(name, name)].load()
    if name == "grpc":
        # Left to read the variable itself, this exporter refuses every value but "gzip".
        return kind(compression=_GRPC_COMPRESSIONS[compression_for(signal)])
    return kind()


async def _flush(what: str, shutdown: Callable[[], None]) -> None:
    # A daemon, since the process would wait at exit for a thread of the loop's own.
    thread = Thread(target=shutdown, daemon=True)
    thread.start()
    await asyncio.to_thread(thread.join, _FLUSH_TIMEOUT_S)
    if thread.is_alive():
        log.warning("the collector did not take the last %s in time", what)


class _Producer(export.MetricProducer):
    """Hands the SDK totals that are already added up. Called on the SDK's thread."""

    def __init__(self, metrics: Metrics, loop: asyncio.AbstractEventLoop) -> None:
        self._metrics = metrics
        self._loop = loop

    def produce(self, timeout_millis: float = 10_000) -> Iterable[export.ScopeMetrics]:
        asked = asyncio.run_coroutine_threadsafe(self._metrics.read(), self._loop)
        readings = asked.result(timeout_millis / 1000)
        span = self._metrics.started_at_ns, time.time_ns()
        metrics = [_metric(reading, span) for reading in readings if reading.values]
        return [export.ScopeMetrics(_SCOPE, metrics, schema_url="")]


def _metric(reading: Reading, span: tuple[int, int]) -> export.Metric:
    def attributes(key: tuple[str, ...]) -> dict[str, str]:
        return dict(zip(reading.labels, key, strict=True))

    if isinstance(reading, Durations):
        histograms = [
            export.HistogramDataPoint(
                attributes(key),
                *span,
                count=sum(histogram.counts),
                sum=histogram.total_us / SECOND,
                bucket_counts=histogram.counts,
                explicit_bounds=BOUNDS_S,
                min=None,
                max=None,
            )
            for key, histogram in reading.values.items()
        ]
        return export.Metric(
            reading.name, reading.description, "s", export.Histogram(histograms, _CUMULATIVE)
        )
    points = [
        export.NumberDataPoint(attributes(key), *span, value)
        for key, value in reading.values.items()
    ]
    data = export.Sum(points, _CUMULATIVE, True) if reading.is_counter else export.Gauge(points)
    return export.Metric(reading.name, reading.description, reading.unit, data)
