package duelinetest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"dueline"
	"dueline/duelinetest"
	pb "dueline/gen/dueline/v1"
)

func step(ctx context.Context, run *dueline.Run, name string, function func() error, options ...dueline.StepOption) error {
	_, err := dueline.Step(ctx, run, name, func(context.Context) (any, error) { return nil, function() }, options...)
	return err
}

func TestCodeOutsideAStepShows(t *testing.T) {
	for options, want := range map[*duelinetest.Options]int{{}: 4, {NoReplay: true}: 2} {
		outside, inside := 0, 0
		trial := duelinetest.CallRaw(t, func(ctx context.Context, run *dueline.Run) (string, error) {
			outside++
			count := func() error { inside++; return nil }
			return string(run.Data()), errors.Join(step(ctx, run, "a", count), run.Wait(ctx, "nap", time.Hour), step(ctx, run, "b", count))
		}, "text", *options)
		if outside != want || inside != 2 || trial.Result != "text" || trial.Waited != time.Hour || len(trial.Steps) != 3 {
			t.Errorf("it ran %d times, with %d steps, and gave %+v", outside, inside, trial)
		}
	}
}

func TestAFailureEndsTheTrialUnlessNoRetryIsLeft(t *testing.T) {
	errStock := errors.New("out of stock")
	order := func(ctx context.Context, run *dueline.Run, _ any) (bool, error) {
		err := step(ctx, run, "ship", func() error { return dueline.RetryAfter(errStock, time.Minute) })
		return errors.Is(err, errStock), nil
	}
	if trial := duelinetest.Call(t, order, nil, duelinetest.Options{}); trial.Outcome != pb.Outcome_OUTCOME_FAILED ||
		!errors.Is(trial.Err, errStock) || trial.Delay != time.Minute {
		t.Errorf("got %+v", trial)
	}
	if trial := duelinetest.Call(t, order, nil, duelinetest.Options{NoRetries: true}); !trial.Result {
		t.Errorf("got %+v", trial)
	}
}

func TestATrialHasWhatTheHandlerWasGivenAndDid(t *testing.T) {
	options := duelinetest.Options{
		Dependencies: []any{7, errors.New("no")},
		Signals:      map[string][]any{"go": {1, 2}},
		Payload:      &pb.JobPayload{TenantId: new(int64(5))},
	}
	trial := duelinetest.Call(t, func(ctx context.Context, run *dueline.Run, _ any) (string, error) {
		if len(run.Checkpoint()) == 0 {
			run.Log("began")
			_, err := run.EnqueueChild(ctx, "", dueline.NewRun{JobType: "mail", Data: 9})
			if err = errors.Join(err, run.Progress(1, 2, "half"), run.SaveCheckpoint(ctx, []byte("saved"))); err != nil {
				return "", err
			}
		}
		first, _ := dueline.WaitForSignal[int](ctx, run, "go", time.Hour)
		second, _ := dueline.WaitForSignal[int](ctx, run, "go", time.Hour)
		_, late := dueline.WaitForSignal[int](ctx, run, "go", time.Hour)
		after, err := run.Dependencies(ctx)
		tenant, _ := run.TenantID()
		return fmt.Sprint(first, second, tenant, after[0].Info, after[1].Succeeded(), late), err
	}, nil, options)
	var data int
	if len(trial.Children) != 1 || trial.Children[0].Decode(&data) != nil || data != 9 {
		t.Errorf("the children are %v", trial.Children)
	}
	if trial.Result != `1 2 57false the signal "go" did not come in time` || trial.Waited != time.Hour ||
		trial.Log != "began\n" || trial.Progress.GetMessage() != "half" || len(trial.Checkpoints) != 1 {
		t.Errorf("got %+v", trial)
	}
}

func TestAHandlerThatIsCancelledOrNeverEndsComesBack(t *testing.T) {
	forEver := func(ctx context.Context, run *dueline.Run) (string, error) {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		return "", dueline.ErrSuspended
	}
	for options, want := range map[*duelinetest.Options]pb.Outcome{
		{}: pb.Outcome_OUTCOME_SUSPENDED, {Cancelled: true}: pb.Outcome_OUTCOME_CANCELLED,
	} {
		if got := duelinetest.CallRaw(t, forEver, nil, *options).Outcome; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

var double = duelinetest.Options{ChildResult: func(child duelinetest.Child) (any, error) {
	var n int
	err := child.Decode(&n)
	return 2 * n, err
}}

func doubles(numbers ...int) (children []dueline.NewRun) {
	for _, n := range numbers {
		children = append(children, dueline.NewRun{JobType: "double", Data: n})
	}
	return children
}

func TestChildrensResultsFollowThisTrysOrder(t *testing.T) {
	orders := [][]int{{1, 2, 3, 2}, {2, 3, 2, 1}}
	trial := duelinetest.Call(t, func(ctx context.Context, run *dueline.Run, _ any) ([]int, error) {
		defer slices.Reverse(orders)
		return dueline.WaitForChildren[int](ctx, run, "all", doubles(orders[0]...))
	}, nil, double)
	if !slices.Equal(trial.Result, []int{4, 6, 4, 2}) || len(trial.Children) != 4 {
		t.Errorf("got %+v", trial)
	}
}

func TestARepeatedWaitForOtherChildrenNeedsAnItem(t *testing.T) {
	for _, hasItems := range []bool{true, false} {
		numbers := []int{1, 2}
		trial := duelinetest.Call(t, func(ctx context.Context, run *dueline.Run, _ any) (map[int]int, error) {
			defer slices.Reverse(numbers)
			results := map[int]int{}
			for _, n := range numbers {
				var options []dueline.StepOption
				if hasItems {
					options = append(options, dueline.Item(n))
				}
				result, err := dueline.WaitForChildren[int](ctx, run, "each", doubles(n), options...)
				if err != nil {
					return nil, err
				}
				results[n] = result[0]
			}
			return results, nil
		}, nil, double)
		if hasItems && trial.Info != `{"1":2,"2":4}` || !hasItems && !strings.Contains(trial.Info, "dueline.Item") {
			t.Errorf("with items: %t, got %+v", hasItems, trial)
		}
	}
}

func TestKeylessChildrenThatChangeAreRefused(t *testing.T) {
	tries := 0
	trial := duelinetest.CallRaw(t, func(ctx context.Context, run *dueline.Run) (string, error) {
		tries++
		for _, child := range doubles(10*tries, 10*tries+1) {
			_, _ = run.EnqueueChild(ctx, "", child)
		}
		return "", run.Wait(ctx, "nap", time.Hour)
	}, nil, duelinetest.Options{})
	if trial.Outcome != pb.Outcome_OUTCOME_FAILED_PERMANENTLY || !strings.Contains(trial.Info, "give each a key") {
		t.Errorf("got %+v", trial)
	}
}

// randomHandler makes the same calls for a seed on every try, but takes its loops in a new order.
func randomHandler(seed uint64, note func(effect string)) func(context.Context, *dueline.Run) (string, error) {
	shuffler, errOdd := rand.New(rand.NewPCG(seed, 1)), errors.New("odd")
	return func(ctx context.Context, run *dueline.Run) (string, error) {
		random := rand.New(rand.NewPCG(seed, 0))
		for position := range 8 {
			name := fmt.Sprint("call ", position)
			pay := func(n int) error {
				return step(ctx, run, name, func() error { note(fmt.Sprint(name, n)); return nil }, dueline.Item(n))
			}
			numbers, errs := shuffler.Perm(3), make([]error, 3)
			var together sync.WaitGroup
			switch kind, isOdd := random.IntN(6), random.IntN(2) == 1; kind {
			case 0:
				errs = []error{pay(numbers[0]), pay(numbers[1]), pay(numbers[2])}
			case 1:
				for i, n := range numbers {
					together.Go(func() { errs[i] = pay(n) })
				}
			case 2:
				failure := map[bool]error{true: errOdd, false: errors.New("even")}[isOdd]
				err := step(ctx, run, "fail "+name, func() error { return dueline.Permanent(failure) })
				errs[0] = pay(map[bool]int{true: 1}[errors.Is(err, errOdd)])
			case 3:
				for i, n := range numbers {
					key := map[bool]string{true: fmt.Sprint(n)}[isOdd]
					_, errs[i] = run.EnqueueChild(ctx, key, dueline.NewRun{JobType: name, Data: n})
				}
			case 4:
				var results []int
				if results, errs[0] = dueline.WaitForChildren[int](ctx, run, name, doubles(numbers...)); errs[0] == nil {
					errs[0] = pay(results[slices.Index(numbers, 2)])
				}
			case 5:
				errs[0] = run.Wait(ctx, "nap", time.Hour)
			}
			together.Wait()
			if err := errors.Join(errs...); err != nil {
				return "", err
			}
		}
		return "", nil
	}
}

func TestRandomHandlersHaveTheSameEffectsHoweverOftenTheyAreReplayed(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			effectsOf := func(options duelinetest.Options) (effects []string) {
				var mu sync.Mutex
				trial := duelinetest.CallRaw(t, randomHandler(seed, func(effect string) {
					mu.Lock()
					defer mu.Unlock()
					effects = append(effects, effect)
				}), nil, options)
				if trial.Outcome != pb.Outcome_OUTCOME_SUCCEEDED {
					t.Fatalf("got %+v", trial)
				}
				for _, child := range trial.Children {
					effects = append(effects, child.GetJobType()+child.GetData())
				}
				return slices.Sorted(slices.Values(effects))
			}
			replayed, straight := effectsOf(double), effectsOf(duelinetest.Options{ChildResult: double.ChildResult, NoReplay: true})
			if len(replayed) == 0 || !slices.Equal(replayed, straight) {
				t.Errorf("replayed, it did %q, and otherwise %q", replayed, straight)
			}
		})
	}
}
