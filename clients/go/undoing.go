package dueline

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	pb "dueline/gen/dueline/v1"
)

// The other branches of a replay get this long to reach the steps that are to be undone.
const reachingTime = 5 * time.Second

// An undoing is the state of a try that undoes the steps of a run which was cancelled or has failed.
//
// The handler is replayed only to learn each step's undo. The call that reaches the last such step
// does all the undoing, so whatever the handler had open at that point is still open.
type undoing struct {
	mu       sync.Mutex
	reached  []reachedStep
	hasBegun bool
	// A held call has ended the try before every step was reached.
	isGivenUp bool
	// It is closed when the undoing has ended, well or badly.
	ended chan struct{}

	stragglers stragglers
}

// A reachedStep is a step that is to be undone, as the replay has found it.
type reachedStep struct {
	ctx      context.Context
	call     *stepCall
	function stepFunction
	undo     storedUndo
}

// A storedUndo is a step's undo, taking the step's value as it is stored.
type storedUndo func(ctx context.Context, valueJSON string) error

// undoOf returns nil for a step with no undo.
func undoOf[T any](call *stepCall) (storedUndo, error) {
	if call.options.undo == nil {
		return nil, nil
	}
	undo, fits := call.options.undo.(func(context.Context, T) error)
	if !fits || undo == nil {
		return nil, Permanent(fmt.Errorf("the undo of step %q must be a %T that is not nil, but is a %T", call.id.name, undo, call.options.undo))
	}
	return func(ctx context.Context, valueJSON string) error {
		value, err := decodeStored[T](call.run, valueJSON, storedValueOf(call.id))
		if err != nil {
			return err
		}
		return undo(ctx, value)
	}, nil
}

// reach notes a step of the replay. If it is the last that is to be undone, reach undoes them all,
// and returns the error with which the try ends.
func (u *undoing) reach(step reachedStep) error {
	ledger := &step.call.run.ledger
	owed := ledger.history.toBeUndone
	u.stragglers.noteCall(step.call.id)
	if step.undo == nil || !owed[step.call.id] {
		return nil
	}
	u.mu.Lock()
	u.reached = append(u.reached, step)
	isLast := len(u.reached) == len(owed) && !u.isGivenUp
	u.hasBegun = isLast
	u.mu.Unlock()
	if !isLast {
		return nil
	}
	defer close(u.ended)
	slices.SortStableFunc(u.reached, func(a, b reachedStep) int { return cmp.Compare(a.finishOrder(), b.finishOrder()) })
	for _, each := range slices.Backward(u.reached) {
		if err := each.takeBack(); err != nil {
			return ledger.endWith(err)
		}
	}
	return ledger.endWith(ErrSuspended)
}

// finishOrder puts a step whose outcome is unknown last, since it has yet to finish.
func (s reachedStep) finishOrder() int32 {
	if s.call.stored.GetState() != pb.StepState_STEP_STATE_SUCCEEDED {
		return math.MaxInt32
	}
	return s.call.stored.GetFinishOrder()
}

func (s reachedStep) takeBack() (err error) {
	id, step := s.call.id, s.call.stored
	if step.GetState() != pb.StepState_STEP_STATE_SUCCEEDED {
		// Nobody knows whether it took effect. Its key makes this the same request again.
		if step, err = s.perform(id, s.call.keyPath, s.function); step.GetState() != pb.StepState_STEP_STATE_SUCCEEDED {
			return err
		}
	}
	id.kind = pb.StepKind_STEP_KIND_UNDO
	undone, err := s.perform(id, "undo/"+s.call.keyPath, func(ctx context.Context) (any, error) {
		return new(any), s.undo(ctx, step.GetValueJson())
	})
	if undone.GetState() == pb.StepState_STEP_STATE_FAILED {
		return Permanent(fmt.Errorf("the undo of step %q failed: %s", id.name, failureMessage(undone.GetValueJson())))
	}
	return err
}

func (s reachedStep) perform(id stepID, keyPath string, function stepFunction) (*pb.Step, error) {
	run := s.call.run
	call := run.ledger.newCall(run, s.call.options)
	call.id, call.keyPath = id, keyPath
	run.ledger.putInFlight(call)
	defer run.ledger.finish(call)
	return call.perform(undoContext{run.ctx, context.WithoutCancel(s.ctx)}, function)
}

// An undoContext has the values of the step's context, but ends only with the try. A timeout or an
// error group of the handler's must not cut the undoing short.
type undoContext struct {
	context.Context
	values context.Context
}

func (c undoContext) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// stopReplay holds a call that an undoing try may not make, while other branches get further. It
// returns the error with which the try ends.
func (r *Run) stopReplay() error {
	u := r.undoing
	select {
	case <-u.ended:
	case <-r.ctx.Done():
	case <-time.After(reachingTime):
	}
	u.mu.Lock()
	hasBegun := u.hasBegun
	if !hasBegun {
		_ = r.ledger.endWith(cmp.Or(context.Cause(r.ctx), ErrSuspended))
		u.isGivenUp = true
	}
	u.mu.Unlock()
	if hasBegun {
		<-u.ended
	}
	return r.ledger.endedWith()
}
