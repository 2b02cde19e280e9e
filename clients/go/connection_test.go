package dueline_test

import (
	"context"
	"net"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

// A stubServer does what a real one cannot be made to do. With no version, it lacks GetServerInfo.
type stubServer struct {
	pb.UnimplementedSchedulerServiceServer
	version            string
	versionCalls, runs atomic.Int32
	// Each GetRun is announced here, and is never answered.
	polls chan struct{}
}

func (s *stubServer) GetServerInfo(ctx context.Context, request *pb.GetServerInfoRequest) (*pb.GetServerInfoResponse, error) {
	if s.versionCalls.Add(1); s.version == "" {
		return s.UnimplementedSchedulerServiceServer.GetServerInfo(ctx, request)
	}
	return &pb.GetServerInfoResponse{Version: s.version}, nil
}

func (s *stubServer) Enqueue(_ context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	s.runs.Add(1)
	return &pb.EnqueueResponse{Runs: []*pb.EnqueuedRun{{Id: request.GetRuns()[0].GetId()}}}, nil
}

func (s *stubServer) GetRun(ctx context.Context, _ *pb.GetRunRequest) (*pb.GetRunResponse, error) {
	s.polls <- struct{}{}
	<-ctx.Done()
	return nil, ctx.Err()
}

func clientOfStub(t *testing.T, stub pb.SchedulerServiceServer, options ...grpc.ServerOption) *dueline.Client {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	server := grpc.NewServer(options...)
	pb.RegisterSchedulerServiceServer(server, stub)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return newClient(t, dueline.Config{Address: listener.Addr().String()})
}

func TestAnOlderServerIsRefused(t *testing.T) {
	for _, version := range []string{"", "0.1.9"} {
		stub := &stubServer{version: version}
		ctx, client := bounded(t), clientOfStub(t, stub)
		worker := newWorker(client, dueline.WorkerConfig{})
		worker.HandleRaw("work", func(context.Context, *dueline.Run) (string, error) { return "", nil })
		_, enqueueErr := client.Enqueue(ctx, dueline.NewRun{JobType: "work"})
		_, streamErr := client.API().Subscribe(ctx)
		for _, err := range []error{enqueueErr, streamErr, worker.Run(ctx)} {
			expectError(t, err, version, "older than this SDK (0.2); upgrade the server")
		}
		if stub.runs.Load() > 0 {
			t.Errorf("a server of version %q was sent a run", version)
		}
	}
}

func TestANewEnoughServerIsAskedOnce(t *testing.T) {
	for _, version := range []string{"0.2.0", "0.10.1.dev3", "1.0.0"} {
		stub := &stubServer{version: version}
		client := clientOfStub(t, stub)
		for range 3 {
			must(client.Enqueue(bounded(t), dueline.NewRun{JobType: "work"}))(t)
		}
		if asked := stub.versionCalls.Load(); asked != 1 {
			t.Errorf("%s was asked %d times", version, asked)
		}
	}
}

func TestWaitsHoldUpNoCallWhereAConnectionTakesFew(t *testing.T) {
	const nginxLimit, waits = 128, 300
	stub := &stubServer{version: "0.2.0", polls: make(chan struct{}, waits)}
	client := clientOfStub(t, stub, grpc.MaxConcurrentStreams(nginxLimit))
	ctx, stop := context.WithCancel(bounded(t))
	var waiters sync.WaitGroup
	defer waiters.Wait()
	defer stop()
	for range waits {
		waiters.Go(func() {
			if _, err := client.Wait(ctx, "run"); status.Code(err) != codes.Canceled {
				t.Errorf("a wait ended with %v", err)
			}
		})
	}
	for arrived := range waits {
		select {
		case <-stub.polls:
		case <-ctx.Done():
			t.Fatalf("only %d waits reached the server", arrived)
		}
	}
	must(client.Enqueue(ctx, dueline.NewRun{JobType: "work"}))(t)
}

func TestOnlyCallsThatAreSafeToRepeatAreSentAgain(t *testing.T) {
	var calls atomic.Int32
	loseFirstReply := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if path.Base(info.FullMethod) != "GetServerInfo" && calls.Add(1) == 1 {
			return nil, status.Error(codes.Unavailable, "the reply was lost")
		}
		return handle(ctx, request)
	}
	ctx, api := bounded(t), clientOfStub(t, &stubServer{version: "0.2.0"}, grpc.UnaryInterceptor(loseFirstReply)).API()
	for name, each := range map[string]struct {
		call func()
		want int32
	}{
		"PauseJob":              {func() { _, _ = api.PauseJob(ctx, &pb.PauseJobRequest{}) }, 2},
		"ReserveRun":            {func() { _, _ = api.ReserveRun(ctx, &pb.ReserveRunRequest{}) }, 2},
		"a dry run":             {func() { _, _ = api.CancelRuns(ctx, &pb.CancelRunsRequest{DryRun: true}) }, 2},
		"CancelRuns":            {func() { _, _ = api.CancelRuns(ctx, &pb.CancelRunsRequest{}) }, 1},
		"Backfill":              {func() { _, _ = api.Backfill(ctx, &pb.BackfillRequest{}) }, 1},
		"UpdateRun":             {func() { _, _ = api.UpdateRun(ctx, &pb.UpdateRunRequest{}) }, 1},
		"a signal, given no id": {func() { _, _ = api.SignalRun(ctx, &pb.SignalRunRequest{}) }, 1},
	} {
		calls.Store(0)
		if each.call(); calls.Load() != each.want {
			t.Errorf("%s was sent %d times, want %d", name, calls.Load(), each.want)
		}
	}
}
