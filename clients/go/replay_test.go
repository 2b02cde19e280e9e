package dueline_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

// A script is a handler under test. It is told which try this is, from 1, and notes its effects.
type script func(ctx context.Context, run *dueline.Run, try int, effects *effectLog) error

type effectLog struct {
	mu      sync.Mutex
	effects []string
}

func (l *effectLog) note(effect string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.effects = append(l.effects, effect)
}

// step notes an effect inside a step.
func (l *effectLog) step(ctx context.Context, run *dueline.Run, name, effect string, options ...dueline.StepOption) error {
	_, err := dueline.Step(ctx, run, name, func(context.Context) (string, error) { l.note(effect); return effect, nil }, options...)
	return err
}

// replayAgain ends a try at no cost, so that the handler is called again.
var replayAgain = dueline.Snooze(0)

// A stage runs each script as one run of a real server, on a queue and a worker of its own.
type stage struct {
	ctx    context.Context
	client *dueline.Client
}

func (s stage) enqueue(t *testing.T) string {
	policy := &pb.RetryPolicy{MaxRetries: new(int32(1)), BaseDelayMs: new(int64(1))}
	return must(s.client.Enqueue(s.ctx, dueline.NewRun{JobType: "script", Queue: t.Name(), RetryPolicy: policy}))(t).ID
}

func (s stage) play(t *testing.T, runID string, handler script) ([]string, error) {
	var log effectLog
	var tries sync.Mutex
	try := 0
	worker := newWorker(s.client, dueline.WorkerConfig{Queues: []string{t.Name()}})
	worker.HandleRaw("script", func(ctx context.Context, run *dueline.Run) (string, error) {
		tries.Lock()
		defer tries.Unlock()
		try++
		return "", handler(ctx, run, try, &log)
	})
	stop := work(s.ctx, t, worker)
	_, err := dueline.Result[any](s.ctx, s.client, runID)
	stop()
	return log.effects, err
}

// expect checks that a script succeeds with exactly these effects, and returns its run's id.
func (s stage) expect(t *testing.T, handler script, want ...string) string {
	t.Helper()
	runID := s.enqueue(t)
	if got, err := s.play(t, runID, handler); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
	return runID
}

// children returns the type and data of a run's children, sorted.
func (s stage) children(t *testing.T, runID string) (children []string) {
	for _, child := range must(s.client.API().ListRuns(s.ctx, &pb.ListRunsRequest{ParentRunId: runID}))(t).GetRuns() {
		whole := must(s.client.API().GetRun(s.ctx, &pb.GetRunRequest{RunId: child.GetId()}))(t).GetStatus()
		children = append(children, whole.GetJobType()+" "+whole.GetPayload())
	}
	slices.Sort(children)
	return children
}

// storeAsFirstRelease gives a run the steps that a worker of version 0.1 would have left.
func (s stage) storeAsFirstRelease(t *testing.T, name string, values ...string) {
	api := s.client.API()
	run := must(api.ReserveRun(s.ctx, &pb.ReserveRunRequest{Worker: &pb.Worker{Queues: []string{t.Name()}}}))(t).GetRuns()[0]
	for i, value := range values {
		must(api.StoreStep(s.ctx, &pb.StoreStepRequest{
			RunId: run.GetId(), LeaseToken: run.GetLeaseToken(), Name: name, Number: int32(i + 1),
			Outcome: pb.Outcome_OUTCOME_SUCCEEDED, ValueJson: value,
		}))(t)
	}
	result := &pb.RunResult{RunId: run.GetId(), LeaseToken: run.GetLeaseToken(), Outcome: pb.Outcome_OUTCOME_RELEASED}
	must(api.ReportResult(s.ctx, &pb.ReportResultRequest{Results: []*pb.RunResult{result}}))(t)
}

func TestReplay(t *testing.T) {
	ctx, client := startServer(t)
	s := stage{ctx, client}
	t.Run("items", s.testItems)
	t.Run("races", s.testRaces)
	t.Run("errors", s.testErrors)
	t.Run("children", s.testChildren)
}

func (s stage) testItems(t *testing.T) {
	t.Run("a list that shrinks and is reordered pays each once, with one key each", func(t *testing.T) {
		keys := map[string]string{}
		s.expect(t, func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
			long := strings.Repeat("b", 300)
			for _, user := range [][]string{{"a", long, "c", ""}, {"", long, "c"}}[try-1] {
				got, err := dueline.Step(ctx, run, "pay", func(ctx context.Context) (string, error) {
					if keys[dueline.StepKey(ctx)] = user; user == "c" && try == 1 {
						return "", errors.New("declined")
					}
					log.note(fmt.Sprintf("%.1s", user))
					return user, nil
				}, dueline.Item(user))
				if err != nil {
					return err
				}
				if got != user {
					t.Errorf("%q got the value of %q", user, got)
				}
			}
			return nil
		}, "a", "b", "", "c")
		if len(keys) != 4 {
			t.Errorf("four users had the keys %v", keys)
		}
	})

	for message, second := range map[string][2][]dueline.StepOption{
		"is repeated with no item":      {},
		`twice with the item "7"`:       {{dueline.Item(7)}, {dueline.Item("7")}},
		"both with and without an item": {nil, {dueline.Item(7)}},
	} {
		t.Run("a call that cannot be told from another does not run", func(t *testing.T) {
			effects, err := s.play(t, s.enqueue(t), func(ctx context.Context, run *dueline.Run, _ int, log *effectLog) error {
				_ = log.step(ctx, run, "pay", "first", second[0]...)
				_ = log.step(ctx, run, "pay", "second", second[1]...)
				return nil
			})
			if expectError(t, err, `"pay"`, message); !slices.Equal(effects, []string{"first"}) {
				t.Errorf("got %q", effects)
			}
		})
	}

	var keysOfThird []string
	for _, hasItems := range []bool{false, true} {
		t.Run("a run from before the upgrade goes on where it was", func(t *testing.T) {
			runID := s.enqueue(t)
			s.storeAsFirstRelease(t, "pay", `{"Old":1}`, `{"Old":2}`)
			effects, err := s.play(t, runID, func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
				run.Payload().IsLegacy = true // Otherwise only the database's upgrade sets it.
				for _, user := range []string{"a", "b", "c", "d"} {
					var options []dueline.StepOption
					if hasItems {
						options = append(options, dueline.Item(user))
					}
					_, _ = dueline.Step(ctx, run, "pay", func(ctx context.Context) (struct{ New int }, error) {
						if log.note(user); user == "c" && dueline.StepKey(ctx) == dueline.DerivedID(runID, "step/3/pay") {
							keysOfThird = append(keysOfThird, user)
						}
						return struct{ New int }{}, nil
					}, options...)
				}
				return onFirstTry(try, replayAgain)
			})
			if err != nil || !slices.Equal(effects, []string{"c", "d"}) {
				t.Errorf("got %q and %v", effects, err)
			}
		})
	}
	if len(keysOfThird) != 2 {
		t.Error("the step that may have been running at the upgrade got a new key")
	}

	t.Run("a repeat runs again only from the given call", func(t *testing.T) {
		payAll := func(ctx context.Context, run *dueline.Run, _ int, log *effectLog) error {
			return errors.Join(log.step(ctx, run, "pay", "a", dueline.Item("a")), log.step(ctx, run, "pay", "b", dueline.Item("b")))
		}
		first := s.expect(t, payAll, "a", "b")
		repeat := must(s.client.RepeatRun(s.ctx, first, "pay", dueline.Item("b")))(t)
		if effects, err := s.play(t, repeat.GetId(), payAll); err != nil || !slices.Equal(effects, []string{"b"}) || repeat.GetRepeatOf() != first {
			t.Errorf("got %q and %v from %v", effects, err, repeat)
		}
	})

	t.Run("a step that the next try does not claim earns no fresh retries", func(t *testing.T) {
		effects, err := s.play(t, s.enqueue(t), func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
			if try > 5 {
				return nil
			}
			return errors.Join(log.step(ctx, run, fmt.Sprint("random ", try), "ran"), errors.New("boom"))
		})
		if expectError(t, err, "boom"); len(effects) != 2 {
			t.Errorf("with one retry it ran %d times", len(effects))
		}
	})
}

func onFirstTry(try int, err error) error {
	if try == 1 {
		return err
	}
	return nil
}

func (s stage) testRaces(t *testing.T) {
	// Each race books its winner and is replayed five times. The slow step ends after the booking.
	for name, cancelsLoser := range map[string]bool{"the loser finishes": false, "the loser is cancelled": true} {
		t.Run("only the winner is booked when "+name, func(t *testing.T) {
			booked := make(chan struct{})
			s.expect(t, func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
				racing, cancel := context.WithCancel(ctx)
				defer cancel()
				winners, slowBegan := make(chan string, 2), make(chan struct{})
				race := func(name string, function func(context.Context) (any, error)) {
					if _, err := dueline.Step(racing, run, name, function); err == nil {
						winners <- name
					}
				}
				go race("fast", func(context.Context) (any, error) { <-slowBegan; return nil, nil })
				go race("slow", func(ctx context.Context) (any, error) {
					log.note("slow began")
					close(slowBegan)
					select {
					case <-booked:
					case <-ctx.Done():
					}
					return nil, ctx.Err()
				})
				winner := <-winners
				if cancelsLoser {
					cancel()
				}
				if err := log.step(ctx, run, "book "+winner, "booked "+winner); err != nil {
					return err
				}
				if try == 1 {
					close(booked)
				}
				if err := run.Wait(ctx, "nap", 0); err != nil || try > 5 {
					return err
				}
				return replayAgain
			}, "slow began", "booked fast")
		})
	}

	t.Run("a step that missed its timeout misses it on every try", func(t *testing.T) {
		for _, heedsContext := range []bool{true, false} {
			s.expect(t, func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
				limited, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
				defer cancel()
				_, err := dueline.Step(limited, run, "quote", func(ctx context.Context) (any, error) {
					log.note("asked")
					if <-ctx.Done(); heedsContext {
						return nil, ctx.Err()
					}
					return nil, nil
				})
				branch := fmt.Sprint(errors.Is(err, context.DeadlineExceeded) == heedsContext && limited.Err() != nil)
				return errors.Join(log.step(ctx, run, branch, branch), onFirstTry(try, replayAgain))
			}, "asked", "true")
		}
	})

	t.Run("a step whose timeout fails the try is run again", func(t *testing.T) {
		s.expect(t, func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
			limited, cancel := context.WithCancel(ctx)
			defer cancel()
			_, err := dueline.Step(limited, run, "quote", func(ctx context.Context) (any, error) {
				if log.note("asked"); try == 1 {
					cancel()
				}
				return nil, ctx.Err()
			})
			return err
		}, "asked", "asked")
	})

	t.Run("RetryRun runs a failed step again although a slower one was stored after it", func(t *testing.T) {
		runID, isMended := s.enqueue(t), false
		handler := func(ctx context.Context, run *dueline.Run, _ int, log *effectLog) error {
			slowBegan, failed := make(chan struct{}), make(chan struct{})
			go func() {
				_, _ = dueline.Step(ctx, run, "slow", func(context.Context) (any, error) {
					log.note("slow")
					close(slowBegan)
					<-failed
					return nil, nil
				})
			}()
			defer close(failed)
			_, err := dueline.Step(ctx, run, "ship", func(context.Context) (any, error) {
				if isMended {
					log.note("shipped")
					return nil, nil
				}
				<-slowBegan
				return nil, dueline.Permanent(errors.New("out of stock"))
			})
			return err
		}
		_, err := s.play(t, runID, handler)
		expectError(t, err, "out of stock")
		isMended = true
		must(s.client.API().RetryRun(s.ctx, &pb.RetryRunRequest{RunId: runID}))(t)
		if effects, err := s.play(t, runID, handler); err != nil || !slices.Equal(effects, []string{"shipped"}) {
			t.Errorf("got %q and %v", effects, err)
		}
	})
}

var errDeclined = errors.New("declined")

type cardError struct{ Code int }

func (e *cardError) Error() string { return fmt.Sprint("card error ", e.Code) }

func (s stage) testErrors(t *testing.T) {
	t.Run("a stored error tells what was raised, on the first try and on later ones", func(t *testing.T) {
		const want = "true false true 51 true"
		s.expect(t, func(ctx context.Context, run *dueline.Run, try int, log *effectLog) error {
			_, err := dueline.Step(ctx, run, "charge", func(context.Context) (any, error) {
				_, missing := os.Open("/no/such/file")
				all := errors.Join(errDeclined, &cardError{51}, missing)
				return nil, dueline.Permanent(fmt.Errorf("%s: %w", strings.Repeat("long ", 5_000), all))
			})
			card, isCard := errors.AsType[*cardError](err)
			failed, isStep := errors.AsType[*dueline.StepError](err)
			if !isCard || !isStep {
				return dueline.Permanent(fmt.Errorf("got %T", err))
			}
			log.note(fmt.Sprint(errors.Is(err, errDeclined), errors.Is(err, io.EOF), errors.Is(err, fs.ErrNotExist),
				card.Code, slices.Contains(failed.Types, "*fs.PathError")))
			return onFirstTry(try, replayAgain)
		}, want, want)
	})
}

func (s stage) testChildren(t *testing.T) {
	add := func(ctx context.Context, run *dueline.Run, jobType string, data ...string) (err error) {
		for _, each := range data {
			_, failure := run.EnqueueChild(ctx, "", dueline.NewRun{JobType: jobType, Data: each})
			err = errors.Join(err, failure)
		}
		return err
	}
	for name, each := range map[string]struct {
		handler script
		want    []string
	}{
		"after a checkpoint": {func(ctx context.Context, run *dueline.Run, _ int, _ *effectLog) error {
			if len(run.Checkpoint()) > 0 {
				return add(ctx, run, "page", "3", "4")
			}
			return errors.Join(add(ctx, run, "page", "1", "2"), run.SaveCheckpoint(ctx, []byte("2")), replayAgain)
		}, []string{"page 1", "page 2", "page 3", "page 4"}},
		"after a deploy puts one above another": {func(ctx context.Context, run *dueline.Run, try int, _ *effectLog) error {
			if try == 1 {
				return errors.Join(add(ctx, run, "welcome", "1"), replayAgain)
			}
			return errors.Join(add(ctx, run, "audit", "1"), add(ctx, run, "welcome", "1"))
		}, []string{"audit 1", "welcome 1"}},
		"in another order": {func(ctx context.Context, run *dueline.Run, try int, _ *effectLog) error {
			if try == 1 {
				return errors.Join(add(ctx, run, "mail", "1", "2", "2"), replayAgain)
			}
			return add(ctx, run, "mail", "2", "1", "2", "3")
		}, []string{"mail 1", "mail 2", "mail 2", "mail 3"}},
		"after a step that used the handler's context": {func(outer context.Context, run *dueline.Run, try int, _ *effectLog) error {
			err := stepOf(outer, run, func() error {
				done := make(chan error)
				go func() { done <- add(outer, run, "mail", "1") }()
				return errors.Join(<-done, add(outer, run, "mail", "2"))
			})
			if err != nil || try == 1 {
				return errors.Join(err, replayAgain)
			}
			return add(outer, run, "mail", "3")
		}, []string{"mail 1", "mail 2", "mail 3"}},
	} {
		t.Run("each is added once "+name, func(t *testing.T) {
			if got := s.children(t, s.expect(t, each.handler)); !slices.Equal(got, each.want) {
				t.Errorf("got %q, want %q", got, each.want)
			}
		})
	}

	t.Run("children that cannot be matched fail the run, whatever the handler does", func(t *testing.T) {
		_, err := s.play(t, s.enqueue(t), func(ctx context.Context, run *dueline.Run, try int, _ *effectLog) error {
			_ = add(ctx, run, "mail", fmt.Sprint(try, 1), fmt.Sprint(try, 2))
			return onFirstTry(try, replayAgain)
		})
		expectError(t, err, "mail", "give each a key")
	})
}
