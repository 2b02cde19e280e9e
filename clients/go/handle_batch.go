package dueline

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	pb "dueline/gen/dueline/v1"
)

// The server's limits.
const (
	maxBatchSize = 1_000
	maxBatchWait = 24 * time.Hour
)

// BatchConfig says when the runs of a type make a batch.
type BatchConfig struct {
	// Size is the most runs in a batch, from 1 to 1,000. A batch starts as soon as it is full.
	Size int32
	// Wait is how long the oldest run of a batch that is not full waits for others; at most 24 h.
	Wait time.Duration
}

// A BatchItem is one run of a batch, with its data decoded.
type BatchItem[A any] struct {
	Args A
	Run  BatchRun
}

// A BatchRun is the part of a [Run] that a batch's handler has. It has no steps, waits or children.
type BatchRun interface {
	ID() string
	Attempts() int
	TenantID() (int64, bool)
	Actor() json.RawMessage
	Payload() *pb.JobPayload
	Log(line string)
	Progress(done, total float64, message string) error
	// Stopped returns why this run should stop, such as [ErrCancelled], or nil if it should go on.
	Stopped() error
}

// A BatchResult ends the try of one item, as the two results of a [Handle] function do.
type BatchResult[R any] struct {
	Value R
	Err   error
}

// HandleBatch registers a function that is called for many runs of a job type at once. Callers
// enqueue ordinary runs, and each keeps its own lease, retries, limits, cancel and result. A batch
// has one tenant, and takes one place of the worker's capacity.
//
// The function returns a result for each item, in order. An error of its own, a panic or a wrong
// number of results fails a try of every item. A run whose data does not fit is left out, and is
// treated as [Handle] treats it. The context ends only when every item should stop.
//
// HandleBatch panics if the config is out of range, and wherever [Handle] does.
func HandleBatch[A, R any](worker *Worker, jobType string, config BatchConfig, function func(ctx context.Context, items []BatchItem[A]) ([]BatchResult[R], error), options ...HandlerOption) {
	switch {
	case jobType == anyType:
		panic("dueline: HandleBatch needs a job type")
	case config.Size < 1 || config.Size > maxBatchSize:
		panic(fmt.Sprintf("dueline: a batch's Size must be from 1 to 1,000, but is %d", config.Size))
	case config.Wait < 0 || config.Wait > maxBatchWait:
		panic(fmt.Sprintf("dueline: a batch's Wait must be from 0 to 24 h, but is %v", config.Wait))
	}
	declare := func(task *pb.TaskDeclaration) {
		task.BatchSize, task.BatchWaitMs = config.Size, milliseconds(config.Wait)
	}
	worker.HandleRaw(jobType, func(ctx context.Context, _ *Run) (string, error) {
		var items []BatchItem[A]
		var handled []*batchMember
		for _, member := range ctx.Value(batchKey{}).([]*batchMember) {
			if args, err := decodeArguments[A](member.Run); err != nil {
				member.result = new(resultOfError(err))
			} else {
				items, handled = append(items, BatchItem[A]{args, member}), append(handled, member)
			}
		}
		if len(items) == 0 {
			return "", nil
		}
		results, err := function(untilAllStop(ctx, handled), items)
		if err != nil {
			return "", err
		}
		if len(results) != len(handled) {
			return "", fmt.Errorf("%s returned %d results for %d items; it must return one for each, in the same order", jobType, len(results), len(handled))
		}
		for i, member := range handled {
			member.result = new(resultOfReturn(encodeResult(results[i].Value, results[i].Err)))
		}
		return "", nil
	}, append([]HandlerOption{declare}, options...)...)
}

// The context of a batch's handler has its members under this key.
type batchKey struct{}

type batchMember struct {
	*Run
	// While it is nil, the run shares the result of the whole call.
	result *tryResult
}

func (m *batchMember) Stopped() error { return context.Cause(m.ctx) }

// untilAllStop returns a context that ends when those of all the members have. Each of those ends
// with its try at the latest.
func untilAllStop(ctx context.Context, members []*batchMember) context.Context {
	ctx, stop := context.WithCancelCause(ctx)
	go func() {
		for _, member := range members {
			<-member.ctx.Done()
		}
		stop(members[0].Stopped())
	}()
	return ctx
}

// workBatch calls the handler once, in the span of the first run, and then ends every try.
func (r *runner) workBatch(runs []*Run) {
	members := make([]*batchMember, len(runs))
	for i, run := range runs {
		members[i] = &batchMember{Run: run}
	}
	first := runs[0]
	ctx, span := startSpan(context.WithValue(r.base, batchKey{}, members), r.tracer, first.payload)
	first.callHandler(ctx, r.handlerFor(first), func(whole tryResult) {
		endSpan(span, whole.failure)
		for _, member := range members {
			if member.result == nil {
				member.result = &whole
			}
			r.finish(member.Run, *member.result)
		}
	})
}

func batchTypes(tasks map[string]*pb.TaskDeclaration) map[string]bool {
	types := map[string]bool{}
	for jobType, task := range tasks {
		if task.GetBatchSize() > 0 {
			types[jobType] = true
		}
	}
	return types
}
