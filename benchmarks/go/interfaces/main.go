// This is the Go SDK's program for ../../cases/interfaces.py. Its arguments are "enqueue" or "work",
// and the server's address.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"dueline"
)

type record struct {
	ID    int      `json:"id"`
	Name  string   `json:"name"`
	City  string   `json:"city"`
	Total float64  `json:"total"`
	Paid  bool     `json:"paid"`
	Tags  []string `json:"tags"`
}

type data struct {
	Records []record `json:"records"`
	Steps   int      `json:"steps,omitempty"`
	Waits   bool     `json:"waits,omitempty"`
}

func echo(_ context.Context, _ *dueline.Run, given data) ([]record, error) {
	return given.Records, nil
}

func workflow(ctx context.Context, run *dueline.Run, given data) (any, error) {
	load := func(context.Context) ([]record, error) { return given.Records, nil }
	for number := range given.Steps {
		_, err := dueline.Step(ctx, run, "load", load, dueline.Item(number))
		if err == nil && given.Waits {
			err = run.Wait(ctx, "rest", time.Millisecond, dueline.Item(number))
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// enqueueAsOrdered answers each line of standard input once that order's runs are stored.
func enqueueAsOrdered(client *dueline.Client) {
	for orders := json.NewDecoder(os.Stdin); orders.More(); fmt.Println("null") {
		var order struct {
			Runs   int64
			Data   data
			AtOnce int `json:"at_once"`
		}
		if err := orders.Decode(&order); err != nil {
			log.Fatal(err)
		}
		var begun atomic.Int64
		var producers sync.WaitGroup
		for range order.AtOnce {
			producers.Go(func() {
				for begun.Add(1) <= order.Runs {
					if _, err := client.Enqueue(context.Background(), dueline.NewRun{JobType: "echo", Data: order.Data}); err != nil {
						log.Fatal(err)
					}
				}
			})
		}
		producers.Wait()
	}
}

func main() {
	client, err := dueline.NewClient(dueline.Config{Address: os.Args[2]})
	if err != nil {
		log.Fatal(err)
	}
	if os.Args[1] == "enqueue" {
		enqueueAsOrdered(client)
		return
	}
	worker := dueline.NewWorker(client, dueline.WorkerConfig{Capacity: 16})
	dueline.Handle(worker, "echo", echo)
	dueline.Handle(worker, "workflow", workflow)
	log.Fatal(worker.Run(context.Background()))
}
