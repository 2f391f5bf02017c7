package demo

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/postgres/verify"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/registry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// options has the test fail if the demo leaves a server's folder or a topic.
func options(t *testing.T, brokers []string, address string) Options {
	testenv.NeedsServer(t)
	// The servers' account could not reach the test's own temporary folder.
	dir, err := os.MkdirTemp("", "unbottle-demo-test-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o755))
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		if left, _ := filepath.Glob(dir + "/*"); len(left) > 0 {
			t.Errorf("left behind: %s", left)
		}
		require.NoError(t, os.RemoveAll(dir))
	})
	access := registry.Config{Address: address, Logger: slog.New(slog.DiscardHandler)}
	return Options{Brokers: brokers, Registry: access, Duration: 2 * time.Second, Out: io.Discard}
}

func expectNoNamespace(t *testing.T, o Options) {
	t.Helper()
	r, err := registry.Open(t.Context(), o.Registry)
	require.NoError(t, err)
	defer r.Close()
	if namespaces, err := r.List(t.Context()); err != nil || len(namespaces) > 0 {
		t.Errorf("the registry has %v, %v", namespaces, err)
	}
	testenv.Eventually(t, 10*time.Second, "the topics to go", func() bool {
		kafka, err := kafkaio.Dial(t.Context(), o.Brokers, nil)
		require.NoError(t, err)
		defer kafka.Close()
		topics, err := kadm.NewClient(kafka.Client).ListTopics(t.Context())
		require.NoError(t, err)
		return !strings.Contains(strings.Join(topics.Names(), " "), "demo-")
	})
}

func TestOnlyTheNaiveCopyIsEverInconsistent(t *testing.T) {
	o := options(t, testenv.Kafka(t), "zk://"+testenv.ZooKeeper(t))
	r, err := Run(t.Context(), o)
	require.NoError(t, err)
	require.NoError(t, r.Err())
	if r.Naive.Inconsistent == 0 || r.Unbottle.Inconsistent != 0 || r.Naive.Reads != r.Unbottle.Reads || r.Transactions == 0 {
		t.Errorf("got %+v", r)
	}
	if !r.Naive.Verified.Equal || len(r.Unbottle.Verified.Tables) != len(tableNames)+1 {
		t.Errorf("the naive copy: %sunbottle's: %s", r.Naive.Verified.Text(), r.Unbottle.Verified.Text())
	}
	expectNoNamespace(t, o)
}

// interrupter ends a run at the step that starts with a word.
type interrupter struct {
	word      string
	interrupt func()
}

func (i interrupter) Write(line []byte) (int, error) {
	if strings.HasPrefix(string(line), i.word) {
		time.AfterFunc(200*time.Millisecond, i.interrupt)
	}
	return len(line), nil
}

func TestAnInterruptedRunLeavesNothing(t *testing.T) {
	for _, word := range []string{"Starting", "Publishing", "Taking"} {
		t.Run(word, func(t *testing.T) {
			brokers := testenv.FakeKafka(t).ListenAddrs()
			o := options(t, brokers, "kafka://"+brokers[0])
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			o.Out = interrupter{word, cancel}
			if _, err := Run(ctx, o); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
			expectNoNamespace(t, o)
		})
	}
}

func TestTheAuditSeesEachFault(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, tables+`INSERT INTO customers VALUES (1, ''); INSERT INTO products VALUES (1, 2, 10, 7);
		INSERT INTO orders VALUES (1, 1, 6); INSERT INTO items VALUES (1, 1, 1, 3, 6)`)
	conn := db.Connect(t)
	for damage, want := range map[string][len(Faults)]int64{
		"SELECT":                              {},
		"INSERT INTO orders VALUES (2, 1, 0)": {0: 1},
		"UPDATE orders SET total = 5":         {1: 1},
		"DELETE FROM orders":                  {2: 1},
		"DELETE FROM customers":               {2: 1},
		"UPDATE products SET in_stock = 10":   {3: 1},
	} {
		_, err := conn.Exec(t.Context(), "ROLLBACK; BEGIN; "+damage)
		require.NoError(t, err)
		var got Audit
		require.NoError(t, got.read(t.Context(), conn))
		if got.ByFault != want || (got.Inconsistent == 0) != (damage == "SELECT") {
			t.Errorf("after %s got %+v", damage, got)
		}
	}
}

func TestABrokenPromiseFailsTheDemo(t *testing.T) {
	for want, outcome := range map[string]Outcome{
		"inconsistent":   {Audit{States: 9, Inconsistent: 1}, &verify.Report{Equal: true}},
		"differs":        {Audit{States: 9}, &verify.Report{}},
		"proves nothing": {Audit{States: 1}, &verify.Report{Equal: true}},
	} {
		if err := (&Result{Unbottle: outcome}).Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
