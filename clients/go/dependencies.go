package dueline

import (
	"context"
	"fmt"
	"slices"

	pb "dueline/gen/dueline/v1"
)

// A Dependency is a run that another waited for.
type Dependency struct {
	// RunID is its id.
	RunID string
	// State is how it ended.
	State pb.JobState
	// Info is the text that its last try stored; empty if it had none.
	Info string
}

// Succeeded says whether it has a result.
func (d Dependency) Succeeded() bool { return d.State == pb.JobState_JOB_STATE_SUCCEEDED }

// Decode reads the JSON that its handler returned. It fails if the run did not succeed.
func (d Dependency) Decode(result any) error {
	if !d.Succeeded() {
		return fmt.Errorf("no result: run %s", d.inWords())
	}
	if err := decodeValue(d.Info, result); err != nil {
		return DataMismatch(fmt.Errorf("the result of run %s does not fit %T: %w", d.RunID, result, err))
	}
	return nil
}

// Dependencies returns the runs that this one was enqueued after, in that order.
func (r *Run) Dependencies(ctx context.Context) ([]Dependency, error) {
	return r.listDependencies(ctx, stepID{})
}

// prepareItem prepares the run at a position of a list. nameOf says what `after` calls an earlier item.
func (run NewRun) prepareItem(traceparent string, position int, nameOf func(position int) string) (preparedRun, error) {
	run.After = slices.Clip(run.After)
	for _, item := range run.AfterItems {
		if item < 0 || item >= position {
			return preparedRun{}, invalid("after_items: %d is not the position of an earlier item", item)
		}
		run.After = append(run.After, nameOf(item))
	}
	run.AfterItems = nil
	return run.prepare(traceparent)
}

// originalIDs has the runs that earlier batches turned out to duplicate, by the id that was sent.
// The server makes that substitution only within a batch.
type originalIDs map[string]string

func (o originalIDs) substituteIn(runs []*pb.NewRun) {
	for _, run := range runs {
		for i, id := range run.GetAfter() {
			if original, ok := o[id]; ok {
				run.After[i] = original
			}
		}
	}
}
