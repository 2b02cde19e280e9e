// Hello runs one job on the server at $DUELINE_ADDRESS, and prints its result.
package main

import (
	"context"
	"fmt"
	"log"

	"dueline"
)

type Person struct {
	Name string `json:"name"`
}

func greet(ctx context.Context, run *dueline.Run, person Person) (string, error) {
	return "Hello, " + person.Name + "!", nil
}

func main() {
	client, err := dueline.NewClient(dueline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	worker := dueline.NewWorker(client, dueline.WorkerConfig{Capacity: 10})
	dueline.Handle(worker, "greet", greet)

	// A lasting worker would take its context from signal.NotifyContext.
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		run, err := client.Enqueue(ctx, dueline.NewRun{JobType: "greet", Data: Person{Name: "Ada"}})
		if err != nil {
			log.Fatal(err)
		}
		greeting, err := dueline.Result[string](ctx, client, run.ID)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(greeting)
	}()
	if err := worker.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
