// Package relay writes a namespace's transactions back to Kafka, exactly once, in a [Format].
//
// A consumer group chooses the active relay, which fences the one before it by their common
// transactional id. Safety rests on the fence alone. Records wait in memory until the format
// says that it could resume after them, and then commit together with a checkpoint. So a Kafka
// transaction is small and short, however large or slow the source's is.
package relay

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

// Config describes a relay.
type Config struct {
	// Consumer says what to read. Its Logger and MemoryBytes must be set, and its Group must not.
	Consumer consumer.Config
	// Name is the same for a relay and its standbys.
	Name string
	// Format is the format's name, which a relay keeps for life.
	Format string
	Open   OpenFormat
	// Reconciles is set for a format that compares snapshots with what it has written. It gets their
	// rows in any order, and any cursor that is left, which must itself say what it belongs to.
	// With Consumer.Resnapshot, the relay gets past its [ErrNeedsSnapshot].
	Reconciles bool
	// Until, if set, ends Run once the snapshot and all commits before it are written.
	Until unbottle.LSN
	// Replicas is for the topic of the relay's state; see [kafkaio.TopicSpec].
	Replicas int
}

// Stats is where a relay stands. The counts are of what this process has committed.
type Stats struct {
	Active, Standby bool
	Position        unbottle.Position
	// PendingSince is the time of the oldest source transaction that is read and not committed.
	PendingSince time.Time

	Transactions, Records, Bytes, Commits, Retries int64

	Consumer consumer.Status
}

// Relay is one process's part in a relay.
type Relay struct {
	config  Config
	log     *slog.Logger
	topic   string // of its state
	brokers []string
	skip    *skip

	mu     sync.Mutex
	source *consumer.Consumer
	stats  Stats
}

// New returns a relay that has not connected yet.
func New(config Config) *Relay {
	return &Relay{config: config, log: config.Consumer.Logger, topic: state.Topic(config.Consumer.Namespace, config.Name)}
}

// Stats may be called from any goroutine.
func (r *Relay) Stats(ctx context.Context) Stats {
	r.mu.Lock()
	stats, source := r.stats, r.source
	r.mu.Unlock()
	if source != nil {
		stats.Consumer, _ = source.Status(ctx) // it is filled in even while Kafka is down
	}
	return stats
}

// Ready reports whether the relay works or stands by.
func (r *Relay) Ready() (ready bool) {
	r.update(func(s *Stats) { ready = s.Active || s.Standby })
	return ready
}

func (r *Relay) update(change func(*Stats)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.stats)
}

// Run relays or stands by until ctx ends, Until is reached, or an error cannot be cured.
func (r *Relay) Run(ctx context.Context) error {
	cfg := r.config.Consumer
	cfg.OpenEarly = true
	source, err := consumer.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer source.Close()
	r.update(func(*Stats) { r.source = source })
	if err := retry.Forever(ctx, r.log, "making the relay's topic", func() error { return r.prepare(ctx) }); err != nil {
		return err
	}
	return retry.Loop(ctx, r.log, "relaying", func(connected func()) error {
		err := r.takePart(ctx, connected)
		r.update(func(s *Stats) {
			s.Active, s.Standby, s.PendingSince = false, false, time.Time{}
			if err != nil {
				s.Retries++
			}
		})
		return err
	})
}

func (r *Relay) prepare(ctx context.Context) error {
	cfg := r.config.Consumer
	if r.brokers = cfg.Brokers; len(r.brokers) == 0 {
		names, err := registry.Open(ctx, registry.Config{Address: cfg.Registry, ZooKeeper: cfg.ZooKeeper, Kafka: cfg.Kafka, Logger: r.log})
		if err != nil {
			return err
		}
		defer names.Close()
		entry, err := names.Lookup(ctx, cfg.Namespace)
		if err != nil {
			return err
		}
		r.brokers = entry.Brokers
	}
	client, err := kafkaio.Dial(ctx, r.brokers, cfg.Kafka)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.EnsureTopic(ctx, r.topic, state.Spec(r.config.Replicas))
	return err
}

// takePart joins the group, and serves one term. After any failure the relay leaves the
// group, so one that was fenced queues behind its successor and does not fence it in turn.
func (r *Relay) takePart(ctx context.Context, connected func()) error {
	term, leave, err := r.awaitTerm(ctx, connected)
	if term == nil {
		return err
	}
	defer leave()
	if err = r.serve(term); err != nil && term.Err() != nil {
		return context.Cause(term)
	}
	return err
}

// serve is the life of the active relay.
func (r *Relay) serve(term context.Context) (err error) {
	ctx, fail := context.WithCancelCause(term)
	defer fail(nil)
	out, err := r.takeOver(ctx, fail)
	if err != nil {
		return err
	}
	defer func() {
		// What is whole is committed even after a failure, so that the relay stops right before its cause.
		failure := out.close()
		if err == nil || errors.Is(err, context.Canceled) {
			err = cmp.Or(failure, err)
		}
	}()
	from := out.checkpoint
	r.log.Info("this relay is now the active one", "relay", r.config.Name, "lsn", from.Position.LSN())
	r.update(func(s *Stats) { s.Active, s.Standby, s.Position = true, false, from.Position })
	if reached(from, r.config.Until) {
		return nil
	}
	format, err := r.config.Open(ctx, out)
	if err != nil {
		return err
	}
	start, skipping := r.startAt(from.Position)
	for txn, err := range r.source.Follow(ctx, start) {
		if err != nil {
			return r.stopAt(out.checkpoint.Position, out.checkpoint.Position, err)
		}
		if skipping != nil {
			if txn.Position.Compare(skipping.past) <= 0 {
				return skipping.cause
			}
			r.log.Warn("cannot go on from the position; skipping to the newest snapshot", "lsn", txn.LSN, "error", skipping.cause)
			skipping = nil
		}
		if beyond(out.checkpoint, txn, r.config.Until) {
			return nil
		}
		if err := r.write(ctx, format, out, txn); err != nil || reached(out.checkpoint, r.config.Until) {
			return r.stopAt(out.checkpoint.Position, txn.Position, err)
		}
	}
	return ctx.Err()
}

func (r *Relay) write(ctx context.Context, format Format, out *output, txn *unbottle.Transaction) error {
	if len(txn.Replaces) > 0 && !r.config.Reconciles {
		ordered := newOrderedRows(txn, r.config.Consumer.MemoryBytes/2, r.config.Consumer.SpillDir)
		defer ordered.sorter.Close()
		copied := *txn
		copied.Changes, txn = ordered.changes, &copied
	}
	resume, abandoned := resumeAt(out.checkpoint, txn)
	if abandoned && r.config.Reconciles {
		resume = out.checkpoint.Partial.Cursor
	} else if abandoned {
		r.log.Warn("a transaction or snapshot that was written in part stays unfinished, since another has taken its place", "lsn", txn.LSN)
	}
	out.txn = txn
	if err := format.Write(ctx, txn, resume); err != nil {
		return err
	}
	return out.seal(ctx, after(out.checkpoint, txn), !txn.Idle)
}
