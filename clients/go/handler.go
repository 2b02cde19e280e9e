package dueline

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

// anyType is the key of the handler for job types that have no handler of their own.
const anyType = ""

type handler func(ctx context.Context, run *Run) (string, error)

// A HandlerOption declares a default for the runs of a handler's type, however they are enqueued.
type HandlerOption func(*pb.TaskDeclaration)

// WithRetryPolicy fills in each field of the retry policy that a run or its job leaves unset.
func WithRetryPolicy(policy *pb.RetryPolicy) HandlerOption {
	return func(task *pb.TaskDeclaration) { task.RetryPolicy = proto.CloneOf(policy) }
}

// WithTimeout limits each try of a run that names no timeout.
func WithTimeout(timeout time.Duration) HandlerOption {
	return func(task *pb.TaskDeclaration) { task.TimeoutMs = milliseconds(timeout) }
}

// Handle registers the function for a job type. The run's data is decoded from JSON into its
// arguments, and its result is stored as JSON. An error or a panic is an ordinary failed try, and
// so is data that does not fit, once [WorkerConfig.DeployWindow] has passed. See also [Permanent],
// [RetryAfter] and [Snooze].
//
// The context ends when the handler should stop, with [ErrCancelled], [ErrTimedOut],
// [ErrLeaseLost] or [ErrShutdown] as its cause.
//
// Handle panics if the type is empty or already has a handler, or if the worker is running.
func Handle[A, R any](worker *Worker, jobType string, function func(ctx context.Context, run *Run, args A) (R, error), options ...HandlerOption) {
	if jobType == anyType {
		panic("dueline: Handle needs a job type")
	}
	worker.HandleRaw(jobType, func(ctx context.Context, run *Run) (string, error) {
		args, err := decodeArguments[A](run)
		if err != nil {
			return "", err
		}
		return encodeResult(function(ctx, run, args))
	}, options...)
}

func decodeArguments[A any](run *Run) (args A, err error) {
	text := cmp.Or(run.payload.GetData(), string(run.payload.GetBinaryData()))
	decode := run.decode
	if run.payload.GetFromEvent() {
		// An event has many readers, and each takes the keys that it knows.
		decode = decodeJSON
	}
	if err := decode(text, &args); err != nil {
		return args, DataMismatch(fmt.Errorf("the data does not fit the arguments of %s: %w", run.payload.GetJobType(), err))
	}
	return args, nil
}

// encodeResult takes what a handler returned, and passes its error on.
func encodeResult[R any](result R, err error) (string, error) {
	if err != nil {
		return "", err
	}
	info, err := encodeValue(result)
	if err != nil {
		return "", invalidResult(err.Error())
	}
	return info, nil
}

// HandleRaw is [Handle] with no JSON: the function reads [Run.Data], and the text that it returns
// is stored as it is. With an empty job type, it takes every type that has no handler of its own.
func (w *Worker) HandleRaw(jobType string, function func(ctx context.Context, run *Run) (string, error), options ...HandlerOption) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running {
		panic("dueline: handlers must be registered before the worker runs")
	}
	if w.handlers[jobType] != nil {
		panic(fmt.Sprintf("dueline: the job type %q already has a handler", jobType))
	}
	if len(options) > 0 {
		if jobType == anyType {
			panic("dueline: a handler's options need a job type")
		}
		w.tasks[jobType] = &pb.TaskDeclaration{}
		for _, apply := range options {
			apply(w.tasks[jobType])
		}
	}
	w.handlers[jobType] = function
}
