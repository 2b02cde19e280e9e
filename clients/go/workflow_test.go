package dueline_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

// The conformance suite has what all SDKs share. These are the mistakes that only Go allows.
var goMistakes = map[string]func(context.Context, *dueline.Run) error{
	"which later tries skip": func(outer context.Context, run *dueline.Run) error {
		return stepOf(outer, run, func() error { return run.Wait(outer, "nap", time.Hour) })
	},
	"StepKey needs the context": func(outer context.Context, run *dueline.Run) error {
		return stepOf(outer, run, func() error { dueline.StepKey(outer); return nil })
	},
	"without returning": func(ctx context.Context, run *dueline.Run) error {
		began := make(chan struct{})
		go func() { _ = stepOf(ctx, run, func() error { close(began); runtime.Goexit(); return nil }) }()
		<-began
		return nil
	},
	"cannot be decoded": func(ctx context.Context, run *dueline.Run) error {
		_, err := dueline.Step(ctx, run, "step", func(context.Context) (fmt.Stringer, error) { return time.Second, nil })
		return err
	},
	`signal "word" does not fit int`: func(ctx context.Context, run *dueline.Run) error {
		_, _ = dueline.WaitForSignal[int](ctx, run, "word", time.Hour)
		return nil
	},
}

func stepOf(ctx context.Context, run *dueline.Run, function func() error) error {
	_, err := dueline.Step(ctx, run, "step", func(context.Context) (any, error) { return nil, function() })
	return err
}

func TestWorkflows(t *testing.T) {
	ctx, client := startServer(t)
	worker := newWorker(client, dueline.WorkerConfig{DeployWindow: -1})
	dueline.Handle(worker, "expense", expense)
	worker.HandleRaw("mistake", func(ctx context.Context, run *dueline.Run) (string, error) {
		return "", goMistakes[string(run.Data())](ctx, run)
	})
	// Twenty values of 250 KB take more than one page.
	large := strings.Repeat("x", 250_000)
	dueline.Handle(worker, "large", func(context.Context, *dueline.Run, any) (string, error) { return large, nil })
	dueline.Handle(worker, "paged", func(ctx context.Context, run *dueline.Run, _ any) (int, error) {
		ran, children := 0, make([]dueline.NewRun, 20)
		for i := range children {
			children[i].JobType = "large"
			_, _ = dueline.Step(ctx, run, "fill", func(context.Context) (string, error) { ran++; return large, nil }, dueline.Item(i))
		}
		results, err := dueline.WaitForChildren[string](ctx, run, "all", children)
		return len(results) - ran, err
	})
	defer work(ctx, t, worker)()

	t.Run("the README's example pays once it is approved", func(t *testing.T) {
		runID := must(client.Enqueue(ctx, dueline.NewRun{JobType: "expense", Data: 120}))(t).ID
		if err := client.Signal(ctx, runID, "decision", true); err != nil {
			t.Fatal(err)
		}
		if got := must(dueline.Result[string](ctx, client, runID))(t); !strings.HasPrefix(got, "paid 120 as "+runID[:13]) {
			t.Errorf("got %q", got)
		}
		if err := client.Signal(ctx, runID, "decision", true); status.Code(err) != codes.FailedPrecondition {
			t.Errorf("a finished run answered a signal with %v", err)
		}
	})

	t.Run("a mistake fails its run, readably", func(t *testing.T) {
		noRetries := &pb.RetryPolicy{MaxRetries: new(int32(0))}
		for name := range goMistakes {
			runID := must(client.Enqueue(ctx, dueline.NewRun{JobType: "mistake", Data: name, RetryPolicy: noRetries}))(t).ID
			if strings.HasPrefix(name, "signal") {
				must(client.SignalOnce(ctx, runID, "word", "once", "text"))(t)
			}
			if _, err := dueline.Result[any](ctx, client, runID); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})

	t.Run("steps and results are read from every page", func(t *testing.T) {
		runID := must(client.Enqueue(ctx, dueline.NewRun{JobType: "paged"}))(t).ID
		if got := must(dueline.Result[int](ctx, client, runID))(t); got != 20 {
			t.Errorf("the results less the steps that ran again are %d, want 20", got)
		}
	})

	t.Run("a duplicate in an earlier batch stands for the existing run", func(t *testing.T) {
		keyed := dueline.NewRun{JobType: "unhandled", UniqueKey: "first"}
		existing := must(client.Enqueue(ctx, keyed))(t).ID
		runs := []dueline.NewRun{keyed}
		for range 17 {
			runs = append(runs, dueline.NewRun{JobType: "unhandled", Data: make([]byte, 1<<20), AfterItems: []int{0}})
		}
		last := must(client.EnqueueMany(ctx, runs))(t)[17].ID
		page := must(client.API().ListDependencies(ctx, &pb.ListDependenciesRequest{RunId: last}))(t)
		if got := page.GetDependencies()[0].GetRunId(); got != existing {
			t.Errorf("it waits for %s, want %s", got, existing)
		}
	})

	t.Run("an item can name only earlier items", func(t *testing.T) {
		run := dueline.NewRun{JobType: "unhandled", AfterItems: []int{0}}
		_, alone := client.Enqueue(ctx, run)
		_, itself := client.EnqueueMany(ctx, []dueline.NewRun{run})
		for _, err := range []error{alone, itself} {
			if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "after_items") {
				t.Errorf("got %v", err)
			}
		}
	})
}
