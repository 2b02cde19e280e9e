"""Carries a trace from an enqueue into its handler, if the program uses OpenTelemetry.

OpenTelemetry is never imported first from here: a program that has not imported it has no spans.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from dueline.v1 import payload_pb2


def current_traceparent() -> str:
    """The W3C trace context of the current span; empty if there is none."""
    # The module is listed before it has finished loading, perhaps on another thread.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None:
        return ""
    span = current_span().get_span_context()
    if not span.is_valid:
        return ""
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


def active_tracer() -> "Tracer | None":
    """A tracer, if the program has set a provider that records."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer("dueline")


@contextmanager
def handler_span(
    tracer: "Tracer", run: "payload_pb2.JobPayload", harmless: tuple[type[BaseException], ...]
) -> Iterator[None]:
    """The span of one try, below the enqueue or the tick that made the run."""
    from opentelemetry.trace import SpanKind, StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with tracer.start_as_current_span(
        f"process {run.job_type}",
        context=TraceContextTextMapPropagator().extract({"traceparent": run.traceparent}),
        kind=SpanKind.CONSUMER,
        attributes={
            "messaging.system": "dueline",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": run.queue,
            "messaging.message.id": run.id,
            "dueline.job_type": run.job_type,
            "dueline.attempts": run.attempts,
        },
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            if not isinstance(error, harmless):
                span.record_exception(error)
                span.set_attribute("error.type", _qualified_name(type(error)))
                span.set_status(StatusCode.ERROR, type(error).__name__)
            raise


def _qualified_name(kind: type) -> str:
    """Names a class as OpenTelemetry does in the `exception.type` of the span's event."""
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
