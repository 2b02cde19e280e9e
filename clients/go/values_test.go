package dueline_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand"
	"net"
	"reflect"
	"sync"
	"testing"
	"testing/quick"
	"time"
	_ "time/tzdata"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

type account struct {
	Name    string
	balance int
}

type secret string

func (secret) MarshalText() ([]byte, error) { return []byte("***"), nil }

// A stamped gets the MarshalJSON of time.Time, which knows nothing of Note.
type stamped struct {
	time.Time
	Note string
}

type base struct{ ID int }

// A stepCase returns a value from a step, and checks what the step gives back.
type stepCase func(context.Context, *dueline.Run) error

func returning[T any](value T) stepCase {
	return func(ctx context.Context, run *dueline.Run) error {
		back, err := dueline.Step(ctx, run, "value", func(context.Context) (T, error) { return value, nil })
		if err == nil && fmt.Sprint(back) != fmt.Sprint(value) {
			return dueline.Permanent(fmt.Errorf("%v came back as %v", value, back))
		}
		return err
	}
}

func TestValues(t *testing.T) {
	ctx, client := startServer(t)
	paris := time.Date(2027, 3, 27, 9, 0, 0, 0, must(time.LoadLocation("Europe/Paris"))(t))
	lostAnywhere := map[string]any{
		"[1].balance is not exported":          []account{{"ann", 0}, {"bo", 5}},
		"[at] would lose its zone, Europe/Par": map[string]time.Time{"at": paris},
		"Name is not UTF-8":                    account{Name: "\xff"},
		"Err.s is not exported":                struct{ Err error }{errors.New("no")},
		"Note is left out":                     stamped{time.Now(), "paid"},
		"NaN":                                  map[string]float64{"ratio": math.NaN()},
	}
	refusedSteps := map[string]stepCase{
		"balance is not exported": returning(&account{"bo", 5}),
		"would lose its zone":     returning(paris),
		"Token is left out": returning(struct {
			Token string `json:"-"`
		}{"t"}),
		"Key would come back changed":     returning(struct{ Key secret }{"hunter2"}),
		"[who] is a dueline_test.account": returning(map[string]any{"who": account{Name: "ann"}}),
		"it is a map[int]string":          returning[any](map[int]string{7: "x"}),
		"[0] is a time.Time":              returning([]any{time.Now()}),
	}
	keptSteps := map[string]stepCase{
		"a local time":     returning(time.Now().Round(0)),
		"an offset":        returning(time.Date(2027, 1, 1, 0, 0, 0, 1, time.FixedZone("", 5*3600+60))),
		"a big number":     returning(new(big.Int).Lsh(big.NewInt(1), 100)),
		"integer keys":     returning(map[int]string{7: "x"}),
		"digits in an any": returning(map[string]any{"id": int64(math.MaxInt64), "total": json.Number("99999999999999.99"), "tags": []string{"a"}}),
		"an address":       returning(net.IP{10, 0, 0, 1}),
		"a message":        returning(&pb.RateLimit{}),
		"an empty field":   returning(account{Name: "ann"}),
		"embedded fields": returning(&struct {
			base
			sync.Mutex
			List []int `json:",omitempty"`
		}{base: base{7}, List: []int{}}),
	}
	type transfer struct {
		base
		Cents int  `json:"cents"`
		Dry   bool `json:"dry_run,omitempty"`
	}
	type everything struct {
		Text   string
		Int    int64
		Uint   uint64
		Float  float64
		Bytes  []byte
		Keyed  map[int16][]*float32
		Nested *struct{ Pair [2]bool }
	}

	worker := newWorker(client, dueline.WorkerConfig{Capacity: 20, DeployWindow: -1})
	worker.HandleRaw("refused", func(ctx context.Context, run *dueline.Run) (string, error) {
		return "", refusedSteps[string(run.Data())](ctx, run)
	})
	worker.HandleRaw("kept", func(ctx context.Context, run *dueline.Run) (string, error) {
		return "", keptSteps[string(run.Data())](ctx, run)
	})
	dueline.Handle(worker, "lose", func(_ context.Context, _ *dueline.Run, args struct{ Name string }) (any, error) {
		return lostAnywhere[args.Name], nil
	})
	dueline.Handle(worker, "transfers", func(_ context.Context, _ *dueline.Run, args []transfer) (transfer, error) {
		return args[0], nil
	})
	dueline.Handle(worker, "through", func(ctx context.Context, run *dueline.Run, args everything) (everything, error) {
		return dueline.Step(ctx, run, "value", func(context.Context) (everything, error) { return args, nil })
	})
	defer work(ctx, t, worker)()
	start := func(t *testing.T, jobType string, data any) string {
		run := dueline.NewRun{JobType: jobType, Data: data, RetryPolicy: &pb.RetryPolicy{MaxRetries: new(int32(0))}}
		return must(client.Enqueue(ctx, run))(t).ID
	}

	t.Run("data, a signal and a result are refused by the part that JSON would drop", func(t *testing.T) {
		for name, value := range lostAnywhere {
			_, err := client.Enqueue(ctx, dueline.NewRun{JobType: "lose", Data: value})
			expectError(t, err, "data: ", name)
			expectError(t, client.Signal(ctx, "run", "go", value), "data: ", name)
			_, err = dueline.Result[any](ctx, client, start(t, "lose", map[string]string{"Name": name}))
			expectError(t, err, "the handler's result", name)
		}
	})

	t.Run("a step gives back an equal value, or names the part that would change", func(t *testing.T) {
		for name := range refusedSteps {
			_, err := dueline.Result[any](ctx, client, start(t, "refused", name))
			expectError(t, err, `the value of step "value"`, name)
		}
		for name := range keptSteps {
			if _, err := dueline.Result[any](ctx, client, start(t, "kept", name)); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})

	t.Run("random values pass through data, a step and a result", func(t *testing.T) {
		random := rand.New(rand.NewSource(1))
		for range 20 {
			generated, _ := quick.Value(reflect.TypeFor[everything](), random)
			back := must(dueline.Result[everything](ctx, client, start(t, "through", generated.Interface())))(t)
			if !reflect.DeepEqual(back, generated.Interface()) {
				t.Errorf("%+v came back as %+v", generated, back)
			}
		}
	})

	t.Run("an unknown key is refused only if a field is left unset", func(t *testing.T) {
		for _, data := range []string{`[{"cents":5}]`, `[{"id":1,"CENTS":5,"dry_run":false,"note":"new"}]`} {
			if got := must(dueline.Result[transfer](ctx, client, start(t, "transfers", data)))(t); got.Cents != 5 {
				t.Errorf("%s gave %+v", data, got)
			}
		}
		_, err := dueline.Result[transfer](ctx, client, start(t, "transfers", `[{"id":1,"amount":500,"dryRun":true}]`))
		expectError(t, err, `[0] has the unknown keys ["amount" "dryRun"] and leaves the fields ["cents" "dry_run"] unset`)
		_, err = dueline.Result[struct{ Amount int }](ctx, client, start(t, "transfers", `[{"cents":5}]`))
		expectError(t, err, `leaves the fields ["Amount"] unset`)
	})
}
