package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/registry"
)

// reminderInterval is how often a long wait is logged again.
const reminderInterval = 30 * time.Second

// discover finds and connects to the namespace, and checks the subscription.
func (c *Consumer) discover(ctx context.Context) error {
	var names *registry.Registry
	err := retry.Loop(ctx, c.config.Logger, "reaching the registry", func(func()) (err error) {
		names, err = registry.Open(ctx, registry.Config{
			Address: c.config.Registry, ZooKeeper: c.config.ZooKeeper, Kafka: c.config.Kafka, Logger: c.config.Logger,
		})
		return err
	})
	if err != nil {
		return err
	}
	defer names.Close()
	namespace, err := c.awaitNamespace(ctx, names)
	if err != nil {
		return err
	}
	// The registry may be a moment behind Kafka, so each attempt asks it anew.
	first := true
	err = retry.Loop(ctx, c.config.Logger, "reaching the namespace", func(func()) (err error) {
		if !first {
			namespace, err = c.awaitNamespace(ctx, names)
			if err != nil {
				return err
			}
		}
		first = false
		return c.connectTo(ctx, namespace)
	})
	if err != nil {
		return c.client.ExplainMissingTopic(ctx, err)
	}
	c.client.NoteHead(c.opened)
	c.fresh.reached = c.opened.BaseAt == wire.None // the first is still to come
	if c.config.OpenEarly && c.opened.BaseAt == wire.None {
		return c.client.Retry(ctx, "reading the list of tables", func() error {
			_, err := c.readState(ctx)
			return err
		})
	}
	return c.getReady(ctx)
}

// getReady waits for the first snapshot and checks the subscription, unless that is done.
func (c *Consumer) getReady(ctx context.Context) error {
	if c.ready {
		return nil
	}
	if err := c.awaitSnapshot(ctx); err != nil {
		return err
	}
	err := c.client.Retry(ctx, "reading the list of tables", func() error { return c.checkSubscription(ctx) })
	c.ready = err == nil
	return err
}

func (c *Consumer) awaitNamespace(ctx context.Context, names *registry.Registry) (namespace registry.Namespace, err error) {
	for namespace, err = range names.Watch(ctx, c.config.Namespace) {
		if !errors.Is(err, registry.ErrNotFound) {
			break
		}
		c.config.Logger.Warn("waiting for a producer to publish the namespace", "reason", err)
	}
	return namespace, err
}

func (c *Consumer) connectTo(ctx context.Context, namespace registry.Namespace) error {
	c.client.Address = fetch.Address{Brokers: namespace.Brokers, MarksTopic: namespace.MarksTopic, SchemasTopic: namespace.SchemasTopic}
	if len(c.config.Brokers) > 0 {
		c.client.Address.Brokers = c.config.Brokers
	}
	return c.client.Connect(ctx, func(conn *fetch.Conn, head marklog.Head) error {
		c.opened = head.Mark
		if head.Mark == nil {
			return retry.Again(c.client.Emptied(head)) // a producer may be about to write the first
		}
		if conn.Namespace.String() != namespace.ID {
			return retry.Againf("%w: the registry gives %s the id %s, but these brokers hold %s; "+
				"check the brokers' addresses, and start the producer so that it registers again",
				unbottle.ErrNamespaceGone, namespace.Name, namespace.ID, conn.Namespace)
		}
		return nil
	})
}

// awaitSnapshot moves c.opened on until the namespace has a snapshot.
func (c *Consumer) awaitSnapshot(ctx context.Context) error {
	if c.opened.BaseAt != wire.None {
		return nil
	}
	err := c.awaitMark(ctx, c.opened, "waiting for the producer to finish its first snapshot",
		func(mark *wire.Mark) bool { return mark.BaseAt != wire.None })
	if err == nil {
		c.opened = c.client.LastHead()
	}
	return err
}

// awaitMark reads the marks after one until it meets the awaited, and logs that it waits.
func (c *Consumer) awaitMark(ctx context.Context, after *wire.Mark, message string, awaited func(*wire.Mark) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	marks := c.client.FollowMarks(ctx, after)
	defer marks.Wait()
	reminding := c.client.Go(func() {
		for err := ctx.Err(); err == nil; err = retry.Sleep(ctx, reminderInterval) {
			c.config.Logger.Info(message, c.client.Conn().Marks.DescribeBackfills(ctx, c.client.LastHead())...)
		}
	})
	defer func() { <-reminding }()
	defer cancel()
	for {
		if mark, err := marks.Next(); err != nil || awaited(mark) {
			return err
		}
	}
}

// readState returns the state at c.opened, and keeps it for Status.
func (c *Consumer) readState(ctx context.Context) (*wire.State, error) {
	state, err := c.client.Conn().Marks.State(ctx, c.opened)
	if err == nil {
		c.subscription.Pin(state)
		c.progress.learn(state)
		c.noteOrigin(c.opened, state)
	}
	return state, err
}

func (c *Consumer) checkSubscription(ctx context.Context) error {
	conn := c.client.Conn()
	state, err := c.readState(ctx)
	if err != nil {
		return err
	}
	published := slices.Concat(c.subscription.Learn(state), c.opened.Stale, c.opened.Joining)
	if c.subscription.CheckNames(c.config.Namespace, published) != nil {
		// A table that has been dropped since the start still has changes to deliver.
		start, err := c.locateOnce(ctx, conn, unbottle.Position{})
		if err == nil && start.Mark.Previous == wire.None { // the beginning has no tables
			start, err = c.locateSnapshot(ctx, conn, c.opened)
		}
		var earlier *wire.State
		if err == nil {
			earlier, err = conn.Marks.State(ctx, start.Mark)
		}
		if err == nil {
			published = append(published, c.subscription.Learn(earlier)...)
		} else if retry.Transient(err) {
			return err
		}
	}
	if unmatched := c.subscription.Unmatched(published); len(unmatched) > 0 {
		c.config.Logger.Warn("some patterns match no table so far", "patterns", unmatched)
	}
	return errors.Join(c.subscription.CheckNames(c.config.Namespace, published), c.subscription.CheckOldRows(state),
		c.subscription.CheckShard(state), c.subscription.CheckPrefixes(c.config.Namespace, state))
}
