package dueline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"unicode/utf8"

	pb "dueline/gen/dueline/v1"
)

// EnqueueChild adds a run below this one, with its actor and tenant and, by default, its queue.
//
// Another try does not add it again. The server matches the call with those of earlier tries by the
// child's type and key or, if the key is empty, by its type and data. Where it cannot tell which
// child is meant, the run fails and asks for a key.
func (r *Run) EnqueueChild(ctx context.Context, key string, child NewRun) (Enqueued, error) {
	if !utf8.ValidString(key) {
		return Enqueued{}, invalid("key: is not UTF-8")
	}
	caller := r.callerOf(ctx)
	if caller.step.name == "" {
		r.storeAbandoned()
		if ending := r.ledger.endedWith(); ending != nil {
			// The handler has ignored the end of its try, so this child would come out of turn.
			return Enqueued{}, ending
		}
	}
	prepared, err := child.prepare(cmp.Or(traceparentOf(ctx), r.payload.GetTraceparent()))
	if err != nil {
		return Enqueued{}, err
	}
	prepared.message.Id = child.ID
	request := &pb.AddChildRequest{
		RunId: r.ID(), LeaseToken: r.payload.GetLeaseToken(), Child: prepared.message,
		StepName: caller.step.name, StepNumber: caller.step.number, StepItem: caller.step.item,
		IsDetached: caller.beside != "", Epoch: r.checkpointDigest() + caller.beside,
		StartedAfter: r.ledger.order.answered(),
	}
	if caller.step.isUndo() {
		request.StepNumber = -request.StepNumber
	}
	if key != "" {
		request.Key = &key
	} else {
		r.children.number(caller.step, request)
	}
	response, err := retryThroughOutage(ctx, r, func() (*pb.AddChildResponse, error) {
		return r.client.api.AddChild(ctx, request)
	})
	if mismatch := response.GetMismatch(); mismatch != "" {
		return Enqueued{}, r.ledger.endWith(Permanent(errors.New(mismatch)))
	}
	if r.undoing != nil && err == nil && response.GetId() == "" {
		return Enqueued{}, r.stopReplay()
	}
	return Enqueued{response.GetId(), response.GetDuplicate()}, err
}

// A childCaller says which part of a handler adds a child. It is zero for the handler itself.
type childCaller struct {
	step stepID
	// If the caller may or may not belong to a running step, this is a digest of those steps.
	beside string
}

func (r *Run) callerOf(ctx context.Context) childCaller {
	if call := r.stepOf(ctx); call != nil {
		return childCaller{step: call.id}
	}
	// A step's function may be using the handler's context, as a closure easily does.
	running := r.ledger.runningSteps()
	switch {
	case len(running) == 0:
		return childCaller{}
	case len(running) == 1 && isOnStackOfStep():
		return childCaller{step: running[0]}
	}
	names := make([]string, len(running))
	for i, id := range running {
		names[i] = fmt.Sprintf("%q %q %d", id.name, id.item, id.number)
	}
	slices.Sort(names)
	return childCaller{beside: "/" + hexDigest(fmt.Sprint(names))[:32]}
}

// childCounts counts one try's keyless children, in each of the ways that the server matches them.
type childCounts struct {
	mu     sync.Mutex
	counts map[childGroup]int32
}

// A childGroup is the calls that agree in the fields that are set.
type childGroup struct {
	step                       stepID
	isDetached                 bool
	counter                    string
	jobType, epoch, dataDigest string
}

// number sets the request's counters. A child with an id of its own needs none, but it counts
// towards the ordinals of the others.
func (c *childCounts) number(step stepID, request *pb.AddChildRequest) {
	child, isDetached := request.GetChild(), request.GetIsDetached()
	dataDigest := hexDigest(dataOf(child))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[childGroup]int32{}
	}
	next := func(group childGroup) int32 {
		c.counts[group]++
		return c.counts[group]
	}
	request.Ordinal = next(childGroup{step: step, counter: "ordinal"})
	if child.GetId() == "" {
		request.Number = next(childGroup{step, isDetached, "number", child.GetJobType(), request.GetEpoch(), ""})
		request.Repeat = next(childGroup{step, isDetached, "repeat", child.GetJobType(), "", dataDigest}) - 1
	}
}

func dataOf(run *pb.NewRun) string { return cmp.Or(run.GetData(), string(run.GetBinaryData())) }
