package dueline_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"dueline"
)

// startServer returns a client of a real server, and a context that bounds the test.
func startServer(t *testing.T) (context.Context, *dueline.Client) {
	t.Helper()
	client := newClient(t, dueline.Config{Address: serve(t)})
	return bounded(t), client
}

// serve starts a real server, and returns its address.
func serve(t *testing.T, flags ...string) string {
	t.Helper()
	database := filepath.Join(t.TempDir(), "dueline.db")
	if !slices.Contains(flags, "--test-clock") { // That needs SQLite.
		database = newDatabase(t)
	}
	server := exec.CommandContext(t.Context(), "../../.venv/bin/dueline",
		"serve", "--db", database, "--listen", "127.0.0.1:0", "--http", "off")
	server.Args = append(server.Args, flags...)
	stdout := must(server.StdoutPipe())(t)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	greeting := must(bufio.NewReader(stdout).ReadString('\n'))(t)
	return regexp.MustCompile(`listening on (\S+),`).FindStringSubmatch(greeting)[1]
}

// newDatabase is on SQLite, unless TEST_POSTGRES_URL names a server on which createdb can make one.
func newDatabase(t *testing.T) string {
	t.Helper()
	server := os.Getenv("TEST_POSTGRES_URL")
	if server == "" {
		return filepath.Join(t.TempDir(), "dueline.db")
	}
	name := "go_" + rand.Text()
	if output, err := exec.Command("createdb", "--maintenance-db", server, name).CombinedOutput(); err != nil {
		t.Fatalf("createdb: %v: %s", err, output)
	}
	database := must(url.Parse(server))(t)
	database.Path = name
	return database.String()
}

func newClient(t *testing.T, config dueline.Config) *dueline.Client {
	t.Helper()
	client := must(dueline.NewClient(config))(t)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func newWorker(client *dueline.Client, config dueline.WorkerConfig) *dueline.Worker {
	config.Logger = slog.New(slog.DiscardHandler)
	return dueline.NewWorker(client, config)
}

// work runs the worker until the returned function is called, which waits for it to drain.
func work(ctx context.Context, t *testing.T, worker *dueline.Worker) func() {
	ctx, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- worker.Run(ctx) }()
	return func() {
		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// expectError checks that there is an error, and that its text has every fragment.
func expectError(t *testing.T, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got %v, want an error with %q", err, fragment)
		}
	}
}
