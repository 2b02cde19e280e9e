package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

// Long enough that only being told to stop ends it.
const holdMs = 60_000

var stopReasons = map[error]string{
	dueline.ErrCancelled: "cancelled",
	dueline.ErrTimedOut:  "timed_out",
	dueline.ErrLeaseLost: "lost",
	dueline.ErrShutdown:  "shutdown",
}

type (
	object = map[string]any
	pause  struct{ Ms int32 }
	echoed struct {
		Text   string `json:"text"`
		Number int64  `json:"number"`
	}
)

func register(worker *dueline.Worker, client *dueline.Client) {
	dueline.Handle(worker, "echo", echo)
	worker.HandleRaw("inspect", inspect)
	dueline.Handle(worker, "flaky", flaky)
	dueline.Handle(worker, "permanent", permanent)
	dueline.Handle(worker, "crash", crash)
	dueline.Handle(worker, "sleep", sleep)
	atMostOnce := &pb.RetryPolicy{MaxRetries: new(int32(0)), MaxRedeliveries: new(int32(0))}
	dueline.Handle(worker, "charge", sleep, dueline.WithRetryPolicy(atMostOnce), dueline.WithTimeout(time.Second))
	dueline.Handle(worker, "stubborn", stubborn)
	registerBatch(worker)
	dueline.Handle(worker, "snooze", snooze)
	dueline.Handle(worker, "checkpoint", checkpoint)
	dueline.Handle(worker, "parent", parent)
	dueline.Handle(worker, "export", export)
	dueline.Handle(worker, "edit", producer{client}.edit)
	dueline.Handle(worker, "produce", producer{client}.produce)
	dueline.Handle(worker, "bulk", producer{client}.bulk)
	dueline.Handle(worker, "relay", producer{client}.relay)
	dueline.Handle(worker, "workflow", producer{client}.workflow)
}

func echo(_ context.Context, _ *dueline.Run, args echoed) (echoed, error) { return args, nil }

func inspect(_ context.Context, run *dueline.Run) (string, error) {
	_, binary := run.Payload().GetBody().(*pb.JobPayload_BinaryData)
	tenant := "null"
	if id, has := run.TenantID(); has {
		tenant = strconv.Quote(strconv.FormatInt(id, 10))
	}
	return fmt.Sprintf(`{"hex":"%x","binary":%t,"tenant_id":%s,"actor":%s}`, run.Data(), binary, tenant, run.Actor()), nil
}

func flaky(_ context.Context, run *dueline.Run, args struct{ Failures int }) (object, error) {
	if run.Attempts() < args.Failures {
		return nil, errors.New("flaky failure")
	}
	return object{"attempts": run.Attempts()}, nil
}

func permanent(_ context.Context, _ *dueline.Run, args struct{ Message string }) (object, error) {
	return nil, dueline.Permanent(errors.New(args.Message))
}

func crash(context.Context, *dueline.Run, struct{}) (object, error) { panic("boom") }

func sleep(ctx context.Context, run *dueline.Run, args pause) (object, error) {
	fmt.Println("started", run.ID())
	select {
	case <-time.After(millis(args.Ms)):
		return object{"slept": args.Ms}, nil
	case <-ctx.Done():
		fmt.Println("stopped", run.ID(), stopReasons[context.Cause(ctx)])
		return nil, ctx.Err()
	}
}

func stubborn(_ context.Context, run *dueline.Run, args struct{ Path string }) (any, error) {
	fmt.Println("started", run.ID())
	for {
		if _, err := os.Stat(args.Path); err == nil {
			return nil, nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func saveAndHold(ctx context.Context, run *dueline.Run, progress []byte) (object, error) {
	if err := run.SaveCheckpoint(ctx, progress); err != nil {
		return nil, err
	}
	return sleep(ctx, run, pause{holdMs})
}

func snooze(ctx context.Context, run *dueline.Run, args pause) (object, error) {
	if len(run.Checkpoint()) > 0 {
		return object{"attempts": run.Attempts()}, nil
	}
	if err := run.SaveCheckpoint(ctx, []byte("snoozed")); err != nil {
		return nil, err
	}
	return nil, dueline.Snooze(millis(args.Ms))
}

func checkpoint(ctx context.Context, run *dueline.Run, args struct{ Hex string }) (object, error) {
	if len(run.Checkpoint()) > 0 {
		return object{"hex": hex.EncodeToString(run.Checkpoint())}, nil
	}
	progress, err := hex.DecodeString(args.Hex)
	if err != nil {
		return nil, err
	}
	return saveAndHold(ctx, run, progress)
}

func parent(ctx context.Context, run *dueline.Run, args struct{ Hold bool }) (object, error) {
	var children []string
	for i, key := range []string{"", "", "clé"} {
		child, err := run.EnqueueChild(ctx, key, dueline.NewRun{JobType: "echo", Data: echoed{"child", int64(i + 1)}})
		if err != nil {
			return nil, err
		}
		children = append(children, child.ID)
	}
	if args.Hold && len(run.Checkpoint()) == 0 {
		return saveAndHold(ctx, run, []byte("held"))
	}
	return object{"children": children}, nil
}

func export(ctx context.Context, run *dueline.Run, args struct{ Rows, Ms int32 }) (object, error) {
	defer fmt.Fprintln(run.LogWriter(), "end")
	for row := range args.Rows {
		text := fmt.Sprintf("row %d é", row+1)
		run.Log(text)
		if err := run.Progress(float64(row+1), float64(args.Rows), text); err != nil {
			return nil, err
		}
	}
	return sleep(ctx, run, pause{args.Ms})
}

type producer struct{ client *dueline.Client }

type order struct {
	Queue    string
	JobType  string `json:"job_type"`
	Hex      string
	Binary   bool
	TenantID *int64 `json:"tenant_id,string"`
}

func (p producer) produce(ctx context.Context, _ *dueline.Run, args order) (object, error) {
	data, err := hex.DecodeString(args.Hex)
	if err != nil {
		return nil, err
	}
	run := dueline.NewRun{JobType: args.JobType, Queue: args.Queue, TenantID: args.TenantID, Data: string(data)}
	if args.Binary {
		run.Data = data
	}
	enqueued, err := p.client.Enqueue(ctx, run)
	return object{"id": enqueued.ID}, err
}

type editOrder struct {
	Queue, Key    string
	Number        int64
	WaitMs        int32 `json:"wait_ms"`
	MaxWaitMs     int32 `json:"max_wait_ms"`
	StartWithinMs int32 `json:"start_within_ms"`
}

func (p producer) edit(ctx context.Context, _ *dueline.Run, args editOrder) (object, error) {
	enqueued, err := p.client.Enqueue(ctx, dueline.NewRun{
		JobType:     "echo",
		Queue:       args.Queue,
		Data:        echoed{"edit", args.Number},
		Debounce:    dueline.Debounce{Key: args.Key, Wait: millis(args.WaitMs), MaxWait: millis(args.MaxWaitMs)},
		StartWithin: millis(args.StartWithinMs),
	})
	return object{"id": enqueued.ID, "duplicate": enqueued.Duplicate}, err
}

type bulkOrder struct {
	Queue       string
	Count, Size int
	Batch       bool
}

func (p producer) bulk(ctx context.Context, _ *dueline.Run, args bulkOrder) (object, error) {
	run := dueline.NewRun{JobType: "inspect", Queue: args.Queue, Data: make([]byte, args.Size)}
	stored, errs := make([]dueline.Enqueued, args.Count), make([]error, args.Count)
	if args.Batch {
		stored, errs[0] = p.client.EnqueueMany(ctx, slices.Repeat([]dueline.NewRun{run}, args.Count))
	} else {
		var callers sync.WaitGroup
		for i := range args.Count {
			callers.Go(func() { stored[i], errs[i] = p.client.Enqueue(ctx, run) })
		}
		callers.Wait()
	}
	ids := map[string]bool{}
	for _, enqueued := range stored {
		ids[enqueued.ID] = true
	}
	return object{"count": len(ids)}, errors.Join(errs...)
}

type relayed struct {
	Queue string
	echoed
}

func (p producer) relay(ctx context.Context, _ *dueline.Run, args relayed) (any, error) {
	enqueued, err := p.client.Enqueue(ctx, dueline.NewRun{JobType: "echo", Queue: args.Queue, Data: args.echoed})
	if err != nil {
		return nil, err
	}
	// Untyped, to show that a large integer stays exact even so.
	return dueline.Result[any](ctx, p.client, enqueued.ID)
}
