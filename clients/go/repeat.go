package dueline

import (
	"context"

	pb "dueline/gen/dueline/v1"
)

// RepeatRun makes a new run with the type, data and options of a finished one. Unless fromStep is
// empty, the steps and waits stored before that step's first call are copied, and do not run again.
// An [Item] chooses another of its calls.
func (c *Client) RepeatRun(ctx context.Context, runID, fromStep string, options ...StepOption) (*pb.JobStatus, error) {
	request := &pb.RepeatRunRequest{RunId: runID, FromStep: fromStep, FromItem: collectOptions(options).item}
	response, err := c.api.RepeatRun(ctx, request)
	return response.GetStatus(), err
}
