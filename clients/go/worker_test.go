package dueline_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

func TestWorker(t *testing.T) {
	ctx, client := startServer(t)
	worker := newWorker(client, dueline.WorkerConfig{Capacity: 100})
	faults := map[string]func() (any, error){
		"panic: boom":       func() (any, error) { panic("boom") },
		"without returning": func() (any, error) { runtime.Goexit(); return nil, nil },
		"cannot be encoded": func() (any, error) { return make(chan int), nil },
		"256 KiB":           func() (any, error) { return strings.Repeat("x", 300_000), nil },
		"not UTF-8":         func() (any, error) { return nil, errors.New("not UTF-8: \xff\x00") },
		"[...]":             func() (any, error) { return nil, errors.New(strings.Repeat("é", 50_000)) },
	}
	dueline.Handle(worker, "fault", func(_ context.Context, _ *dueline.Run, args struct{ Name string }) (any, error) {
		return faults[args.Name]()
	})
	dueline.Handle(worker, "double", func(_ context.Context, _ *dueline.Run, n int64) (int64, error) {
		return 2 * n, nil
	})
	defer work(ctx, t, worker)()

	t.Run("a faulty handler fails only its run, readably", func(t *testing.T) {
		noRetries := &pb.RetryPolicy{MaxRetries: new(int32(0))}
		for name := range faults {
			run := dueline.NewRun{JobType: "fault", Data: map[string]string{"Name": name}, RetryPolicy: noRetries}
			_, err := dueline.Result[any](ctx, client, must(client.Enqueue(ctx, run))(t).ID)
			if _, failed := errors.AsType[*dueline.RunError](err); !failed || !strings.Contains(err.Error(), name) {
				t.Errorf("%s: got %.200v", name, err)
			}
		}
	})

	t.Run("each of many runs gets its own result", func(t *testing.T) {
		const base = int64(1) << 60
		runs := make([]dueline.NewRun, 300)
		for i := range runs {
			runs[i] = dueline.NewRun{JobType: "double", Data: base + int64(i)}
		}
		for i, run := range must(client.EnqueueMany(ctx, runs))(t) {
			if got := must(dueline.Result[int64](ctx, client, run.ID))(t); got != 2*(base+int64(i)) {
				t.Errorf("run %d gave %d", i, got)
			}
		}
	})
}
