package dueline_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"dueline"
	"dueline/duelinetest"
	pb "dueline/gen/dueline/v1"
)

func TestTheREADMEsExamplesAreThoseInThisFile(t *testing.T) {
	tested := string(must(os.ReadFile("readme_test.go"))(t))
	for _, example := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("README.md"))(t)), -1) {
		if !strings.Contains(tested, example[1]) {
			t.Errorf("this example is not tested:\n%s", example[1])
		}
	}
}

func expense(ctx context.Context, run *dueline.Run, amount int) (string, error) {
	approved, err := dueline.WaitForSignal[bool](ctx, run, "decision", 7*24*time.Hour)
	if _, isLate := errors.AsType[*dueline.SignalTimeoutError](err); isLate {
		return "expired", nil
	}
	if err != nil || !approved {
		return "refused", err
	}
	return dueline.Step(ctx, run, "pay", func(ctx context.Context) (string, error) {
		return pay(amount, dueline.StepKey(ctx))
	})
}

func payAll(ctx context.Context, run *dueline.Run, owed map[string]int) (int, error) {
	for user, amount := range owed {
		_, err := dueline.Step(ctx, run, "pay", func(ctx context.Context) (string, error) {
			return pay(amount, dueline.StepKey(ctx))
		}, dueline.Item(user))
		if err != nil {
			return 0, err
		}
	}
	return len(owed), nil
}

func order(ctx context.Context, run *dueline.Run, amount int) (string, error) {
	charge := func(ctx context.Context) (string, error) { return pay(amount, dueline.StepKey(ctx)) }
	receipt, err := dueline.Step(ctx, run, "charge", charge, dueline.Undo(refund), dueline.StepTimeout(time.Minute))
	if err != nil {
		return "", err
	}
	return receipt, run.Wait(ctx, "cool off", time.Hour)
}

func refund(context.Context, string) error { return nil }

func TestOrder(t *testing.T) {
	steps := duelinetest.Call(t, order, 120, duelinetest.Options{CancelAt: "cool off"}).Steps
	if last := steps[len(steps)-1]; last.GetKind() != pb.StepKind_STEP_KIND_UNDO || last.GetState() != pb.StepState_STEP_STATE_SUCCEEDED {
		t.Errorf("got %v", steps)
	}
}

func TestExpense(t *testing.T) {
	approval := duelinetest.Options{Signals: map[string][]any{"decision": {true}}}
	if trial := duelinetest.Call(t, expense, 120, approval); !strings.HasPrefix(trial.Result, "paid 120") {
		t.Errorf("got %+v", trial)
	}
	if trial := duelinetest.Call(t, expense, 120, duelinetest.Options{}); trial.Waited != 7*24*time.Hour {
		t.Errorf("got %+v", trial)
	}
}

func TestAnExpenseExpiresOnTheTestClock(t *testing.T) {
	client := newClient(t, dueline.Config{Address: serve(t, "--test-clock")})
	worker := dueline.NewWorker(client, dueline.WorkerConfig{})
	dueline.Handle(worker, "expense", expense)
	defer work(t.Context(), t, worker)()
	run := must(client.Enqueue(t.Context(), dueline.NewRun{JobType: "expense", Data: 120}))(t)

	week := &pb.AdvanceClockRequest{ByMs: (7 * 24 * time.Hour).Milliseconds(), MinWorkers: 1}
	must(client.API().AdvanceClock(t.Context(), week))(t)

	if result := must(dueline.Result[string](bounded(t), client, run.ID))(t); result != "expired" {
		t.Errorf("got %q", result)
	}
}

func pay(amount int, key string) (string, error) {
	return fmt.Sprintf("paid %d as %s", amount, key), nil
}

func TestPayAll(t *testing.T) {
	owed := map[string]int{"ann": 1, "bo": 2, "cy": 3, "di": 4}
	trial := duelinetest.Call(t, payAll, owed, duelinetest.Options{})
	if trial.Result != len(owed) || len(trial.Steps) != len(owed) {
		t.Fatalf("got %+v", trial)
	}
	for _, step := range trial.Steps {
		if !strings.Contains(step.GetValueJson(), fmt.Sprintf("paid %d ", owed[step.GetItem()])) {
			t.Errorf("got %v", step)
		}
	}
}

type page struct{ Text string }

func measure(_ context.Context, items []dueline.BatchItem[page]) ([]dueline.BatchResult[int], error) {
	results := make([]dueline.BatchResult[int], len(items))
	for i, item := range items {
		if results[i].Value = len(item.Args.Text); item.Args.Text == "" {
			results[i].Err = dueline.Permanent(errors.New("it is empty"))
		}
	}
	return results, nil
}

func registerMeasure(worker *dueline.Worker) {
	dueline.HandleBatch(worker, "measure", dueline.BatchConfig{Size: 64, Wait: 200 * time.Millisecond}, measure)
}

func TestMeasure(t *testing.T) {
	ctx, client := startServer(t)
	worker := newWorker(client, dueline.WorkerConfig{})
	registerMeasure(worker)
	defer work(ctx, t, worker)()
	runs := must(client.EnqueueMany(ctx, []dueline.NewRun{{JobType: "measure", Data: page{}}, {JobType: "measure", Data: page{"four"}}}))(t)
	if _, err := dueline.Result[int](ctx, client, runs[0].ID); err == nil || !strings.Contains(err.Error(), "it is empty") {
		t.Errorf("got %v", err)
	}
	if got := must(dueline.Result[int](ctx, client, runs[1].ID))(t); got != 4 {
		t.Errorf("got %d", got)
	}
}
