package dueline

import pb "dueline/gen/dueline/v1"

const (
	// A message costs the server far more than a result in it. With this many unanswered, results
	// gather for the next one; with fewer, the server would sit idle between commits.
	maxReportsInFlight = 4
	// Leaves a quarter of a request for ids, tokens and one more info.
	infoBytesPerMessage = maxRequestBytes * 3 / 4
)

// A heartbeat for no run. Unlike an empty message, it is answered only after all earlier commits.
var marker = &pb.Lease{RunId: "00000000-0000-0000-0000-000000000000", LeaseToken: "0"}

// An outbox is what one stream has yet to send. It batches with no timer.
type outbox struct {
	results []*pb.RunResult
	leases  []*pb.Lease
	// For each message with results, oldest first, how many of them await an ack.
	inFlight []int

	probeDue      bool
	drainSent     bool
	markerDue     bool
	markerAwaited bool
}

// take returns as much as one message may hold, or nil if there is nothing to send.
func (o *outbox) take(draining bool) *pb.SubscribeRequest {
	reportDue := len(o.results) > 0 && len(o.inFlight) < maxReportsInFlight
	switch {
	case reportDue || len(o.leases) > 0 || o.drainSent != draining:
		// Results go with any heartbeat, as nothing renews their leases while they wait.
		request := &pb.SubscribeRequest{Leases: cut(&o.leases, maxBatchItems), Drain: draining}
		request.Results = o.takeResults(maxBatchItems - len(request.Leases))
		o.drainSent = draining
		return request
	case o.markerDue:
		o.markerDue = false
		return &pb.SubscribeRequest{Leases: []*pb.Lease{marker}}
	case o.probeDue:
		o.probeDue = false
		return &pb.SubscribeRequest{}
	}
	return nil
}

func (o *outbox) takeResults(most int) []*pb.RunResult {
	count := 0
	for bytes := 0; count < min(most, len(o.results)) && bytes < infoBytesPerMessage; count++ {
		bytes += len(o.results[count].GetInfo())
	}
	if count > 0 {
		o.inFlight = append(o.inFlight, count)
	}
	return cut(&o.results, count)
}

// acknowledge relies on acks coming in the order of their results.
func (o *outbox) acknowledge(count int) {
	for len(o.inFlight) > 0 && count >= o.inFlight[0] {
		count -= o.inFlight[0]
		o.inFlight = o.inFlight[1:]
	}
	if len(o.inFlight) > 0 {
		o.inFlight[0] -= count
	}
}

// cut removes and returns the first items of a queue.
func cut[T any](queue *[]T, most int) []T {
	items := *queue
	if len(items) <= most {
		*queue = nil
		return items
	}
	*queue = items[most:]
	return items[:most]
}
