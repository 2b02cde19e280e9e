package dueline

import (
	"context"
	"log/slog"

	pb "dueline/gen/dueline/v1"
	"dueline/internal/offline"
)

func init() {
	offline.Run, offline.Encode, offline.Decode, offline.SetData = runOffline, encodeValue, decodeValue, setData
}

func runOffline(ctx context.Context, try offline.Try) (*pb.RunResult, error) {
	client, log := &Client{api: try.Server}, slog.New(slog.DiscardHandler)
	runner := &runner{base: ctx, client: client, handlers: try.Worker.(*Worker).handlers, outputs: newOutputSender(client, log), log: log}
	run := runner.newRun(try.Payload)
	defer run.stop(nil)
	if run.replaysAfterStep = try.ReplaysAfterStep; try.IsCancelled {
		run.stop(ErrCancelled)
	}
	results := make(chan tryResult)
	go run.callHandler(run.ctx, runner.handlerFor(run), func(result tryResult) { results <- result })
	result := <-results
	failure := result.failure
	switch cause := context.Cause(run.ctx); {
	case cause == ErrTimedOut:
		result, failure = tryResult{outcome: pb.Outcome_OUTCOME_TIMED_OUT}, cause
	case cause == ErrCancelled && result.outcome != pb.Outcome_OUTCOME_SUCCEEDED:
		result = cancelled
	}
	return resultMessage(run, result), failure
}
