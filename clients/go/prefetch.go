package dueline

import (
	"slices"
	"sync"
	"time"

	pb "dueline/gen/dueline/v1"
)

// The server adds this much to the lease and the timeout of a run that it sends ahead. So a run
// needs no heartbeat while it waits.
const maxPrefetchWait = time.Second

var notStarted = tryResult{outcome: pb.Outcome_OUTCOME_RELEASED, info: `{"message":"it was sent ahead, and not started"}`}

type waitingRun struct {
	payload   *pb.JobPayload
	overdueAt time.Time
}

// A prefetcher holds the runs that were sent ahead until there is room. It stands between the stream
// and the runner. With prefetch off it is nil, and the methods that others call do nothing.
type prefetcher struct {
	runner *runner

	// It is taken before the workerState's lock.
	mu      sync.Mutex
	room    int32
	waiting []waitingRun
	// The weight of each try that has started, by its lease token.
	running      map[string]int32
	overdueTimer *time.Timer
	draining     bool
}

func newPrefetcher(registration *pb.Worker, runner *runner) *prefetcher {
	if registration.GetPrefetch() == 0 {
		return nil
	}
	return &prefetcher{runner: runner, room: max(registration.GetCapacity(), 1), running: map[string]int32{}}
}

// update makes a change under the lock, and then starts whatever it has made room for.
func (p *prefetcher) update(change func()) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.startWaiting()
}

// startWaiting starts the runs that fit, in order, and hands back those that may wait no longer.
func (p *prefetcher) startWaiting() {
	if len(p.waiting) == 0 {
		return
	}
	if p.draining {
		p.handBackAll()
	}
	var starting []*pb.JobPayload
	for now := time.Now(); len(p.waiting) > 0; p.waiting = p.waiting[1:] {
		payload, left := p.waiting[0].payload, p.waiting[0].overdueAt.Sub(now)
		if left <= 0 {
			p.report(payload, notStarted)
		} else if payload.GetWeight() <= p.room {
			p.room -= payload.GetWeight()
			p.running[payload.GetLeaseToken()] = payload.GetWeight()
			starting = append(starting, payload)
		} else {
			if p.overdueTimer == nil {
				p.overdueTimer = time.AfterFunc(left, func() { p.update(func() { p.overdueTimer = nil }) })
			}
			break
		}
	}
	if len(starting) > 0 {
		p.runner.start(starting)
	}
}

func (p *prefetcher) handBackAll() {
	for _, run := range p.waiting {
		p.report(run.payload, notStarted)
	}
	p.waiting = nil
}

func (p *prefetcher) report(payload *pb.JobPayload, result tryResult) {
	state := p.runner.state
	state.countStarted(1, false)
	state.mu.Lock()
	defer state.mu.Unlock()
	state.queueResult(resultMessage(&Run{payload: payload}, result))
}

func (p *prefetcher) add(payloads []*pb.JobPayload) {
	p.update(func() {
		overdueAt := time.Now().Add(maxPrefetchWait)
		for _, payload := range payloads {
			p.waiting = append(p.waiting, waitingRun{payload, overdueAt})
		}
	})
}

// tryEnded frees a try's room, unless the end of its lease has already done so.
func (p *prefetcher) tryEnded(token string) {
	p.update(func() {
		p.room += p.running[token]
		delete(p.running, token)
	})
}

func (p *prefetcher) handleLeaseStatus(lease *pb.LeaseStatus) {
	if lease.GetHeld() && !lease.GetCancelRequested() {
		return
	}
	p.update(func() {
		isMeant := func(run waitingRun) bool { return run.payload.GetLeaseToken() == lease.GetLeaseToken() }
		if at := slices.IndexFunc(p.waiting, isMeant); at >= 0 {
			if lease.GetHeld() {
				p.report(p.waiting[at].payload, cancelled)
			} else {
				p.runner.state.countStarted(1, false)
			}
			p.waiting = slices.Delete(p.waiting, at, at+1)
		}
	})
	if !lease.GetHeld() {
		p.tryEnded(lease.GetLeaseToken())
	}
}

// recall hands back the waiting runs.
func (p *prefetcher) recall() {
	p.update(func() { p.handBackAll() })
}

func (p *prefetcher) drain() {
	p.update(func() { p.draining = true })
}
