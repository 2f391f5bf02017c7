package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/retry"
)

// address is all that the registry is needed for.
type address struct {
	brokers        []string
	marks, schemas string
}

// link is a connection to one life of the namespace. Its client remembers
// topics' ids and refuses those that are made anew, so starting over takes a
// new link.
type link struct {
	client *kafkaio.Client
	log    *marklog.Log
	id     wire.NamespaceID
	close  func()
}

func (c *Consumer) dial(ctx context.Context) (*link, error) {
	client, err := kafkaio.Dial(ctx, c.address.brokers, c.config.Kafka)
	if err != nil {
		return nil, err
	}
	return &link{client: client, log: marklog.New(client, c.address.marks), close: sync.OnceFunc(client.Close)}, nil
}

// connect dials and reads the head, and makes that the consumer's link if
// accept agrees.
func (c *Consumer) connect(ctx context.Context, accept func(*link, marklog.Head) error) error {
	l, err := c.dial(ctx)
	if err != nil {
		return err
	}
	head, err := l.log.Head(ctx)
	if err == nil && head.Mark != nil {
		l.id = head.Mark.Namespace
	}
	if err == nil {
		err = accept(l, head)
	}
	c.closing.Lock()
	defer c.closing.Unlock()
	if err == nil && c.life.Err() != nil {
		err = errClosed
	}
	if err == nil {
		l = c.link.Swap(l)
	}
	if l != nil {
		l.close()
	}
	return err
}

// head returns the newest mark of the namespace that the link belongs to.
func (c *Consumer) head(ctx context.Context, l *link) (*wire.Mark, error) {
	head, err := l.log.Head(ctx)
	switch {
	case err != nil:
		return nil, err
	case head.Mark == nil:
		return nil, retry.Permanent(c.emptied(head))
	case head.Mark.Namespace != l.id:
		return nil, c.gone(fmt.Errorf("its id has changed from %s to %s", l.id, head.Mark.Namespace))
	}
	return head.Mark, nil
}

func (c *Consumer) emptied(head marklog.Head) error {
	return kafkaio.Partition{Topic: c.address.marks}.Loss(head.End, "the log of marks has been emptied")
}

func (c *Consumer) gone(cause error) error {
	return retry.Permanentf("%w: %s was dropped or made anew (%w); once it is published again, start from its snapshot",
		unbottle.ErrNamespaceGone, c.config.Namespace, cause)
}

// persist repeats a request to Kafka, aloud, until it succeeds or cannot.
func (c *Consumer) persist(ctx context.Context, what string, attempt func() error) error {
	err := retry.Forever(ctx, c.config.Logger, what, func() error {
		err := attempt()
		if err != nil && ctx.Err() == nil && retry.Transient(err) {
			c.progress.retries.Add(1)
		}
		return err
	})
	return c.explainMissingTopic(ctx, err)
}

func (c *Consumer) explainMissingTopic(ctx context.Context, err error) error {
	missing, ok := errors.AsType[*kafkaio.TopicGoneError](err)
	if !ok {
		return err
	}
	dropped := missing.Partition.Topic == c.address.marks
	if l := c.link.Load(); !dropped && l != nil {
		_, _, probe := l.client.Bounds(ctx, kafkaio.Partition{Topic: c.address.marks})
		_, dropped = errors.AsType[*kafkaio.TopicGoneError](probe)
	}
	if dropped {
		return c.gone(missing)
	}
	return retry.Permanent(missing.Partition.Loss(0, "%v", missing))
}
