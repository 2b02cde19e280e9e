package dueline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

const (
	// Two heartbeats in a row may go missing without losing a lease.
	heartbeatsPerLease = 3
	// However short the keepalive, a busy server gets this long to answer.
	minResponseTimeout = 2 * time.Second
	// A stream that breaks sooner counts as another failure, so that the backoff keeps growing.
	stableStreamAge = time.Second
)

var errStreamFinished = errors.New("the stream has spent its budget")

// A subscription is the worker's one stream: kept alive, watched, and opened again when it breaks.
type subscription struct {
	endpoint     *endpoint
	registration *pb.Worker
	keepalive    time.Duration
	runner       *runner
	state        *workerState
	log          *slog.Logger
	// It stays true while one stream is replaced by the next on purpose.
	connected atomic.Bool
}

// keepOpen returns nil when ctx ends, or else the error with which a server refused the worker.
func (s *subscription) keepOpen(ctx context.Context) error {
	addresses := s.endpoint.addresses
	hasConnected := false
	for attempt, failures := 0, 0; ; attempt++ {
		address := addresses[attempt%len(addresses)]
		connectedAt, err := s.streamFrom(ctx, address)
		for errors.Is(err, errStreamFinished) {
			failures = 0
			connectedAt, err = s.streamFrom(ctx, address)
		}
		s.connected.Store(false)
		if ctx.Err() != nil {
			return nil
		}
		// A worker that has been connected outlasts a rollback, or a proxy that has lost its route.
		if hasConnected = hasConnected || !connectedAt.IsZero(); !hasConnected && isOlderServer(err) {
			return err
		}
		switch refusal := status.Convert(err); refusal.Code() {
		case codes.Unauthenticated, codes.PermissionDenied, codes.InvalidArgument:
			// Another stream would be refused in the same way.
			return status.Errorf(refusal.Code(), "%s refused this worker: %s", address, refusal.Message())
		}
		if !connectedAt.IsZero() && time.Since(connectedAt) > stableStreamAge {
			failures = 0
		}
		failures++
		level := slog.LevelDebug
		if failures <= len(addresses) || status.Code(err) == codes.ResourceExhausted {
			// One warning for each address is enough for an outage, but a size limit needs a person.
			level = slog.LevelWarn
		}
		s.log.Log(ctx, level, "No stream, and trying again", "address", address, "error", err)
		if !sleep(ctx, retryDelay(failures, len(addresses))) {
			return nil
		}
	}
}

// streamFrom serves one stream, on a connection of its own. It returns when the server first
// answered, if it did, and why the stream ended.
func (s *subscription) streamFrom(ctx context.Context, address string) (connectedAt time.Time, err error) {
	channel, err := s.endpoint.open(address)
	if err != nil {
		return connectedAt, err
	}
	defer channel.Close()
	s.state.startStream()
	defer s.state.endStream()
	// The next stream would not know that the waiting runs are here.
	defer s.runner.prefetcher.recall()
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	received := make(chan struct{}, 1)
	goroutines.Go(func() { end(s.monitor(ctx, received)) })
	var stream pb.SchedulerService_SubscribeClient
	if err = checkServerVersion(ctx, channel); err == nil {
		stream, err = pb.NewSchedulerServiceClient(channel).Subscribe(ctx)
	}
	if err == nil {
		goroutines.Go(func() { s.write(ctx, stream) })
	}
	for err == nil {
		var response *pb.SubscribeResponse
		if response, err = stream.Recv(); err == nil {
			notify(received)
			if connectedAt.IsZero() {
				connectedAt = time.Now()
				s.connected.Store(true)
				s.log.Info("Connected", "address", address)
			}
			s.receive(response)
			if len(response.GetLeases()) > 0 && s.state.streamIsFinished() {
				err = errStreamFinished
			}
		}
	}
	if isReset(err) {
		if learned := s.state.learnFromReset(); learned > 0 {
			s.log.Warn("A proxy cut the stream, and may limit its size; "+sizeLimitRemedy,
				"plan", fmt.Sprintf("opening a new one every %d KiB", learned>>10))
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("the server ended the stream")
	}
	// If the monitor ended the stream, its cause is kept.
	end(explainProxyError(err))
	return connectedAt, context.Cause(ctx)
}

func (s *subscription) receive(response *pb.SubscribeResponse) {
	s.state.streamAnswered(response.GetStepAcks())
	prefetcher := s.runner.prefetcher
	if runs := response.GetRuns(); prefetcher != nil {
		prefetcher.add(runs)
	} else if len(runs) > 0 {
		s.runner.start(runs)
	}
	if response.GetRecall() {
		prefetcher.recall()
	}
	if response.GetReplyWanted() {
		s.state.queuePing()
	}
	if acks := response.GetAcks(); len(acks) > 0 {
		for _, refusal := range s.state.acknowledge(acks) {
			s.log.Warn("A result was not accepted", "run_id", refusal.GetRunId(), "reason", refusal.GetReason())
		}
	}
	for _, warning := range response.GetWarnings() {
		s.log.Warn(warning)
	}
	for _, lease := range response.GetLeases() {
		prefetcher.handleLeaseStatus(lease)
		s.runner.handleLeaseStatus(lease)
	}
}

// write returns when a send fails: the stream has ended then, and the reader learns why.
func (s *subscription) write(ctx context.Context, stream pb.SchedulerService_SubscribeClient) {
	request := s.state.nextRequest()
	request.Worker = s.registration
	request.RunsStarted = new(int64)
	for stream.Send(request) == nil {
		for {
			// Yielding lets the handlers that are about to return join this message.
			runtime.Gosched()
			if request = s.state.nextRequest(); request != nil {
				break
			}
			select {
			case <-s.state.sendReady:
			case <-ctx.Done():
				return
			}
		}
	}
}

// monitor sends heartbeats, and pings an idle stream so that proxies do not close it. It returns
// when the server has stopped answering.
func (s *subscription) monitor(ctx context.Context, received <-chan struct{}) error {
	heartbeat := time.NewTicker(time.Duration(s.registration.GetLeaseMs()) * time.Millisecond / heartbeatsPerLease)
	defer heartbeat.Stop()
	responseTimeout := max(s.keepalive, minResponseTimeout)
	idle := time.NewTimer(responseTimeout)
	defer idle.Stop()
	// The server answers the first message too, so an answer is awaited from the start.
	for awaitingResponse := true; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-heartbeat.C:
			s.state.queueHeartbeats()
		case <-received:
			awaitingResponse = false
			idle.Reset(s.keepalive)
		case <-idle.C:
			if awaitingResponse {
				return fmt.Errorf("no answer in %v", responseTimeout)
			}
			awaitingResponse = true
			s.state.queuePing()
			idle.Reset(responseTimeout)
		}
	}
}
