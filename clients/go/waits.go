package dueline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "dueline/gen/dueline/v1"
)

// ErrSuspended is what a wait returns to end the try, at no cost. Return it like any other error.
// Ignoring it undoes nothing: later steps and waits return it too, and the result is dropped.
var ErrSuspended = errors.New("the run is suspended until its wait is over")

// Wait suspends the run for a while, by the server's clock. Meanwhile the run holds no worker. The
// handler is then called again from the top, and this call returns nil. A wait first lets steps in
// flight finish, and two waits at once are an error. A wait's name may be repeated with no [Item].
func (r *Run) Wait(ctx context.Context, name string, delay time.Duration, options ...StepOption) error {
	_, err := r.wait(ctx, stepName{pb.StepKind_STEP_KIND_TIMER, name}, endingAfter(delay), options)
	return err
}

// WaitUntil is [Run.Wait] until a time, which may have passed.
func (r *Run) WaitUntil(ctx context.Context, name string, deadline time.Time, options ...StepOption) error {
	_, err := r.wait(ctx, stepName{pb.StepKind_STEP_KIND_TIMER, name}, endingAt(deadline), options)
	return err
}

// WaitForSignal suspends the run until it has a signal of this name, and returns the signal's data.
// One sent earlier counts. If none comes in time, it returns a [*SignalTimeoutError] on every try.
// Data that does not fit T ends the try as a [DataMismatch]; a json.RawMessage takes any.
func WaitForSignal[T any](ctx context.Context, run *Run, name string, timeout time.Duration, options ...StepOption) (T, error) {
	return waitForSignal[T](ctx, run, name, endingAfter(timeout), options)
}

// WaitForSignalUntil is [WaitForSignal] until a time, which may have passed.
func WaitForSignalUntil[T any](ctx context.Context, run *Run, name string, deadline time.Time, options ...StepOption) (T, error) {
	return waitForSignal[T](ctx, run, name, endingAt(deadline), options)
}

func waitForSignal[T any](ctx context.Context, run *Run, name string, describe describeWait, options []StepOption) (T, error) {
	var zero T
	step, err := run.wait(ctx, stepName{pb.StepKind_STEP_KIND_SIGNAL, name}, describe, options)
	switch {
	case err != nil:
		return zero, err
	case step.GetState() == pb.StepState_STEP_STATE_FAILED:
		return zero, &SignalTimeoutError{Name: name}
	}
	return decodeStored[T](run, step.GetValueJson(), fmt.Sprintf("the data of the signal %q", name))
}

// A describeWait fills in what a new wait is for.
type describeWait func(request *pb.StartWaitRequest) error

func (r *Run) wait(ctx context.Context, name stepName, describe describeWait, options []StepOption) (*pb.Step, error) {
	call, err := r.begin(ctx, name, options)
	if err != nil {
		return nil, err
	}
	defer r.ledger.finish(call)
	return call.wait(describe, func(*pb.Step) error { return nil })
}

// wait returns the wait once it is over. It calls fetch before its turn comes, so that later answers
// cannot overtake it while it reads from the server.
func (c *stepCall) wait(describe describeWait, fetch func(*pb.Step) error) (step *pb.Step, err error) {
	ledger := &c.run.ledger
	if step = c.stored; c.hasEnded() {
		ledger.order.join(c)
	} else if c.run.undoing != nil {
		err = c.run.stopReplay()
	} else {
		step, err = c.askIfOver(describe)
	}
	if err == nil {
		err = fetch(step)
	}
	if err != nil {
		return nil, ledger.endWith(err)
	}
	c.awaitTurn()
	return step, nil
}

// askIfOver returns [ErrSuspended] if the wait goes on.
func (c *stepCall) askIfOver(describe describeWait) (*pb.Step, error) {
	if err := c.letOthersFinish(); err != nil {
		return nil, err
	}
	request := &pb.StartWaitRequest{}
	// Of a wait that is stored, the server needs only what identifies it.
	if c.stored == nil {
		if err := describe(request); err != nil {
			return nil, unstorable(c.id, err)
		}
	}
	step, err := c.startWait(request)
	if step.GetState() != pb.StepState_STEP_STATE_WAITING {
		return step, err
	}
	c.run.ledger.order.leave(c, false)
	return nil, cmp.Or(c.letOthersFinish(), ErrSuspended)
}

// letOthersFinish waits for the steps in flight, and returns the try's outcome if they have ended it.
func (c *stepCall) letOthersFinish() error {
	// The pause lets a step begin that the handler started beside this wait.
	pause(minPause)
	c.run.ledger.awaitOthers(c.run.ctx, c)
	c.run.storeAbandoned()
	return c.run.ledger.endedWith()
}

func endingAfter(delay time.Duration) describeWait {
	return func(request *pb.StartWaitRequest) error {
		request.Deadline = &pb.StartWaitRequest_DelayMs{DelayMs: milliseconds(max(delay, 0))}
		return nil
	}
}

func endingAt(deadline time.Time) describeWait {
	return func(request *pb.StartWaitRequest) error {
		request.Deadline = &pb.StartWaitRequest_DeadlineAt{DeadlineAt: timestamppb.New(deadline)}
		return nil
	}
}
