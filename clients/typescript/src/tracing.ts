/** Carries a trace from an enqueue into its handler, if the program uses OpenTelemetry. */

import {
  type Context,
  context,
  isSpanContextValid,
  ProxyTracerProvider,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import { textOf } from "./errors.js";
import type { JobPayload } from "./gen/dueline/v1/payload_pb.js";

const TRACEPARENT = /^[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})/;

/** The W3C trace context of the active span; empty if there is none. */
export function currentTraceparent(): string {
  const span = trace.getActiveSpan()?.spanContext();
  if (!span || !isSpanContextValid(span)) return "";
  return `00-${span.traceId}-${span.spanId}-${span.traceFlags.toString(16).padStart(2, "0")}`;
}

/** A tracer, if the program has registered a provider. */
export function activeTracer(): Tracer | undefined {
  const provider = trace.getTracerProvider();
  return provider instanceof ProxyTracerProvider
    ? provider.getDelegateTracer("dueline")
    : provider.getTracer("dueline");
}

/** Does `work` in the span of one try, below the enqueue or the tick that made the run. */
export function inHandlerSpan(
  tracer: Tracer,
  run: JobPayload,
  isHarmless: (thrown: unknown) => boolean,
  work: () => unknown,
): Promise<unknown> {
  const attributes = {
    "messaging.system": "dueline",
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": run.queue,
    "messaging.message.id": run.id,
    "dueline.job_type": run.jobType,
    "dueline.attempts": run.attempts,
  };
  const parent = remoteParent(run.traceparent);
  const options = { kind: SpanKind.CONSUMER, attributes };
  const span = tracer.startSpan(`process ${run.jobType}`, options, parent);
  return context.with(trace.setSpan(parent, span), async () => {
    try {
      return await work();
    } catch (thrown) {
      if (!isHarmless(thrown)) {
        span.recordException(thrown instanceof Error ? thrown : textOf(thrown));
        // `_OTHER` is OpenTelemetry's word for an error that has no type.
        span.setAttribute(
          "error.type",
          thrown instanceof Error ? thrown.constructor.name : "_OTHER",
        );
        span.setStatus({ code: SpanStatusCode.ERROR, message: textOf(thrown) });
      }
      throw thrown;
    } finally {
      span.end();
    }
  });
}

/** The field is always W3C, whichever propagator the program has chosen for its own calls. */
function remoteParent(traceparent: string): Context {
  const [, traceId, spanId, flags] = TRACEPARENT.exec(traceparent) ?? [];
  if (!traceId || !spanId || !flags) return ROOT_CONTEXT;
  const traceFlags = Number.parseInt(flags, 16);
  return trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags, isRemote: true });
}
