package dueline_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"dueline"
)

// A lineChannel passes on each line of a log, and drops those for which it has no room.
type lineChannel chan string

func (c lineChannel) Write(line []byte) (int, error) {
	select {
	case c <- string(line):
	default:
	}
	return len(line), nil
}

// The conformance suite has the rest of what a worker declares and holds.
func TestPolicies(t *testing.T) {
	ctx, client := startServer(t)
	dueline.SetBlockedParentWait(client, time.Millisecond)
	lines := make(lineChannel, 100)
	worker := dueline.NewWorker(client, dueline.WorkerConfig{Grace: -1, Logger: slog.New(slog.NewTextHandler(lines, nil))})
	dueline.Handle(worker, "limited", func(_ context.Context, run *dueline.Run, _ any) (int64, error) {
		return run.Payload().GetTimeoutMs(), nil
	}, dueline.WithTimeout(time.Hour))
	dueline.Handle(worker, "blocked", func(ctx context.Context, run *dueline.Run, _ any) (any, error) {
		child, err := run.EnqueueChild(ctx, "", dueline.NewRun{JobType: "limited"})
		if err != nil {
			return nil, err
		}
		return dueline.Result[any](ctx, client, child.ID)
	})
	defer work(ctx, t, worker)()

	t.Run("a run has its handler's timeout unless it names its own, or none", func(t *testing.T) {
		for want, run := range map[int64]dueline.NewRun{3_600_000: {}, 60_000: {Timeout: time.Minute}, 0: {NoTimeout: true}} {
			run.JobType = "limited"
			if got := must(dueline.Result[int64](ctx, client, must(client.Enqueue(ctx, run))(t).ID))(t); got != want {
				t.Errorf("got %d, want %d", got, want)
			}
		}
	})

	t.Run("a parent that is blocked on its child is logged", func(t *testing.T) {
		runID := must(client.Enqueue(ctx, dueline.NewRun{JobType: "blocked"}))(t).ID
		for line := ""; !strings.Contains(line, "WaitForChildren") || !strings.Contains(line, runID); {
			select {
			case line = <-lines:
			case <-ctx.Done():
				t.Fatal("nothing was logged")
			}
		}
	})
}
