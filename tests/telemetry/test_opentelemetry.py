"""Traces and metrics reach a real OTLP receiver, as the OTEL_* variables ask."""

import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry.sdk import environment_variables

from dueline_server.settings import CannotStart
from dueline_server.telemetry import exporting
from dueline_server.telemetry.environment import exporters_for
from tests.support.calls import refused
from tests.support.web import Web
from tests.telemetry.collector import Collector, attributes_of

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
def collector(monkeypatch):
    # A loaded machine must not make the last export look like a dead collector.
    monkeypatch.setattr(exporting, "_FLUSH_TIMEOUT_S", 30)
    with closing(Collector()) as collector:
        yield collector


def test_one_trace_runs_from_the_enqueue_or_the_tick_into_the_handler(
    collector, sqlite_db, start_process
):
    otel = {ENDPOINT: collector.grpc_url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    server = start_process(sqlite_db, env=otel)
    subprocess.run(
        [sys.executable, Path(__file__).with_name("traced_program.py")],
        env=os.environ | otel | {"DUELINE_ADDRESS": server.address, "OTEL_SERVICE_NAME": "shop"},
        check=True,
        timeout=60,
    )
    assert server.stop() == 0

    assert collector.ancestry("decode") == [
        ("shop", "checkout"),
        ("dueline", "dueline.store"),
        ("shop", "process resize"),
        ("shop", "decode"),
    ]
    assert collector.ancestry("process report") == [
        ("dueline", "dueline.tick"),
        ("shop", "process report"),
    ]
    attributes = {span.name: attributes_of(span) for _, span in collector.spans}
    assert attributes["process resize"]["messaging.operation.name"] == "process"
    assert "error.type" not in attributes["process resize"]
    assert attributes["process parse"]["error.type"] == "json.decoder.JSONDecodeError"


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_what_is_left_is_exported_at_shutdown(
    collector, sqlite_db, start_server, clock, monkeypatch, protocol
):
    monkeypatch.setenv(ENDPOINT, collector.grpc_url if protocol == "grpc" else collector.http_url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "scheduler")
    server = start_server(sqlite_db, clock=clock)
    server.api.Enqueue(runs=[{"job_type": "resize"}] * 3)
    server.advance(2)
    server.api.report(server.api.reserve()[0])
    server.stop()

    assert collector.ancestry("dueline.store") == [("scheduler", "dueline.store")]
    tries = collector.metrics["dueline.tries"].sum
    assert tries.is_monotonic
    assert [
        (attributes_of(point), point.as_int) for point in tries.data_points if point.as_int
    ] == [({"queue": "default", "job_type": "resize", "outcome": "succeeded"}, 1)]
    [wait] = collector.metrics["dueline.try.wait"].histogram.data_points
    assert (wait.count, wait.sum) == (1, 2)
    assert wait.explicit_bounds[list(wait.bucket_counts).index(1)] == 2.5
    [age] = collector.metrics["dueline.queue.oldest_due_age"].gauge.data_points
    assert age.as_double == 2


def test_tracing_changes_no_answer(collector, client_db, start_server, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.grpc_url)
    server = start_server(client_db)
    with refused("INVALID_ARGUMENT", "traceparent"):
        server.api.enqueue(traceparent="é")
    server.api.enqueue(traceparent=PARENT[:-1] + "0")
    [run] = server.api.reserve()
    server.stop()
    # The caller chose not to sample it, and that choice reaches the handler.
    assert run.traceparent.startswith(PARENT[:36])
    assert run.traceparent.endswith("-00")
    assert (collector.spans, collector.metrics) == ([], {})


def test_a_disabled_sdk_sends_nothing_and_passes_contexts_through(
    collector, sqlite_db, start_server, monkeypatch
):
    monkeypatch.setenv(ENDPOINT, collector.grpc_url)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    server = start_server(sqlite_db, http="127.0.0.1:0")
    server.api.enqueue(traceparent=PARENT)
    assert server.api.reserve()[0].traceparent == PARENT
    assert Web(server.running.http_url).scrape()("dueline_try_wait_seconds_count") == 1
    server.stop()
    assert (collector.spans, collector.metrics) == ([], {})


def test_a_silent_collector_holds_up_neither_work_nor_exit(sqlite_db, start_process):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        otel = {
            ENDPOINT: f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
        }
        server = start_process(sqlite_db, env=otel)
        server.api.enqueue()
        assert server.api.report(server.api.reserve()[0]).accepted
        assert server.stop() == 0
    assert "the collector did not take the last traces in time" in server.log()


@pytest.mark.parametrize(
    ("variables", "expected", "warning"),
    [
        ({}, set(), ""),
        ({ENDPOINT: " "}, set(), ""),
        ({ENDPOINT: "x", "OTEL_TRACES_EXPORTER": "none"}, set(), ""),
        ({"OTEL_TRACES_EXPORTER": "OTLP, console"}, {"grpc", "console"}, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, set(), "'zipkin' is ignored"),
        ({ENDPOINT: "x", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, set(), "'http/json'"),
    ],
)
def test_the_variables_choose_the_exporters(variables, expected, warning, monkeypatch, caplog):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert exporters_for("TRACES") == expected
    assert warning in caplog.text
    assert bool(warning) == bool(caplog.text)


def test_a_value_that_the_sdk_refuses_is_one_line(collector, sqlite_db, start_server, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", collector.grpc_url)
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "-1")
    with pytest.raises(CannotStart, match=r"OTEL_\* variable cannot be used: interval"):
        start_server(sqlite_db)


@pytest.mark.parametrize("compression", ["none", " GZIP ", "deflate", "zstd", ""])
def test_any_compression_and_empty_variables_still_export(
    compression, collector, sqlite_db, start_server, monkeypatch, caplog
):
    monkeypatch.setenv(ENDPOINT, collector.grpc_url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    for name in dir(environment_variables):
        if name.startswith("OTEL_") and name not in os.environ:
            monkeypatch.setenv(name, "")
    server = start_server(sqlite_db)
    server.api.enqueue()
    server.stop()
    assert collector.spans and collector.metrics
    assert ("sent uncompressed" in caplog.text) == (compression == "zstd")
