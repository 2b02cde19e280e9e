package dueline_test

import (
	"context"
	"testing"
	"time"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

func TestKeysReachTheServerAndAHandlerPausesOne(t *testing.T) {
	ctx, client := startServer(t)
	worker := dueline.NewWorker(client, dueline.WorkerConfig{Grace: -1})
	dueline.Handle(worker, "deliver", func(context.Context, *dueline.Run, any) (any, error) {
		return nil, dueline.PauseKey(dueline.Snooze(time.Hour))
	})
	defer work(ctx, t, worker)()

	must(client.Enqueue(ctx, dueline.NewRun{
		JobType:        "deliver",
		ConcurrencyKey: "endpoint",
		Ordered:        true,
		RateLimits:     []dueline.RateLimit{{Key: "api", Limit: 5, Per: time.Second, Cost: 2}},
		Tags:           map[string]string{"order": "42"},
	}))(t)
	runs := must(client.API().ListRuns(ctx, &pb.ListRunsRequest{Tags: map[string]string{"order": "42"}}))(t).GetRuns()
	if len(runs) != 1 || !runs[0].GetOrdered() || runs[0].GetRateLimits()[0].GetPerMs() != 1000 {
		t.Fatalf("got %v", runs)
	}
	for len(must(client.API().ListPauses(ctx, &pb.ListPausesRequest{}))(t).GetPauses()) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
}
