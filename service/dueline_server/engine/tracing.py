"""The server's spans, which join a caller's enqueue or a tick to the handler's span.

Until `enable` is called nothing is recorded, and callers' trace contexts pass through untouched.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from dueline.v1.payload_pb2 import NewRun
from dueline_server.domain.errors import Invalid
from dueline_server.domain.limits import MAX_NAME_CHARS, check_traceparent

_W3C = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None


def enable(tracer: trace.Tracer | None) -> None:
    global _tracer
    _tracer = tracer


def _start(
    tracer: trace.Tracer, name: str, parent: str, attributes: Mapping[str, str]
) -> tuple[trace.Span, str]:
    context = _W3C.extract({"traceparent": parent})
    # An enqueue's names have not been checked yet, so they may be of any length.
    given = {key: text[:MAX_NAME_CHARS] for key, text in attributes.items() if text}
    span = tracer.start_span(name, context, trace.SpanKind.PRODUCER, given)
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return span, carrier.get("traceparent", parent)


def mark(name: str, job_type: str, parent: str = "", job_name: str = "") -> str:
    """Records that a run was made, and returns the traceparent that it should carry."""
    if _tracer is None:
        return parent
    attributes = {"dueline.job_type": job_type, "dueline.job_name": job_name}
    span, traceparent = _start(_tracer, name, parent, attributes)
    span.end()
    return traceparent


@contextmanager
def storing(items: Sequence[NewRun]) -> Iterator[None]:
    """Opens a span for each trace among the items, and makes the items its children."""
    spans: dict[str, tuple[trace.Span, str]] = {}
    try:
        if _tracer is not None:
            for item in items:
                if item.traceparent not in spans:
                    try:
                        check_traceparent(item.traceparent)
                    except Invalid:
                        continue  # Left as it is, to be refused just as without tracing.
                    attributes = {"dueline.job_type": item.job_type, "dueline.queue": item.queue}
                    spans[item.traceparent] = _start(
                        _tracer, "dueline.store", item.traceparent, attributes
                    )
                item.traceparent = spans[item.traceparent][1]
        yield
    except Exception as error:
        for span, _ in spans.values():
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        for span, _ in spans.values():
            span.end()
