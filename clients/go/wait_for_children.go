package dueline

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

// Room in a request for the run's id, its lease, and the wait's name and item.
const waitFramingBytes = 2048

// WaitForChildren adds child runs once, suspends this run until all have ended, and returns their
// results in order. If any did not succeed, it returns a [*ChildrenError] on every try. A child can
// have AfterItems, but no ID, UniqueKey or After.
func WaitForChildren[R any](ctx context.Context, run *Run, name string, children []NewRun, options ...StepOption) ([]R, error) {
	call, err := run.begin(ctx, stepName{pb.StepKind_STEP_KIND_CHILDREN, name}, options)
	if err != nil {
		return nil, err
	}
	defer run.ledger.finish(call)
	given, stored := digestsOf(children), storedDigests(call.stored)
	if call.id.item == "" && call.series.children.isAmbiguousAfter(given, stored) {
		return nil, run.ledger.endWith(Permanent(fmt.Errorf(
			"the wait %q is repeated with other children than an earlier try gave it; %s", name, itemAdvice)))
	}
	var ended []Dependency
	describe := adding(children, given, cmp.Or(traceparentOf(ctx), run.payload.GetTraceparent()))
	step, err := call.wait(describe, func(step *pb.Step) (err error) {
		if step.GetChildCount() > 0 {
			ended, err = run.listDependencies(run.ctx, call.id)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if ended = inOrderGiven(ended, given, stored); step.GetState() == pb.StepState_STEP_STATE_FAILED {
		return nil, &ChildrenError{name, ended}
	}
	results := make([]R, len(ended))
	for i, child := range ended {
		if results[i], err = decodeStored[R](run, child.Info, "the result of the child "+child.RunID); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func adding(children []NewRun, digests []string, traceparent string) describeWait {
	return func(request *pb.StartWaitRequest) error {
		if i := slices.IndexFunc(children, func(child NewRun) bool { return len(child.After) > 0 }); i >= 0 {
			return invalid("children[%d].after: a child may name only earlier items, with AfterItems", i)
		}
		for i, child := range children {
			// The server chooses their ids, so they name each other by position.
			prepared, err := child.prepareItem(traceparent, i, strconv.Itoa)
			if err != nil {
				return invalid("children[%d].%s", i, status.Convert(err).Message())
			}
			prepared.message.Id = child.ID
			request.Children = append(request.Children, prepared.message)
		}
		request.ArgumentsJson, _ = encodeJSON(childrenArguments{digests}) // Text always encodes.
		if size := proto.Size(request); size > maxRequestBytes-waitFramingBytes {
			return invalid("children: take %d bytes, over the limit of 16 MiB", size)
		}
		return nil
	}
}

// childrenArguments is stored with a wait, and has a digest of each child's type and data.
type childrenArguments struct {
	Digests []string `json:"children"`
}

func digestsOf(children []NewRun) []string {
	digests := make([]string, len(children))
	for i, child := range children {
		var message pb.NewRun
		// Data that cannot be encoded is refused if the wait turns out to be new.
		_ = setData(&message, child.Data)
		digests[i] = hexDigest(child.JobType + "\n" + dataOf(&message))[:12]
	}
	return digests
}

// storedDigests returns nil for a wait that is new, or that was stored without them.
func storedDigests(wait *pb.Step) []string {
	var arguments childrenArguments
	_ = json.Unmarshal([]byte(wait.GetArgumentsJson()), &arguments)
	return arguments.Digests
}

func areSameChildren(some, others []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(some)), slices.Sorted(slices.Values(others)))
}

// inOrderGiven reorders the children of a stored wait if this try gives the same ones in another
// order, as a loop over a map does.
func inOrderGiven(ended []Dependency, given, stored []string) []Dependency {
	if len(ended) != len(stored) || !areSameChildren(given, stored) {
		return ended
	}
	byDigest := map[string][]Dependency{}
	for i, digest := range stored {
		byDigest[digest] = append(byDigest[digest], ended[i])
	}
	reordered := make([]Dependency, len(given))
	for i, digest := range given {
		reordered[i], byDigest[digest] = byDigest[digest][0], byDigest[digest][1:]
	}
	return reordered
}

// A childrenSeries is what one try has seen of the waits that share a name, have no item and each take
// a list: of children, or of signals and events.
type childrenSeries struct {
	first                 []string
	hasVaried, hasChanged bool
}

// isAmbiguousAfter adds a call, and says whether the waits may have got each other's results.
func (s *childrenSeries) isAmbiguousAfter(given, stored []string) bool {
	if s.first == nil {
		s.first = given
	}
	s.hasVaried = s.hasVaried || !areSameChildren(given, s.first)
	s.hasChanged = s.hasChanged || stored != nil && !areSameChildren(given, stored)
	return s.hasVaried && s.hasChanged
}
