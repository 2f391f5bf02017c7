package chaos

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/producer"
	"github.com/unbottle/unbottle/registry"
)

var quiet = slog.New(slog.DiscardHandler)

func (w *world) openConsumer(memory int64) *consumer.Consumer {
	c, err := consumer.Open(w.t.Context(), consumer.Config{Registry: w.registry, Namespace: w.namespace, MemoryBytes: memory, Logger: quiet})
	require.NoError(w.t, err)
	w.t.Cleanup(c.Close)
	return c
}

func TestOneStalledPartitionStaysWithinTheBudget(t *testing.T) {
	const budget, transactions = 256 << 10, 60 // of 45 kB each
	w := scenario(t)
	w.produce().awaitLog(logEnded)
	c := w.openConsumer(budget)
	var loop sync.WaitGroup
	defer loop.Wait()
	defer c.Close()
	loop.Go(func() {
		c.Transactions(t.Context())(func(_ *unbottle.Transaction, err error) bool { return err == nil })
	})
	status := func() consumer.Status {
		s, err := c.Status(t.Context())
		require.NoError(t, err)
		if s.BufferedBytes > 2*budget {
			t.Fatalf("%d bytes are in memory", s.BufferedBytes)
		}
		return s
	}
	w.await("the snapshot", func() bool { return status().Transactions == 1 })

	fault := w.fake.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Fetch}, Topic: w.topic("documents"), Partitions: []int32{1}, Err: kerr.KafkaStorageError, Count: -1,
	})
	for range transactions {
		w.source.Query(t, "UPDATE documents SET body = repeat(md5(random()::text), 14)")
	}
	w.awaitPublished()
	w.await("the consumer to try again", func() bool { return status().Retries > 0 })
	if s := status(); s.Transactions != 1 || s.HeldBackBy == nil || s.SpilledBytes > 0 {
		t.Fatalf("while a partition is stalled: %+v", s)
	}
	fault.Remove()
	w.await("the backlog", func() bool { return status().Transactions == 1+transactions })
}

// This test also puts the library, and not only the command, under the race
// detector. It counts goroutines, so it does not run in parallel.
func TestNothingOutlivesItsOwner(t *testing.T) {
	w := scenarioOn(t, newDatabase(t, testenv.Database(t), nil))
	zooKeeper := faultproxy.Network{faultproxy.New(t, testenv.ZooKeeper(t))}
	networks := map[string]faultproxy.Network{"the source": w.source.Network, "the target": w.target.Network, "Kafka": w.kafka, "ZooKeeper": zooKeeper}
	before := goleak.IgnoreCurrent()
	settle := func(when string) {
		t.Helper()
		// Peers and the scheduler need a moment to show what has already happened.
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			for name, n := range networks {
				assert.Empty(t, n.Conns(), "connections to %s", name)
			}
		}, 3*time.Second, 10*time.Millisecond, "after stopping %s", when)
		for _, n := range networks {
			n.Cut() // ends what the proxies and the broker keep for half-open connections
		}
		testenv.RequireNoLeak(t, 3*time.Second, before)
	}

	w.registry = "zk://" + zooKeeper[0].Addr
	held := w.holdFirstSnapshot()
	stop := w.goProduce()
	w.awaitRefusal(held)
	stop()
	held.Remove()
	settle("in a snapshot")

	stop = w.goPipeline()
	for _, n := range networks {
		n.Cut()
		w.transfers(5)
		w.awaitApplied()
	}
	stop()
	settle("after lost connections")

	stop = w.goPipeline()
	w.awaitApplied()
	for _, n := range networks {
		for _, l := range n.Conns() {
			l.HalfOpen()
		}
	}
	w.beat()
	time.Sleep(1500 * time.Millisecond) // until each loop waits for an answer
	stop()
	settle("with half-open connections")
}

func (w *world) awaitApplied() {
	w.t.Helper()
	n := w.beat()
	w.await("the target to catch up", func() bool { return w.appliedBeat() == n })
}

// goRun runs something that must end only when it is told to.
func (w *world) goRun(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); !errors.Is(err, context.Canceled) {
			w.t.Errorf("it returned %v", err)
		}
	})
	w.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

func (w *world) goProduce() (stop func()) {
	p, err := producer.New(producer.Config{
		Source: w.source.proxied(), Brokers: w.kafka.Addrs(), Registry: w.registry, Namespace: w.namespace, Logger: quiet,
	})
	require.NoError(w.t, err)
	return w.goRun(p.Run)
}

// goPipeline runs one of everything that the library has.
func (w *world) goPipeline() (stop func()) {
	stops := []func(){w.goProduce()}
	mirrored, handled := w.openConsumer(0), w.openConsumer(0)
	names, err := registry.Open(w.t.Context(), registry.Config{Address: w.registry, Logger: quiet})
	require.NoError(w.t, err)
	stops = append(stops,
		w.goRun(func(ctx context.Context) error {
			return pgsink.Mirror(ctx, pgsink.Config{Target: w.target.proxied(), Name: "mirror", Source: mirrored, Logger: quiet}, pgsink.MirrorOptions{})
		}),
		w.goRun(func(ctx context.Context) error {
			return pgsink.Run(ctx, pgsink.Config{Target: w.target.proxied(), Name: "handler", Source: handled, Logger: quiet},
				func(context.Context, pgx.Tx, *unbottle.Transaction) error { return nil })
		}),
		w.goRun(func(ctx context.Context) error {
			names.Watch(ctx, w.namespace)(func(registry.Namespace, error) bool { return true })
			return ctx.Err()
		}),
		mirrored.Close, handled.Close, names.Close)
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}
