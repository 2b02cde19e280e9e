package dueline

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// A batch is the runs of one Enqueue request.
type batch struct {
	runs  []*pb.NewRun
	bytes int
}

// add reports whether there was room. An empty batch has room for a run of any size.
func (b *batch) add(run preparedRun, maxBytes int) bool {
	if len(b.runs) == maxBatchItems || len(b.runs) > 0 && b.bytes+run.bytes > maxBytes {
		return false
	}
	b.runs = append(b.runs, run.message)
	b.bytes += run.bytes
	return true
}

func (b *batch) send(ctx context.Context, api pb.SchedulerServiceClient, independent bool) ([]*pb.EnqueuedRun, error) {
	response, err := api.Enqueue(ctx, &pb.EnqueueRequest{Runs: b.runs, Independent: independent})
	if err == nil && len(response.GetRuns()) != len(b.runs) {
		err = status.Errorf(codes.Internal, "the server answered for %d of %d runs", len(response.GetRuns()), len(b.runs))
	}
	return response.GetRuns(), err
}
