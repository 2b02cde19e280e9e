package dueline_test

import (
	"context"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

func TestHandlersRunInTheirCallersTrace(t *testing.T) {
	ctx, client := startServer(t)
	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	worker := newWorker(client, dueline.WorkerConfig{TracerProvider: provider})
	dueline.Handle(worker, "traced", func(ctx context.Context, _ *dueline.Run, _ struct{}) (string, error) {
		return trace.SpanContextFromContext(ctx).TraceID().String(), nil
	})
	stop := work(ctx, t, worker)

	calling, caller := provider.Tracer("test").Start(ctx, "caller")
	must(client.API().UpsertJob(ctx, &pb.UpsertJobRequest{Job: &pb.Job{JobName: "job", ScriptName: "traced"}}))(t)
	for _, runID := range []string{
		must(client.Enqueue(calling, dueline.NewRun{JobType: "traced"}))(t).ID,
		must(client.API().RunNow(calling, &pb.RunNowRequest{JobName: "job"}))(t).GetStatus().GetId(),
	} {
		if got := must(dueline.Result[string](ctx, client, runID))(t); got != caller.SpanContext().TraceID().String() {
			t.Errorf("the handler ran in trace %s", got)
		}
	}
	stop()

	spans := exporter.GetSpans()
	if len(spans) != 2 {
		t.Fatalf("got %d spans, want 2", len(spans))
	}
	for _, span := range spans {
		if span.SpanKind != trace.SpanKindConsumer || span.Parent.SpanID() != caller.SpanContext().SpanID() {
			t.Errorf("span %q is a %v below %v", span.Name, span.SpanKind, span.Parent.SpanID())
		}
	}
}
