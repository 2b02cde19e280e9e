// Package duelinetest runs a handler, or a whole workflow, with no server and no real waiting.
//
// It calls the handler again from the top after each wait and each new step, as a worker may. So
// code that wrongly runs outside a step shows in a unit test.
package duelinetest

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"dueline"
	pb "dueline/gen/dueline/v1"
	"dueline/internal/offline"
)

const (
	// A handler that waits in an endless loop must still come back to its test.
	maxResumptions = 1_000
	// Each replay passes every earlier step, so their cost grows with the square of the steps.
	maxReplaysAfterSteps = 200
)

// Options says what the handler finds. Its zero value is a first try with three retries left.
type Options struct {
	// Signals has the data of the signals of each name, in order. A wait for which none is left times out.
	Signals map[string][]any
	// Events has the events in the order published. They come after the signals.
	Events []dueline.Event
	// ChildResult gives the result of each child of a WaitForChildren, or the error with which it fails.
	ChildResult func(child Child) (any, error)
	// Dependencies has the results of the runs that this one came after. An error stands for one that failed.
	Dependencies []any
	// NoRetries makes every failure of a step final, so that the handler gets a [dueline.StepError].
	NoRetries bool
	// Cancelled makes the handler find that it has been told to stop.
	Cancelled bool
	// CancelAt cancels the run in the wait, or just after the step, of this name. Then, as when it
	// fails for good, its steps are undone.
	CancelAt string
	// NoReplay calls the handler again only after a wait, and not after each step.
	NoReplay bool
	// Payload sets fields of the try, such as its Id, Attempts, TenantId or Checkpoint.
	Payload *pb.JobPayload
}

// A Trial is what a worker would have reported in the end, and what the handler did on the way.
type Trial[R any] struct {
	// Outcome is that of the last try. A failure ends the trial, even if a retry is left.
	Outcome pb.Outcome
	// Result is what a successful handler returned, after a round trip through JSON.
	Result R
	// Err is the error with which the last try failed.
	Err error
	// Info is the text that would be stored.
	Info string
	// Delay is that of a [dueline.Snooze] or a [dueline.RetryAfter].
	Delay time.Duration
	// Steps has its steps and waits, in the order stored.
	Steps []*pb.Step
	// Children has each child once, in the order added.
	Children []Child
	// Checkpoints has each one that was saved.
	Checkpoints [][]byte
	// Waited is how long its timers, and its signals that never came, would have taken.
	Waited time.Duration
	// Log is what all its tries logged.
	Log string
	// Progress is the last that it reported.
	Progress *pb.Progress
}

func (t *Trial[R]) endWith(result *pb.RunResult, failure error) {
	t.Outcome, t.Err, t.Info = result.GetOutcome(), failure, result.GetInfo()
	t.Delay = time.Duration(result.GetDelayMs()) * time.Millisecond
}

// A Child is a run that the handler added.
type Child struct{ *pb.NewRun }

// Decode reads the child's data as its handler would.
func (c Child) Decode(args any) error { return offline.Decode(c.data(), args) }

func (c Child) data() string { return c.GetData() + string(c.GetBinaryData()) }

// Call runs a function that suits [dueline.Handle], with arguments that pass through JSON.
func Call[A, R any](t testing.TB, handler func(context.Context, *dueline.Run, A) (R, error), args A, options Options) Trial[R] {
	t.Helper()
	data, err := offline.Encode(args)
	if err != nil {
		t.Fatalf("args: %v", err)
	}
	worker := dueline.NewWorker(nil, dueline.WorkerConfig{})
	dueline.Handle(worker, jobType(options), handler)
	trial := runToEnd[R](t, worker, data, options)
	if trial.Outcome == pb.Outcome_OUTCOME_SUCCEEDED {
		if err := offline.Decode(trial.Info, &trial.Result); err != nil {
			t.Fatalf("the handler's result cannot be decoded from its own JSON: %v", err)
		}
	}
	return trial
}

// CallRaw runs a function that suits [dueline.Worker.HandleRaw]. The data is as in [dueline.NewRun].
func CallRaw(t testing.TB, handler func(context.Context, *dueline.Run) (string, error), data any, options Options) Trial[string] {
	t.Helper()
	worker := dueline.NewWorker(nil, dueline.WorkerConfig{})
	worker.HandleRaw(jobType(options), handler)
	trial := runToEnd[string](t, worker, data, options)
	if trial.Outcome == pb.Outcome_OUTCOME_SUCCEEDED {
		trial.Result = trial.Info
	}
	return trial
}

func runToEnd[R any](t testing.TB, worker *dueline.Worker, data any, options Options) (trial Trial[R]) {
	t.Helper()
	server := newServer(newPayload(t, data, options), options)
	replays := 0
	try := offline.Try{Worker: worker, Server: server, IsCancelled: options.Cancelled, ReplaysAfterStep: func() bool {
		if server.isCancelDue() {
			return true
		}
		if options.NoReplay || replays == maxReplaysAfterSteps {
			return false
		}
		replays++
		return true
	}}
	runTry := func() (*pb.RunResult, error) {
		try.Payload = server.nextTry()
		result, failure := offline.Run(t.Context(), try)
		trial.Log += string(result.GetOutput().GetLog())
		if progress := result.GetOutput().GetProgress(); progress != nil {
			trial.Progress = progress
		}
		return result, failure
	}
	for resumptions := 0; resumptions <= maxResumptions+replays; resumptions++ {
		if trial.endWith(runTry()); server.isCancelDue() {
			trial.endWith(&pb.RunResult{Outcome: pb.Outcome_OUTCOME_CANCELLED}, nil)
		}
		if trial.Outcome != pb.Outcome_OUTCOME_SUSPENDED {
			break
		}
	}
	if server.beginUndoing(trial.Outcome) {
		try.IsCancelled = false
		result, failure := runTry()
		if unreached := server.leftUndone(); unreached != nil && failure != nil {
			trial.endWith(result, failure)
		} else if unreached != nil {
			trial.endWith(&pb.RunResult{Outcome: pb.Outcome_OUTCOME_FAILED_PERMANENTLY, Info: unreached.Error()}, unreached)
		}
	}
	if server.badOption != nil {
		t.Fatal(server.badOption)
	}
	trial.Steps, trial.Children, trial.Checkpoints, trial.Waited = server.steps, server.children, server.checkpoints, server.waited
	return trial
}

func newPayload(t testing.TB, data any, options Options) *pb.JobPayload {
	t.Helper()
	var run pb.NewRun
	if err := offline.SetData(&run, data); err != nil {
		t.Fatal(err)
	}
	now := timestamppb.Now()
	payload := &pb.JobPayload{
		Id: uuid.NewString(), JobType: jobType(options), Queue: "default", MaxRetries: 3, Weight: 1,
		CreatedAt: now, AvailableAt: now, ReservedAt: now, Body: &pb.JobPayload_Data{Data: run.GetData()},
	}
	if binary := run.GetBinaryData(); binary != nil {
		payload.Body = &pb.JobPayload_BinaryData{BinaryData: binary}
	}
	if options.Payload != nil {
		proto.Merge(payload, options.Payload)
	}
	if uuid.Validate(payload.GetId()) != nil {
		t.Fatalf("Options.Payload.Id: %q is not a UUID", payload.GetId())
	}
	if options.NoRetries {
		payload.MaxRetries = 0
	}
	return payload
}

func jobType(options Options) string { return cmp.Or(options.Payload.GetJobType(), "test") }
