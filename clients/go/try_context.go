package dueline

import (
	"context"
	"sync"
	"time"
)

// A tryContext is the context of one try. Unlike those of the standard library, its deadline moves
// when a step has a timeout of its own, and it can hold back a cancel while a step finishes.
type tryContext struct {
	// This one has the values and the cause.
	context.Context
	setCause context.CancelCauseFunc
	// Done has a channel of its own, so that derived contexts take their error from Err.
	done      context.Context
	closeDone context.CancelFunc

	runTimeout time.Duration

	mu       sync.Mutex
	deadline time.Time
	timer    *time.Timer
	// The deadlines of the timed steps in flight. The zero time means that a step has no limit.
	stepDeadlines map[stepID]time.Time
	cancelHolds   int
	isCancelHeld  bool
}

// newTryContext takes a timeout of 0 for none.
func newTryContext(parent context.Context, runTimeout time.Duration) *tryContext {
	c := &tryContext{runTimeout: runTimeout}
	c.Context, c.setCause = context.WithCancelCause(parent)
	c.done, c.closeDone = context.WithCancel(parent)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setTimeout(runTimeout)
	return c
}

func (c *tryContext) Done() <-chan struct{} { return c.done.Done() }

func (c *tryContext) Err() error {
	err := c.done.Err()
	if err != nil && context.Cause(c.Context) == ErrTimedOut {
		return context.DeadlineExceeded
	}
	return err
}

func (c *tryContext) Deadline() (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deadline, !c.deadline.IsZero()
}

func (c *tryContext) hasTimeout() bool {
	_, has := c.Deadline()
	return has
}

// stop ends the context. Only the first cause is kept.
func (c *tryContext) stop(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cause == ErrCancelled && c.cancelHolds > 0 {
		c.isCancelHeld = true
		return
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	c.setCause(cause)
	c.closeDone()
}

// holdCancel keeps [ErrCancelled] from the handler until releaseCancel is called.
func (c *tryContext) holdCancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelHolds++
}

func (c *tryContext) releaseCancel() {
	c.mu.Lock()
	c.cancelHolds--
	isHeld := c.isCancelHeld
	c.mu.Unlock()
	if isHeld {
		c.stop(ErrCancelled)
	}
}

// beginTimedStep gives a step its timeout, or for nil the whole of the run's. It returns the time
// that the try has from now on, where 0 means no limit.
func (c *tryContext) beginTimedStep(step stepID, timeout *time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if timeout == nil {
		timeout = &c.runTimeout
	}
	if c.stepDeadlines == nil {
		c.stepDeadlines = map[stepID]time.Time{}
	}
	c.stepDeadlines[step] = deadlineAfter(*timeout)
	return c.followSteps()
}

// endTimedStep returns the same as beginTimedStep.
func (c *tryContext) endTimedStep(step stepID) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.stepDeadlines, step)
	return c.followSteps()
}

// followSteps gives the try the least time that any timed step has left or, with none in flight,
// the run's timeout afresh.
func (c *tryContext) followSteps() (left time.Duration) {
	if len(c.stepDeadlines) == 0 {
		left = c.runTimeout
	}
	for _, deadline := range c.stepDeadlines {
		if own := max(time.Until(deadline), time.Millisecond); !deadline.IsZero() && (left == 0 || own < left) {
			left = own
		}
	}
	c.setTimeout(left)
	return left
}

func (c *tryContext) setTimeout(timeout time.Duration) {
	if c.done.Err() != nil {
		return
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.deadline = deadlineAfter(timeout); timeout > 0 {
		c.timer = time.AfterFunc(timeout, func() { c.stop(ErrTimedOut) })
	}
}

func deadlineAfter(timeout time.Duration) time.Time {
	if timeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(timeout)
}
