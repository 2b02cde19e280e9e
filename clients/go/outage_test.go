package dueline_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

func TestOutages(t *testing.T) {
	address := serve(t)
	ctx, direct := bounded(t), newClient(t, dueline.Config{Address: address})
	down := startProxy(t, address)
	down.setDown(true)
	pending := must(direct.Enqueue(ctx, dueline.NewRun{JobType: "unhandled"}))(t).ID
	waitFor := func(limit time.Duration, client *dueline.Client) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		_, err := client.Wait(ctx, pending)
		return err
	}

	t.Run("a drain keeps a finished result for the rest of the grace", func(t *testing.T) {
		proxy := startProxy(t, address)
		worker := newWorker(newClient(t, dueline.Config{Address: proxy.address}), dueline.WorkerConfig{})
		dueline.SetFlushTime(worker, 100*time.Millisecond)
		cut := make(chan struct{})
		worker.HandleRaw("last", func(context.Context, *dueline.Run) (string, error) {
			proxy.setDown(true)
			close(cut)
			return "done", nil
		})
		stop := work(ctx, t, worker)
		runID := must(direct.Enqueue(ctx, dueline.NewRun{JobType: "last"}))(t).ID
		<-cut
		time.AfterFunc(500*time.Millisecond, func() { proxy.setDown(false) })
		stop()
		run := must(direct.API().GetRun(ctx, &pb.GetRunRequest{RunId: runID}))(t).GetStatus()
		if run.GetState() != pb.JobState_JOB_STATE_SUCCEEDED {
			t.Errorf("the run is %v", run.GetState())
		}
	})

	t.Run("a worker is ready only while it is connected", func(t *testing.T) {
		proxy := startProxy(t, address)
		worker := newWorker(newClient(t, dueline.Config{Address: proxy.address}), dueline.WorkerConfig{})
		worker.HandleRaw("idle", func(context.Context, *dueline.Run) (string, error) { return "", nil })
		stop := work(ctx, t, worker)
		for _, isUp := range []bool{true, false, true} {
			proxy.setDown(!isUp)
			for worker.Ready() != isUp {
				if ctx.Err() != nil {
					t.Fatalf("Ready never became %v", isUp)
				}
				time.Sleep(10 * time.Millisecond)
			}
		}
		stop()
		if worker.Ready() {
			t.Error("it is ready after it has stopped")
		}
	})

	t.Run("an enqueue merged with an older one gets its whole timeout", func(t *testing.T) {
		const timeout = 1500 * time.Millisecond
		client := newClient(t, dueline.Config{Address: down.address, Timeout: timeout})
		var callers sync.WaitGroup
		// The second and the third share a call, once the first has failed.
		for _, delay := range []time.Duration{0, 100 * time.Millisecond, 1400 * time.Millisecond} {
			callers.Go(func() {
				time.Sleep(delay)
				start := time.Now()
				_, err := client.Enqueue(t.Context(), dueline.NewRun{JobType: "merged"})
				if took := time.Since(start); status.Code(err) != codes.Unavailable || took < timeout {
					t.Errorf("the caller at %v got %v after %v", delay, err, took)
				}
			})
		}
		callers.Wait()
	})

	t.Run("an enqueue with a deadline outlasts the client's timeout", func(t *testing.T) {
		proxy := startProxy(t, address)
		proxy.setDown(true)
		client := newClient(t, dueline.Config{Address: proxy.address, Timeout: 200 * time.Millisecond})
		time.AfterFunc(500*time.Millisecond, func() { proxy.setDown(false) })
		must(client.Enqueue(ctx, dueline.NewRun{JobType: "patient"}))(t)
	})

	t.Run("a wait that runs out blames an outage only if it lasts", func(t *testing.T) {
		for addresses, want := range map[string]codes.Code{
			down.address:                 codes.Unavailable,
			down.address + "," + address: codes.DeadlineExceeded,
		} {
			client := newClient(t, dueline.Config{Address: addresses})
			if err := waitFor(500*time.Millisecond, client); status.Code(err) != want {
				t.Errorf("%s: got %v, want %v", addresses, err, want)
			}
		}
	})

	t.Run("a wait that runs out leaves the client with its server", func(t *testing.T) {
		spare := startProxy(t, address)
		client := newClient(t, dueline.Config{Address: address + "," + spare.address})
		for _, limit := range []time.Duration{0, 200 * time.Millisecond} {
			must(client.API().GetRun(ctx, &pb.GetRunRequest{RunId: pending}))(t)
			if err := waitFor(limit, client); status.Code(err) != codes.DeadlineExceeded {
				t.Errorf("got %v", err)
			}
		}
		must(client.API().GetRun(ctx, &pb.GetRunRequest{RunId: pending}))(t)
		if spare.connections.Load() > 0 {
			t.Error("the client moved to the spare server")
		}
	})
}
