package regwriter_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/registry"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 40 * time.Second

func wantPermanent(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if err == nil || retry.Transient(err) {
		t.Fatalf("got %v, want a permanent error", err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q does not say %q", err, phrase)
		}
	}
}

// shop returns a namespace with a live producer. Give the tables in order.
func shop(name string, epoch int64, tables ...string) registry.Namespace {
	ns := registry.Namespace{
		Name: name, ID: "00000000000000ab", Source: registry.Source{SystemID: "7301", Database: "shop"},
		Brokers: []string{"k1:9092"}, Tables: []registry.Table{},
		MarksTopic: name + "._marks", SchemasTopic: name + "._schemas", RequestsTopic: name + "._requests",
		Producer: &registry.Producer{Host: "db1", PID: 42, Epoch: epoch, Since: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)},
	}
	for _, table := range tables {
		ns.Tables = append(ns.Tables, registry.Table{
			TableName: unbottle.TableName{Schema: "public", Name: table}, Topic: name + ".all", Partitions: 3,
		})
	}
	return ns
}

func numbered(format string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf(format, i))
	}
	return names
}

func stopped(ns registry.Namespace) registry.Namespace {
	ns.Producer = nil
	return ns
}

func writer(t *testing.T, cfg registry.Config) *regwriter.Writer {
	t.Helper()
	d, err := regwriter.New(cfg)
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return d
}

func reader(t *testing.T, cfg registry.Config) *registry.Registry {
	t.Helper()
	r, err := registry.Open(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func wantRegistered(t *testing.T, r *registry.Registry, want registry.Namespace) {
	t.Helper()
	if got, err := r.Lookup(t.Context(), want.Name); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.900v, %v\nwant %.900v", fmt.Sprint(got, got.Producer), err, fmt.Sprint(want, want.Producer))
	}
}

// maintain runs Maintain, and returns a function that ends it as a producer does.
func maintain(t *testing.T, d *regwriter.Writer, current func() registry.Namespace) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { d.Maintain(ctx, current); d.Withdraw(current()) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

type sighting struct {
	ns  registry.Namespace
	err error
}

type watcher chan sighting

func watch(t *testing.T, r *registry.Registry, name string) watcher {
	w := make(watcher, 1000)
	go func() {
		defer close(w)
		for ns, err := range r.Watch(t.Context(), name) {
			w <- sighting{ns, err}
		}
	}()
	return w
}

func (w watcher) next(t *testing.T) sighting {
	t.Helper()
	select {
	case seen, ok := <-w:
		if !ok {
			t.Fatal("the watch has ended")
		}
		return seen
	case <-time.After(patience):
		t.Fatal("the watch yields nothing")
		return sighting{}
	}
}

func (w watcher) want(t *testing.T, want registry.Namespace, wantErr error) {
	t.Helper()
	if seen := w.next(t); !errors.Is(seen.err, wantErr) || !reflect.DeepEqual(seen.ns, want) {
		t.Fatalf("watched %+v, %v\nwant %+v, %v", seen.ns, seen.err, want, wantErr)
	}
}

// await skips the states that an outage may or may not expose on the way.
func (w watcher) await(t *testing.T, want registry.Namespace) {
	t.Helper()
	for seen := w.next(t); !reflect.DeepEqual(seen.ns, want); seen = w.next(t) {
		if seen.err != nil && !errors.Is(seen.err, registry.ErrNotFound) {
			t.Fatal(seen.err)
		}
	}
}

// logs collects what a logger is told.
type logs struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

func (l *logs) await(t *testing.T, phrase string, times int) {
	t.Helper()
	testenv.Eventually(t, patience, "the log to say "+phrase, func() bool { return l.count(phrase) >= times })
}

// serve handles each connection to a new loopback port, and returns its address.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}
