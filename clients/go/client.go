package dueline

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc/status"

	pb "dueline/gen/dueline/v1"
)

// A Client talks to the servers. Share one: it is safe for concurrent use, and faster that way.
type Client struct {
	connection        *connection
	api               pb.SchedulerServiceClient
	batcher           enqueueBatcher
	blockedParentWait time.Duration
}

// NewClient checks the configuration. It connects when the first call is made.
func NewClient(config Config) (*Client, error) {
	connection, err := newConnection(config)
	if err != nil {
		return nil, err
	}
	api := pb.NewSchedulerServiceClient(connection)
	return &Client{connection, api, enqueueBatcher{api: api, timeout: connection.timeout}, blockedParentWait}, nil
}

// Close ends the calls in flight. Close a client only after its workers have returned.
func (c *Client) Close() error { return c.connection.channels.close() }

// API is the whole service: jobs, queues, apps and the rest. Its calls carry the token and the
// caller's trace, and wait out an outage. One that is unsafe to repeat, such as RunNow, is not
// sent again once it may have reached a server.
func (c *Client) API() pb.SchedulerServiceClient { return c.api }

// Enqueue adds a run, which is on disk when it returns. Calls made at the same time share one
// request, but each succeeds or fails alone. If ctx ends first, the run may or may not have been
// added; give it an ID to make trying again safe.
func (c *Client) Enqueue(ctx context.Context, run NewRun) (Enqueued, error) {
	prepared, err := run.prepare(traceparentOf(ctx))
	if err != nil {
		return Enqueued{}, err
	}
	return c.batcher.enqueue(ctx, prepared)
}

// EnqueueMany adds runs in batches of up to 10,000 and 16 MiB, each all or nothing. With an error
// it returns the runs of the batches that were stored before, and the error says how many they are.
func (c *Client) EnqueueMany(ctx context.Context, runs []NewRun) ([]Enqueued, error) {
	traceparent := traceparentOf(ctx)
	prepared := make([]preparedRun, len(runs))
	idOf := func(position int) string { return prepared[position].message.GetId() }
	for i := range runs {
		var err error
		if prepared[i], err = runs[i].prepareItem(traceparent, i, idOf); err != nil {
			return nil, invalid("runs[%d].%s", i, status.Convert(err).Message())
		}
	}
	stored := make([]Enqueued, 0, len(runs))
	originals := originalIDs{}
	for len(stored) < len(prepared) {
		var batch batch
		rest := prepared[len(stored):]
		for _, run := range rest {
			if !batch.add(run, maxRequestBytes) {
				break
			}
		}
		originals.substituteIn(batch.runs)
		answers, err := batch.send(ctx, c.api, false)
		if err != nil {
			return stored, afterStoring(len(stored), err)
		}
		for i, answer := range answers {
			stored = append(stored, rest[i].enqueued(answer))
			if answer.GetDuplicate() {
				originals[rest[i].message.GetId()] = answer.GetId()
			}
		}
	}
	return stored, nil
}

var positionInBatch = regexp.MustCompile(`^runs\[(\d+)\]`)

// afterStoring rewords the error of a later batch. The server counts positions from the start of
// that batch, but the caller counts them from the start of the whole list.
func afterStoring(count int, err error) error {
	if count == 0 {
		return err
	}
	message := status.Convert(err).Message()
	if parts := positionInBatch.FindStringSubmatch(message); parts != nil {
		position, _ := strconv.Atoi(parts[1]) // The pattern admits only digits.
		message = fmt.Sprintf("runs[%d]%s", count+position, message[len(parts[0]):])
	}
	return status.Errorf(status.Code(err), "%s (the first %d runs were stored)", message, count)
}
