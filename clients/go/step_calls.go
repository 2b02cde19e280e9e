package dueline

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// storedStep is what an earlier try stored, or nil. The first call reads it all.
func (r *Run) storedStep(id stepID) (*pb.Step, error) {
	if r.payload.GetStepCount() == 0 {
		return nil, nil
	}
	r.ledger.loading.Do(func() { _ = r.ledger.endWith(r.loadSteps()) })
	return r.ledger.stored[id], r.ledger.endedWith()
}

func (r *Run) loadSteps() error {
	r.ledger.stored = map[stepID]*pb.Step{}
	request := &pb.ListStepsRequest{RunId: r.ID(), LeaseToken: r.payload.GetLeaseToken(), PageSize: maxPageSize}
	for {
		page, err := whileHeld(r.ctx, r, func() (*pb.ListStepsResponse, error) {
			return r.client.api.ListSteps(r.ctx, request)
		})
		for _, step := range page.GetSteps() {
			r.ledger.stored[stepID{step.GetKind(), step.GetName(), step.GetNumber()}] = step
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return err
		}
	}
}

// storeStep returns no step for a failure with a retry left. It outlasts the handler's context,
// since work that is done should be kept.
func (r *Run) storeStep(id stepID, outcome pb.Outcome, valueJSON string) (*pb.Step, error) {
	ctx := context.WithoutCancel(r.ctx)
	request := &pb.StoreStepRequest{
		RunId: r.ID(), LeaseToken: r.payload.GetLeaseToken(),
		Name: id.name, Number: id.number, Outcome: outcome, ValueJson: valueJSON,
	}
	response, err := whileHeld(ctx, r, func() (*pb.StoreStepResponse, error) {
		return r.client.api.StoreStep(ctx, request)
	})
	return r.noteWrite(id, response.GetStep(), err)
}

func (r *Run) startWait(id stepID, request *pb.StartWaitRequest) (*pb.Step, error) {
	request.RunId, request.LeaseToken = r.ID(), r.payload.GetLeaseToken()
	request.Kind, request.Name, request.Number = id.kind, id.name, id.number
	response, err := whileHeld(r.ctx, r, func() (*pb.StartWaitResponse, error) {
		return r.client.api.StartWait(r.ctx, request)
	})
	return r.noteWrite(id, response.GetStep(), err)
}

func (r *Run) noteWrite(id stepID, step *pb.Step, err error) (*pb.Step, error) {
	if step != nil && r.ledger.stored[id] == nil {
		r.hasNewStep.Store(true)
	}
	return step, unstorable(id, err)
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
		StepName: wait.name, StepNumber: wait.number, PageSize: maxPageSize,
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
