package dueline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"

	pb "dueline/gen/dueline/v1"
)

// The chain of a stored failure may take this much of its 8 KiB, and the text has the rest.
const maxChainBytes = 5 << 10

// Errors of the standard library match these through an Is method, which cannot be stored.
var standardSentinels = []error{
	context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported,
	fs.ErrExist, fs.ErrNotExist, fs.ErrPermission, os.ErrDeadlineExceeded,
}

// A StepError says that a step failed with [Permanent], or with no retry left. It is made from what
// was stored, so it is the same on every try, the first included.
//
// [errors.Is] finds the errors that the function's error wrapped, by their type and text.
// [errors.As] gives those of them that survive as JSON, and Types names them all.
type StepError struct {
	// Name is the step's.
	Name string
	// Message is the text of the function's error.
	Message string
	// Types has the type of that error and of those that it wrapped, such as "*url.Error".
	Types []string

	chain []storedError
}

// A storedError is one of the errors in the chain of a step's failure.
type storedError struct {
	Type       string `json:"type"`
	TextDigest string `json:"text"`
	// It is absent if the error does not survive as JSON.
	Value json.RawMessage `json:"value,omitempty"`
}

func newStepError(step *pb.Step) *StepError {
	var info failureInfo
	// A worker that uses no SDK may have stored another form, of which only the text is given.
	_ = json.Unmarshal([]byte(step.GetValueJson()), &info)
	return &StepError{step.GetName(), failureMessage(step.GetValueJson()), info.Classes, info.Chain}
}

func (e *StepError) Error() string    { return fmt.Sprintf("step %q failed: %s", e.Name, e.Message) }
func (e *StepError) stepName() string { return e.Name }

// Is reports whether the step's error wrapped one with the type and the text of target.
func (e *StepError) Is(target error) bool {
	return slices.ContainsFunc(e.chain, func(stored storedError) bool {
		return stored.Type == fmt.Sprintf("%T", target) && stored.TextDigest == textDigest(target)
	})
}

// As sets target to a copy of the first wrapped error of its type that survived as JSON.
func (e *StepError) As(target any) bool {
	typeName := reflect.TypeOf(target).Elem().String()
	return slices.ContainsFunc(e.chain, func(stored storedError) bool {
		return stored.Type == typeName && stored.Value != nil && decodeJSON(string(stored.Value), target) == nil
	})
}

// textDigest uses fmt, which copes with a nil pointer whose Error method would panic.
func textDigest(err error) string { return hexDigest(fmt.Sprint(err))[:16] }

// encodeStepFailure adds to a failure's info what [StepError] needs to tell what was raised.
func encodeStepFailure(failure error) string {
	info, room := infoOf(failure), maxChainBytes
	chain := unwrapAll(failure)
	for _, sentinel := range standardSentinels {
		if errors.Is(failure, sentinel) {
			chain = append(chain, sentinel)
		}
	}
	values := make([]string, 0, len(chain))
	for _, err := range chain {
		stored := storedError{Type: fmt.Sprintf("%T", err), TextDigest: textDigest(err)}
		isKnown := (&StepError{chain: info.Chain}).Is(err)
		// The type's name may be stored three times, and the keys and the digest take the rest.
		if size := 3*len(stored.Type) + 64; !isKnown && size <= room {
			room -= size
			info.Chain, values = append(info.Chain, stored), append(values, encodeErrorValue(err))
			if !slices.Contains(info.Classes, stored.Type) {
				info.Classes = append(info.Classes, stored.Type)
			}
		}
	}
	for i, value := range values {
		if value != "" && len(value) <= room {
			room -= len(value)
			info.Chain[i].Value = json.RawMessage(value)
		}
	}
	if len(info.Classes) > 0 {
		info.Type = info.Classes[0]
	}
	return info.encode()
}

// encodeErrorValue returns "" for an error that does not survive as JSON.
func encodeErrorValue(err error) string {
	pointer := reflect.New(reflect.TypeOf(err))
	pointer.Elem().Set(reflect.ValueOf(err))
	text, _ := encodeStepValue(pointer.Interface())
	return text
}

// unwrapAll lists an error and all that it wraps, outermost first, without this package's wrappers.
func unwrapAll(err error) []error {
	chain := []error{err}
	switch err := err.(type) {
	case nil:
		return nil
	case permanentError, delayedError, mismatchError:
		return unwrapAll(errors.Unwrap(err))
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			chain = append(chain, unwrapAll(inner)...)
		}
	default:
		chain = append(chain, unwrapAll(errors.Unwrap(err))...)
	}
	return chain
}
