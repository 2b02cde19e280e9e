package duelinetest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"dueline"
	"dueline/duelinetest"
)

func TestWaitsGetTheEventsOfTheirKeyInOrder(t *testing.T) {
	handler := func(ctx context.Context, run *dueline.Run, key string) (got []int, err error) {
		of := dueline.AnyOf{Signals: []string{"stop"}, Events: []dueline.AwaitedEvent{{Name: "paid", Key: key}}}
		first, err := run.WaitForAny(ctx, "first", of, time.Hour)
		if err != nil {
			return nil, err
		}
		var amount int
		for err = first.Decode(&amount); err == nil; amount, err = dueline.WaitForEvent[int](ctx, run, "paid", key, time.Hour) {
			got = append(got, amount)
		}
		if _, isLate := errors.AsType[*dueline.SignalTimeoutError](err); isLate {
			return got, nil
		}
		return nil, err
	}
	events := []dueline.Event{{Name: "paid", Key: "7", Data: 1}, {Name: "paid", Key: "8", Data: 2}, {Name: "paid", Key: "7", Data: 3}}
	trial := duelinetest.Call(t, handler, "7", duelinetest.Options{Events: events})
	if !slices.Equal(trial.Result, []int{1, 3}) || trial.Waited != time.Hour {
		t.Errorf("got %+v", trial)
	}
}
