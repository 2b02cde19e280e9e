package dueline

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// The pauses of one replay share this much time, within the bounds below.
	pauseBudget        = time.Second
	minPause, maxPause = time.Millisecond, 50 * time.Millisecond
	// A step that has really run needs only this fraction of a pause, as its rivals have been called.
	freshPauseDivisor = 5
	// A pause is taken in slices, so that one stall of the whole process cannot use all of it.
	pauseSlice = 5 * time.Millisecond
)

// An answerOrder makes concurrent calls return in the order in which they first finished, so that a
// race has the same winner on every try.
//
// Go cannot tell when a goroutine has acted on its answer, or whether a rival is about to call. So a
// call that was part of a race pauses before it returns. Calls made one after another never pause.
type answerOrder struct {
	mu sync.Mutex
	// The calls that have a finish order and no answer yet, lowest first.
	queue                                        []*stepCall
	highestStored, highestGiven, highestAnswered int32
	answeredAt                                   time.Time
}

func (o *answerOrder) startAfter(highestStored int32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.highestStored, o.highestGiven = highestStored, highestStored
}

// answered returns the highest finish order that the handler has been given.
func (o *answerOrder) answered() int32 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.highestAnswered
}

// join queues a call. One that has no finish order yet gets the next.
func (o *answerOrder) join(call *stepCall) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if call.finishOrder == 0 {
		o.highestGiven++
		call.finishOrder = o.highestGiven
	}
	position, _ := slices.BinarySearchFunc(o.queue, call.finishOrder, func(other *stepCall, order int32) int {
		return cmp.Compare(other.finishOrder, order)
	})
	o.queue = slices.Insert(o.queue, position, call)
}

// leave takes a call out of the queue, if it is there, and wakes the next.
func (o *answerOrder) leave(call *stepCall, isAnswered bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if isAnswered {
		o.highestAnswered, o.answeredAt = max(o.highestAnswered, call.finishOrder), time.Now()
	}
	if position := slices.Index(o.queue, call); position >= 0 {
		o.queue = slices.Delete(o.queue, position, position+1)
	}
	if len(o.queue) > 0 {
		notify(o.queue[0].mayBeFirst)
	}
}

// awaitTurn returns when a queued call may be answered, or when ctx ends.
func (o *answerOrder) awaitTurn(ctx context.Context, call *stepCall) {
	defer o.leave(call, true)
	var pausedSince time.Time
	for ctx.Err() == nil {
		isFirst, since, length := o.standing(call)
		switch {
		case !isFirst:
			select {
			case <-call.mayBeFirst:
			case <-ctx.Done():
			}
		case length == 0 || since.Equal(pausedSince):
			return
		default:
			pause(length - time.Since(since))
			pausedSince = since
		}
	}
}

// standing says whether a call is first in the queue, and how long a pause it needs, from when.
func (o *answerOrder) standing(call *stepCall) (isFirst bool, since time.Time, length time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasOvertaken := call.startedAfter < call.finishOrder-1
	if call.hasEnded() {
		wasOvertaken = call.stored.GetStartedAfter() < call.finishOrder-1
	}
	skipsStoredStep := o.highestAnswered < min(call.finishOrder-1, o.highestStored)
	if wasOvertaken || skipsStoredStep {
		length = min(max(pauseBudget/time.Duration(o.highestGiven), minPause), maxPause)
	}
	if !call.hasEnded() && !skipsStoredStep {
		length /= freshPauseDivisor
	}
	if since = call.calledAt; o.answeredAt.After(since) {
		since = o.answeredAt
	}
	return o.queue[0] == call, since, length
}

func pause(length time.Duration) {
	for ; length > 0; length -= pauseSlice {
		time.Sleep(min(length, pauseSlice))
	}
}
