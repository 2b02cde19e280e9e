package dueline

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"go.opentelemetry.io/otel/trace"

	pb "dueline/gen/dueline/v1"
)

// The server starts a try's timeout before the run gets here, so it can report the timeout
// before the local timer fires.
const timeoutMargin = time.Second

// A runner starts handlers, stops them, and queues their results.
type runner struct {
	base     context.Context
	client   *Client
	handlers map[string]handler
	state    *workerState
	outputs  *outputSender
	// It is nil for the server's default.
	deployWindowMs *int64
	tracer         trace.Tracer
	log            *slog.Logger
	// It is nil for a worker without prefetch.
	prefetcher *prefetcher
	// The server sends the runs of these types in batches, each in a response by itself.
	batchTypes map[string]bool
}

func (r *runner) start(payloads []*pb.JobPayload) {
	runs := make([]*Run, len(payloads))
	hasTimeout := false
	for i, payload := range payloads {
		runs[i] = r.newRun(payload)
		hasTimeout = hasTimeout || payload.GetTimeoutMs() > 0
	}
	r.state.countStarted(len(runs), hasTimeout)
	if !r.state.accept(runs) || len(runs) == 0 {
		return
	}
	if r.batchTypes[payloads[0].GetJobType()] {
		go r.workBatch(runs)
		return
	}
	for _, run := range runs {
		go r.work(run, r.handlerFor(run))
	}
}

func (r *runner) newRun(payload *pb.JobPayload) *Run {
	run := &Run{payload: payload, client: r.client, state: r.state, log: r.log, outputs: r.outputs, startedAt: time.Now()}
	run.ctx = newTryContext(r.base, time.Duration(payload.GetTimeoutMs())*time.Millisecond)
	if payload.GetUndoing() {
		run.undoing = &undoing{ended: make(chan struct{})}
	}
	return run
}

func (r *runner) handlerFor(run *Run) handler {
	if handle := r.handlers[run.payload.GetJobType()]; handle != nil {
		return handle
	}
	return r.handlers[anyType]
}

func (r *runner) work(run *Run, handle handler) {
	ctx, span := startSpan(run.ctx, r.tracer, run.payload)
	run.callHandler(ctx, handle, func(result tryResult) {
		endSpan(span, result.failure)
		r.finish(run, result)
	})
}

// callHandler gives the try's result to report. It cannot return it, because the handler may end
// the goroutine.
func (r *Run) callHandler(ctx context.Context, handle handler, report func(tryResult)) {
	var result tryResult
	defer func() {
		if result.outcome == pb.Outcome_OUTCOME_UNSPECIFIED {
			result = resultOfError(newPanicError(recover(), debug.Stack()))
		}
		if ending := r.ledger.close(r.ctx); ending != nil {
			result = resultOfError(ending)
		}
		report(result)
	}()
	result = resultOfReturn(handle(context.WithValue(ctx, runKey{}, r), r))
}

// A handler's context has its *Run under this key.
type runKey struct{}

func (r *runner) finish(run *Run, result tryResult) {
	defer run.stop(nil)
	r.prefetcher.tryEnded(run.payload.GetLeaseToken())
	switch cause := context.Cause(run.ctx); cause {
	case nil:
		if result.isMismatch() {
			r.warn("A run does not fit its handler, and is snoozed while its deploy window lasts", run, "error", result.failure)
		} else if result.failure != nil {
			r.warn("A try failed", run, "error", result.failure)
		}
	case ErrCancelled:
		if result.outcome != pb.Outcome_OUTCOME_SUCCEEDED {
			result = cancelled
		}
	case ErrShutdown:
		// A success is released too, since the handler may have returned early when told to stop.
		result = interrupted
	default:
		// The server ends a timed-out or lost try by itself.
		r.outputs.hurry(run)
		if r.state.finish(run, nil) {
			r.warn("A try was given up", run, "cause", cause)
		}
		return
	}
	message := resultMessage(run, result)
	if result.isMismatch() {
		message.DataMismatch, message.DeployWindowMs = true, r.deployWindowMs
	}
	r.state.finish(run, message)
}

// handleLeaseStatus stops a try that the server has cancelled or ended.
func (r *runner) handleLeaseStatus(lease *pb.LeaseStatus) {
	if lease.GetHeld() {
		if lease.GetCancelRequested() {
			r.state.cancel(lease.GetLeaseToken())
		}
	} else if run := r.state.dropLease(lease.GetLeaseToken()); run != nil {
		cause := ErrLeaseLost
		if deadline, has := run.ctx.Deadline(); has && time.Until(deadline) < timeoutMargin {
			cause = ErrTimedOut
		}
		run.stop(cause)
		r.outputs.hurry(run)
		r.warn("A try was given up", run, "cause", cause)
	}
}

func (r *runner) warn(message string, run *Run, details ...any) {
	r.log.Warn(message, append([]any{"run_id", run.ID(), "job_type", run.payload.GetJobType()}, details...)...)
}

func resultMessage(run *Run, result tryResult) *pb.RunResult {
	return &pb.RunResult{
		RunId:       run.ID(),
		LeaseToken:  run.payload.GetLeaseToken(),
		Outcome:     result.outcome,
		Info:        result.info,
		DelayMs:     result.delayMs,
		Interrupted: result.isInterrupted,
		PauseKey:    result.pausesKey,
		Output:      run.output.close(),
	}
}
