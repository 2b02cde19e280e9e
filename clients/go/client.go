package dueline

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// Under the minute after which many proxies cut a quiet call.
const longestPoll = 30 * time.Second

// A Client talks to the servers. Share one: it is safe for concurrent use, and faster that way.
type Client struct {
	connection *connection
	api        pb.SchedulerServiceClient
	merger     merger
}

// NewClient checks the configuration. It connects when the first call is made.
func NewClient(config Config) (*Client, error) {
	connection, err := newConnection(config)
	if err != nil {
		return nil, err
	}
	api := pb.NewSchedulerServiceClient(connection)
	return &Client{connection, api, merger{api: api, timeout: connection.timeout}}, nil
}

// Close ends the calls in flight. Close a client only after its workers have returned.
func (c *Client) Close() error { return c.connection.close() }

// API is the whole service: jobs, queues, apps and the rest. Its calls carry the token and the
// caller's trace, and wait out an outage. One that is unsafe to repeat, such as RunNow, is not
// sent again once it may have reached a server.
func (c *Client) API() pb.SchedulerServiceClient { return c.api }

// Enqueue adds a run, which is on disk when it returns. Calls made at the same time share one
// request, but each succeeds or fails alone. If ctx ends first, the run may or may not have been
// added; give it an ID to make trying again safe.
func (c *Client) Enqueue(ctx context.Context, run NewRun) (Enqueued, error) {
	draft, err := run.draft(traceparentOf(ctx), nil)
	if err != nil {
		return Enqueued{}, err
	}
	return c.merger.enqueue(ctx, draft)
}

// EnqueueMany adds runs in batches of up to 10,000 and 16 MiB, each all or nothing. With an error
// it returns the runs of the batches that were stored before.
func (c *Client) EnqueueMany(ctx context.Context, runs []NewRun) ([]Enqueued, error) {
	traceparent := traceparentOf(ctx)
	drafts := make([]draft, len(runs))
	for i := range runs {
		var err error
		if drafts[i], err = runs[i].draft(traceparent, nil); err != nil {
			return nil, invalid("runs[%d].%s", i, status.Convert(err).Message())
		}
	}
	stored := make([]Enqueued, 0, len(runs))
	for len(stored) < len(drafts) {
		var batch batch
		rest := drafts[len(stored):]
		for _, draft := range rest {
			if !batch.add(draft) {
				break
			}
		}
		answers, err := batch.send(ctx, c.api, false)
		if err != nil {
			return stored, err
		}
		for i, answer := range answers {
			stored = append(stored, rest[i].enqueued(answer))
		}
	}
	return stored, nil
}

// Wait returns a run's status once it has succeeded, failed for good or been cancelled.
func (c *Client) Wait(ctx context.Context, runID string) (*pb.JobStatus, error) {
	request := &pb.GetRunRequest{RunId: runID, WaitMs: longestPoll.Milliseconds()}
	for {
		response, err := c.api.GetRun(ctx, request)
		if err != nil {
			return nil, err
		}
		state := response.GetStatus().GetState()
		if state != pb.JobState_JOB_STATE_PENDING && state != pb.JobState_JOB_STATE_RUNNING {
			return response.GetStatus(), nil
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
	if err := decodeJSON(lastInfo(run), &result); err != nil {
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
	if e.Status.GetState() == pb.JobState_JOB_STATE_CANCELLED {
		return fmt.Sprintf("run %s was cancelled", e.Status.GetId())
	}
	info := lastInfo(e.Status)
	var failure failureInfo
	if json.Unmarshal([]byte(info), &failure) == nil && failure.Message != "" {
		info = failure.Message
	}
	return fmt.Sprintf("run %s failed: %s", e.Status.GetId(), info)
}

func lastInfo(run *pb.JobStatus) string {
	tries := run.GetRunInfo()
	if len(tries) == 0 {
		return ""
	}
	return tries[len(tries)-1].GetInfo()
}

// A batch is the runs of one Enqueue request.
type batch struct {
	runs  []*pb.NewRun
	bytes int
}

// add reports whether there was room.
func (b *batch) add(run draft) bool {
	if len(b.runs) == maxBatchItems || b.bytes+run.bytes > maxRequestBytes {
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
