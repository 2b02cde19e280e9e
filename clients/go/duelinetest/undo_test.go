package duelinetest_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"dueline"
	"dueline/duelinetest"
	pb "dueline/gen/dueline/v1"
)

func TestStepsAreUndoneLastFirst(t *testing.T) {
	for _, each := range []struct {
		cancelAt, failing string
		outcome           pb.Outcome
		undone            []string
	}{
		{"", "", pb.Outcome_OUTCOME_SUCCEEDED, nil},
		{"reserve", "", pb.Outcome_OUTCOME_CANCELLED, []string{"reserve"}},
		{"nap", "", pb.Outcome_OUTCOME_CANCELLED, []string{"charge", "reserve"}},
		{"", "charge", pb.Outcome_OUTCOME_FAILED_PERMANENTLY, []string{"reserve"}},
		{"nap", "undo reserve", pb.Outcome_OUTCOME_FAILED_PERMANENTLY, []string{"charge"}},
	} {
		var undone []string
		try := func(name string) error {
			if name == each.failing {
				return dueline.Permanent(errors.New("boom"))
			}
			return nil
		}
		undo := dueline.Undo(func(ctx context.Context, name string) error {
			err := errors.Join(ctx.Err(), try("undo "+name))
			if err == nil {
				undone = append(undone, name)
			}
			return err
		})
		trial := duelinetest.Call(t, func(ctx context.Context, run *dueline.Run, _ int) (int, error) {
			for _, name := range []string{"reserve", "charge"} {
				stepCtx, cancel := context.WithCancel(ctx)
				_, err := dueline.Step(stepCtx, run, name, func(context.Context) (string, error) { return name, try(name) }, undo)
				if cancel(); err != nil {
					return 0, err
				}
			}
			return 0, run.Wait(ctx, "nap", time.Hour)
		}, 0, duelinetest.Options{CancelAt: each.cancelAt})
		if trial.Outcome != each.outcome || !slices.Equal(undone, each.undone) {
			t.Errorf("%+v: undid %q, and got %+v", each, undone, trial)
		}
	}
}

func TestOptionsThatDoNotFitTheirCallFailTheRun(t *testing.T) {
	undo := dueline.Undo(func(context.Context, string) error { return nil })
	for want, handler := range map[string]func(context.Context, *dueline.Run, int) (int, error){
		`the undo of step "a" must be`: func(ctx context.Context, run *dueline.Run, _ int) (int, error) {
			return dueline.Step(ctx, run, "a", func(context.Context) (int, error) { return 1, nil }, undo)
		},
		`the wait "a" can have no`: func(ctx context.Context, run *dueline.Run, _ int) (int, error) {
			return 0, run.Wait(ctx, "a", 0, undo)
		},
	} {
		trial := duelinetest.Call(t, handler, 0, duelinetest.Options{})
		if trial.Err == nil || !strings.Contains(trial.Err.Error(), want) || len(trial.Steps) > 0 {
			t.Errorf("got %+v, want %s", trial, want)
		}
	}
}

func TestTheTimeoutOfAStepEndsContextsDerivedFromTheTrys(t *testing.T) {
	seen := make(chan error, 1)
	trial := duelinetest.Call(t, func(ctx context.Context, run *dueline.Run, _ int) (int, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return dueline.Step(ctx, run, "slow", func(ctx context.Context) (int, error) {
			<-ctx.Done()
			seen <- errors.Join(ctx.Err(), context.Cause(ctx))
			return 0, ctx.Err()
		}, dueline.StepTimeout(time.Millisecond))
	}, 0, duelinetest.Options{})
	if trial.Outcome != pb.Outcome_OUTCOME_TIMED_OUT {
		t.Fatalf("got %+v", trial)
	}
	if err := <-seen; !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, dueline.ErrTimedOut) {
		t.Errorf("the step saw %v", err)
	}
}

func TestARunThatTheFirstReleaseStartedMayRepeatAName(t *testing.T) {
	trial := duelinetest.Call(t, func(ctx context.Context, run *dueline.Run, _ int) (last int, err error) {
		for i := range 3 {
			last, err = dueline.Step(ctx, run, "pay", func(context.Context) (int, error) { return i, nil })
		}
		return last, err
	}, 0, duelinetest.Options{Payload: &pb.JobPayload{IsLegacy: true}})
	if trial.Result != 2 {
		t.Errorf("got %+v", trial)
	}
}
