// Conformance is the worker that tests/conformance/README.md describes.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"dueline"
)

func main() {
	client, err := dueline.NewClient(dueline.Config{TLS: trust(os.Getenv("CONFORMANCE_CA"))})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	worker := dueline.NewWorker(client, dueline.WorkerConfig{
		ID:           os.Getenv("CONFORMANCE_WORKER_ID"),
		Queues:       []string{os.Getenv("CONFORMANCE_QUEUE")},
		Capacity:     setting("CONFORMANCE_CAPACITY"),
		Prefetch:     amount("CONFORMANCE_PREFETCH"),
		Lease:        millis(setting("CONFORMANCE_LEASE_MS")),
		Grace:        span("CONFORMANCE_GRACE_MS"),
		Keepalive:    millis(setting("CONFORMANCE_KEEPALIVE_MS")),
		DeployWindow: span("CONFORMANCE_DEPLOY_WINDOW_MS"),
	})
	register(worker, client)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if err := worker.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func trust(caPath string) *tls.Config {
	if caPath == "" {
		return nil
	}
	pem, err := os.ReadFile(caPath)
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{RootCAs: roots}
}

// setting is 0, which means the default, if the variable is absent.
func setting(name string) int32 {
	text, present := os.LookupEnv(name)
	value, err := strconv.ParseInt(text, 10, 32)
	if present && err != nil {
		log.Fatalf("%s: %v", name, err)
	}
	return int32(value)
}

// amount reads a setting for which the SDK takes 0 as its default, and a negative number as none.
func amount(name string) int32 {
	if os.Getenv(name) == "0" {
		return -1
	}
	return setting(name)
}

func span(name string) time.Duration { return millis(amount(name)) }

func millis(count int32) time.Duration { return time.Duration(count) * time.Millisecond }
