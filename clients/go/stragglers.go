package dueline

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// stragglers are the steps that are to be undone, and that the replay has yet to call.
//
// A replay answers at once a call that first took a while. A handler that then fails, or has the
// winner of a race, would cancel branches that had got further the first time, before they reach
// their undos. So each answer waits for the stragglers that were first called before it was given.
type stragglers struct {
	mu sync.Mutex
	// They are in the order of their StartedAfter.
	left []straggler
	// It is closed and replaced whenever one of them is called.
	nextArrival chan struct{}
}

type straggler struct {
	id           stepID
	startedAfter int32
}

func (s *stragglers) expect(stored *history) {
	s.nextArrival = make(chan struct{})
	for id := range stored.toBeUndone {
		s.left = append(s.left, straggler{id, stored.steps[id].GetStartedAfter()})
	}
	slices.SortFunc(s.left, func(a, b straggler) int { return cmp.Compare(a.startedAfter, b.startedAfter) })
}

func (s *stragglers) noteCall(id stepID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if position := slices.IndexFunc(s.left, func(each straggler) bool { return each.id == id }); position >= 0 {
		s.left = slices.Delete(s.left, position, position+1)
		close(s.nextArrival)
		s.nextArrival = make(chan struct{})
	}
}

// anyBefore says whether any of them was first called before the handler had got this answer.
func (s *stragglers) anyBefore(finishOrder int32) (found bool, nextArrival <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.left) > 0 && s.left[0].startedAfter < finishOrder, s.nextArrival
}

// awaitThoseBefore stops waiting for any of them if they do not come in time.
func (s *stragglers) awaitThoseBefore(ctx context.Context, finishOrder int32) {
	patience := reachingTime
	if deadline, has := ctx.Deadline(); has {
		// A deploy may have moved or removed a step, so the wait for it must leave time to undo.
		patience = min(patience, time.Until(deadline)/2)
	}
	outOfPatience := time.After(patience)
	for found, arrival := s.anyBefore(finishOrder); found; found, arrival = s.anyBefore(finishOrder) {
		select {
		case <-arrival:
		case <-ctx.Done():
			return
		case <-outOfPatience:
			s.mu.Lock()
			s.left = nil
			s.mu.Unlock()
		}
	}
}
