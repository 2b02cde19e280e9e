package dueline

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	pb "dueline/gen/dueline/v1"
)

// A replay gives the handler this much longer than it first took to end a step's context.
const abandonMargin = 5 * time.Second

// abandonedSteps are the steps whose contexts the handler has ended, by a timeout or as the losers of
// a race. They are stored only if it goes on to another call. If it fails instead, a retry runs them.
type abandonedSteps struct {
	mu       sync.Mutex
	unstored []abandonedStep
}

type abandonedStep struct {
	call    *stepCall
	request *pb.StoreStepRequest
}

// An abandonment is the stored value of an abandoned step.
type abandonment struct {
	Message string `json:"message"`
	// How long after the start of its try it was abandoned.
	AfterMs int64 `json:"after_ms"`
}

// A lateOutcome is stored as the arguments of a step that ended after its context had.
type lateOutcome struct {
	AfterMs int64 `json:"$late_after_ms,string"`
}

// hasGivenUp says whether the handler has ended a step's context while the try goes on.
func (r *Run) hasGivenUp(ctx context.Context) bool {
	return ctx.Err() != nil && r.ctx.Err() == nil && r.ledger.endedWith() == nil
}

func (r *Run) lateArguments() string {
	text, _ := encodeJSON(lateOutcome{milliseconds(time.Since(r.startedAt))}) // A number always encodes.
	return text
}

// abandon returns the error that the handler gets for the step, on this try and on later ones.
func (c *stepCall) abandon(ctx context.Context, durationMs int64) error {
	err := c.abandonedError(ctx)
	value, _ := encodeJSON(abandonment{err.Error(), time.Since(c.run.startedAt).Milliseconds()}) // Text always encodes.
	request := &pb.StoreStepRequest{Outcome: pb.Outcome_OUTCOME_CANCELLED, ValueJson: value, DurationMs: durationMs}
	abandoned := &c.run.abandoned
	abandoned.mu.Lock()
	defer abandoned.mu.Unlock()
	abandoned.unstored = append(abandoned.unstored, abandonedStep{c, request})
	return err
}

func (c *stepCall) abandonedError(ctx context.Context) error {
	return fmt.Errorf("step %q was abandoned: %w", c.id.name, ctx.Err())
}

// storeAbandoned ends the try if it cannot store them. It holds the lock throughout, so that no
// other call gets ahead of it.
func (r *Run) storeAbandoned() {
	r.abandoned.mu.Lock()
	defer r.abandoned.mu.Unlock()
	for len(r.abandoned.unstored) > 0 && r.ledger.endedWith() == nil {
		step := popFront(&r.abandoned.unstored, 1)[0]
		_, err := step.call.store(step.request)
		_ = r.ledger.endWith(err)
		r.ledger.order.leave(step.call, true)
	}
}

// isBetweenSteps says whether a replay from this point would run no step's function again.
func (r *Run) isBetweenSteps(own *stepCall) bool {
	r.abandoned.mu.Lock()
	defer r.abandoned.mu.Unlock()
	return len(r.abandoned.unstored) == 0 && r.ledger.anotherInFlight(own) == nil
}

// awaitEndOfContext holds back a stored step until the handler ends its context, if that is what
// happened the first time. Otherwise the replay would beat a timeout that the step once missed.
func (c *stepCall) awaitEndOfContext(ctx context.Context) error {
	var abandoned abandonment
	var late lateOutcome
	wasAbandoned := c.stored.GetState() == pb.StepState_STEP_STATE_CANCELLED
	// Text that has another form leaves the time at 0.
	if wasAbandoned {
		_ = json.Unmarshal([]byte(c.stored.GetValueJson()), &abandoned)
	} else if _ = json.Unmarshal([]byte(c.stored.GetArgumentsJson()), &late); late.AfterMs == 0 {
		return nil
	}
	select {
	case <-ctx.Done():
	case <-c.run.ctx.Done():
	case <-time.After(time.Duration(abandoned.AfterMs+late.AfterMs)*time.Millisecond + abandonMargin):
	}
	switch ledger := &c.run.ledger; {
	case c.run.ctx.Err() != nil:
		return ledger.endWith(context.Cause(c.run.ctx))
	case !wasAbandoned:
		return nil
	case ctx.Err() == nil:
		return ledger.endWith(Permanent(fmt.Errorf("step %q has no value, because an earlier try ended its context and went on, but this try did not", c.id.name)))
	}
	c.run.ledger.order.leave(c, true)
	return c.abandonedError(ctx)
}
