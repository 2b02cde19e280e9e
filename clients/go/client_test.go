package dueline_test

import (
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

func TestEnqueue(t *testing.T) {
	ctx, client := startServer(t)

	t.Run("concurrent calls succeed or fail alone", func(t *testing.T) {
		var callers sync.WaitGroup
		for n := range 200 {
			callers.Go(func() {
				weight, want := int32(1), codes.OK
				if n%10 == 0 {
					weight, want = -1, codes.InvalidArgument
				}
				_, err := client.Enqueue(ctx, dueline.NewRun{JobType: "merged", Weight: weight})
				if status.Code(err) != want {
					t.Errorf("caller %d got %v, want %v", n, err, want)
				}
			})
		}
		callers.Wait()
		page := must(client.API().ListRuns(ctx, &pb.ListRunsRequest{JobType: "merged", PageSize: 1000}))(t)
		if len(page.GetRuns()) != 180 {
			t.Errorf("stored %d runs, want 180", len(page.GetRuns()))
		}
	})

	t.Run("a unique key finds the first run", func(t *testing.T) {
		run := dueline.NewRun{JobType: "once", UniqueKey: "key"}
		first, second := must(client.Enqueue(ctx, run))(t), must(client.Enqueue(ctx, run))(t)
		if first.Duplicate || !second.Duplicate || first.ID != second.ID {
			t.Errorf("got %+v and then %+v", first, second)
		}
	})

	t.Run("a bad run in a later batch is named, and what was stored is returned", func(t *testing.T) {
		runs := make([]dueline.NewRun, 10_002)
		for i := range runs {
			runs[i].JobType = "many"
		}
		runs[10_001].Weight = -1
		stored, err := client.EnqueueMany(ctx, runs)
		expectError(t, err, "runs[10001].weight", "the first 10000 runs were stored")
		if len(stored) != 10_000 || status.Code(err) != codes.InvalidArgument {
			t.Errorf("stored %d, with %v", len(stored), err)
		}
	})

	t.Run("bad input names its field", func(t *testing.T) {
		for field, run := range map[string]dueline.NewRun{
			"job_type": {},
			"data":     {JobType: "t", Data: make(chan int)},
			"queue":    {JobType: "t", Queue: "\xff"},
		} {
			_, err := client.Enqueue(ctx, run)
			if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), field) {
				t.Errorf("%s: got %v", field, err)
			}
		}
	})
}

func TestAnAddressThatIsAURLIsRefused(t *testing.T) {
	_, err := dueline.NewClient(dueline.Config{Address: "http://127.0.0.1:7717"})
	if err == nil || !strings.Contains(err.Error(), "HOST:PORT") {
		t.Errorf("got %v", err)
	}
}
