package dueline

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// The version of this SDK, which is also the oldest server that it can use.
const majorVersion, minorVersion = 0, 2

// checkServerVersion refuses a server of an older minor version, because protobuf would silently
// drop the fields that such a server does not know.
func checkServerVersion(ctx context.Context, channel *grpc.ClientConn) error {
	info, err := pb.NewSchedulerServiceClient(channel).GetServerInfo(ctx, &pb.GetServerInfoRequest{})
	found := fmt.Sprintf("is version %s,", info.GetVersion())
	if status.Code(err) == codes.Unimplemented {
		found = fmt.Sprintf("gives no version (%s), so it is", status.Convert(err).Message())
	} else if err != nil {
		return err
	}
	var major, minor int
	// A version that cannot be read counts as 0.0.
	_, _ = fmt.Sscanf(info.GetVersion(), "%d.%d", &major, &minor)
	if major > majorVersion || major == majorVersion && minor >= minorVersion {
		return nil
	}
	return olderServerError(fmt.Sprintf("the server at %s %s older than this SDK (%d.%d); upgrade the server",
		channel.Target(), found, majorVersion, minorVersion))
}

type olderServerError string

func (e olderServerError) Error() string { return string(e) }

func (e olderServerError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, string(e))
}

func isOlderServer(err error) bool {
	_, is := errors.AsType[olderServerError](err)
	return is
}

// newVersionInterceptor checks the version of one channel's server before each call, until it passes.
func newVersionInterceptor() grpc.UnaryClientInterceptor {
	var hasPassed atomic.Bool
	return func(ctx context.Context, method string, request, reply any, channel *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if !hasPassed.Load() && method != pb.SchedulerService_GetServerInfo_FullMethodName {
			if err := checkServerVersion(ctx, channel); err != nil {
				return err
			}
			hasPassed.Store(true)
		}
		return invoke(ctx, method, request, reply, channel, options...)
	}
}
