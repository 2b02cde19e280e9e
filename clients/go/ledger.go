package dueline

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	pb "dueline/gen/dueline/v1"
)

// A stepCall is one call of a step or a wait in one try.
type stepCall struct {
	run     *Run
	id      stepID
	keyPath string
	options stepOptions
	series  *series
	// What an earlier try stored for it, or nil.
	stored   *pb.Step
	calledAt time.Time
	// These are as in [pb.Step]. The finish order is 0 until the call joins the [answerOrder].
	startedAfter, finishOrder int32
	// Its function has been called, and has not returned.
	isRunning atomic.Bool
	// The first wakes it in the answerOrder, and the second is closed when it returns.
	mayBeFirst, done chan struct{}
}

// hasEnded says whether an earlier try stored how the call ended.
func (c *stepCall) hasEnded() bool {
	state := c.stored.GetState()
	return c.stored != nil && state != pb.StepState_STEP_STATE_WAITING && state != pb.StepState_STEP_STATE_STARTED
}

// A ledger is what one try knows of its steps: which are stored, which are in flight, and how the
// try must end. Its zero value is ready to use, and allocates nothing before the first step.
type ledger struct {
	loading sync.Once
	history history
	order   answerOrder

	mu       sync.Mutex
	series   map[stepName]*series
	inFlight map[*stepCall]bool
	// This try has called the last step that earlier tries stored.
	hasCaughtUp bool
	// The try's outcome, whatever the handler goes on to return.
	ending error
	closed bool
}

// begin matches a call with the history and puts it in flight, until [ledger.finish].
func (l *ledger) begin(run *Run, name stepName, options stepOptions, isNested bool) (*stepCall, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ending != nil {
		return nil, l.ending
	}
	if l.closed {
		return nil, ErrLeaseLost // The caller is a goroutine that outlived the handler.
	}
	if l.series == nil {
		l.series, l.inFlight = map[stepName]*series{}, map[*stepCall]bool{}
	}
	if l.series[name] == nil {
		l.series[name] = &series{calls: map[string]int32{}}
	}
	call := l.newCall(run, options)
	call.series = l.series[name]
	err := l.misuse(name, options, isNested)
	if err == nil {
		call.id, call.keyPath, err = call.series.match(name, options.item, &l.history)
	}
	if l.ending = Permanent(err); err != nil {
		return nil, l.ending
	}
	if call.stored = l.history.steps[call.id]; call.hasEnded() {
		call.finishOrder = call.stored.GetFinishOrder()
	}
	l.hasCaughtUp = l.hasCaughtUp || l.history.last == nil || l.history.last == call.stored
	l.inFlight[call] = true
	return call, nil
}

func (l *ledger) newCall(run *Run, options stepOptions) *stepCall {
	return &stepCall{
		run: run, options: options, calledAt: time.Now(), startedAfter: l.order.answered(),
		mayBeFirst: make(chan struct{}, 1), done: make(chan struct{}),
	}
}

// putInFlight takes the place of [ledger.begin] for a call that the SDK makes by itself.
func (l *ledger) putInFlight(call *stepCall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight[call] = true
}

func (l *ledger) misuse(name stepName, options stepOptions, isNested bool) error {
	if name.name == "" || !utf8.ValidString(name.name) {
		return fmt.Errorf("a step or a wait needs a name in UTF-8, but got %q", name.name)
	}
	if isNested {
		return fmt.Errorf("%q is called inside a step, which later tries skip; call it from the handler itself", name.name)
	}
	if name.isWait() && options.hasStepOnly() {
		return fmt.Errorf("the wait %q can have no Undo, StepRetryPolicy or StepTimeout", name.name)
	}
	if options.timeout != nil && *options.timeout < 0 {
		return fmt.Errorf("the StepTimeout of %q must not be negative, but is %v", name.name, *options.timeout)
	}
	isMatchedByOrder := l.history.isLegacy && options.item == "" && l.series[name].calls[""] > 0
	if !name.isWait() && !isMatchedByOrder {
		return nil
	}
	for other := range l.inFlight {
		if name.isWait() && other.id.isWait() {
			return fmt.Errorf("the wait %q began during the wait %q; a run waits for one thing at a time", name.name, other.id.name)
		}
		if !name.isWait() && !other.id.isWait() {
			return fmt.Errorf("step %q is repeated while step %q is in flight, so its number could differ between tries; %s", name.name, other.id.name, itemAdvice)
		}
	}
	return nil
}

func (l *ledger) finish(call *stepCall) {
	l.order.leave(call, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	close(call.done)
	delete(l.inFlight, call)
}

// endWith makes an error the try's outcome, even if the handler ignores it. The first one stands.
// It returns its argument, which may be nil.
func (l *ledger) endWith(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ending == nil {
		l.ending = err
	}
	return err
}

func (l *ledger) endedWith() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ending
}

// isClosed says whether the handler has returned.
func (l *ledger) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

// keepsAttempts says whether a new step should earn no fresh retries. Otherwise a handler whose
// steps differ on each try would be retried for ever.
func (l *ledger) keepsAttempts() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.hasCaughtUp
}

// runningSteps returns the steps whose functions are running, in no order.
func (l *ledger) runningSteps() (running []stepID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for call := range l.inFlight {
		if call.isRunning.Load() {
			running = append(running, call.id)
		}
	}
	return running
}

// awaitOthers returns when no call but the given one is in flight, or when ctx ends.
func (l *ledger) awaitOthers(ctx context.Context, own *stepCall) {
	for other := l.anotherInFlight(own); other != nil; other = l.anotherInFlight(own) {
		select {
		case <-other.done:
		case <-ctx.Done():
			return
		}
	}
}

func (l *ledger) anotherInFlight(own *stepCall) *stepCall {
	l.mu.Lock()
	defer l.mu.Unlock()
	for call := range l.inFlight {
		if call != own {
			return call
		}
	}
	return nil
}

// close follows the handler. It returns the try's outcome, if that is not the handler's own.
func (l *ledger) close(ctx context.Context) error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.awaitOthers(ctx, nil)
	return l.endedWith()
}
