package dueline

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"time"

	pb "dueline/gen/dueline/v1"
)

// Step calls the function and stores its value as JSON, unless an earlier try did. The value is on
// disk when Step returns, and is decoded from that JSON even the first time; one that would not come
// back equal fails the run. The function runs again if its try ends before the value is stored, so
// give [StepKey] to the service that it calls.
//
// If the function fails with [Permanent], or fails with no retry left, that is stored, and Step
// returns a [*StepError] on every try. If it fails because the handler has ended ctx, Step returns
// the context's error; should the handler go on, later tries get that error too. Any other error ends
// the try whatever the handler does with it, and later steps and waits return it at once. So a
// handler cannot undo a step that a retry then completes.
//
// A name that is used more than once needs an [Item]. Steps may run in several goroutines at once,
// and return in the same order on every try. A step's function can call no other step and no wait.
func Step[T any](ctx context.Context, run *Run, name string, function func(ctx context.Context) (T, error), options ...StepOption) (T, error) {
	var zero T
	call, err := run.begin(ctx, stepName{pb.StepKind_STEP_KIND_FUNCTION, name}, options)
	if err != nil {
		return zero, err
	}
	defer run.ledger.finish(call)
	undo, err := undoOf[T](call)
	if err != nil {
		return zero, run.ledger.endWith(err)
	}
	step, err := call.outcome(ctx, undo, func(ctx context.Context) (any, error) {
		value, err := function(ctx)
		return &value, err
	})
	switch {
	case err != nil:
		return zero, err
	case step.GetState() == pb.StepState_STEP_STATE_FAILED:
		return zero, newStepError(step)
	}
	return decodeStored[T](run, step.GetValueJson(), storedValueOf(call.id))
}

func storedValueOf(step stepID) string { return fmt.Sprintf("the stored value of step %q", step.name) }

// StepKey is a UUID that is the same whenever a step runs, for use as an idempotency key. It panics
// unless ctx derives from the one that [Step] gave its function.
func StepKey(ctx context.Context) string {
	call, ok := ctx.Value(runningStepKey{}).(*stepCall)
	if !ok {
		panic("dueline: StepKey needs the context that Step gives its function")
	}
	return derivedID(call.run.ID(), call.keyPath)
}

// The context of a step's function has its *stepCall under this key.
type runningStepKey struct{}

func (r *Run) stepOf(ctx context.Context) *stepCall {
	if call, ok := ctx.Value(runningStepKey{}).(*stepCall); ok && call.run == r {
		return call
	}
	return nil
}

// begin starts a call of a step or a wait, which the caller must finish in the ledger.
func (r *Run) begin(ctx context.Context, name stepName, options []StepOption) (*stepCall, error) {
	r.loadHistory()
	r.storeAbandoned()
	return r.ledger.begin(r, name, collectOptions(options), r.stepOf(ctx) != nil || isOnStackOfStep())
}

// outcome returns the step as stored, by an earlier try or just now.
func (c *stepCall) outcome(ctx context.Context, undo storedUndo, function stepFunction) (*pb.Step, error) {
	undoing := c.run.undoing
	if undoing != nil {
		if err := undoing.reach(reachedStep{ctx, c, function, undo}); err != nil {
			return nil, err
		}
	}
	switch {
	case c.hasEnded():
		return c.stored, c.replay(ctx)
	case undoing != nil:
		return nil, c.run.stopReplay()
	}
	return c.perform(ctx, function)
}

// replay returns when a step that has ended may give its stored outcome.
func (c *stepCall) replay(ctx context.Context) error {
	if err := c.awaitEndOfContext(ctx); err != nil {
		return err
	}
	c.run.ledger.order.join(c)
	c.awaitTurn()
	return nil
}

// awaitTurn returns when the handler may have the answer to a call that is queued for it.
func (c *stepCall) awaitTurn() {
	if undoing := c.run.undoing; undoing != nil {
		undoing.stragglers.awaitThoseBefore(c.run.ctx, c.finishOrder)
	}
	c.run.ledger.order.awaitTurn(c.run.ctx, c)
}

// A stepFunction returns a pointer to the step's value.
type stepFunction func(ctx context.Context) (any, error)

// perform runs a step's function, and returns the step as stored.
func (c *stepCall) perform(ctx context.Context, function stepFunction) (*pb.Step, error) {
	run, ledger := c.run, &c.run.ledger
	if c.options.undo != nil {
		run.ctx.holdCancel()
		defer run.ctx.releaseCancel()
	}
	if cause := context.Cause(run.ctx); cause != nil {
		return nil, ledger.endWith(cause)
	}
	if c.options.hasStepOnly() {
		if _, err := c.store(&pb.StoreStepRequest{IsStart: true}); err != nil {
			return nil, ledger.endWith(err)
		}
	}
	value, failure := c.callFunction(ctx, function)
	request := &pb.StoreStepRequest{DurationMs: time.Since(c.calledAt).Milliseconds()}
	isLate := run.hasGivenUp(ctx)
	if isLate && !ledger.isClosed() {
		request.ArgumentsJson = run.lateArguments()
	}
	if err := c.setOutcome(request, value, failure); err != nil {
		return nil, ledger.endWith(err)
	}
	if isLate && request.Outcome == pb.Outcome_OUTCOME_FAILED {
		return nil, c.abandon(ctx, request.DurationMs)
	}
	step, err := c.store(request)
	if step == nil && err == nil {
		err = failure // A retry is left.
	}
	if err != nil {
		return nil, ledger.endWith(err)
	}
	ledger.order.awaitTurn(run.ctx, c)
	if !isLate && run.hasGivenUp(ctx) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// The handler may have acted on its timeout while the outcome was being stored.
		return nil, c.abandon(ctx, request.DurationMs)
	}
	if run.replaysAfterStep != nil && run.isBetweenSteps(c) && run.replaysAfterStep() {
		return nil, ledger.endWith(ErrSuspended)
	}
	return step, nil
}

func (c *stepCall) callFunction(ctx context.Context, function stepFunction) (value any, err error) {
	hasReturned := false
	c.isRunning.Store(true)
	defer func() {
		if c.isRunning.Store(false); hasReturned {
			return
		}
		panicked := recover()
		if err = newPanicError(panicked, debug.Stack()); panicked == nil {
			// After runtime.Goexit no caller is left to see the error.
			_ = c.run.ledger.endWith(err)
		}
	}()
	value, err = function(context.WithValue(ctx, runningStepKey{}, c))
	hasReturned = true
	return value, err
}

var callFunctionName = runtime.FuncForPC(reflect.ValueOf((*stepCall).callFunction).Pointer()).Name()

// isOnStackOfStep catches a step's function that uses the handler's context in place of its own,
// which a closure does easily. A wait inside it would otherwise wait for that step for ever.
func isOnStackOfStep() bool {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if frame.Function == callFunctionName || !more {
			return frame.Function == callFunctionName
		}
	}
}

// setOutcome puts what the function returned in the request. If that is not to be stored, it
// returns the error with which the try ends.
func (c *stepCall) setOutcome(request *pb.StoreStepRequest, value any, failure error) (err error) {
	if failure == nil {
		request.Outcome = pb.Outcome_OUTCOME_SUCCEEDED
		if request.ValueJson, err = encodeStepValue(value); err != nil {
			// A retry would only repeat the work.
			return Permanent(fmt.Errorf("the value of step %q %w", c.id.name, err))
		}
		return nil
	}
	// An error that the end of the try brought about says nothing of the step.
	ending := c.run.ledger.endedWith()
	isSweptAlong := ending != nil && (errors.Is(failure, context.Canceled) || errors.Is(failure, ending))
	result := resultOfError(failure)
	if isSweptAlong || c.run.ctx.Err() != nil || result.failure == nil {
		return failure
	}
	request.Outcome, request.ValueJson = result.outcome, encodeStepFailure(failure)
	return nil
}

// encodeStepValue takes a pointer, and refuses a value that a later try would not get back whole.
func encodeStepValue(value any) (string, error) {
	text, err := encodeValue(value)
	if err != nil {
		return "", err
	}
	if len(text) > maxResultBytes {
		return "", fmt.Errorf("is %d bytes, over the limit of 256 KiB", len(text))
	}
	back := reflect.New(reflect.TypeOf(value).Elem())
	if err := decodeJSON(text, back.Interface()); err != nil {
		return "", fmt.Errorf("cannot be decoded from its own JSON: %w", err)
	}
	if change := (comparison{}).findChange(reflect.ValueOf(value), back); change != nil {
		return "", fmt.Errorf("would not survive as JSON: %w", change)
	}
	return text, nil
}

// decodeStored ends the try if the text does not fit, as it may be meant for a newer worker.
func decodeStored[T any](run *Run, text, what string) (T, error) {
	var value, zero T
	if err := run.decode(text, &value); err != nil {
		return zero, run.ledger.endWith(DataMismatch(fmt.Errorf("%s does not fit %T: %w", what, value, err)))
	}
	return value, nil
}

// decode is [decodeValue], but a run that was under way before version 0.2 ignores every unknown key.
func (r *Run) decode(text string, target any) error {
	err := decodeValue(text, target)
	if _, isMisnamed := errors.AsType[*partError](err); isMisnamed && r.loadHistory().isLegacy {
		return nil
	}
	return err
}
