package dueline

import (
	"cmp"
	"fmt"
	"strings"

	pb "dueline/gen/dueline/v1"
)

const (
	// Enough to see a pattern; ChildrenError.Children has them all.
	maxChildrenNamed = 3
	maxCauseRunes    = 200
)

// A storedFailure is returned again on every try, so that a handler may act on it. If the handler
// returns it, the run fails for good.
type storedFailure interface {
	error
	stepName() string
}

// A SignalTimeoutError says that no signal or event came in time.
type SignalTimeoutError struct {
	// Name is the signal's, the event's or the wait's.
	Name string
	// It stands before the name in the message.
	awaited string
}

func (e *SignalTimeoutError) Error() string {
	return fmt.Sprintf("%s %q did not come in time", cmp.Or(e.awaited, "the signal"), e.Name)
}

func (e *SignalTimeoutError) stepName() string { return e.Name }

// A ChildrenError says that all the children of a wait have ended, and some did not succeed.
type ChildrenError struct {
	// Name is the wait's.
	Name string
	// Children has every child, in the order given.
	Children []Dependency
}

func (e *ChildrenError) Error() string {
	failed, named := 0, []string{}
	for _, child := range e.Children {
		if child.Succeeded() {
			continue
		}
		if failed++; failed <= maxChildrenNamed {
			named = append(named, child.inWords())
		}
	}
	return fmt.Sprintf("%d of the %d children of %q did not succeed: %s", failed, len(e.Children), e.Name, strings.Join(named, "; "))
}

func (e *ChildrenError) stepName() string { return e.Name }

func (d Dependency) inWords() string {
	words := d.RunID + " " + strings.ToLower(strings.TrimPrefix(pb.JobState_name[int32(d.State)], "JOB_STATE_"))
	if d.Info == "" {
		return words
	}
	return fmt.Sprintf("%s (%.*s)", words, maxCauseRunes, failureMessage(d.Info))
}
