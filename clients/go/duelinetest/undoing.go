package duelinetest

import (
	"fmt"
	"slices"

	pb "dueline/gen/dueline/v1"
)

// isCancelDue says whether the step of [Options.CancelAt] has ended, or that wait has begun.
func (s *server) isCancelDue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.run.GetUndoing() && slices.ContainsFunc(s.steps, func(step *pb.Step) bool {
		return step.GetName() == s.options.CancelAt && step.GetState() != pb.StepState_STEP_STATE_STARTED
	})
}

// beginUndoing reports whether a run whose last try ended in this way has steps to undo.
func (s *server) beginUndoing(outcome pb.Outcome) bool {
	hasFailed := outcome == pb.Outcome_OUTCOME_FAILED || outcome == pb.Outcome_OUTCOME_TIMED_OUT
	isOver := outcome == pb.Outcome_OUTCOME_CANCELLED || outcome == pb.Outcome_OUTCOME_FAILED_PERMANENTLY
	if !(isOver || hasFailed && !s.hasRetryLeft()) || s.leftUndone() == nil {
		return false
	}
	s.run.Undoing, s.run.Attempts = true, 0
	return true
}

// leftUndone returns an error that names a step which is still to be undone, if there is one.
func (s *server) leftUndone() error {
	for _, step := range slices.Backward(s.steps) {
		undo := s.stepsByID[stepID{pb.StepKind_STEP_KIND_UNDO, step.GetName(), step.GetItem(), step.GetNumber()}]
		if step.GetHasUndo() && step.GetState() != pb.StepState_STEP_STATE_FAILED && undo.GetState() != pb.StepState_STEP_STATE_SUCCEEDED {
			return fmt.Errorf("step %q cannot be undone, as the handler's replay did not reach it with its undo", step.GetName())
		}
	}
	return nil
}
