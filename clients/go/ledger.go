package dueline

import (
	"context"
	"maps"
	"slices"
	"sync"

	pb "dueline/gen/dueline/v1"
)

// A ledger is the tries that a worker holds and what it owes the server. It outlives any one stream.
type ledger struct {
	// Each has room for one signal, and one listener: the stream's writer, and the drain.
	news, progress chan struct{}

	mu sync.Mutex
	// By lease token, since a run can come back while an old try of it is still going.
	held           map[string]*Run
	unacknowledged map[string]*pb.RunResult
	// Handlers that have not returned, with those whose tries are over for the server.
	handlers int
	draining bool
	// Nil between streams.
	outbox *outbox
}

func newLedger() *ledger {
	return &ledger{
		news:           make(chan struct{}, 1),
		progress:       make(chan struct{}, 1),
		held:           map[string]*Run{},
		unacknowledged: map[string]*pb.RunResult{},
	}
}

func signal(listener chan struct{}) {
	select {
	case listener <- struct{}{}:
	default:
	}
}

// admit reports whether to start these runs. A draining worker hands them back instead.
func (l *ledger) admit(runs []*Run) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range runs {
		if l.draining {
			run.stop(ErrShutdown)
			l.report(resultOf(run, released))
		} else {
			l.held[run.payload.GetLeaseToken()] = run
			l.handlers++
		}
	}
	return !l.draining
}

// finish records that a handler returned, and reports whether its try was still held.
func (l *ledger) finish(run *Run, result *pb.RunResult) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handlers--
	token := run.payload.GetLeaseToken()
	wasHeld := l.held[token] != nil
	delete(l.held, token)
	if wasHeld && result != nil {
		l.report(result)
	}
	signal(l.progress)
	return wasHeld
}

func (l *ledger) report(result *pb.RunResult) {
	l.unacknowledged[result.GetLeaseToken()] = result
	if l.outbox != nil {
		l.outbox.results = append(l.outbox.results, result)
		signal(l.news)
	}
}

func (l *ledger) cancel(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if run := l.held[token]; run != nil {
		run.stop(ErrCancelled)
	}
}

// letGo forgets a try that the server has ended, and returns it if it was held.
func (l *ledger) letGo(token string) *Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	run := l.held[token]
	delete(l.held, token)
	if token == marker.GetLeaseToken() {
		l.outbox.markerAwaited = false
	} else {
		// After a lease runs out, the server sends no runs until it hears from the worker.
		l.outbox.probeDue = true
		signal(l.news)
	}
	signal(l.progress)
	return run
}

func (l *ledger) acknowledge(acks []*pb.ResultAck) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ack := range acks {
		delete(l.unacknowledged, ack.GetLeaseToken())
	}
	l.outbox.acknowledge(len(acks))
	signal(l.news)
	signal(l.progress)
}

// openOutbox begins a stream, which must hear again of every held try and unacknowledged result.
func (l *ledger) openOutbox() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox = &outbox{results: slices.Collect(maps.Values(l.unacknowledged)), leases: l.leases(), probeDue: true}
}

func (l *ledger) closeOutbox() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox = nil
	signal(l.progress)
}

func (l *ledger) leases() []*pb.Lease {
	leases := make([]*pb.Lease, 0, len(l.held))
	for token, run := range l.held {
		leases = append(leases, &pb.Lease{RunId: run.ID(), LeaseToken: token})
	}
	return leases
}

// renew queues a heartbeat for every held try, in place of any that are still unsent.
func (l *ledger) renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox.leases = l.leases()
	signal(l.news)
}

func (l *ledger) probe() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox.probeDue = true
	signal(l.news)
}

// nextRequest is nil if there is nothing to send.
func (l *ledger) nextRequest() *pb.SubscribeRequest {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.outbox.take(l.draining)
}

// drain stops new runs, and returns how many are held.
func (l *ledger) drain() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.draining = true
	signal(l.news)
	return len(l.held)
}

func (l *ledger) stopAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range l.held {
		run.stop(ErrShutdown)
	}
}

// releaseAll hands back, and returns, the tries whose handlers are still going.
func (l *ledger) releaseAll() []*Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	runs := slices.Collect(maps.Values(l.held))
	clear(l.held)
	for _, run := range runs {
		l.report(resultOf(run, released))
	}
	return runs
}

func (l *ledger) countUnacknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.unacknowledged)
}

// awaitSettled waits for results as well as tries, since a run whose result is lost is repeated.
func (l *ledger) awaitSettled(ctx context.Context) {
	l.await(ctx, func() bool { return len(l.held) == 0 && len(l.unacknowledged) == 0 })
}

func (l *ledger) awaitHandlers(ctx context.Context) {
	l.await(ctx, func() bool { return l.handlers == 0 })
}

// flush returns when every run sent before the drain has arrived, and every result is stored.
func (l *ledger) flush(ctx context.Context) {
	// Runs leased in the same commit as the first marker's answer can still follow it.
	for range 2 {
		l.mu.Lock()
		if l.outbox != nil {
			l.outbox.markerDue, l.outbox.markerAwaited = true, true
			signal(l.news)
		}
		l.mu.Unlock()
		l.await(ctx, func() bool { return l.outbox == nil || !l.outbox.markerAwaited })
	}
	l.await(ctx, func() bool { return len(l.unacknowledged) == 0 })
}

// await checks the condition under the lock.
func (l *ledger) await(ctx context.Context, condition func() bool) {
	for {
		l.mu.Lock()
		met := condition()
		l.mu.Unlock()
		if met {
			return
		}
		select {
		case <-l.progress:
		case <-ctx.Done():
			return
		}
	}
}
