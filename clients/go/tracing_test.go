package dueline_test

import (
	"context"
	"io/fs"
	"testing"

	"go.opentelemetry.io/otel/attribute"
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

func TestAFailedTrysSpanNamesItsOperationAndError(t *testing.T) {
	ctx, client := startServer(t)
	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	worker := newWorker(client, dueline.WorkerConfig{TracerProvider: provider})
	dueline.Handle(worker, "failing", func(context.Context, *dueline.Run, struct{}) (string, error) {
		return "", &fs.PathError{Op: "open", Path: "report", Err: fs.ErrNotExist}
	})
	stop := work(ctx, t, worker)
	run := must(client.Enqueue(ctx, dueline.NewRun{JobType: "failing", RetryPolicy: &pb.RetryPolicy{MaxRetries: new(int32(0))}}))(t)
	if _, err := dueline.Result[string](ctx, client, run.ID); err == nil {
		t.Fatal("the run succeeded")
	}
	stop()

	attributes := attribute.NewSet(exporter.GetSpans()[0].Attributes...)
	for key, want := range map[attribute.Key]string{"messaging.operation.name": "process", "error.type": "*fs.PathError"} {
		if got, _ := attributes.Value(key); got.AsString() != want {
			t.Errorf("%s is %q, want %q", key, got.AsString(), want)
		}
	}
}
