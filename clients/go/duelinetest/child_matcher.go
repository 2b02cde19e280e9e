package duelinetest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/google/uuid"

	pb "dueline/gen/dueline/v1"
)

// A childMatcher matches each call of EnqueueChild with those of earlier tries, as the server does:
// by its id, or else its key, or else its data, or else its place.
type childMatcher struct {
	// An added child is here under each name by which a later call can find it.
	added map[string]addedChild
	// It holds this try's keyless children, by their step and type.
	series map[string]*childSeries
}

type addedChild struct {
	id        string
	arguments arguments
}

// arguments are the members of a child's data. Data that is not an object is one argument.
type arguments map[string]string

// A childSeries notes the arguments that differ among one try's calls, and those that differ from an
// earlier try's. One that does both means that the calls have been matched with the wrong children.
type childSeries struct {
	first            arguments
	varying, changed map[string]bool
}

func newChildMatcher() childMatcher {
	return childMatcher{map[string]addedChild{}, map[string]*childSeries{}}
}

func (m *childMatcher) startTry() { clear(m.series) }

func (m *childMatcher) match(request *pb.AddChildRequest) *pb.AddChildResponse {
	child := Child{request.GetChild()}
	given := argumentsOf(child)
	series := fmt.Sprintf("%q %q %q %d %t", child.GetJobType(), request.GetStepName(), request.GetStepItem(), request.GetStepNumber(), request.GetIsDetached())
	names := []string{
		fmt.Sprintf("data %s %q %d", series, child.data(), request.GetRepeat()),
		fmt.Sprintf("place %s %q %d", series, request.GetEpoch(), request.GetNumber()),
	}
	if child.GetId() != "" {
		names, series = []string{"id " + child.GetId()}, ""
	} else if request.Key != nil {
		names, series = []string{fmt.Sprintf("key %q %q", child.GetJobType(), request.GetKey())}, ""
	}
	found, isDuplicate := addedChild{cmp.Or(child.GetId(), uuid.NewString()), given}, false
	for _, name := range names {
		if earlier, ok := m.added[name]; ok && !isDuplicate {
			found, isDuplicate = earlier, true
		}
	}
	if series != "" && m.isAmbiguousAfter(series, given, found.arguments) {
		return &pb.AddChildResponse{Mismatch: fmt.Sprintf("the children of type %q cannot be matched with those already added; "+
			"give each a key, such as the id of what it works on", child.GetJobType())}
	}
	if !isDuplicate {
		for _, name := range names {
			m.added[name] = found
		}
	}
	return &pb.AddChildResponse{Id: found.id, Duplicate: isDuplicate}
}

func (m *childMatcher) isAmbiguousAfter(name string, given, stored arguments) bool {
	if m.series[name] == nil {
		m.series[name] = &childSeries{given, map[string]bool{}, map[string]bool{}}
	}
	series := m.series[name]
	maps.Copy(series.varying, differences(given, series.first))
	maps.Copy(series.changed, differences(given, stored))
	for argument := range series.changed {
		if series.varying[argument] {
			return true
		}
	}
	return false
}

func argumentsOf(child Child) arguments {
	var members map[string]json.RawMessage
	if json.Unmarshal([]byte(child.data()), &members) != nil {
		return arguments{"": child.data()}
	}
	found := arguments{}
	for name, value := range members {
		found[name] = string(value)
	}
	return found
}

func differences(some, others arguments) map[string]bool {
	names := map[string]bool{}
	for name, value := range some {
		if other, ok := others[name]; ok && other != value {
			names[name] = true
		}
	}
	return names
}
