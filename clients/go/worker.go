package dueline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	pb "dueline/gen/dueline/v1"
)

const (
	defaultLease = 30 * time.Second
	// Many proxies close a stream that has been idle for a minute.
	defaultKeepalive = 10 * time.Second
	// A drain waits for running handlers to finish, for stopped ones to clean up, and for the last
	// results to be stored. All three fit in the 30 s that Kubernetes allows.
	defaultGrace = 20 * time.Second
	cleanupTime  = 2 * time.Second
	flushTime    = 5 * time.Second
)

// WorkerConfig says what a worker takes, and how much. Its zero value is usable.
type WorkerConfig struct {
	// Queues are served in this order. Default: "default".
	Queues []string
	// Capacity is the most total weight of the runs held at once; a run weighs 1 unless it says
	// otherwise. Default 1.
	Capacity int32
	// Prefetch is the most weight of runs to hold unstarted, beyond the capacity, so that a freed
	// handler need not wait for the server. Default: what it will soon start; negative for none.
	Prefetch int32
	// ID is a label for people. Default: the host's name and the process id.
	ID string
	// Region lets it take runs that ask for this region.
	Region string
	// Labels let it take runs whose placement asks for them.
	Labels map[string]string
	// Lease is how long the server waits for a silent worker; 1 s to 1 h. Default 30 s.
	Lease time.Duration
	// Grace is how long running handlers get to finish when the worker stops, and their results to
	// reach a server. Default 20 s; negative for none.
	Grace time.Duration
	// Keepalive is how long the stream may be quiet before it is probed, and then how long the
	// server has to answer (at least 2 s). Default 10 s.
	Keepalive time.Duration
	// Logger is by default [slog.Default].
	Logger *slog.Logger
	// TracerProvider is by default OpenTelemetry's global one.
	TracerProvider trace.TracerProvider
	// DeployWindow lets data that does not fit its handler wait for a newer worker. For this long
	// after its first mismatch, the server snoozes such a run for a few seconds at a time, at no cost.
	// Only then does its try fail. Default 5 min; negative for none.
	DeployWindow time.Duration
}

// A Worker takes runs from a server, and calls each one's handler in a goroutine of its own.
type Worker struct {
	client    *Client
	config    WorkerConfig
	flushTime time.Duration

	mu       sync.Mutex
	handlers map[string]handler
	tasks    map[string]*pb.TaskDeclaration
	running  bool

	// It is nil before the worker runs, and from the start of its drain.
	subscription atomic.Pointer[subscription]
}

// NewWorker makes a worker that uses the client's servers and credentials. It connects when it is run.
func NewWorker(client *Client, config WorkerConfig) *Worker {
	return &Worker{
		client: client, config: config, flushTime: flushTime,
		handlers: map[string]handler{}, tasks: map[string]*pb.TaskDeclaration{},
	}
}

// Run works until ctx ends, and then drains: it takes no new runs, gives running handlers the
// grace to finish, hands the rest back at no cost, and returns nil. If no server can be reached,
// it tries to deliver its results for the rest of the grace and 5 s more.
//
// It waits out any outage, and returns an error only if its settings or its token are refused, or
// if the server is older than this SDK. Handlers see the values of ctx, but not its end.
func (w *Worker) Run(ctx context.Context) error {
	registration, err := w.begin()
	if err != nil {
		return err
	}
	defer w.end()
	if ctx.Err() != nil {
		return nil
	}

	log := cmp.Or(w.config.Logger, slog.Default()).With("worker_id", registration.GetWorkerId())
	provider := w.config.TracerProvider
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	// A try belongs to the trace of its enqueue, never to that of whoever started the worker.
	detached := trace.ContextWithSpanContext(context.WithoutCancel(ctx), trace.SpanContext{})
	state := newWorkerState()
	outputs := newOutputSender(w.client, log)
	runner := &runner{
		base: detached, client: w.client, handlers: w.handlers, state: state, outputs: outputs,
		tracer: provider.Tracer("dueline"), log: log, batchTypes: batchTypes(w.tasks),
	}
	if w.config.DeployWindow != 0 {
		runner.deployWindowMs = delayMs(w.config.DeployWindow)
	}
	runner.prefetcher = newPrefetcher(registration, runner)
	keepalive := cmp.Or(w.config.Keepalive, defaultKeepalive)
	subscription := &subscription{
		endpoint: w.client.connection.endpoint, registration: registration, keepalive: keepalive,
		runner: runner, state: state, log: log,
	}
	w.subscription.Store(subscription)

	streaming, closeStream := context.WithCancel(detached)
	var sendingOutput sync.WaitGroup
	defer sendingOutput.Wait()
	sendingOutput.Go(func() { outputs.keepSending(streaming) })
	refusal := make(chan error, 1)
	go func() {
		defer closeStream()
		refusal <- subscription.keepOpen(streaming)
	}()
	select {
	case <-ctx.Done():
	case <-streaming.Done():
	}

	w.subscription.Store(nil)
	grace := cmp.Or(w.config.Grace, defaultGrace)
	log.Info("Draining", "runs", state.drain(), "grace", max(grace, 0))
	runner.prefetcher.drain()
	waitAtMost(streaming, grace, state.awaitIdle)
	state.stopAll()
	waitAtMost(detached, cleanupTime, state.awaitHandlers)
	for _, run := range state.releaseAll() {
		runner.warn("A handler did not stop", run)
	}
	waitAtMost(streaming, w.flushTime, func(ctx context.Context) {
		state.flush(ctx)
		outputs.flush(ctx)
	})
	closeStream()
	err = <-refusal
	if count := state.countUnacknowledged(); count > 0 {
		log.Warn("Some results were not acknowledged; their runs may be repeated", "results", count)
	}
	return err
}

// Ready reports whether the worker is connected to a server and takes runs, as a readiness probe
// would ask. It is safe to call from any goroutine.
func (w *Worker) Ready() bool {
	current := w.subscription.Load()
	return current != nil && current.connected.Load()
}

func waitAtMost(ctx context.Context, limit time.Duration, wait func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	wait(ctx)
}

func (w *Worker) begin() (*pb.Worker, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running {
		return nil, errors.New("the worker is already running")
	}
	registration, err := w.registration()
	w.running = err == nil
	return registration, err
}

func (w *Worker) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = false
}

func (w *Worker) registration() (*pb.Worker, error) {
	config := w.config
	switch {
	case len(w.handlers) == 0:
		return nil, invalid("the worker has no handlers")
	case config.Lease != 0 && (config.Lease < time.Second || config.Lease > time.Hour):
		return nil, invalid("lease: must be between 1 s and 1 h, but is %v", config.Lease)
	case config.Keepalive < 0:
		return nil, invalid("keepalive: must not be negative, but is %v", config.Keepalive)
	}
	host, _ := os.Hostname() // The id is only a label, so a missing host name does no harm.
	registration := &pb.Worker{
		WorkerId:     cmp.Or(config.ID, fmt.Sprintf("%s-%d", host, os.Getpid())),
		Queues:       config.Queues,
		Capacity:     config.Capacity,
		Prefetch:     max(cmp.Or(config.Prefetch, math.MaxInt32), 0),
		AutoPrefetch: true,
		Region:       config.Region,
		Labels:       config.Labels,
		Tasks:        w.tasks,
		LeaseMs:      milliseconds(cmp.Or(config.Lease, defaultLease)),
	}
	if len(batchTypes(w.tasks)) > 0 {
		registration.Prefetch = 0
	}
	if w.handlers[anyType] == nil {
		registration.JobTypes = slices.Sorted(maps.Keys(w.handlers))
	}
	if _, err := proto.Marshal(registration); err != nil {
		return nil, invalid("worker: its id, queues, job types, region and labels must be UTF-8: %v", err)
	}
	return registration, nil
}
