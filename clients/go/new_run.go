package dueline

import (
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "dueline/gen/dueline/v1"
)

// A run also takes a tag, a length and its share of the request's own fields.
const runFramingBytes = 8

// A NewRun is a run to enqueue. Only JobType is required.
type NewRun struct {
	// JobType names the handler.
	JobType string
	// Data is at most 1 MiB. A string goes as text and a []byte as binary data, both unchanged.
	// Anything else goes as JSON, and nil as {}. A value of which JSON would drop a part, such as an
	// unexported field or a time's zone, is refused.
	Data any
	// ID is a UUID that makes the enqueue safe to repeat while the run is kept. Default: a new one.
	ID string
	// Queue is by default "default", or the parent's.
	Queue string
	// Priority may be negative. Higher goes first.
	Priority int32
	// Weight is how much of a worker's capacity the run takes. Default 1.
	Weight int32
	// RunAt is the earliest start. Give it or Delay, not both.
	RunAt time.Time
	// Delay is how long to wait before starting, by the server's clock.
	Delay time.Duration
	// RetryPolicy is by default the handler's, or else 3 retries, after 20 s and doubling.
	RetryPolicy *pb.RetryPolicy
	// Timeout is a hard limit on one try, up to 24 h. Default: the handler's, or else none.
	Timeout time.Duration
	// NoTimeout lifts the timeout that the handler declares.
	NoTimeout bool
	// TenantID is nil for system scope; 0 is a tenant.
	TenantID *int64
	// Actor says who is acting, and goes as JSON.
	Actor any
	// Region keeps the run to workers of that region.
	Region string
	// Placement keeps the run to workers that have all these labels.
	Placement map[string]string
	// UniqueKey makes this a duplicate of any unfinished run with the same key, type and tenant.
	UniqueKey string
	// Debounce folds a burst of enqueues into one run with the last data. Default: none.
	Debounce Debounce
	// StartWithin cancels the run if its first try has not started this long after it came due.
	StartWithin time.Duration
	// ConcurrencyKey lets at most ConcurrencyLimit runs with this key run at once.
	ConcurrencyKey string
	// ConcurrencyLimit is by default 1.
	ConcurrencyLimit int32
	// Ordered starts the runs of ConcurrencyKey one at a time, in the order of their enqueues.
	Ordered bool
	// RateLimits has up to 4 rates. A try starts when all of them have room.
	RateLimits []RateLimit
	// Tags has up to 16 pairs by which to find the run. A child adds them to its parent's.
	Tags map[string]string
	// After has the ids of up to 10,000 runs that must finish before this one starts.
	After []string
	// AfterItems adds to After the runs at these earlier positions of the same list, from 0.
	AfterItems []int
	// OnDependencyFailure is by default to be cancelled as soon as one of those does not succeed.
	OnDependencyFailure pb.DependencyFailure
	// ParentLimits bounds the child runs below this one. A child has its root's.
	ParentLimits *pb.ParentLimits
}

// Enqueued is a run that is on disk.
type Enqueued struct {
	// ID is the run's id; for a duplicate, that of the run that was already there.
	ID string
	// Duplicate says that the ID, UniqueKey or Debounce matched a run, so that none was added.
	Duplicate bool
}

// A preparedRun is a message that is known to encode, so that it cannot fail a shared request.
type preparedRun struct {
	message       *pb.NewRun
	bytes         int
	idIsGenerated bool
}

func (run *NewRun) prepare(traceparent string) (preparedRun, error) {
	if err := run.checkText(); err != nil {
		return preparedRun{}, err
	}
	if len(run.AfterItems) > 0 {
		return preparedRun{}, invalid("after_items: only an item of a list has earlier items")
	}
	message := &pb.NewRun{
		Id:                  run.ID,
		JobType:             run.JobType,
		Queue:               run.Queue,
		Priority:            run.Priority,
		Weight:              run.Weight,
		DelayMs:             milliseconds(run.Delay),
		RetryPolicy:         proto.CloneOf(run.RetryPolicy),
		TimeoutMs:           milliseconds(run.Timeout),
		NoTimeout:           run.NoTimeout,
		Region:              run.Region,
		UniqueKey:           run.UniqueKey,
		Debounce:            run.Debounce.message(),
		StartWithinMs:       milliseconds(run.StartWithin),
		ConcurrencyKey:      run.ConcurrencyKey,
		ConcurrencyLimit:    run.ConcurrencyLimit,
		Ordered:             run.Ordered,
		RateLimits:          rateMessages(run.RateLimits),
		Tags:                maps.Clone(run.Tags),
		Traceparent:         traceparent,
		After:               slices.Clone(run.After),
		OnDependencyFailure: run.OnDependencyFailure,
		ParentLimits:        proto.CloneOf(run.ParentLimits),
	}
	if run.ID == "" {
		// Choosing the id here makes the request safe to repeat. Version 7 suits the server's indexes.
		message.Id = uuid.Must(uuid.NewV7()).String()
	}
	if !run.RunAt.IsZero() {
		message.RunAt = timestamppb.New(run.RunAt)
	}
	// These are copied, since the message can outlive a call whose context ends.
	if run.TenantID != nil {
		message.TenantId = new(*run.TenantID)
	}
	if len(run.Placement) > 0 {
		message.Placement = proto.CloneOf(&pb.Placement{Labels: run.Placement})
	}
	if run.Actor != nil {
		var err error
		if message.ActorJson, err = encodeField("actor", run.Actor); err != nil {
			return preparedRun{}, err
		}
	}
	if err := setData(message, run.Data); err != nil {
		return preparedRun{}, err
	}
	bytes := proto.Size(message) + runFramingBytes
	if bytes > maxRequestBytes {
		return preparedRun{}, invalid("data: may be 1 MiB, but the run takes %d bytes", bytes)
	}
	return preparedRun{message, bytes, run.ID == ""}, nil
}

func (run *NewRun) checkText() error {
	data, _ := run.Data.(string)
	if !utf8.ValidString(data) {
		return invalid("data: is not UTF-8; send it as a []byte")
	}
	for _, field := range [...]struct{ name, text string }{
		{"id", run.ID}, {"job_type", run.JobType}, {"queue", run.Queue}, {"region", run.Region},
		{"unique_key", run.UniqueKey}, {"concurrency_key", run.ConcurrencyKey}, {"debounce.key", run.Debounce.Key},
	} {
		if !utf8.ValidString(field.text) {
			return invalid("%s: is not UTF-8", field.name)
		}
	}
	for i, id := range run.After {
		if !utf8.ValidString(id) {
			return invalid("after[%d]: is not UTF-8", i)
		}
	}
	for i, rate := range run.RateLimits {
		if !utf8.ValidString(rate.Key) {
			return invalid("rate_limits[%d].key: is not UTF-8", i)
		}
	}
	for name, value := range run.Tags {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return invalid("tags: the tag %q is not UTF-8", name)
		}
	}
	for key, value := range run.Placement {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return invalid("placement: the label %q is not UTF-8", key)
		}
	}
	return nil
}

func setData(message *pb.NewRun, data any) error {
	switch data := data.(type) {
	case nil:
		message.Body = &pb.NewRun_Data{Data: "{}"}
	case string:
		message.Body = &pb.NewRun_Data{Data: data}
	case []byte:
		message.Body = &pb.NewRun_BinaryData{BinaryData: append([]byte{}, data...)}
	default:
		text, err := encodeField("data", data)
		message.Body = &pb.NewRun_Data{Data: text}
		return err
	}
	return nil
}

func encodeField(name string, value any) (string, error) {
	text, err := encodeValue(value)
	if err != nil {
		return "", invalid("%s: %v", name, err)
	}
	return text, nil
}

// milliseconds rounds up, so that a short timeout does not turn into none.
func milliseconds(span time.Duration) int64 {
	if span%time.Millisecond > 0 {
		return span.Milliseconds() + 1
	}
	return span.Milliseconds()
}

func (p preparedRun) enqueued(answer *pb.EnqueuedRun) Enqueued {
	// An id that the SDK just generated can only match if this call was retried after a lost reply.
	repeated := p.idIsGenerated && answer.GetId() == p.message.GetId()
	return Enqueued{answer.GetId(), answer.GetDuplicate() && !repeated}
}
