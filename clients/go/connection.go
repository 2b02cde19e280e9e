package dueline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	pb "dueline/gen/dueline/v1"
)

const (
	// This is longer than the 10 s in which a server reports storage trouble, so that a retry fits.
	defaultTimeout = 30 * time.Second
	// How long after its wait a healthy server may answer a long poll.
	pollMargin = time.Second
)

var errClosed = status.Error(codes.Canceled, "the client is closed")

// A connection sends calls to whichever server answers, and repeats those that are safe to repeat.
type connection struct {
	*endpoint
	timeout  time.Duration
	channels *channelSet
	log      *slog.Logger
}

func newConnection(config Config) (*connection, error) {
	if config.Timeout < 0 {
		return nil, invalid("timeout: must not be negative, but is %v", config.Timeout)
	}
	endpoint, err := newEndpoint(config)
	if err != nil {
		return nil, err
	}
	channels := &channelSet{endpoint: endpoint, open: map[*channel]bool{}}
	return &connection{endpoint, cmp.Or(config.Timeout, defaultTimeout), channels, config.Logger}, nil
}

func (c *connection) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	channel, release, err := c.channels.acquire(true)
	if err != nil {
		return nil, err
	}
	var stream grpc.ClientStream
	if err = checkServerVersion(ctx, channel.ClientConn); err == nil {
		stream, err = channel.NewStream(ctx, desc, method, options...)
	}
	if err == nil {
		context.AfterFunc(stream.Context(), release)
		return stream, nil
	}
	release()
	if status.Code(err) == codes.Unavailable {
		err = c.failOver(channel, codes.Unavailable, err)
	}
	return nil, err
}

func (c *connection) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if err := ctx.Err(); err != nil {
		// The caller gave up before any server was tried, so there is no reason to fail over.
		return status.FromContextError(err).Err()
	}
	wait := waitOf(request)
	_, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout+wait)
		defer cancel()
	}
	request = withTraceparent(ctx, request)
	var outage error
	startedAt := time.Now()
	for failures := 1; ; failures++ {
		channel, release, err := c.channels.acquire(wait > 0)
		if err != nil {
			return err
		}
		triedAt := time.Now()
		var reached peer.Peer
		err = channel.Invoke(ctx, method, request, reply, append(slices.Clip(options), grpc.Peer(&reached))...)
		release()
		err = explainProxyError(err)
		switch code := status.Code(err); {
		case err == nil:
			logWarnings(ctx, c.log, request, reply)
			return nil
		case c.channels.isClosed():
			return errClosed
		case errors.Is(ctx.Err(), context.Canceled):
			return err
		case code == codes.DeadlineExceeded:
			took := time.Since(triedAt)
			if hasDeadline && reached.Addr != nil && wait > 0 && took < wait+pollMargin {
				// The caller's deadline ended a long poll, which says nothing against the server.
				return err
			}
			err = c.failOver(channel, code, err)
			if outage != nil && took < triedAt.Sub(startedAt) {
				// The earlier outage used most of the time, so its error is the more useful one.
				return outage
			}
			return err
		// Canceled is how a call can end when its server shuts down under it.
		case code != codes.Unavailable && code != codes.Canceled:
			return err
		}
		outage = c.failOver(channel, codes.Unavailable, err)
		mayHaveArrived := reached.Addr != nil
		if mayHaveArrived && !isRepeatable(method, request) || !sleep(ctx, retryDelay(failures, len(c.addresses))) {
			return outage
		}
	}
}

// waitOf is how long the server may hold a request; 0 unless it is a long poll.
func waitOf(request any) time.Duration {
	if poll, ok := request.(interface{ GetWaitMs() int64 }); ok {
		return time.Duration(min(max(poll.GetWaitMs(), 0), maxWaitMs)) * time.Millisecond
	}
	return 0
}

// failOver moves later calls to the next server, and returns an error that names this one.
func (c *connection) failOver(failed *channel, code codes.Code, err error) error {
	c.channels.failOver(failed)
	return status.Errorf(code, "%s: %s", failed.address, status.Convert(err).Message())
}

// isRepeatable says whether a call whose reply was lost can be sent again with the same effect. The
// protos mark the methods that can, but some of those need the request to carry an id.
func isRepeatable(method string, request any) bool {
	switch request := request.(type) {
	case *pb.EnqueueRequest:
		return !slices.ContainsFunc(request.GetRuns(), func(run *pb.NewRun) bool { return run.GetId() == "" })
	case *pb.SignalRunRequest:
		return request.GetSignalId() != ""
	case *pb.PublishEventRequest:
		return request.GetEventId() != ""
	case *pb.UpsertJobRequest:
		return request == nil || request.ExpectedRevision == nil
	case interface{ GetDryRun() bool }:
		if request.GetDryRun() {
			return true
		}
	}
	methods := pb.File_dueline_v1_service_proto.Services().ByName("SchedulerService").Methods()
	options, _ := methods.ByName(protoreflect.Name(path.Base(method))).Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
