// Package offline gives duelinetest the parts of package dueline that are not for users. Package
// dueline sets these variables when it is loaded.
package offline

import (
	"context"

	pb "dueline/gen/dueline/v1"
)

// A Try is one call of a handler against a stand-in for the server.
type Try struct {
	// Worker is the *dueline.Worker that has the handler.
	Worker  any
	Payload *pb.JobPayload
	Server  pb.SchedulerServiceClient
	// IsCancelled tells the handler to stop before it starts.
	IsCancelled bool
	// ReplaysAfterStep says whether to suspend the try after a step that was just stored.
	ReplaysAfterStep func() bool
}

var (
	// Run returns what a worker would report for the try, and the error with which it failed.
	Run func(ctx context.Context, try Try) (*pb.RunResult, error)
	// Encode and Decode treat a value as the SDK treats a result.
	Encode func(value any) (string, error)
	Decode func(text string, target any) error
	// SetData gives a run its data as an enqueue would.
	SetData func(run *pb.NewRun, data any) error
)
