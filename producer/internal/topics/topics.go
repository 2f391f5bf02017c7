// Package topics makes what records need before they can be written: their topics,
// and their schemas. It touches Kafka and the schema registry.
package topics

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/encode"
)

const (
	// batchOverhead is room for a batch's and a record's headers.
	batchOverhead     = 1 << 10
	kafkaDefaultBatch = 1 << 20
	largestBatch      = 1000 << 20
)

// Config says how a namespace's topics are made.
type Config struct {
	Namespace string
	// Single puts every table on one topic.
	Single      bool
	Partitions  int32
	Replicas    int16
	Retention   time.Duration
	MaxRowBytes int
}

// Topics makes a namespace's topics and knows their limits. It is safe for
// concurrent use.
type Topics struct {
	cfg    Config
	client *kafkaio.Client

	mu      sync.Mutex
	checked map[string]topic
}

type topic struct {
	partitions int32
	batchBytes int // max.message.bytes
}

// New has checked no topic yet.
func New(cfg Config, client *kafkaio.Client) *Topics {
	return &Topics{cfg: cfg, client: client, checked: map[string]topic{}}
}

func (t *Topics) rowSpec() kafkaio.TopicSpec {
	return kafkaio.TopicSpec{
		Partitions: t.cfg.Partitions, Replicas: t.cfg.Replicas, Retention: t.cfg.Retention,
		MaxBatchBytes: 2*t.cfg.MaxRowBytes + 2*kafkaDefaultBatch, // an update's two rows, and all else
	}
}

// EnsureControl makes or checks _marks, _schemas and _requests.
func (t *Topics) EnsureControl(ctx context.Context) error {
	spec := kafkaio.TopicSpec{Partitions: 1, Replicas: t.cfg.Replicas, MaxBatchBytes: wire.MaxMarkBytes + batchOverhead}
	var group errgroup.Group
	for _, name := range []func(string) string{wire.MarksTopic, wire.SchemasTopic, wire.RequestsTopic} {
		group.Go(func() error {
			found, err := t.client.EnsureTopic(ctx, name(t.cfg.Namespace), spec)
			if err == nil {
				err = found.CheckUnlimited(name(t.cfg.Namespace))
			}
			return err
		})
	}
	return group.Wait()
}

// ensure makes or checks a topic for rows, once in a session.
func (t *Topics) ensure(ctx context.Context, name string) (topic, error) {
	if known, ok := t.lookup(name); ok {
		return known, nil
	}
	found, err := t.client.EnsureTopic(ctx, name, t.rowSpec())
	if err != nil {
		return topic{}, err
	}
	limit, err := strconv.Atoi(found.Configs["max.message.bytes"])
	if err != nil {
		limit = kafkaDefaultBatch
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checked[name] = topic{found.Partitions, min(max(limit, 2*batchOverhead), largestBatch)}
	return t.checked[name], nil
}

func (t *Topics) lookup(name string) (topic, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, ok := t.checked[name]
	return known, ok
}

// BatchLimit tells the Kafka client how large a topic's batches may be.
func (t *Topics) BatchLimit(name string) int32 {
	if known, ok := t.lookup(name); ok {
		return int32(known.batchBytes)
	}
	return kafkaDefaultBatch
}

// Assign gives each table its topic, making those that are missing. A table that
// has one keeps it and its number of partitions, so that a key stays on its
// partition. The topics of the live tables are taken.
func (t *Topics) Assign(ctx context.Context, live []wire.LiveTable, tables ...*wire.LiveTable) error {
	taken := map[string]bool{}
	for _, table := range live {
		taken[wire.FoldTopic(table.Topic)] = true
	}
	if t.cfg.Single {
		if _, err := t.ensure(ctx, wire.SingleTopic(t.cfg.Namespace)); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, table := range tables {
		escaped := wire.EscapedTableTopic(t.cfg.Namespace, table.Table)
		switch plain := wire.TableTopic(t.cfg.Namespace, table.Table); {
		case table.Topic != "":
		case t.cfg.Single:
			table.Topic = wire.SingleTopic(t.cfg.Namespace)
		case taken[wire.FoldTopic(plain)]:
			table.Topic = escaped
		default:
			table.Topic = plain
			taken[wire.FoldTopic(plain)] = true
		}
		group.Go(func() error {
			found, err := t.ensure(ctx, table.Topic)
			if errors.Is(err, kerr.InvalidTopicException) { // it collides with a dropped table's
				table.Topic = escaped
				found, err = t.ensure(ctx, table.Topic)
			}
			if table.Partitions == 0 || found.partitions < table.Partitions {
				table.Partitions = found.partitions
			}
			return err
		})
	}
	return group.Wait()
}

// RaiseLimit makes room for a record if Kafka lets it. It returns an error either
// way, since the publisher's client has fixed the limit and must be replaced.
func (t *Topics) RaiseLimit(ctx context.Context, tooLarge *encode.TopicLimitError) error {
	limit := strconv.Itoa(min(max(t.rowSpec().MaxBatchBytes, tooLarge.Bytes+kafkaDefaultBatch), largestBatch))
	err := t.client.SetTopicConfig(ctx, tooLarge.Topic, "max.message.bytes", limit)
	switch {
	case tooLarge.Bytes > largestBatch-kafkaDefaultBatch:
		return retry.Permanentf("%w, and over any that Kafka allows: leave the table out with --exclude", tooLarge)
	case err == nil:
		return retry.Againf("%w, which is now raised to %s", tooLarge, limit)
	case retry.Transient(err):
		return err
	}
	return retry.Permanentf("%w: set that to %s (%w)", tooLarge, limit, err)
}
