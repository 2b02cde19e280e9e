package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

// An action is one call of a workflow, which a test gives as data.
type action struct {
	Do, Name, Fail string
	Ms, At         int64
	Catch          bool
	Item           *string
	Key            string
	JobType        string `json:"job_type"`
	Value, Data    json.RawMessage
	Actions        []action
	Tries          [][]action
	Runs           []item
	RunID          string `json:"run_id"`
	SignalID       string `json:"signal_id"`
	EventID        string `json:"event_id"`
	LookBackMs     int64  `json:"look_back_ms"`
	Signals        []string
	Events         [][2]string
	Path           string
	Undo           *action
	TimeoutMs      *int64          `json:"timeout_ms"`
	RetryPolicy    *pb.RetryPolicy `json:"retry_policy"`
}

type item struct {
	JobType     string `json:"job_type"`
	Data        json.RawMessage
	Queue       string
	UniqueKey   string `json:"unique_key"`
	After       []string
	AfterItems  []int  `json:"after_items"`
	RunAnyway   bool   `json:"run_anyway"`
	MaxChildren *int32 `json:"max_children"`
}

var (
	errBoom = errors.New("boom")
	// It has the same text as errBoom, so only its type tells them apart.
	errDeclined = declined("boom")
	// It holds an *atomic.Int32 for each run's id.
	triesSeen sync.Map
)

type declined string

func (d declined) Error() string { return string(d) }

func (p producer) workflow(ctx context.Context, run *dueline.Run, args struct{ Actions []action }) ([]any, error) {
	tries, _ := triesSeen.LoadOrStore(run.ID(), new(atomic.Int32))
	return flow{run, p.client, int(tries.(*atomic.Int32).Add(1))}.inTurn(ctx, args.Actions)
}

type flow struct {
	run    *dueline.Run
	client *dueline.Client
	// It counts the tries of this run that this process has begun, from 1.
	try int
}

func (f flow) inTurn(ctx context.Context, actions []action) ([]any, error) {
	values := make([]any, len(actions))
	for i, each := range actions {
		var err error
		if values[i], err = f.performAndCatch(ctx, each); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (f flow) together(ctx context.Context, actions []action) ([]any, error) {
	values, errs := make([]any, len(actions)), make([]error, len(actions))
	var callers sync.WaitGroup
	for i, each := range actions {
		callers.Go(func() { values[i], errs[i] = f.performAndCatch(ctx, each) })
	}
	callers.Wait()
	return values, errors.Join(errs...)
}

// group does as an errgroup does: the first error cancels the other branches, and is returned.
func (f flow) group(ctx context.Context, actions []action) ([]any, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	values := make([]any, len(actions))
	var callers sync.WaitGroup
	for i, each := range actions {
		callers.Go(func() {
			var err error
			if values[i], err = f.performAndCatch(ctx, each); err != nil {
				cancel(err)
			}
		})
	}
	callers.Wait()
	return values, context.Cause(ctx)
}

func (f flow) performAndCatch(ctx context.Context, a action) (any, error) {
	value, err := f.perform(ctx, a)
	if err == nil || !a.Catch {
		return value, err
	}
	if failed, ok := errors.AsType[*dueline.StepError](err); ok {
		if errors.Is(err, errDeclined) {
			return object{"caught": "declined", "message": failed.Message}, nil
		}
		return object{"caught": "step", "message": failed.Message}, nil
	}
	if failed, ok := errors.AsType[*dueline.ChildrenError](err); ok {
		return object{"caught": "children", "children": describe(failed.Children)}, nil
	}
	if _, ok := errors.AsType[*dueline.SignalTimeoutError](err); ok {
		return object{"caught": "timeout"}, nil
	}
	return object{"caught": "other"}, nil
}

func (f flow) perform(ctx context.Context, a action) (any, error) {
	span, at := time.Duration(a.Ms)*time.Millisecond, time.UnixMilli(a.At)
	options := f.optionsOf(a)
	switch {
	case a.Do == "step":
		return dueline.Step(ctx, f.run, a.Name, func(ctx context.Context) (object, error) { return f.step(ctx, a) }, options...)
	case a.Do == "wait" && a.At != 0:
		return nil, f.run.WaitUntil(ctx, a.Name, at, options...)
	case a.Do == "wait":
		return nil, f.run.Wait(ctx, a.Name, span, options...)
	case a.Do == "signal" && a.At != 0:
		return dueline.WaitForSignalUntil[any](ctx, f.run, a.Name, at, options...)
	case a.Do == "signal":
		return dueline.WaitForSignal[any](ctx, f.run, a.Name, span, options...)
	case a.Do == "event":
		lookBack := dueline.LookBack(time.Duration(a.LookBackMs) * time.Millisecond)
		return dueline.WaitForEvent[any](ctx, f.run, a.Name, a.Key, span, append(options, lookBack)...)
	case a.Do == "any":
		of := dueline.AnyOf{Signals: a.Signals}
		for _, event := range a.Events {
			of.Events = append(of.Events, dueline.AwaitedEvent{Name: event[0], Key: event[1]})
		}
		arrival, err := f.run.WaitForAny(ctx, a.Name, of, span, options...)
		return []any{arrival.Name, arrival.Key, arrival.Data}, err
	case a.Do == "publish":
		reply, err := f.client.Publish(ctx, dueline.Event{Name: a.Name, Key: a.Key, Data: a.Value, ID: a.EventID})
		return []any{len(reply.GetRunIds()), reply.GetDuplicate()}, err
	case a.Do == "children":
		return dueline.WaitForChildren[any](ctx, f.run, a.Name, newRuns(a.Runs), options...)
	case a.Do == "dependencies":
		dependencies, err := f.run.Dependencies(ctx)
		return describe(dependencies), err
	case a.Do == "enqueue":
		child, err := f.run.EnqueueChild(ctx, a.Key, dueline.NewRun{JobType: cmp.Or(a.JobType, "inspect"), Data: cmp.Or(compact(a.Data), "{}")})
		return child.ID, err
	case a.Do == "race":
		return f.race(ctx, a.Actions)
	case a.Do == "by_try":
		return f.inTurn(ctx, a.Tries[min(f.try, len(a.Tries))-1])
	case a.Do == "snooze":
		return nil, dueline.Snooze(0)
	case a.Do == "fail":
		return nil, errBoom
	case a.Do == "checkpoint":
		return f.checkpoint(ctx, a.Value)
	case a.Do == "together":
		return f.together(ctx, a.Actions)
	case a.Do == "group":
		return f.group(ctx, a.Actions)
	case a.Do == "in_turn":
		return f.inTurn(ctx, a.Actions)
	case a.Do == "until":
		return nil, awaitFile(ctx, a.Path)
	case a.Do == "sleep":
		return sleep(ctx, f.run, pause{int32(a.Ms)})
	case a.Do == "send" && a.SignalID == "":
		return true, f.client.Signal(ctx, a.RunID, a.Name, a.Value)
	case a.Do == "send":
		duplicate, err := f.client.SignalOnce(ctx, a.RunID, a.Name, a.SignalID, a.Value)
		return !duplicate, err
	case a.Do == "batch":
		runs, err := f.client.EnqueueMany(ctx, newRuns(a.Runs))
		ids := make([]string, len(runs))
		for i, run := range runs {
			ids[i] = run.ID
		}
		return ids, err
	}
	return nil, fmt.Errorf("there is no action %q", a.Do)
}

func (f flow) optionsOf(a action) []dueline.StepOption {
	options := []dueline.StepOption{dueline.StepRetryPolicy(a.RetryPolicy)}
	if a.Item != nil {
		options = append(options, dueline.Item(*a.Item))
	}
	if a.TimeoutMs != nil {
		options = append(options, dueline.StepTimeout(time.Duration(*a.TimeoutMs)*time.Millisecond))
	}
	if a.Undo != nil {
		options = append(options, dueline.Undo(func(ctx context.Context, value object) error {
			fmt.Println("undo", f.run.ID(), value["key"], dueline.StepKey(ctx))
			undo := *a.Undo
			undo.Name = "undo " + a.Name
			_, err := f.step(ctx, undo)
			return err
		}))
	}
	return options
}

func awaitFile(ctx context.Context, path string) error {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
	}
	return context.Cause(ctx)
}

func (f flow) race(ctx context.Context, actions []action) (string, error) {
	answered, errs := make(chan string, len(actions)), make([]error, len(actions))
	var callers sync.WaitGroup
	for i, each := range actions {
		callers.Go(func() {
			_, errs[i] = f.perform(ctx, each)
			answered <- each.Name
		})
	}
	winner := <-answered
	_, err := f.perform(ctx, action{Do: "step", Name: "won by " + winner})
	callers.Wait()
	return winner, errors.Join(append(errs, err)...)
}

func (f flow) checkpoint(ctx context.Context, value json.RawMessage) (string, error) {
	var text string
	if value != nil {
		if err := json.Unmarshal(value, &text); err != nil {
			return "", err
		}
		if err := f.run.SaveCheckpoint(ctx, []byte(text)); err != nil {
			return "", err
		}
	}
	return string(f.run.Checkpoint()), nil
}

// compact spells JSON as the SDKs do, with no spaces. It returns "" for none.
func compact(data json.RawMessage) string {
	var text bytes.Buffer
	_ = json.Compact(&text, data)
	return text.String()
}

func (f flow) step(ctx context.Context, a action) (object, error) {
	fmt.Println("step", f.run.ID(), a.Name)
	inner, err := f.inTurn(ctx, a.Actions)
	switch {
	case err != nil:
		return nil, err
	case a.Fail == "permanent":
		return nil, dueline.Permanent(errBoom)
	case a.Fail == "declined":
		return nil, dueline.Permanent(errDeclined)
	case a.Fail == "always", a.Fail == "once" && f.run.Attempts() == 0:
		return nil, errBoom
	case a.Fail == "crash":
		panic("boom")
	}
	return object{"value": a.Value, "key": dueline.StepKey(ctx), "inner": inner}, nil
}

func newRuns(items []item) []dueline.NewRun {
	runs := make([]dueline.NewRun, len(items))
	for i, each := range items {
		runs[i] = dueline.NewRun{
			JobType: each.JobType, Data: each.Data, Queue: each.Queue, UniqueKey: each.UniqueKey,
			After: each.After, AfterItems: each.AfterItems,
		}
		if each.RunAnyway {
			runs[i].OnDependencyFailure = pb.DependencyFailure_DEPENDENCY_FAILURE_RUN
		}
		if each.MaxChildren != nil {
			runs[i].ParentLimits = &pb.ParentLimits{MaxChildren: each.MaxChildren}
		}
	}
	return runs
}

func describe(dependencies []dueline.Dependency) [][]any {
	described := make([][]any, len(dependencies))
	for i, each := range dependencies {
		var result any
		if each.Decode(&result) != nil {
			result = nil
		}
		described[i] = []any{strings.TrimPrefix(each.State.String(), "JOB_STATE_"), result}
	}
	return described
}
