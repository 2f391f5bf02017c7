package consumer

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// errBreak is how a stream ends when the caller leaves the loop.
var errBreak = errors.New("the caller has stopped reading")

// Consumer reads one namespace. One loop at a time may range over it; its other
// methods may be called from any goroutine.
type Consumer struct {
	config       Config
	subscription *subscription.Subscription
	client       *fetch.Client
	opened       *wire.Mark // the head when Open, or its wait for a snapshot, ended: "now"
	ready        bool       // there is a snapshot, and the subscription has been checked
	fresh        freshness
	progress     progress
	origin       atomic.Pointer[origin]
}

// Open finds the namespace and connects to its brokers. If the namespace or its
// first snapshot is not there yet it waits, and logs that, until ctx ends (but see
// Config.OpenEarly). A server that stays unreachable for a few seconds is an error, as is a table
// that the namespace does not publish. ctx bounds only this call.
func Open(ctx context.Context, config Config) (*Consumer, error) {
	config, err := config.validated()
	if err != nil {
		return nil, retry.Permanent(err)
	}
	subscribed, err := subscription.New(config.Tables, config.RequireOldRows, subscription.Shard(config.Shard), config.Exclude...)
	if err != nil {
		return nil, retry.Permanent(err)
	}
	subscribed.Choose(subscription.Events{Prefixes: config.Messages, ChangesOnly: config.ChangesOnly, MessagesOnly: config.MessagesOnly})
	c := &Consumer{config: config, subscription: subscribed, client: fetch.NewClient(fetch.Config{
		Namespace: config.Namespace, Subscription: subscribed, Kafka: config.Kafka, MemoryBytes: config.MemoryBytes, Logger: config.Logger,
	})}
	if err := c.discover(ctx); err != nil {
		c.Close()
		return nil, err
	}
	if config.Group == "" && (c.ready || config.Start.kind != fromNow) {
		c.progress.moveTo(c.startPoint())
	}
	return c, nil
}

// Transactions yields transactions until the loop is left or an error ends it,
// which is ctx's own once that ends.
//
// A transaction counts as handled when the loop's body finishes and asks for
// the next. Ranging again goes on after the last one handled, so one that was
// left by break or return comes again. So do not pass transactions to other
// goroutines, whose work a restart would skip: use [Consumer.Parallel].
func (c *Consumer) Transactions(ctx context.Context) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		var from unbottle.Position
		if c.config.Group == "" {
			from = c.Position()
		}
		c.Follow(ctx, from)(func(txn *unbottle.Transaction, err error) bool {
			return err == nil && txn.Idle || yield(txn, err)
		})
	}
}

// Follow is Transactions for a caller that stores positions itself, as package
// pgsink does. It starts at from, or at Config.Start if that is zero, and also
// yields an Idle transaction whenever the position moves with nothing to
// deliver. It may be called again once its loop has ended. A group keeps its own
// position, so with Config.Group, from must be zero.
func (c *Consumer) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		err := c.run(ctx, from, recipient{loop: func(txn *unbottle.Transaction) bool { return yield(txn, nil) }})
		if !errors.Is(err, errBreak) {
			yield(nil, err)
		}
	}
}

// recipient is who gets the transactions: the body of a loop, or else Parallel's handler.
type recipient struct {
	loop     func(*unbottle.Transaction) bool
	parallel *parallel
}

// run delivers transactions until there is an error, which may be errBreak.
func (c *Consumer) run(outer context.Context, from unbottle.Position, deliver recipient) (err error) {
	if c.config.Group != "" && !from.IsZero() {
		return retry.Permanentf("group %s keeps this consumer's position, but another was given: use one or the other", c.config.Group)
	}
	if c.client.Life().Err() != nil {
		return fetch.ErrClosed
	}
	if err := c.progress.beginLoop(); err != nil {
		return err
	}
	var failure error
	defer func() { c.progress.endLoop(failure) }()
	ctx, cancel := context.WithCancel(outer)
	defer cancel()
	defer context.AfterFunc(c.client.Life(), cancel)()

	switch err = c.getReady(ctx); {
	case err != nil:
	case c.config.Group == "":
		err = c.follow(ctx, from, deliver)
	default:
		err = c.followAsMember(ctx, deliver)
	}
	switch {
	case errors.Is(err, errBreak):
		return err
	case outer.Err() != nil:
		return outer.Err()
	case c.client.Life().Err() != nil:
		return fetch.ErrClosed
	}
	failure = retry.Permanent(err)
	return failure
}

// follow streams from a position, and from later snapshots if Resnapshot allows.
func (c *Consumer) follow(ctx context.Context, from unbottle.Position, deliver recipient) error {
	if from != c.Position() {
		c.progress.moveTo(assemble.Point{Position: from})
	}
	reached := fieldsOf(from)
	start, err := c.locate(ctx, from)
	if err == nil {
		err = c.reportAtStart(ctx, start, from)
	}
	for {
		if err == nil {
			var mark *wire.Mark
			mark, err = c.stream(ctx, start, deliver)
			reached = position.Fields{Namespace: uint64(mark.Namespace), Mark: mark.At, LSN: uint64(mark.To)}
		}
		if !c.config.Resnapshot || !curedBySnapshot(err) {
			return err
		}
		var found bool
		start, found = c.locateSnapshotAfter(ctx, reached)
		if !found {
			return err
		}
		if err := c.config.reportSkip(ctx, c.Position().LSN(), start.Mark.To, "Resnapshot skips them, since the consumer cannot go on ("+err.Error()+")"); err != nil {
			return err
		}
		c.config.Logger.Warn("cannot go on from the position; skipping to the newest snapshot", "lsn", start.Mark.To, "error", err)
		err = nil
	}
}

// Close ends a running loop with an error, leaves the group, and returns once
// every connection and goroutine is gone. It may be called more than once.
func (c *Consumer) Close() { c.client.Close() }
