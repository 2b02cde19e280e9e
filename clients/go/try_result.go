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

// DataMismatch wraps a handler's error to say that the run's data does not fit it, and may be meant
// for a newer worker; see [WorkerConfig.DeployWindow]. [Handle] does so for data that does not
// decode. It returns nil for nil.
func DataMismatch(err error) error {
	if err == nil {
		return nil
	}
	return mismatchError{err}
}

// Snooze is the error for a handler to return to run again after delay. It spends no retry.
func Snooze(delay time.Duration) error { return snoozeError(delay) }

// PauseKey wraps a handler's error so that no run of this run's concurrency key starts until its
// next try is due or, if it has no such key, no run of its unshared rate keys. It suits an HTTP 429,
// as in PauseKey(Snooze(delay)). It returns nil for nil.
func PauseKey(err error) error {
	if err == nil {
		return nil
	}
	return pausingError{err}
}

type pausingError struct{ error }

func (e pausingError) Unwrap() error { return e.error }

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type mismatchError struct{ error }

func (e mismatchError) Unwrap() error { return e.error }

type delayedError struct {
	error
	delay time.Duration
}

func (e delayedError) Unwrap() error { return e.error }

type snoozeError time.Duration

func (e snoozeError) Error() string { return "snoozed for " + time.Duration(e).String() }

// A tryResult is what a try reports to the server.
type tryResult struct {
	outcome pb.Outcome
	info    string
	delayMs *int64
	failure error // It goes to the log and the span, and is nil unless the try failed.
	// A shutdown stopped the handler after it had started.
	isInterrupted bool
	pausesKey     bool
}

var (
	released    = tryResult{outcome: pb.Outcome_OUTCOME_RELEASED, info: `{"message":"the worker was shutting down"}`}
	interrupted = tryResult{outcome: released.outcome, info: released.info, isInterrupted: true}
	cancelled   = tryResult{outcome: pb.Outcome_OUTCOME_CANCELLED, info: `{"message":"cancelled"}`}
)

func (r tryResult) isMismatch() bool {
	_, is := errors.AsType[mismatchError](r.failure)
	return is && r.outcome == pb.Outcome_OUTCOME_FAILED
}

func resultOfReturn(result string, err error) tryResult {
	switch {
	case err != nil:
		return resultOfError(err)
	case len(result) > maxResultBytes:
		return resultOfError(invalidResult(fmt.Sprintf("is %d bytes, over the limit of 256 KiB", len(result))))
	case !utf8.ValidString(result):
		return resultOfError(invalidResult("is not UTF-8"))
	}
	return tryResult{outcome: pb.Outcome_OUTCOME_SUCCEEDED, info: result}
}

// invalidResult fails the run for good, since a retry would only repeat the work.
func invalidResult(cause string) error {
	return Permanent(errors.New("the handler's result " + cause))
}

func resultOfError(err error) tryResult {
	_, pausesKey := errors.AsType[pausingError](err)
	if delay, ok := errors.AsType[snoozeError](err); ok {
		return tryResult{outcome: pb.Outcome_OUTCOME_RELEASED, info: `{"message":"snoozed"}`, delayMs: delayMs(time.Duration(delay)), pausesKey: pausesKey}
	}
	if errors.Is(err, ErrSuspended) {
		return tryResult{outcome: pb.Outcome_OUTCOME_SUSPENDED}
	}
	result, info := tryResult{outcome: pb.Outcome_OUTCOME_FAILED, failure: err, pausesKey: pausesKey}, infoOf(err)
	if stored, ok := errors.AsType[storedFailure](err); ok {
		result.outcome, info.Step = pb.Outcome_OUTCOME_FAILED_PERMANENTLY, stored.stepName()
	} else if _, ok := errors.AsType[permanentError](err); ok {
		result.outcome = pb.Outcome_OUTCOME_FAILED_PERMANENTLY
	} else if delayed, ok := errors.AsType[delayedError](err); ok {
		result.delayMs = delayMs(delayed.delay)
	}
	result.info = info.encode()
	return result
}

type panicError struct{ message, stack string }

func (e *panicError) Error() string { return e.message }

// newPanicError takes nil for a function that called runtime.Goexit.
func newPanicError(value any, stack []byte) error {
	if value == nil {
		return &panicError{"the handler ended its goroutine without returning", string(stack)}
	}
	return &panicError{fmt.Sprintf("panic: %v", value), string(stack)}
}

func delayMs(delay time.Duration) *int64 {
	return new(milliseconds(min(max(delay, 0), maxDelay)))
}

type failureInfo struct {
	Message   string `json:"message"`
	Traceback string `json:"traceback,omitempty"`
	Step      string `json:"step,omitempty"`
	// Only a step's stored failure has these; see [StepError].
	Type    string        `json:"type,omitempty"`
	Classes []string      `json:"classes,omitempty"`
	Chain   []storedError `json:"chain,omitempty"`
}

func infoOf(err error) failureInfo {
	info := failureInfo{Message: err.Error()}
	if panicked, ok := errors.AsType[*panicError](err); ok {
		info.Traceback = panicked.stack
	}
	return info
}

// encode returns JSON within the limit. The longer text loses its middle, as both ends tend to matter.
func (f failureInfo) encode() string {
	for {
		// Strings always encode, and bytes that are not UTF-8 are replaced.
		info, _ := encodeJSON(f)
		if len(info) <= maxFailureBytes {
			return info
		}
		longer := &f.Message
		if len(f.Traceback) > len(f.Message) {
			longer = &f.Traceback
		}
		if len(f.Step) > len(*longer) {
			longer = &f.Step
		}
		kept := min(len(*longer)*2/5, maxFailureBytes/2)
		*longer = strings.ToValidUTF8((*longer)[:kept]+" [...] "+(*longer)[len(*longer)-kept:], "")
	}
}
