package dueline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	pb "dueline/gen/dueline/v1"
)

// Why a handler's context ended, as [context.Cause] gives it.
var (
	// ErrCancelled means that someone cancelled the run. A success still stands.
	ErrCancelled = errors.New("the run was cancelled")
	// ErrTimedOut means that the try passed its timeout. What the handler returns is dropped.
	ErrTimedOut = errors.New("the try timed out")
	// ErrLeaseLost means that the run is no longer this worker's. What the handler returns is dropped.
	ErrLeaseLost = errors.New("the try's lease has ended")
	// ErrShutdown means that the worker's grace is over. The run goes back to its queue at no cost.
	ErrShutdown = errors.New("the worker is shutting down")
)

// A Run is the run that a handler has been called for. Each try gets a new Run, with the same ID.
// It is safe for concurrent use.
type Run struct {
	payload *pb.JobPayload
	client  *Client
	// It is nil for a handler that runs offline.
	state     *workerState
	log       *slog.Logger
	ctx       *tryContext
	startedAt time.Time
	// The checkpoint as the handler last read or saved it; nil until it does either.
	checkpoint atomic.Pointer[[]byte]

	output  tryOutput
	outputs *outputSender
	// The sender's lock guards it.
	nextOutputAt time.Time

	ledger          ledger
	abandoned       abandonedSteps
	children        childCounts
	hasFreshRetries atomic.Bool
	// It is nil unless this try is to undo the run's steps.
	undoing *undoing
	// Only duelinetest sets it. It says whether to end the try after a step that was just stored.
	replaysAfterStep func() bool
}

func (r *Run) stop(cause error) { r.ctx.stop(cause) }

// ID is the same through all tries: use it to make the handler's effects idempotent.
func (r *Run) ID() string { return r.payload.GetId() }

// Attempts counts the failed tries since the last step was stored; 0 at first.
func (r *Run) Attempts() int {
	if r.hasFreshRetries.Load() {
		return 0
	}
	return int(r.payload.GetAttempts())
}

// Payload is everything that the server sent about this try. Do not change it.
func (r *Run) Payload() *pb.JobPayload {
	r.Checkpoint() // The handler can read the checkpoint here too.
	return r.payload
}

// Data is the run's data as it came; text is in UTF-8.
func (r *Run) Data() []byte {
	if binary, ok := r.payload.GetBody().(*pb.JobPayload_BinaryData); ok {
		return binary.BinaryData
	}
	return []byte(r.payload.GetData())
}

// TenantID returns false for system scope; 0 is a tenant.
func (r *Run) TenantID() (int64, bool) { return r.payload.GetTenantId(), r.payload.TenantId != nil }

// Actor is who the enqueuer said is acting; the JSON null if nobody.
func (r *Run) Actor() json.RawMessage {
	return json.RawMessage(cmp.Or(r.payload.GetActorJson(), "null"))
}

// Checkpoint is the last one saved, by this try or an earlier one; empty if there is none.
func (r *Run) Checkpoint() []byte {
	r.checkpoint.CompareAndSwap(nil, &r.payload.Checkpoint)
	return *r.checkpoint.Load()
}

// checkpointDigest tells the server from where the handler may have resumed, since a handler need
// not add again the children that came before its checkpoint.
func (r *Run) checkpointDigest() string {
	if known := r.checkpoint.Load(); known != nil && len(*known) > 0 {
		return hexDigest(*known)[:32]
	}
	return ""
}

// SaveCheckpoint stores up to 1 MiB of progress for later tries, and returns once it is on disk.
// It returns [ErrLeaseLost] if this try no longer holds the run. To save progress after being told
// to stop, pass [context.WithoutCancel] of the handler's context.
func (r *Run) SaveCheckpoint(ctx context.Context, checkpoint []byte) error {
	if len(checkpoint) > maxDataBytes {
		return invalid("checkpoint: %d bytes is over 1 MiB", len(checkpoint))
	}
	// The copy is never nil, which the server would take to mean no change.
	checkpoint = append([]byte{}, checkpoint...)
	request := &pb.HeartbeatRequest{Leases: []*pb.Lease{
		{RunId: r.ID(), LeaseToken: r.payload.GetLeaseToken(), Checkpoint: checkpoint},
	}}
	// It is a unary call, since on the stream its answer could not be told from a heartbeat's.
	response, err := retryThroughOutage(ctx, r, func() (*pb.HeartbeatResponse, error) {
		return r.client.api.Heartbeat(ctx, request)
	})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(response.GetLeases(), (*pb.LeaseStatus).GetHeld) {
		r.stop(ErrLeaseLost)
		return ErrLeaseLost
	}
	r.checkpoint.Store(&checkpoint)
	return nil
}

// retryThroughOutage keeps trying, since a server's outage must not cost the run a retry.
func retryThroughOutage[T any](ctx context.Context, run *Run, call func() (T, error)) (T, error) {
	for {
		answer, err := call()
		if !isOutage(err) || run.ctx.Err() != nil || !sleep(ctx, minRetryDelay) {
			return answer, err
		}
	}
}
