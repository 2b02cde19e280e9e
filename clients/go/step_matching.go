package dueline

import (
	"fmt"

	pb "dueline/gen/dueline/v1"
)

const itemAdvice = "give each call a dueline.Item, such as the id of what it works on"

// A stepID identifies a step or a wait within its run.
type stepID struct {
	stepName
	item   string
	number int32
}

type stepName struct {
	kind pb.StepKind
	name string
}

func (n stepName) isWait() bool {
	return n.kind != pb.StepKind_STEP_KIND_FUNCTION && !n.isUndo()
}

func (n stepName) isUndo() bool { return n.kind == pb.StepKind_STEP_KIND_UNDO }

func idOf(step *pb.Step) stepID {
	return stepID{stepName{step.GetKind(), step.GetName()}, step.GetItem(), step.GetNumber()}
}

// A history is the steps and waits that earlier tries stored.
type history struct {
	steps map[stepID]*pb.Step
	// The steps that have an undo, may have taken effect, and are not undone.
	toBeUndone map[stepID]bool
	// The step that was stored last, not counting those that have only started.
	last         *pb.Step
	highestOrder int32
	// The run was under way before version 0.2, and keeps the matching and decoding that it had.
	isLegacy bool
	// Nothing has been stored since the upgrade, and no new call with an item has been made.
	isAsUpgraded bool
}

func newHistory(steps []*pb.Step, isLegacy bool) history {
	h := history{steps: map[stepID]*pb.Step{}, toBeUndone: map[stepID]bool{}, isLegacy: isLegacy, isAsUpgraded: isLegacy}
	for _, step := range steps {
		id := idOf(step)
		h.steps[id] = step
		if step.GetHasUndo() && step.GetState() != pb.StepState_STEP_STATE_FAILED {
			h.toBeUndone[id] = true
		} else if id.isUndo() && step.GetState() == pb.StepState_STEP_STATE_SUCCEEDED {
			id.kind = pb.StepKind_STEP_KIND_FUNCTION
			delete(h.toBeUndone, id)
		}
		h.highestOrder = max(h.highestOrder, step.GetFinishOrder())
		// A worker of version 0.1 may have started the run after the server was upgraded.
		h.isLegacy = h.isLegacy || step.GetIsLegacy()
		h.isAsUpgraded = h.isAsUpgraded && step.GetIsLegacy()
		if step.GetState() != pb.StepState_STEP_STATE_STARTED {
			h.last = step
		}
	}
	return h
}

// A series is one try's calls of one kind and name.
type series struct {
	// It counts the calls by their item, which is "" for those that have none.
	calls map[string]int32
	// It counts the calls with an item that matched no stored step by that item.
	unmatched int32
	children  childrenSeries
}

// match counts a call, and returns the id under which it is stored and the path of its step key.
func (s *series) match(name stepName, item string, stored *history) (id stepID, keyPath string, err error) {
	hasItem, hadItems := item != "", s.calls[""] == 0
	if len(s.calls) > 0 && hasItem != hadItems {
		return id, "", fmt.Errorf("%q is called both with and without an item; %s", name.name, itemAdvice)
	}
	s.calls[item]++
	id = stepID{name, item, s.calls[item]}
	switch isRepeat := id.number > 1; {
	case isRepeat && hasItem:
		return id, "", fmt.Errorf("%q is called twice with the item %q; each call needs an item of its own", name.name, item)
	case isRepeat && !name.isWait() && !stored.isLegacy:
		return id, "", fmt.Errorf("step %q is repeated with no item, so a retry could not tell its calls apart; %s", name.name, itemAdvice)
	case !hasItem:
		return id, numberedKeyPath(id), nil
	}
	if stored.steps[id] == nil {
		// So that code can gain items while its runs sleep, such a call claims a step that has none.
		s.unmatched++
		claimed := stepID{name, "", s.unmatched}
		if stored.steps[claimed] != nil {
			return claimed, numberedKeyPath(claimed), nil
		}
		if stored.isAsUpgraded {
			// Version 0.1 may have had this call in flight, and given out its key.
			stored.isAsUpgraded = false
			return id, numberedKeyPath(claimed), nil
		}
	}
	return id, "item/" + name.name + "\x1f" + item, nil
}

func numberedKeyPath(id stepID) string { return fmt.Sprintf("step/%d/%s", id.number, id.name) }

// derivedID is the same UUID (version 8) on every try, in every SDK. It starts as the run's does, to
// sort beside it.
func derivedID(runID, path string) string {
	digest := hexDigest(runID + "/" + path)
	return runID[:13] + "-8" + digest[:3] + "-8" + digest[3:6] + "-" + digest[6:18]
}
