package dueline

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	pb "dueline/gen/dueline/v1"
)

// Permanent wraps a handler's error so that the run fails, whatever retries are left. It returns
// nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// RetryAfter wraps a handler's error so that the next try, if one is left, comes after delay and
// not when the retry policy says. It returns nil for nil.
func RetryAfter(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return delayedError{err, delay}
}

// Snooze is the error for a handler to return to run again after delay. It spends no retry.
func Snooze(delay time.Duration) error { return snoozeError(delay) }

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type delayedError struct {
	error
	delay time.Duration
}

func (e delayedError) Unwrap() error { return e.error }

type snoozeError time.Duration

func (e snoozeError) Error() string { return "snoozed for " + time.Duration(e).String() }

// An ending is what a try reports.
type ending struct {
	outcome pb.Outcome
	info    string
	delayMs *int64
	failure error // For the log and the span; nil unless the try failed.
}

var (
	released  = ending{outcome: pb.Outcome_OUTCOME_RELEASED, info: `{"message":"the worker was shutting down"}`}
	cancelled = ending{outcome: pb.Outcome_OUTCOME_CANCELLED, info: `{"message":"cancelled"}`}
)

func afterReturn(result string, err error) ending {
	switch {
	case err != nil:
		return afterError(err)
	case len(result) > maxResultBytes:
		return afterError(unstorable(fmt.Sprintf("is %d bytes, over the limit of 256 KiB", len(result))))
	case !utf8.ValidString(result):
		return afterError(unstorable("is not UTF-8"))
	}
	return ending{outcome: pb.Outcome_OUTCOME_SUCCEEDED, info: result}
}

// A result that cannot be stored fails the run for good: a retry would only repeat the work.
func unstorable(cause string) error {
	return Permanent(errors.New("the handler's result " + cause))
}

func afterError(err error) ending {
	if delay, ok := errors.AsType[snoozeError](err); ok {
		return ending{pb.Outcome_OUTCOME_RELEASED, `{"message":"snoozed"}`, delayMs(time.Duration(delay)), nil}
	}
	end := ending{outcome: pb.Outcome_OUTCOME_FAILED, info: failureInfo{Message: err.Error()}.encode(), failure: err}
	if _, ok := errors.AsType[permanentError](err); ok {
		end.outcome = pb.Outcome_OUTCOME_FAILED_PERMANENTLY
	} else if delayed, ok := errors.AsType[delayedError](err); ok {
		end.delayMs = delayMs(delayed.delay)
	}
	return end
}

// afterPanic takes nil for a handler that called runtime.Goexit.
func afterPanic(value any, stack []byte) ending {
	failure := errors.New("the handler ended its goroutine without returning")
	if value != nil {
		failure = fmt.Errorf("panic: %v", value)
	}
	info := failureInfo{Message: failure.Error(), Traceback: string(stack)}
	return ending{outcome: pb.Outcome_OUTCOME_FAILED, info: info.encode(), failure: failure}
}

func delayMs(delay time.Duration) *int64 {
	return new(milliseconds(min(max(delay, 0), maxDelay)))
}

type failureInfo struct {
	Message   string `json:"message"`
	Traceback string `json:"traceback,omitempty"`
}

// encode returns JSON within the limit. The longer text loses its middle, as both ends tend to matter.
func (f failureInfo) encode() string {
	for {
		// Two strings always encode, and bytes that are not UTF-8 are replaced.
		info, _ := encodeJSON(f)
		if len(info) <= maxFailureBytes {
			return info
		}
		longer := &f.Message
		if len(f.Traceback) > len(f.Message) {
			longer = &f.Traceback
		}
		kept := min(len(*longer)*2/5, maxFailureBytes/2)
		*longer = strings.ToValidUTF8((*longer)[:kept]+" [...] "+(*longer)[len(*longer)-kept:], "")
	}
}
