package dueline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	pb "dueline/gen/dueline/v1"
)

// A workerState has the tries that a worker holds and the results that the server has not
// acknowledged. It outlives any one stream.
type workerState struct {
	// Wakes the stream's writer when there is something to send.
	sendReady chan struct{}
	// Wakes a drain when a try, a result or a stream has ended.
	changed chan struct{}

	mu sync.Mutex
	// The key is the lease token, since a run can come back while an old try of it is still going.
	held           map[string]*Run
	unacknowledged map[string]*pb.RunResult
	// The tries with a timeout that the server has ended, and whose handlers are still going. Their
	// heartbeats go on, so that the server keeps their concurrency keys taken.
	overrunning map[string]*Run
	// Counts the handlers that have not returned, even if the server has ended their tries.
	runningHandlers int
	draining        bool
	// It is nil between streams.
	queue *sendQueue
	// It is 0 until a proxy has cut a stream.
	learnedBudgetBytes int
}

func newWorkerState() *workerState {
	return &workerState{
		sendReady:      make(chan struct{}, 1),
		changed:        make(chan struct{}, 1),
		held:           map[string]*Run{},
		overrunning:    map[string]*Run{},
		unacknowledged: map[string]*pb.RunResult{},
	}
}

// notify never blocks: the channel has room for one wake-up, and a second would add nothing.
func notify(listener chan struct{}) {
	select {
	case listener <- struct{}{}:
	default:
	}
}

// accept reports whether to start these runs. A draining worker hands them back instead.
func (s *workerState) accept(runs []*Run) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, run := range runs {
		if s.draining {
			run.stop(ErrShutdown)
			s.queueResult(resultMessage(run, released))
		} else {
			s.held[run.payload.GetLeaseToken()] = run
			s.runningHandlers++
		}
	}
	return !s.draining
}

// countStarted counts runs that no longer wait. The server must hear at once of any with a timeout,
// since only a run that has started can time out.
func (s *workerState) countStarted(runs int, hasTimeout bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue == nil {
		return
	}
	s.queue.runsStarted += int64(runs)
	if hasTimeout {
		s.queue.countDue = true
		notify(s.sendReady)
	}
}

// finish records that a handler returned, and reports whether its try was still held. It takes no
// result for a try that has timed out or been lost.
func (s *workerState) finish(run *Run, result *pb.RunResult) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runningHandlers--
	token := run.payload.GetLeaseToken()
	wasHeld, wasOverrunning := s.held[token] != nil, s.overrunning[token] != nil
	delete(s.held, token)
	delete(s.overrunning, token)
	if wasHeld && result != nil {
		s.queueResult(result)
	} else if wasOverrunning || wasHeld && run.ctx.hasTimeout() {
		// This tells the server that the handler has stopped, so that it frees the key.
		s.queueResult(&pb.RunResult{RunId: run.ID(), LeaseToken: token, Outcome: pb.Outcome_OUTCOME_TIMED_OUT})
	}
	notify(s.changed)
	return wasHeld
}

func (s *workerState) queueResult(result *pb.RunResult) {
	s.unacknowledged[result.GetLeaseToken()] = result
	if s.queue != nil {
		s.queue.results = append(s.queue.results, result)
		notify(s.sendReady)
	}
}

func (s *workerState) cancel(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if run := s.held[token]; run != nil {
		run.stop(ErrCancelled)
	}
}

// dropLease forgets a try that the server has ended, and returns it if it was held.
func (s *workerState) dropLease(token string) *Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	run := s.held[token]
	delete(s.held, token)
	if run != nil && run.ctx.hasTimeout() {
		s.overrunning[token] = run
	}
	if token == barrier.GetLeaseToken() {
		s.queue.barrierAnswered()
	} else {
		// After a lease runs out, the server sends no runs until it hears from the worker.
		s.queue.pingDue = true
	}
	notify(s.sendReady)
	notify(s.changed)
	return run
}

// acknowledge returns the refusals that are worth a warning.
func (s *workerState) acknowledge(acks []*pb.ResultAck) (refusals []*pb.ResultAck) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ack := range acks {
		if !ack.GetAccepted() && s.unacknowledged[ack.GetLeaseToken()].GetOutcome() != pb.Outcome_OUTCOME_TIMED_OUT {
			refusals = append(refusals, ack)
		}
		delete(s.unacknowledged, ack.GetLeaseToken())
	}
	s.queue.acknowledge(len(acks))
	notify(s.sendReady)
	notify(s.changed)
	return refusals
}

// startStream queues every held lease and unacknowledged result, as a new stream must repeat them.
func (s *workerState) startStream() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = &sendQueue{leases: s.leases(), budget: newStreamBudget(s.learnedBudgetBytes), pingDue: true}
	for token, result := range s.unacknowledged {
		s.queue.results = append(s.queue.results, result)
		// A result may have to wait, and until it is stored its run must count against the capacity.
		s.queue.leases = append(s.queue.leases, &pb.Lease{RunId: result.GetRunId(), LeaseToken: token})
	}
}

func (s *workerState) streamIsFinished() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.isFinished()
}

// learnFromReset returns the new budget of later streams, or 0 if the reset taught nothing.
func (s *workerState) learnFromReset() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	unacknowledgedBytes := s.queue.steps.unacknowledgedBytes()
	for _, result := range s.unacknowledged {
		unacknowledgedBytes += resultBytes(result)
	}
	learned := s.queue.budget.afterReset(unacknowledgedBytes)
	s.learnedBudgetBytes = cmp.Or(learned, s.learnedBudgetBytes)
	return learned
}

func (s *workerState) endStream() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.steps.streamEnded()
	s.queue = nil
	notify(s.changed)
}

func (s *workerState) leases() []*pb.Lease {
	leases := make([]*pb.Lease, 0, len(s.held))
	for _, runs := range []map[string]*Run{s.held, s.overrunning} {
		for token, run := range runs {
			leases = append(leases, &pb.Lease{RunId: run.ID(), LeaseToken: token})
		}
	}
	return leases
}

// queueHeartbeats queues a heartbeat for every held try, in place of any that are still unsent.
func (s *workerState) queueHeartbeats() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.leases = s.leases()
	notify(s.sendReady)
}

func (s *workerState) queuePing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.pingDue = true
	notify(s.sendReady)
}

// nextRequest returns nil if there is nothing to send.
func (s *workerState) nextRequest() *pb.SubscribeRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.take(s.draining)
}

// drain stops new runs, and returns how many are held.
func (s *workerState) drain() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	notify(s.sendReady)
	return len(s.held)
}

func (s *workerState) stopAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, run := range s.held {
		run.stop(ErrShutdown)
	}
}

// releaseAll hands back, and returns, the tries whose handlers are still going.
func (s *workerState) releaseAll() []*Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	runs := slices.Collect(maps.Values(s.held))
	clear(s.held)
	for _, run := range runs {
		s.queueResult(resultMessage(run, interrupted))
	}
	return runs
}

func (s *workerState) countUnacknowledged() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.unacknowledged)
}

// awaitIdle waits for results as well as tries, since a run whose result is lost is repeated.
func (s *workerState) awaitIdle(ctx context.Context) {
	s.await(ctx, func() bool { return len(s.held) == 0 && len(s.unacknowledged) == 0 })
}

func (s *workerState) awaitHandlers(ctx context.Context) {
	s.await(ctx, func() bool { return s.runningHandlers == 0 })
}

// flush returns when every run sent before the drain has arrived, and every result is stored.
func (s *workerState) flush(ctx context.Context) {
	s.mu.Lock()
	queue, wanted := s.queue, 0
	if queue != nil {
		wanted = queue.requestBarriers()
		notify(s.sendReady)
	}
	s.mu.Unlock()
	s.await(ctx, func() bool { return queue == nil || s.queue != queue || queue.barriersAnswered >= wanted })
	s.await(ctx, func() bool { return len(s.unacknowledged) == 0 })
}

// await checks the condition under the lock.
func (s *workerState) await(ctx context.Context, condition func() bool) {
	for {
		s.mu.Lock()
		met := condition()
		s.mu.Unlock()
		if met {
			return
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}
