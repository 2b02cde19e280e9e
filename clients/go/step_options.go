package dueline

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

const maxItemRunes = 200

// A StepOption changes one call of [Step], or of a wait.
type StepOption func(*stepOptions)

type stepOptions struct {
	item     string
	lookBack time.Duration
	// It is a func(context.Context, T) error, where T should be the type of the step's value.
	undo        any
	retryPolicy *pb.RetryPolicy
	timeout     *time.Duration
}

// hasStepOnly says whether any option is set that a wait cannot have. Such a step is stored before
// its function runs.
func (o stepOptions) hasStepOnly() bool {
	return o.undo != nil || o.retryPolicy != nil || o.timeout != nil
}

// Undo gives a step a function that is called with the step's value if the run is cancelled or fails
// for good. Steps are undone last first. Each undo is a step itself, with retries and a [StepKey] of
// its own.
//
// A cancel lets such a step finish. If its outcome is unknown, it runs again before it is undone.
func Undo[T any](undo func(ctx context.Context, value T) error) StepOption {
	return func(options *stepOptions) { options.undo = undo }
}

// StepRetryPolicy replaces each field of the run's policy that it sets, for a step and its undo.
func StepRetryPolicy(policy *pb.RetryPolicy) StepOption {
	policy = proto.CloneOf(policy)
	return func(options *stepOptions) { options.retryPolicy = policy }
}

// StepTimeout replaces the run's timeout while a step or its undo runs. 0 means none.
func StepTimeout(timeout time.Duration) StepOption {
	return func(options *stepOptions) { options.timeout = &timeout }
}

// Item says what a call works on, such as a user's id. A later try matches the call by its name and
// its item, so a loop may come in another order, or over another list. A step whose name is used
// more than once in a run needs one.
//
// The loop's index will do only if the list is the same on every try, as a step's value is.
func Item[T ~string | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64](item T) StepOption {
	// Reflection bypasses a String method, which could give one text to several values.
	value := reflect.ValueOf(item)
	text := value.String()
	if value.Kind() != reflect.String {
		text = fmt.Sprintf("%d", any(item))
	}
	if text == "" || !utf8.ValidString(text) || utf8.RuneCountInString(text) > maxItemRunes || strings.ContainsFunc(text, unicode.IsControl) {
		text = "#" + hexDigest(text)[:32]
	}
	return func(options *stepOptions) { options.item = text }
}

func collectOptions(given []StepOption) (options stepOptions) {
	for _, apply := range given {
		apply(&options)
	}
	return options
}

func hexDigest[T string | []byte](data T) string {
	sum := sha256.Sum256([]byte(data))
	return hex.EncodeToString(sum[:])
}
