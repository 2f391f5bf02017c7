package consumer

import (
	"context"
	"errors"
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
	if err := c.awaitSnapshot(ctx); err != nil {
		return err
	}
	return c.client.Retry(ctx, "reading the list of tables", func() error { return c.checkSubscription(ctx) })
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
	follower := c.client.Conn().Marks.Follow(c.opened)
	for reminded := (time.Time{}); c.opened.BaseAt == wire.None; {
		if time.Since(reminded) > reminderInterval {
			c.config.Logger.Info("waiting for the producer to finish its first snapshot")
			reminded = time.Now()
		}
		err := c.client.Retry(ctx, "reading marks", func() error {
			marks, err := follower.Next(ctx, fetch.MarkPoll)
			if len(marks) > 0 {
				c.opened = marks[len(marks)-1]
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	c.client.NoteHead(c.opened)
	return nil
}

func (c *Consumer) checkSubscription(ctx context.Context) error {
	conn := c.client.Conn()
	state, err := conn.Marks.State(ctx, c.opened)
	if err != nil {
		return err
	}
	c.progress.shown.state = state
	c.noteOrigin(c.opened, state)
	published := append(c.subscription.Learn(state), c.opened.Stale...)
	if c.subscription.CheckNames(c.config.Namespace, published) != nil {
		// A table that has been dropped since the start still has changes to deliver.
		start, err := c.locateOnce(ctx, conn, unbottle.Position{})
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
	return errors.Join(c.subscription.CheckNames(c.config.Namespace, published), c.subscription.CheckOldRows(state))
}
