package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// River's defaults, 100 ms between fetches and 1 s between polls, would cap its rate.
const (
	fetchCooldown     = river.FetchCooldownMin
	fetchPollInterval = 20 * time.Millisecond
)

// Kind names the job for River.
func (Payload) Kind() string { return "noop" }

type withRiver struct {
	driver   *riverpgxv5.Driver
	inserter *river.Client[pgx.Tx]
}

func warningsOnly() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (r *withRiver) connect(ctx context.Context, target string, install bool) error {
	pool, err := pgxpool.New(ctx, target+"?pool_min_conns=10&pool_max_conns=10")
	if err != nil {
		return err
	}
	r.driver = riverpgxv5.New(pool)
	if r.inserter, err = river.NewClient(r.driver, &river.Config{}); err != nil {
		return err
	}
	if !install {
		return pool.Ping(ctx)
	}
	migrator, err := rivermigrate.New(r.driver, &rivermigrate.Config{Logger: warningsOnly()})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	return err
}

func (r *withRiver) enqueueBatch(ctx context.Context, first, end int) error {
	var batch []river.InsertManyParams
	for n := first; n < end; n++ {
		batch = append(batch, river.InsertManyParams{Args: Payload{N: n}})
	}
	_, err := r.inserter.InsertManyFast(ctx, batch)
	return err
}

func (r *withRiver) work(ctx context.Context, capacity int, onStart func(n int)) error {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[Payload]) error {
		onStart(job.Args.N)
		return nil
	}))
	client, err := river.NewClient(r.driver, &river.Config{
		FetchCooldown:     fetchCooldown,
		FetchPollInterval: fetchPollInterval,
		Logger:            warningsOnly(),
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: capacity}},
		Workers:           workers,
	})
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	<-client.Stopped()
	return errors.New("River's client has stopped")
}
