package duelinetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"dueline"
	pb "dueline/gen/dueline/v1"
	"dueline/internal/offline"
)

// A server stands in for the real one, for the calls that a handler makes about its own run. A wait
// suspends the handler once, and has ended when the handler calls it again.
type server struct {
	pb.SchedulerServiceClient
	options Options

	mu           sync.Mutex
	run          *pb.JobPayload
	steps        []*pb.Step
	stepsByID    map[stepID]*pb.Step
	children     []Child
	matcher      childMatcher
	dependencies map[stepID][]*pb.Dependency
	signalsUsed  map[string]int
	eventsLeft   []dueline.Event
	waits        map[stepID]*pb.StartWaitRequest
	checkpoints  [][]byte
	waited       time.Duration
	// It says what is wrong with the options, which fails the test and not the run.
	badOption error
	// It is the limit of the step that has last failed, if that has a retry policy.
	stepMaxRetries *int32
}

type stepID struct {
	kind       pb.StepKind
	name, item string
	number     int32
}

func newServer(run *pb.JobPayload, options Options) *server {
	s := &server{
		options: options, run: run, stepsByID: map[stepID]*pb.Step{}, matcher: newChildMatcher(),
		dependencies: map[stepID][]*pb.Dependency{}, signalsUsed: map[string]int{},
		eventsLeft: slices.Clone(options.Events), waits: map[stepID]*pb.StartWaitRequest{},
	}
	after := stepID{kind: pb.StepKind_STEP_KIND_CHILDREN}
	for _, result := range options.Dependencies {
		err, _ := result.(error)
		s.dependencies[after] = append(s.dependencies[after], s.endedWith("Dependencies", result, err))
	}
	return s
}

func (s *server) nextTry() *pb.JobPayload {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run.StepCount, s.stepMaxRetries = int32(len(s.steps)), nil
	s.matcher.startTry()
	return proto.CloneOf(s.run)
}

func (s *server) addStep(id stepID, arguments string, keepsAttempts bool) *pb.Step {
	step := &pb.Step{Kind: id.kind, Name: id.name, Item: id.item, Number: id.number, ArgumentsJson: arguments, ValueJson: "null"}
	s.steps, s.stepsByID[id] = append(s.steps, step), step
	if !keepsAttempts {
		s.run.Attempts = 0
	}
	return step
}

var stateOfOutcome = map[pb.Outcome]pb.StepState{
	pb.Outcome_OUTCOME_SUCCEEDED:          pb.StepState_STEP_STATE_SUCCEEDED,
	pb.Outcome_OUTCOME_FAILED:             pb.StepState_STEP_STATE_FAILED,
	pb.Outcome_OUTCOME_FAILED_PERMANENTLY: pb.StepState_STEP_STATE_FAILED,
	pb.Outcome_OUTCOME_CANCELLED:          pb.StepState_STEP_STATE_CANCELLED,
}

func (s *server) StoreStep(_ context.Context, request *pb.StoreStepRequest, _ ...grpc.CallOption) (*pb.StoreStepResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request.GetOutcome() == pb.Outcome_OUTCOME_FAILED {
		if s.stepMaxRetries = cmp.Or(request.GetRetryPolicy(), &pb.RetryPolicy{}).MaxRetries; s.hasRetryLeft() {
			return &pb.StoreStepResponse{}, nil
		}
	}
	id := stepID{pb.StepKind_STEP_KIND_FUNCTION, request.GetName(), request.GetItem(), request.GetNumber()}
	if request.GetIsUndo() {
		id.kind = pb.StepKind_STEP_KIND_UNDO
	}
	step := s.stepsByID[id]
	if step == nil {
		step = s.addStep(id, request.GetArgumentsJson(), true)
	}
	if step.HasUndo = request.GetHasUndo(); request.GetIsStart() {
		step.State = pb.StepState_STEP_STATE_STARTED
		return &pb.StoreStepResponse{Step: proto.CloneOf(step)}, nil
	}
	if !request.GetKeepAttempts() {
		s.run.Attempts = 0
	}
	step.ArgumentsJson = cmp.Or(step.GetArgumentsJson(), request.GetArgumentsJson())
	step.State, step.ValueJson = stateOfOutcome[request.GetOutcome()], request.GetValueJson()
	step.FinishOrder, step.StartedAfter = request.GetFinishOrder(), request.GetStartedAfter()
	return &pb.StoreStepResponse{Step: proto.CloneOf(step)}, nil
}

func (s *server) hasRetryLeft() bool {
	return s.run.GetAttempts() < *cmp.Or(s.stepMaxRetries, &s.run.MaxRetries)
}

func (s *server) StartWait(_ context.Context, request *pb.StartWaitRequest, _ ...grpc.CallOption) (*pb.StartWaitResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := stepID{request.GetKind(), request.GetName(), request.GetItem(), request.GetNumber()}
	step := s.stepsByID[id]
	if step != nil {
		step.State, step.FinishOrder, step.StartedAfter = pb.StepState_STEP_STATE_FAILED, request.GetFinishOrder(), request.GetStartedAfter()
		if s.endWait(id, step) {
			step.State = pb.StepState_STEP_STATE_SUCCEEDED
		}
		return &pb.StartWaitResponse{Step: proto.CloneOf(step)}, nil
	}
	if err := s.runChildren(id, request.GetChildren()); err != nil {
		return nil, err
	}
	step = s.addStep(id, request.GetArgumentsJson(), request.GetKeepAttempts())
	s.waits[id] = request
	step.State, step.ChildCount, step.DeadlineAt = pb.StepState_STEP_STATE_WAITING, int32(len(request.GetChildren())), request.GetDeadlineAt()
	if delay, ok := request.GetDeadline().(*pb.StartWaitRequest_DelayMs); ok {
		step.DeadlineAt = timestamppb.New(s.now().Add(time.Duration(delay.DelayMs) * time.Millisecond))
	}
	return &pb.StartWaitResponse{Step: proto.CloneOf(step)}, nil
}

func (s *server) now() time.Time { return s.run.GetCreatedAt().AsTime().Add(s.waited) }

// endWait reports whether the wait succeeded.
func (s *server) endWait(id stepID, wait *pb.Step) bool {
	if id.kind == pb.StepKind_STEP_KIND_CHILDREN {
		return !slices.ContainsFunc(s.dependencies[id], func(child *pb.Dependency) bool {
			return child.GetState() != pb.JobState_JOB_STATE_SUCCEEDED
		})
	}
	if arrival := s.takeFirstFor(s.waits[id]); arrival != nil {
		if wait.ValueJson = string(arrival.Data); id.kind == pb.StepKind_STEP_KIND_ANY {
			wait.ValueJson = s.encode("Events", arrival)
		}
		return true
	}
	s.waited += max(wait.GetDeadlineAt().AsTime().Sub(s.now()), 0)
	return id.kind == pb.StepKind_STEP_KIND_TIMER
}

// takeFirstFor returns nil if no signal or event is left for the wait.
func (s *server) takeFirstFor(wait *pb.StartWaitRequest) *dueline.Arrival {
	signals := wait.GetSignals()
	if wait.GetKind() == pb.StepKind_STEP_KIND_SIGNAL {
		signals = []string{wait.GetName()}
	}
	for _, name := range signals {
		if left := s.options.Signals[name][s.signalsUsed[name]:]; len(left) > 0 {
			s.signalsUsed[name]++
			return &dueline.Arrival{Name: name, Data: []byte(s.encode("Signals", left[0]))}
		}
	}
	for i, event := range s.eventsLeft {
		if slices.ContainsFunc(wait.GetEvents(), func(awaited *pb.AwaitedEvent) bool {
			return awaited.GetName() == event.Name && awaited.GetKey() == event.Key
		}) {
			s.eventsLeft = slices.Delete(s.eventsLeft, i, i+1)
			return &dueline.Arrival{Name: event.Name, Key: &event.Key, Data: []byte(s.encode("Events", event.Data))}
		}
	}
	return nil
}

func (s *server) runChildren(wait stepID, children []*pb.NewRun) error {
	for i, child := range children {
		if child.GetId() != "" || child.GetUniqueKey() != "" || child.GetDebounce() != nil {
			return status.Errorf(codes.InvalidArgument, "children[%d]: a child that is waited for can have no id, unique_key or debounce", i)
		}
		if s.options.ChildResult == nil {
			s.badOption = fmt.Errorf("Options.ChildResult: is needed, since the wait %q has children", wait.name)
			return status.Error(codes.InvalidArgument, s.badOption.Error())
		}
	}
	for _, child := range children {
		result, err := s.options.ChildResult(Child{child})
		s.dependencies[wait] = append(s.dependencies[wait], s.endedWith("ChildResult", result, err))
		s.children = append(s.children, Child{child})
	}
	return nil
}

func (s *server) endedWith(option string, result any, failure error) *pb.Dependency {
	state := pb.JobState_JOB_STATE_SUCCEEDED
	if failure != nil {
		state, result = pb.JobState_JOB_STATE_FAILED, map[string]string{"message": failure.Error()}
	}
	return &pb.Dependency{RunId: uuid.NewString(), State: state, Info: s.encode(option, result)}
}

func (s *server) encode(option string, value any) string {
	text, err := offline.Encode(value)
	if err != nil {
		s.badOption = errors.Join(s.badOption, fmt.Errorf("Options.%s: a value %w", option, err))
	}
	return text
}

func (s *server) ListSteps(context.Context, *pb.ListStepsRequest, ...grpc.CallOption) (*pb.ListStepsResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return proto.CloneOf(&pb.ListStepsResponse{Steps: s.steps}), nil
}

func (s *server) ListDependencies(_ context.Context, request *pb.ListDependenciesRequest, _ ...grpc.CallOption) (*pb.ListDependenciesResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := stepID{pb.StepKind_STEP_KIND_CHILDREN, request.GetStepName(), request.GetStepItem(), request.GetStepNumber()}
	return &pb.ListDependenciesResponse{Dependencies: s.dependencies[wait]}, nil
}

func (s *server) AddChild(_ context.Context, request *pb.AddChildRequest, _ ...grpc.CallOption) (*pb.AddChildResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	response := s.matcher.match(request)
	if response.GetId() != "" && !response.GetDuplicate() {
		if s.run.GetUndoing() && request.GetStepName() == "" {
			return &pb.AddChildResponse{}, nil
		}
		child := proto.CloneOf(request.GetChild())
		child.Id = response.GetId()
		s.children = append(s.children, Child{child})
	}
	return response, nil
}

// Heartbeat is called only to save a checkpoint.
func (s *server) Heartbeat(_ context.Context, request *pb.HeartbeatRequest, _ ...grpc.CallOption) (*pb.HeartbeatResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run.Checkpoint = request.GetLeases()[0].GetCheckpoint()
	s.checkpoints = append(s.checkpoints, s.run.Checkpoint)
	return &pb.HeartbeatResponse{Leases: []*pb.LeaseStatus{{Held: true}}}, nil
}
