package dueline

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	pb "dueline/gen/dueline/v1"
)

// An Event is something that happened, for [Client.Publish].
type Event struct {
	// Name says what happened, such as "order.paid".
	Name string
	// Key says what it happened to, such as an order's number. Waits match it exactly.
	Key string
	// Data always goes as JSON, and may take 256 KiB.
	Data any
	// ID makes the call safe to repeat from another process. It is optional.
	ID string
	// TenantID is nil for system scope.
	TenantID *int64
}

// Publish stores an event, for the jobs that listen for it and for waits now or later. The reply has
// the runs that it started. It is a duplicate if an event of this name and key had this ID.
func (c *Client) Publish(ctx context.Context, event Event) (*pb.PublishEventResponse, error) {
	for field, text := range map[string]string{"name": event.Name, "key": event.Key, "event_id": event.ID} {
		if !utf8.ValidString(text) {
			return nil, invalid("%s: must be text in UTF-8, but is %q", field, text)
		}
	}
	data, err := encodeField("data", event.Data)
	if err != nil {
		return nil, err
	}
	response, err := c.api.PublishEvent(ctx, &pb.PublishEventRequest{
		Name: event.Name, Key: event.Key, DataJson: data, TenantId: event.TenantID,
		EventId: cmp.Or(event.ID, uuid.NewString()), Traceparent: traceparentOf(ctx),
	})
	if err != nil {
		return nil, err
	}
	// An id of our own can only have been used by this call, repeated after an outage.
	response.Duplicate = response.GetDuplicate() && event.ID != ""
	return response, nil
}

// LookBack lets a wait have the events from this long before its root run was made.
func LookBack(span time.Duration) StepOption {
	return func(options *stepOptions) { options.lookBack = span }
}

// WaitForEvent suspends the run until an event of this name and key is published, and returns its
// data, ignoring the keys that T lacks. One published since the root run was made counts, and each
// further wait gets the next one. If none comes in time, it returns a [*SignalTimeoutError] on every try.
func WaitForEvent[T any](ctx context.Context, run *Run, name, key string, timeout time.Duration, options ...StepOption) (T, error) {
	return waitForEvent[T](ctx, run, AwaitedEvent{name, key}, endingAfter(timeout), options)
}

// WaitForEventUntil is [WaitForEvent] until a time, which may have passed.
func WaitForEventUntil[T any](ctx context.Context, run *Run, name, key string, deadline time.Time, options ...StepOption) (T, error) {
	return waitForEvent[T](ctx, run, AwaitedEvent{name, key}, endingAt(deadline), options)
}

func waitForEvent[T any](ctx context.Context, run *Run, event AwaitedEvent, deadline describeWait, options []StepOption) (T, error) {
	var value, zero T
	describe := AnyOf{Events: []AwaitedEvent{event}}.listening(deadline, options)
	step, err := run.wait(ctx, stepName{pb.StepKind_STEP_KIND_EVENT, event.waitName()}, describe, options)
	switch {
	case err != nil:
		return zero, err
	case step.GetState() == pb.StepState_STEP_STATE_FAILED:
		return zero, &SignalTimeoutError{event.Name, "the event"}
	}
	if err := decodeJSON(step.GetValueJson(), &value); err != nil {
		return zero, run.ledger.endWith(DataMismatch(fmt.Errorf("the data of the event %q does not fit %T: %w", event.Name, value, err)))
	}
	return value, nil
}

// An AwaitedEvent is the name and the key of the events that a wait is for.
type AwaitedEvent struct{ Name, Key string }

// waitName includes the key, so waits for different keys are matched in any order. Every SDK writes it so.
func (e AwaitedEvent) waitName() string {
	whole := e.Name
	if e.Key != "" {
		whole += "[" + e.Key + "]"
	}
	if strings.Contains(e.Name, "[") || utf8.RuneCountInString(whole) > maxItemRunes {
		return fmt.Sprintf("%.100s#%.32s", e.Name, hexDigest(e.Name+"\x1f"+e.Key))
	}
	return whole
}

// AnyOf lists what a [Run.WaitForAny] is for.
type AnyOf struct {
	Signals []string
	Events  []AwaitedEvent
}

func (a AnyOf) listening(deadline describeWait, options []StepOption) describeWait {
	return func(request *pb.StartWaitRequest) error {
		request.Signals, request.LookBackMs = a.Signals, milliseconds(collectOptions(options).lookBack)
		for _, event := range a.Events {
			request.Events = append(request.Events, &pb.AwaitedEvent{Name: event.Name, Key: event.Key})
		}
		if all := strings.Join(a.parts(), ""); !utf8.ValidString(all) {
			return invalid("names and keys must be text in UTF-8, but are %q", all)
		}
		return deadline(request)
	}
}

// parts has a line of text for each signal and event. It is never nil.
func (a AnyOf) parts() []string {
	parts := append([]string{}, a.Signals...)
	for _, event := range a.Events {
		parts = append(parts, event.Name+"\x1f"+event.Key)
	}
	return parts
}

// anyArguments is stored with a wait, to tell the calls of a loop apart.
type anyArguments struct {
	Awaited []string `json:"awaited"`
}

// An Arrival is the signal or the event that ended a [Run.WaitForAny].
type Arrival struct {
	Name string `json:"name"`
	// Key is the event's, and nil for a signal.
	Key  *string         `json:"key,omitempty"`
	Data json.RawMessage `json:"data"`
}

// Decode reads its data, ignoring the keys that the target lacks.
func (a Arrival) Decode(target any) error { return decodeJSON(string(a.Data), target) }

// WaitForAny suspends the run until one of these signals or events has come, and returns the first.
// The others are left for later waits. If none comes in time, it returns a [*SignalTimeoutError] on
// every try.
func (r *Run) WaitForAny(ctx context.Context, name string, of AnyOf, timeout time.Duration, options ...StepOption) (Arrival, error) {
	return r.waitForAny(ctx, name, of, endingAfter(timeout), options)
}

// WaitForAnyUntil is [Run.WaitForAny] until a time, which may have passed.
func (r *Run) WaitForAnyUntil(ctx context.Context, name string, of AnyOf, deadline time.Time, options ...StepOption) (Arrival, error) {
	return r.waitForAny(ctx, name, of, endingAt(deadline), options)
}

func (r *Run) waitForAny(ctx context.Context, name string, of AnyOf, deadline describeWait, options []StepOption) (Arrival, error) {
	call, err := r.begin(ctx, stepName{pb.StepKind_STEP_KIND_ANY, name}, options)
	if err != nil {
		return Arrival{}, err
	}
	defer r.ledger.finish(call)
	given, stored := anyArguments{of.parts()}, anyArguments{}
	_ = json.Unmarshal([]byte(call.stored.GetArgumentsJson()), &stored) // A new wait has none.
	if call.id.item == "" && call.series.children.isAmbiguousAfter(given.Awaited, stored.Awaited) {
		return Arrival{}, r.ledger.endWith(Permanent(fmt.Errorf(
			"the wait %q is repeated with other signals or events than an earlier try gave it; %s", name, itemAdvice)))
	}
	step, err := call.wait(func(request *pb.StartWaitRequest) error {
		request.ArgumentsJson, _ = encodeJSON(given) // Text always encodes.
		return of.listening(deadline, options)(request)
	}, func(*pb.Step) error { return nil })
	switch {
	case err != nil:
		return Arrival{}, err
	case step.GetState() == pb.StepState_STEP_STATE_FAILED:
		return Arrival{}, &SignalTimeoutError{name, "a signal or event for"}
	}
	var arrival Arrival
	err = json.Unmarshal([]byte(step.GetValueJson()), &arrival)
	return arrival, err
}
