package dueline

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	pb "dueline/gen/dueline/v1"
)

// Step calls the function and stores its value as JSON, unless an earlier try did. The value is on
// disk when Step returns, and is decoded from that JSON even the first time. The function runs again
// if its try ends before that, so give [StepKey] to the service that it calls.
//
// If the function fails with [Permanent], or fails with no retry left, that is stored, and Step
// returns a [*StepError] on every try. Any other error ends the try whatever the handler does with
// it, and later steps and waits return it at once. So a handler cannot undo a step that a retry
// then completes.
//
// A repeated name is numbered, so loops work. Steps of different names may run in several
// goroutines at once. A step's function can call no other step and no wait.
func Step[T any](ctx context.Context, run *Run, name string, function func(ctx context.Context) (T, error)) (T, error) {
	var value T
	id, err := run.ledger.begin(ctx, pb.StepKind_STEP_KIND_FUNCTION, name)
	if err != nil {
		return value, err
	}
	defer run.ledger.finish(id)
	step, err := run.storedStep(id)
	if err == nil && step == nil {
		step, err = run.runStep(ctx, id, func(ctx context.Context) (any, error) {
			value, err := function(ctx)
			return &value, err
		}, new(T))
	}
	if err != nil {
		return value, run.ledger.endWith(err)
	}
	if step.GetState() == pb.StepState_STEP_STATE_FAILED {
		return value, &StepError{Name: name, Message: failureMessage(step.GetValueJson())}
	}
	return decodeStored[T](run, step.GetValueJson(), fmt.Sprintf("the stored value of step %q", name))
}

// StepKey is a UUID that is the same whenever a step runs, for use as an idempotency key. It panics
// unless ctx derives from the one that [Step] gave its function.
func StepKey(ctx context.Context) string {
	step, ok := ctx.Value(runningStepKey{}).(*runningStep)
	if !ok {
		panic("dueline: StepKey needs the context that Step gives its function")
	}
	return derivedID(step.run.ID(), fmt.Sprintf("step/%d/%s", step.id.number, step.id.name))
}

type runningStepKey struct{}

// A runningStep is in the context of a step's function.
type runningStep struct {
	run *Run
	id  stepID
	// The keyless children that the function has added.
	children atomic.Int64
}

func runningStepOf(ctx context.Context, owner *ledger) *runningStep {
	if step, ok := ctx.Value(runningStepKey{}).(*runningStep); ok && &step.run.ledger == owner {
		return step
	}
	return nil
}

type stepFunction func(ctx context.Context) (any, error)

// runStep returns the step as stored, or an error if nothing was stored. The value must decode into
// probe, as a later try will need it to.
func (r *Run) runStep(ctx context.Context, id stepID, function stepFunction, probe any) (*pb.Step, error) {
	if cause := context.Cause(r.ctx); cause != nil {
		return nil, cause
	}
	value, err := r.callStep(context.WithValue(ctx, runningStepKey{}, &runningStep{run: r, id: id}), function)
	if err != nil {
		return r.storeFailure(id, err)
	}
	valueJSON, err := encodeStepValue(value, probe)
	if err != nil {
		// A retry would only repeat the work.
		return nil, Permanent(fmt.Errorf("the value of step %q %w", id.name, err))
	}
	return r.storeStep(id, pb.Outcome_OUTCOME_SUCCEEDED, valueJSON)
}

func (r *Run) callStep(ctx context.Context, function stepFunction) (value any, err error) {
	hasReturned := false
	defer func() {
		if hasReturned {
			return
		}
		panicked := recover()
		if err = newPanicError(panicked, debug.Stack()); panicked == nil {
			// After runtime.Goexit no caller is left to see the error.
			_ = r.ledger.endWith(err)
		}
	}()
	value, err = function(ctx)
	hasReturned = true
	return value, err
}

var callStepName = runtime.FuncForPC(reflect.ValueOf((*Run).callStep).Pointer()).Name()

// isOnStackOfStep catches a step's function that uses the handler's context in place of its own,
// which a closure does easily. A wait inside it would otherwise wait for that step for ever.
func isOnStackOfStep() bool {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if frame.Function == callStepName || !more {
			return frame.Function == callStepName
		}
	}
}

func (r *Run) storeFailure(id stepID, failure error) (*pb.Step, error) {
	// An error that the end of the try brought about says nothing of the step.
	ending := r.ledger.endedWith()
	isSweptAlong := ending != nil && (errors.Is(failure, context.Canceled) || errors.Is(failure, ending))
	result := resultOfError(failure)
	if isSweptAlong || r.ctx.Err() != nil || result.failure == nil {
		return nil, failure
	}
	step, err := r.storeStep(id, result.outcome, result.info)
	if step == nil && err == nil {
		return nil, failure // A retry is left.
	}
	return step, err
}

// encodeStepValue refuses a value that a later try would not get back whole. Both arguments are
// pointers to the step's type.
func encodeStepValue(value, probe any) (string, error) {
	text, err := encodeValue(value)
	if err != nil {
		return "", err
	}
	if len(text) > maxResultBytes {
		return "", fmt.Errorf("is %d bytes, over the limit of 256 KiB", len(text))
	}
	if err := decodeValue(text, probe); err != nil {
		return "", fmt.Errorf("cannot be decoded from its own JSON: %w", err)
	}
	if change := (comparison{}).findChange(reflect.ValueOf(value), reflect.ValueOf(probe)); change != nil {
		return "", fmt.Errorf("would not survive as JSON: %w", change)
	}
	return text, nil
}

// decodeStored ends the try if the text does not fit, as it may be meant for a newer worker.
func decodeStored[T any](run *Run, text, what string) (T, error) {
	var value, zero T
	if err := decodeValue(text, &value); err != nil {
		return zero, run.ledger.endWith(DataMismatch(fmt.Errorf("%s does not fit %T: %w", what, value, err)))
	}
	return value, nil
}
