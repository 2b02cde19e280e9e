// This program is a benchmark's client in Go, for Dueline or River. It takes the orders of
// ../clients/orders.py that a drain needs, one JSON line each.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
)

// Payload is what every run carries.
type Payload struct {
	N int `json:"n"`
}

type library interface {
	connect(ctx context.Context, target string, install bool) error
	// work returns only if it fails.
	work(ctx context.Context, capacity int, onStart func(n int)) error
}

type producer interface {
	enqueueBatch(ctx context.Context, first, end int) error
}

type order struct {
	Order, Target         string
	Install               bool
	Runs, Batch, Capacity int
	Prefetch              *int32
}

func carryOut(ctx context.Context, o order, lib library, seen *starts) (any, error) {
	switch o.Order {
	case "connect":
		return nil, lib.connect(ctx, o.Target, o.Install)
	case "configure":
		if d, ok := lib.(*withDueline); ok && o.Prefetch != nil {
			// In Go, 0 is the default and a negative number is none.
			d.prefetch = cmp.Or(*o.Prefetch, -1)
		}
		return nil, nil
	case "work":
		go func() { log.Fatal(lib.work(ctx, o.Capacity, seen.note)) }()
		return nil, nil
	case "first_and_last_start":
		return seen.firstAndLast(o.Runs), nil
	case "enqueue":
		if p, ok := lib.(producer); ok {
			for first := 0; first < o.Runs; first += o.Batch {
				if err := p.enqueueBatch(ctx, first, min(first+o.Batch, o.Runs)); err != nil {
					return nil, err
				}
			}
			return nil, nil
		}
	}
	return nil, fmt.Errorf("cannot carry out the order %q", o.Order)
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	libraries := map[string]library{"dueline": &withDueline{}, "river": &withRiver{}}
	if len(os.Args) != 2 || libraries[os.Args[1]] == nil {
		log.Fatal("give one argument: dueline or river")
	}
	orders, answers, seen := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout), newStarts()
	for {
		var next order
		if err := orders.Decode(&next); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		answer, err := carryOut(context.Background(), next, libraries[os.Args[1]], seen)
		if err == nil {
			err = answers.Encode(answer)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
