package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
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
			if namespace, err = c.awaitNamespace(ctx, names); err != nil {
				return err
			}
		}
		first = false
		return c.connectTo(ctx, namespace)
	})
	if err != nil {
		return c.explainMissingTopic(ctx, err)
	}
	if err := c.awaitSnapshot(ctx); err != nil {
		return err
	}
	return c.persist(ctx, "reading the list of tables", func() error { return c.checkSubscription(ctx) })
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
	c.address = address{namespace.Brokers, namespace.MarksTopic, namespace.SchemasTopic}
	if len(c.config.Brokers) > 0 {
		c.address.brokers = c.config.Brokers
	}
	return c.connect(ctx, func(l *link, head marklog.Head) error {
		if c.opened = head.Mark; head.Mark == nil {
			return c.emptied(head)
		}
		if l.id.String() != namespace.ID {
			return fmt.Errorf("%w: the registry gives %s the id %s, but these brokers hold %s; "+
				"check the brokers' addresses, and start the producer so that it registers again",
				unbottle.ErrNamespaceGone, namespace.Name, namespace.ID, l.id)
		}
		return nil
	})
}

// awaitSnapshot moves c.opened on until the namespace has a snapshot.
func (c *Consumer) awaitSnapshot(ctx context.Context) error {
	follower := c.link.Load().log.Follow(c.opened)
	for reminded := (time.Time{}); c.opened.BaseAt == wire.None; {
		if time.Since(reminded) > reminderInterval {
			c.config.Logger.Info("waiting for the producer to finish its first snapshot")
			reminded = time.Now()
		}
		err := c.persist(ctx, "reading marks", func() error {
			marks, err := follower.Next(ctx, markPoll)
			if len(marks) > 0 {
				c.opened = marks[len(marks)-1]
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	c.progress.sawMark(c.opened)
	return nil
}

func (c *Consumer) checkSubscription(ctx context.Context) error {
	l := c.link.Load()
	state, err := l.log.State(ctx, c.opened)
	if err != nil {
		return err
	}
	c.progress.state = state
	published := append(c.subscription.learn(state), c.opened.Stale...)
	if c.subscription.checkNames(c.config.Namespace, published) != nil {
		// A table that has been dropped since the start still has changes to deliver.
		start, err := c.locateOnce(ctx, l, unbottle.Position{})
		var earlier *wire.State
		if err == nil {
			earlier, err = l.log.State(ctx, start.mark)
		}
		if err == nil {
			published = append(published, c.subscription.learn(earlier)...)
		} else if retry.Transient(err) {
			return err
		}
	}
	return errors.Join(c.subscription.checkNames(c.config.Namespace, published), c.subscription.checkOldRows(state))
}
