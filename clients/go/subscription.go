package dueline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

const (
	// Two heartbeats in a row may go missing without losing a lease.
	heartbeatsPerLease = 3
	// However short the keepalive, a busy server gets this long to answer.
	leastPatience = 2 * time.Second
	// A stream that breaks sooner counts as another failure, so that pauses keep growing.
	steadyAfter = time.Second
)

// A subscription is the worker's one stream: kept alive, watched, and opened again when it breaks.
type subscription struct {
	endpoint    *endpoint
	declaration *pb.Worker
	keepalive   time.Duration
	runner      *runner
	ledger      *ledger
	log         *slog.Logger
}

// keepOpen returns nil when ctx ends, or else the error with which a server refused the worker.
func (s *subscription) keepOpen(ctx context.Context) error {
	addresses := s.endpoint.addresses
	for turn, failures := 0, 0; ; turn++ {
		address := addresses[turn%len(addresses)]
		connectedAt, err := s.streamFrom(ctx, address)
		if ctx.Err() != nil {
			return nil
		}
		switch refusal := status.Convert(err); refusal.Code() {
		case codes.Unauthenticated, codes.PermissionDenied, codes.InvalidArgument:
			// Another stream would be refused in the same way.
			return status.Errorf(refusal.Code(), "%s refused this worker: %s", address, refusal.Message())
		}
		if !connectedAt.IsZero() && time.Since(connectedAt) > steadyAfter {
			failures = 0
		}
		failures++
		level := slog.LevelDebug
		if failures <= len(addresses) {
			// One warning for each address is enough for an outage.
			level = slog.LevelWarn
		}
		s.log.Log(ctx, level, "No stream, and trying again", "address", address, "error", err)
		if !sleep(ctx, pauseAfter(failures, len(addresses))) {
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
	s.ledger.openOutbox()
	defer s.ledger.closeOutbox()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	heard := make(chan struct{}, 1)
	helpers.Go(func() { end(s.watch(ctx, heard)) })
	stream, err := pb.NewSchedulerServiceClient(channel).Subscribe(ctx)
	if err == nil {
		helpers.Go(func() { s.write(ctx, stream) })
	}
	for err == nil {
		var response *pb.SubscribeResponse
		if response, err = stream.Recv(); err == nil {
			signal(heard)
			if connectedAt.IsZero() {
				connectedAt = time.Now()
				s.log.Info("Connected", "address", address)
			}
			s.receive(response)
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("the server ended the stream")
	}
	// If the watch ended the stream, its reason stands.
	end(err)
	return connectedAt, context.Cause(ctx)
}

func (s *subscription) receive(response *pb.SubscribeResponse) {
	if runs := response.GetRuns(); len(runs) > 0 {
		s.runner.start(runs)
	}
	if acks := response.GetAcks(); len(acks) > 0 {
		s.ledger.acknowledge(acks)
		for _, ack := range acks {
			if !ack.GetAccepted() {
				s.log.Warn("A result was not accepted", "run_id", ack.GetRunId(), "reason", ack.GetReason())
			}
		}
	}
	for _, lease := range response.GetLeases() {
		s.runner.heed(lease)
	}
}

// write returns when a send fails: the stream has ended then, and the reader learns why.
func (s *subscription) write(ctx context.Context, stream pb.SchedulerService_SubscribeClient) {
	request := s.ledger.nextRequest()
	request.Worker = s.declaration
	for stream.Send(request) == nil {
		for {
			// Lets the handlers that are about to return join this message.
			runtime.Gosched()
			if request = s.ledger.nextRequest(); request != nil {
				break
			}
			select {
			case <-s.ledger.news:
			case <-ctx.Done():
				return
			}
		}
	}
}

// watch sends heartbeats, and probes a quiet stream, which keeps proxies from cutting it. It
// returns when the stream is dead.
func (s *subscription) watch(ctx context.Context, heard <-chan struct{}) error {
	heartbeat := time.NewTicker(time.Duration(s.declaration.GetLeaseMs()) * time.Millisecond / heartbeatsPerLease)
	defer heartbeat.Stop()
	patience := max(s.keepalive, leastPatience)
	quiet := time.NewTimer(patience)
	defer quiet.Stop()
	// The first message is answered too.
	for asked := true; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-heartbeat.C:
			s.ledger.renew()
		case <-heard:
			asked = false
			quiet.Reset(s.keepalive)
		case <-quiet.C:
			if asked {
				return fmt.Errorf("no answer in %v", patience)
			}
			asked = true
			s.ledger.probe()
			quiet.Reset(patience)
		}
	}
}
