package dueline

import (
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

const traceparentKey = "traceparent"

var consumerSpan = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer)}

// traceparentOf is the W3C trace context of the caller's span; empty if there is none.
func traceparentOf(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentKey]
}

// withTraceparent puts the caller's trace in a request that makes runs. It changes only a copy.
func withTraceparent(ctx context.Context, request any) any {
	traceparent := traceparentOf(ctx)
	if traceparent == "" {
		return request
	}
	switch given := request.(type) {
	case *pb.RunNowRequest:
		return withDefaults(&pb.RunNowRequest{Traceparent: traceparent}, given)
	case *pb.InvokeCapabilityRequest:
		return withDefaults(&pb.InvokeCapabilityRequest{Traceparent: traceparent}, given)
	case *pb.EnqueueRequest:
		if slices.ContainsFunc(given.GetRuns(), func(run *pb.NewRun) bool { return run.GetTraceparent() == "" }) {
			traced := &pb.EnqueueRequest{Independent: given.GetIndependent()}
			for _, run := range given.GetRuns() {
				traced.Runs = append(traced.Runs, withDefaults(&pb.NewRun{Traceparent: traceparent}, run))
			}
			return traced
		}
	}
	return request
}

func withDefaults[M proto.Message](defaults, given M) M {
	proto.Merge(defaults, given)
	return defaults
}

// startSpan starts the span of one try, below the enqueue or the tick that made the run.
func startSpan(ctx context.Context, tracer trace.Tracer, run *pb.JobPayload) (context.Context, trace.Span) {
	if run.GetTraceparent() != "" {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparentKey: run.GetTraceparent()})
	}
	ctx, span := tracer.Start(ctx, "process "+run.GetJobType(), consumerSpan...)
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("messaging.system", "dueline"),
			attribute.String("messaging.operation.name", "process"),
			attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", run.GetQueue()),
			attribute.String("messaging.message.id", run.GetId()),
			attribute.String("dueline.job_type", run.GetJobType()),
			attribute.Int("dueline.attempts", int(run.GetAttempts())),
		)
	}
	return ctx, span
}

func endSpan(span trace.Span, failure error) {
	if failure != nil {
		span.RecordError(failure)
		span.SetAttributes(attribute.String("error.type", fmt.Sprintf("%T", failure)))
		span.SetStatus(codes.Error, failure.Error())
	}
	span.End()
}
