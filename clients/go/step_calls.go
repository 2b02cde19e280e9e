package dueline

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// loadHistory reads what earlier tries stored, on its first call. If it cannot, it ends the try.
func (r *Run) loadHistory() *history {
	r.ledger.loading.Do(func() {
		var steps []*pb.Step
		var err error
		if r.payload.GetStepCount() > 0 {
			steps, err = r.listSteps()
		}
		r.ledger.history = newHistory(steps, r.payload.GetIsLegacy())
		r.ledger.order.startAfter(r.ledger.history.highestOrder)
		if r.undoing != nil {
			r.undoing.stragglers.expect(&r.ledger.history)
		}
		_ = r.ledger.endWith(err)
	})
	return &r.ledger.history
}

func (r *Run) listSteps() (steps []*pb.Step, err error) {
	request := &pb.ListStepsRequest{RunId: r.ID(), LeaseToken: r.payload.GetLeaseToken(), PageSize: maxPageSize, OmitTimes: true}
	for {
		page, err := whileHeld(r.ctx, r, func() (*pb.ListStepsResponse, error) {
			return r.client.api.ListSteps(r.ctx, request)
		})
		steps = append(steps, page.GetSteps()...)
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return steps, err
		}
	}
}

// store queues the call for its answer, and stores its outcome; or it stores that the call starts.
// It returns no step for a failure with a retry left.
// It outlasts the handler's context, since work that is done should be kept.
func (c *stepCall) store(request *pb.StoreStepRequest) (*pb.Step, error) {
	run, ctx := c.run, context.WithoutCancel(c.run.ctx)
	if !request.IsStart {
		run.ledger.order.join(c)
	}
	c.setOptions(request)
	request.RunId, request.LeaseToken = run.ID(), run.payload.GetLeaseToken()
	request.Name, request.Item, request.Number = c.id.name, c.id.item, c.id.number
	request.FinishOrder, request.StartedAfter, request.KeepAttempts = c.finishOrder, &c.startedAfter, run.undoing == nil && run.ledger.keepsAttempts()
	response, err := whileHeld(ctx, run, func() (*pb.StoreStepResponse, error) {
		return run.storeStep(ctx, request)
	})
	if response.GetStep() != nil && !request.KeepAttempts && !request.IsStart {
		run.hasFreshRetries.Store(true)
	}
	return response.GetStep(), unstorable(c.id, err)
}

// setOptions puts the step's options in the request, and moves the try's own deadline to match.
func (c *stepCall) setOptions(request *pb.StoreStepRequest) {
	request.IsUndo, request.RetryPolicy = c.id.isUndo(), c.options.retryPolicy
	request.HasUndo = c.options.undo != nil && !request.IsUndo
	switch {
	case c.options.timeout == nil && c.run.undoing == nil:
	case request.IsStart:
		request.TryTimeoutMs = new(milliseconds(c.run.ctx.beginTimedStep(c.id, c.options.timeout)))
	default:
		request.TryTimeoutMs = new(milliseconds(c.run.ctx.endTimedStep(c.id)))
	}
}

// startWait queues the call for its answer, and stores the wait unless it is stored.
func (c *stepCall) startWait(request *pb.StartWaitRequest) (*pb.Step, error) {
	run := c.run
	run.ledger.order.join(c)
	request.RunId, request.LeaseToken = run.ID(), run.payload.GetLeaseToken()
	request.Kind, request.Name, request.Item, request.Number = c.id.kind, c.id.name, c.id.item, c.id.number
	request.FinishOrder, request.StartedAfter, request.KeepAttempts = c.finishOrder, &c.startedAfter, run.ledger.keepsAttempts()
	response, err := whileHeld(run.ctx, run, func() (*pb.StartWaitResponse, error) {
		return run.startWait(request)
	})
	if response.GetStep() != nil && !request.KeepAttempts {
		run.hasFreshRetries.Store(true)
	}
	return response.GetStep(), unstorable(c.id, err)
}

// storeStep tries the worker's stream first, where a call costs far less.
func (r *Run) storeStep(ctx context.Context, request *pb.StoreStepRequest) (*pb.StoreStepResponse, error) {
	call := &pb.StepCall{Call: &pb.StepCall_Step{Step: request}}
	if request.Outcome != pb.Outcome_OUTCOME_SUCCEEDED || !r.state.sendStep(ctx, call).GetAccepted() {
		return r.client.api.StoreStep(ctx, request)
	}
	return &pb.StoreStepResponse{Step: &pb.Step{State: pb.StepState_STEP_STATE_SUCCEEDED, ValueJson: request.ValueJson}}, nil
}

// startWait tries the worker's stream first, where a call costs far less.
func (r *Run) startWait(request *pb.StartWaitRequest) (*pb.StartWaitResponse, error) {
	if request.Kind != pb.StepKind_STEP_KIND_CHILDREN {
		if ack := r.state.sendStep(r.ctx, &pb.StepCall{Call: &pb.StepCall_Wait{Wait: request}}); ack.GetAccepted() {
			return &pb.StartWaitResponse{Step: ack.GetWait()}, nil
		}
	}
	return r.client.api.StartWait(r.ctx, request)
}

// unstorable makes a refusal permanent if another try would be refused in the same way.
func unstorable(id stepID, err error) error {
	if isOlderServer(err) {
		return err
	}
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.PermissionDenied:
		return Permanent(fmt.Errorf("%q cannot be stored: %s", id.name, status.Convert(err).Message()))
	}
	return err
}

// listDependencies lists the children of a wait, or with the zero id the runs in `after`.
func (r *Run) listDependencies(ctx context.Context, wait stepID) ([]Dependency, error) {
	request := &pb.ListDependenciesRequest{
		RunId: r.ID(), LeaseToken: r.payload.GetLeaseToken(),
		StepName: wait.name, StepItem: wait.item, StepNumber: wait.number, PageSize: maxPageSize,
	}
	var found []Dependency
	for {
		page, err := whileHeld(ctx, r, func() (*pb.ListDependenciesResponse, error) {
			return r.client.api.ListDependencies(ctx, request)
		})
		if err != nil {
			return nil, err
		}
		for _, each := range page.GetDependencies() {
			found = append(found, Dependency{each.GetRunId(), each.GetState(), each.GetInfo()})
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return found, nil
		}
	}
}

// whileHeld makes a call that needs the try's lease, and stops the try if that has ended.
func whileHeld[T any](ctx context.Context, run *Run, call func() (T, error)) (T, error) {
	answer, err := retryThroughOutage(ctx, run, call)
	if code := status.Code(err); code == codes.Aborted || code == codes.NotFound {
		run.stop(ErrLeaseLost)
	}
	if err != nil && run.ctx.Err() != nil {
		err = context.Cause(run.ctx)
	}
	return answer, err
}
