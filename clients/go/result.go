package dueline

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	pb "dueline/gen/dueline/v1"
)

// Many proxies close a call that has been idle for a minute.
const maxPollWait = 30 * time.Second

// A handler that has waited this long for its own child to start may be what keeps it from starting.
const blockedParentWait = 5 * time.Second

// Wait returns a run's status once it has succeeded, failed for good or been cancelled.
func (c *Client) Wait(ctx context.Context, runID string) (*pb.JobStatus, error) {
	request := &pb.GetRunRequest{RunId: runID, WaitMs: maxPollWait.Milliseconds()}
	waiter, _ := ctx.Value(runKey{}).(*Run)
	if waiter != nil {
		request.WaitMs = c.blockedParentWait.Milliseconds()
	}
	for {
		response, err := c.api.GetRun(ctx, request)
		if err != nil {
			return nil, err
		}
		state := response.GetStatus().GetState()
		if state != pb.JobState_JOB_STATE_PENDING && state != pb.JobState_JOB_STATE_RUNNING {
			return response.GetStatus(), nil
		}
		if waiter != nil && state == pb.JobState_JOB_STATE_PENDING && response.GetStatus().GetParentRunId() == waiter.ID() {
			waiter.log.Warn("A handler is blocked on a child that has not started, and may hold the capacity that it needs; use WaitForChildren",
				"run_id", waiter.ID(), "job_type", waiter.payload.GetJobType(), "child_id", runID)
			waiter, request.WaitMs = nil, maxPollWait.Milliseconds()
		}
	}
}

// Result waits for a run and decodes the JSON that its handler returned. If the run failed or was
// cancelled, the error is a [*RunError].
func Result[R any](ctx context.Context, client *Client, runID string) (R, error) {
	var result R
	run, err := client.Wait(ctx, runID)
	if err != nil {
		return result, err
	}
	if run.GetState() != pb.JobState_JOB_STATE_SUCCEEDED {
		return result, &RunError{run}
	}
	if err := decodeValue(lastInfo(run), &result); err != nil {
		return result, fmt.Errorf("the result of run %s does not fit %T: %w", runID, result, err)
	}
	return result, nil
}

// A RunError says that a run finished without succeeding.
type RunError struct {
	// Status has the run's state and its tries.
	Status *pb.JobStatus
}

func (e *RunError) Error() string {
	if e.Status.GetCancelCause() == pb.CancelCause_CANCEL_CAUSE_EXPIRED {
		return fmt.Sprintf("run %s expired before it started", e.Status.GetId())
	}
	if e.Status.GetState() == pb.JobState_JOB_STATE_CANCELLED {
		return fmt.Sprintf("run %s was cancelled", e.Status.GetId())
	}
	return fmt.Sprintf("run %s failed: %s", e.Status.GetId(), failureMessage(lastInfo(e.Status)))
}

// failureMessage is the whole info unless that is an object with a message.
func failureMessage(info string) string {
	var failure struct{ Message string }
	if json.Unmarshal([]byte(info), &failure) == nil && failure.Message != "" {
		return failure.Message
	}
	return info
}

func lastInfo(run *pb.JobStatus) string {
	tries := run.GetRunInfo()
	if len(tries) == 0 {
		return ""
	}
	return tries[len(tries)-1].GetInfo()
}
