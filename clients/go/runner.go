package dueline

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"go.opentelemetry.io/otel/trace"

	pb "dueline/gen/dueline/v1"
)

// The server starts a try's timeout before the run gets here, so its news can beat the local timer.
const timerLag = time.Second

// A runner starts handlers, stops them, and enters their endings in the ledger.
type runner struct {
	base     context.Context
	client   *Client
	handlers map[string]handler
	ledger   *ledger
	tracer   trace.Tracer
	log      *slog.Logger
}

func (r *runner) start(payloads []*pb.JobPayload) {
	runs := make([]*Run, len(payloads))
	for i, payload := range payloads {
		runs[i] = r.newRun(payload)
	}
	if r.ledger.admit(runs) {
		for _, run := range runs {
			go r.work(run, r.handlerFor(run))
		}
	}
}

func (r *runner) newRun(payload *pb.JobPayload) *Run {
	run := &Run{payload: payload, client: r.client}
	run.ctx, run.stop = context.WithCancelCause(r.base)
	if timeoutMs := payload.GetTimeoutMs(); timeoutMs > 0 {
		ctx, stopTimer := context.WithTimeoutCause(run.ctx, time.Duration(timeoutMs)*time.Millisecond, ErrTimedOut)
		stop := run.stop
		run.ctx, run.stop = ctx, func(cause error) { stop(cause); stopTimer() }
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
	var end ending
	defer func() {
		if end.outcome == pb.Outcome_OUTCOME_UNSPECIFIED {
			end = afterPanic(recover(), debug.Stack())
		}
		endSpan(span, end.failure)
		r.finish(run, end)
	}()
	end = afterReturn(handle(ctx, run))
}

func (r *runner) finish(run *Run, end ending) {
	defer run.stop(nil)
	switch cause := context.Cause(run.ctx); cause {
	case nil:
		if end.failure != nil {
			r.warn("A try failed", run, "error", end.failure)
		}
	case ErrCancelled:
		if end.outcome != pb.Outcome_OUTCOME_SUCCEEDED {
			end = cancelled
		}
	case ErrShutdown:
		// Even after a success: the handler may have returned early because it was told to stop.
		end = released
	default:
		// The server ends a timed-out or lost try by itself.
		if r.ledger.finish(run, nil) {
			r.warn("A try was given up", run, "cause", cause)
		}
		return
	}
	r.ledger.finish(run, resultOf(run, end))
}

// heed acts on what the server says of a lease.
func (r *runner) heed(lease *pb.LeaseStatus) {
	if lease.GetHeld() {
		if lease.GetCancelRequested() {
			r.ledger.cancel(lease.GetLeaseToken())
		}
	} else if run := r.ledger.letGo(lease.GetLeaseToken()); run != nil {
		cause := ErrLeaseLost
		if deadline, has := run.ctx.Deadline(); has && time.Until(deadline) < timerLag {
			cause = ErrTimedOut
		}
		run.stop(cause)
		r.warn("A try was given up", run, "cause", cause)
	}
}

func (r *runner) warn(message string, run *Run, details ...any) {
	r.log.Warn(message, append([]any{"run_id", run.ID(), "job_type", run.payload.GetJobType()}, details...)...)
}

func resultOf(run *Run, end ending) *pb.RunResult {
	return &pb.RunResult{
		RunId:      run.ID(),
		LeaseToken: run.payload.GetLeaseToken(),
		Outcome:    end.outcome,
		Info:       end.info,
		DelayMs:    end.delayMs,
	}
}
