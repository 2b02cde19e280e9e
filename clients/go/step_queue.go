package dueline

import (
	"context"

	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

const (
	// A larger call gains little from the stream, and would hold up its heartbeats.
	maxStreamedCallBytes = 32 << 10
	stepBytesPerMessage  = 1 << 20
)

// A queuedStep is a step or a wait on its way to the server, on the worker's stream.
type queuedStep struct {
	call *pb.StepCall
	size int
	// It gets nil if the stream ends first.
	ack chan *pb.StepAck
}

// A stepQueue has one stream's steps and waits, oldest first.
type stepQueue struct {
	unsent, unanswered []queuedStep
}

// take returns calls until they have passed room bytes, and their size.
func (q *stepQueue) take(room int) (calls []*pb.StepCall, size int) {
	room = min(room, stepBytesPerMessage)
	for len(q.unsent) > 0 && len(calls) < maxBatchItems && size < room {
		step := q.unsent[0]
		q.unsent, q.unanswered = q.unsent[1:], append(q.unanswered, step)
		calls, size = append(calls, step.call), size+step.size
	}
	return calls, size
}

func (q *stepQueue) acknowledge(acks []*pb.StepAck) {
	for i, step := range popFront(&q.unanswered, len(acks)) {
		step.ack <- acks[i]
	}
}

func (q *stepQueue) unacknowledgedBytes() (size int) {
	for _, step := range q.unanswered {
		size += step.size
	}
	return size
}

func (q *stepQueue) streamEnded() {
	for _, step := range append(q.unanswered, q.unsent...) {
		step.ack <- nil
	}
}

// sendStep makes the call on the stream. Unless the ack is accepted, the caller makes a unary call.
func (s *workerState) sendStep(ctx context.Context, call *pb.StepCall) *pb.StepAck {
	step := queuedStep{call, proto.Size(call), make(chan *pb.StepAck, 1)}
	// A handler that runs offline has no state. Text that is not UTF-8 would end the stream.
	if s == nil || step.size > maxStreamedCallBytes || !canMarshal(call) || !s.queueStep(step) {
		return nil
	}
	select {
	case ack := <-step.ack:
		return ack
	case <-ctx.Done():
		return nil
	}
}

func canMarshal(call *pb.StepCall) bool {
	_, err := proto.Marshal(call)
	return err == nil
}

func (s *workerState) queueStep(step queuedStep) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue == nil || !s.queue.isConnected {
		return false
	}
	s.queue.steps.unsent = append(s.queue.steps.unsent, step)
	notify(s.sendReady)
	return true
}

// streamAnswered takes the step acks of each response. The first shows that the stream works.
func (s *workerState) streamAnswered(acks []*pb.StepAck) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.isConnected = true
	s.queue.steps.acknowledge(acks)
}
