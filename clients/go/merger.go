package dueline

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// A merged call has the earliest deadline of its runs, but at least this long, so that it can succeed.
const shortestMergedCall = time.Second

// A merger joins concurrent enqueues, with no timer. A call costs far more than a run in it, so one
// call is in flight at a time, and whatever arrives meanwhile goes in the next.
type merger struct {
	api     pb.SchedulerServiceClient
	timeout time.Duration

	mu      sync.Mutex
	waiting []*entry
	sending bool
}

type entry struct {
	draft    draft
	deadline time.Time
	// The caller's context has a deadline, which stands in place of the client's timeout.
	renewable bool
	withdrawn bool
	call      *mergedCall // Nil until it is sent.
	settled   chan struct{}
	answer    *pb.EnqueuedRun
	err       error
}

type mergedCall struct {
	ctx      context.Context
	cancel   context.CancelFunc
	deadline time.Time
	batch    batch
	entries  []*entry
	callers  int
}

func (m *merger) enqueue(ctx context.Context, run draft) (Enqueued, error) {
	if err := ctx.Err(); err != nil {
		return Enqueued{}, status.FromContextError(err).Err()
	}
	_, hasDeadline := ctx.Deadline()
	e := &entry{draft: run, deadline: time.Now().Add(m.timeout), renewable: hasDeadline, settled: make(chan struct{})}
	m.mu.Lock()
	m.waiting = append(m.waiting, e)
	if !m.sending {
		m.sending = true
		go m.sendAll()
	}
	m.mu.Unlock()

	select {
	case <-e.settled:
	case <-ctx.Done():
		m.withdraw(e)
		return Enqueued{}, status.FromContextError(ctx.Err()).Err()
	}
	if e.err != nil {
		return Enqueued{}, e.err
	}
	if refusal := e.answer.GetError(); refusal != "" {
		return Enqueued{}, status.Error(max(codes.Code(e.answer.GetErrorCode()), codes.Unknown), refusal)
	}
	return run.enqueued(e.answer), nil
}

// withdraw keeps a run from being added long after its caller gave up, as far as it can.
func (m *merger) withdraw(e *entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e.withdrawn = true
	if e.call == nil {
		m.waiting = slices.DeleteFunc(m.waiting, func(other *entry) bool { return other == e })
	} else if e.call.callers--; e.call.callers == 0 {
		e.call.cancel()
	}
}

func (m *merger) sendAll() {
	for call := m.nextCall(); call != nil; call = m.nextCall() {
		answers, err := call.batch.send(call.ctx, m.api, true)
		call.cancel()
		if isOutage(err) {
			m.requeue(call)
		}
		for i, e := range call.entries {
			if e.err = err; err == nil {
				e.answer = answers[i]
			}
			close(e.settled)
		}
		// Lets the callers just woken join the next call.
		runtime.Gosched()
	}
}

// requeue moves the runs that have time left from a failed call to the front of the line.
func (m *merger) requeue(call *mergedCall) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var again, failed []*entry
	for _, e := range call.entries {
		if e.withdrawn || !e.renewable && !e.deadline.After(call.deadline) {
			failed = append(failed, e)
			continue
		}
		if e.renewable {
			e.deadline = time.Now().Add(m.timeout)
		}
		e.call = nil
		again = append(again, e)
	}
	call.entries, m.waiting = failed, append(again, m.waiting...)
}

func (m *merger) nextCall() *mergedCall {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.waiting) == 0 {
		m.waiting, m.sending = nil, false
		return nil
	}
	call := &mergedCall{deadline: m.waiting[0].deadline}
	for _, e := range m.waiting {
		if !call.batch.add(e.draft) {
			break
		}
		e.call = call
		call.callers++
		if e.deadline.Before(call.deadline) {
			call.deadline = e.deadline
		}
	}
	call.entries, m.waiting = m.waiting[:call.callers], m.waiting[call.callers:]
	if soonest := time.Now().Add(min(m.timeout, shortestMergedCall)); call.deadline.Before(soonest) {
		call.deadline = soonest
	}
	call.ctx, call.cancel = context.WithDeadline(context.Background(), call.deadline)
	return call
}

func isOutage(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}
