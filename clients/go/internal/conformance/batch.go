package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"dueline"
)

type batchArgs struct{ Item struct{ Action, Path string } }

func registerBatch(worker *dueline.Worker) {
	if os.Getenv("CONFORMANCE_BATCHES") != "" {
		dueline.HandleBatch(worker, "batch", dueline.BatchConfig{Size: 3, Wait: time.Hour}, batch)
	}
}

func batch(ctx context.Context, items []dueline.BatchItem[batchArgs]) ([]dueline.BatchResult[string], error) {
	for _, item := range items {
		fmt.Println("started", item.Run.ID())
	}
	for {
		if _, err := os.Stat(items[0].Args.Item.Path); err == nil {
			break
		}
		for _, item := range items {
			if item.Run.Stopped() != nil {
				fmt.Println("stopped", item.Run.ID())
			}
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
	var results []dueline.BatchResult[string]
	for i, item := range items {
		switch action := item.Args.Item.Action; {
		case action == "crash":
			panic("boom")
		case action == "fail" || item.Run.Stopped() != nil:
			results = append(results, dueline.BatchResult[string]{Err: errors.New("item failure")})
		case action == "succeed":
			results = append(results, dueline.BatchResult[string]{Value: fmt.Sprintf("%d of %d", i, len(items))})
		}
	}
	return results, nil
}
