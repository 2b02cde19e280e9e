package dueline

import (
	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

const (
	// A message costs the server far more than a result in it. With this many unacknowledged, results
	// are batched into the next one; with fewer, the server would sit idle between commits.
	maxReportsInFlight = 4
	// This leaves a quarter of a request for heartbeats and one more result.
	resultBytesPerMessage = maxRequestBytes * 3 / 4
	// A lease or a result takes at most this much beside its info.
	itemBytes = 80
)

// The barrier is a heartbeat for no run. Unlike an empty message, it is answered only after all
// earlier commits.
var barrier = &pb.Lease{RunId: "00000000-0000-0000-0000-000000000000", LeaseToken: "0"}

// A sendQueue is what one stream has yet to send. Whatever is waiting goes in the next message.
type sendQueue struct {
	results []*pb.RunResult
	leases  []*pb.Lease
	steps   stepQueue
	// For each message with results, oldest first, how many of them await an ack.
	inFlight []int

	budget      streamBudget
	isConnected bool
	pingDue     bool
	drainSent   bool

	// How many of the stream's runs have been started or handed back, and whether to say so now.
	runsStarted int64
	countDue    bool

	// Barriers go one at a time, until as many have been sent as are wanted.
	barriersWanted, barriersSent, barriersAnswered int
	// Once the budget is spent, results wait until this many barriers have been answered.
	barriersForBudget int
}

// take returns as much as one message may hold, or nil if there is nothing to send.
func (q *sendQueue) take(draining bool) *pb.SubscribeRequest {
	request := q.build(draining || q.budget.isLearned && q.budget.room() <= 0)
	if request != nil {
		q.budget.sent += grpcPrefixBytes + proto.Size(request)
		if q.budget.room() <= 0 && q.barriersForBudget == 0 {
			q.barriersForBudget = q.requestBarriers()
		}
	}
	return request
}

func (q *sendQueue) build(draining bool) *pb.SubscribeRequest {
	reportDue := len(q.results) > 0 && len(q.inFlight) < maxReportsInFlight && q.budget.room() > 0
	stepsDue := len(q.steps.unsent) > 0 && q.budget.room() > 0
	switch {
	case reportDue || stepsDue || q.countDue || len(q.leases) > 0 || q.drainSent != draining:
		// Results go with any heartbeat, as nothing renews their leases while they wait.
		request := &pb.SubscribeRequest{Leases: popFront(&q.leases, maxBatchItems), Drain: draining}
		var stepBytes int
		request.Steps, stepBytes = q.steps.take(q.budget.room())
		request.Results = q.takeResults(len(request.Leases), stepBytes)
		request.RunsStarted = proto.Int64(q.runsStarted)
		q.drainSent, q.countDue = draining, false
		return request
	case q.barriersSent < q.barriersWanted && q.barriersSent == q.barriersAnswered:
		q.barriersSent++
		return &pb.SubscribeRequest{Leases: []*pb.Lease{barrier}}
	case q.pingDue:
		q.pingDue = false
		return &pb.SubscribeRequest{}
	}
	return nil
}

// requestBarriers returns the count of answered barriers at which no run will be in transit.
func (q *sendQueue) requestBarriers() int {
	// Runs leased in the same commit as the first barrier's answer can still follow it.
	q.barriersWanted = q.barriersSent + 2
	return q.barriersWanted
}

func (q *sendQueue) barrierAnswered() {
	q.barriersAnswered++
	if q.barriersAnswered == q.barriersForBudget && !q.budget.isLearned {
		q.budget.lift()
	}
}

// isFinished reports whether the stream has spent a learned budget, and can be closed with no loss.
func (q *sendQueue) isFinished() bool {
	return q.budget.isLearned && q.barriersForBudget > 0 && q.barriersAnswered >= q.barriersForBudget
}

// takeResults fills a message that already has this many leases, and bytes of steps.
func (q *sendQueue) takeResults(leases, stepBytes int) []*pb.RunResult {
	if q.budget.room() <= stepBytes {
		return nil
	}
	count, limit := 0, min(maxBatchItems-leases, len(q.results))
	room := min(q.budget.room()-stepBytes-leases*itemBytes, resultBytesPerMessage)
	for ; count < limit && (count == 0 || room > 0); count++ {
		room -= resultBytes(q.results[count])
	}
	if count > 0 {
		q.inFlight = append(q.inFlight, count)
	}
	return popFront(&q.results, count)
}

func resultBytes(result *pb.RunResult) int {
	size := itemBytes + len(result.GetInfo())
	if output := result.GetOutput(); output != nil {
		size += proto.Size(output)
	}
	return size
}

// acknowledge relies on acks coming in the order of their results.
func (q *sendQueue) acknowledge(count int) {
	for len(q.inFlight) > 0 && count >= q.inFlight[0] {
		count -= q.inFlight[0]
		q.inFlight = q.inFlight[1:]
	}
	if len(q.inFlight) > 0 {
		q.inFlight[0] -= count
	}
}

// popFront removes and returns the first items of a queue.
func popFront[T any](queue *[]T, limit int) []T {
	items := *queue
	if len(items) <= limit {
		*queue = nil
		return items
	}
	*queue = items[limit:]
	return items[:limit]
}
