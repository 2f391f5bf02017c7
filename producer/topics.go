package producer

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

const (
	// batchOverhead is room for a batch's and a record's headers.
	batchOverhead     = 1 << 10
	kafkaDefaultBatch = 1 << 20
	largestBatch      = 1000 << 20
)

// topics makes a namespace's topics and knows their limits.
type topics struct {
	cfg    Config
	client *kafkaio.Client

	mu      sync.Mutex
	checked map[string]topic
}

type topic struct {
	partitions int32
	batchBytes int // max.message.bytes
}

func newTopics(cfg Config, client *kafkaio.Client) *topics {
	return &topics{cfg: cfg, client: client, checked: map[string]topic{}}
}

func (t *topics) rowSpec() kafkaio.TopicSpec {
	return kafkaio.TopicSpec{
		Partitions: int32(t.cfg.Partitions), Replicas: int16(t.cfg.Replicas), Retention: t.cfg.Retention,
		MaxBatchBytes: 2*t.cfg.MaxRowBytes + 2*kafkaDefaultBatch, // an update's two rows, and all else
	}
}

func (t *topics) ensureControl(ctx context.Context) error {
	spec := kafkaio.TopicSpec{Partitions: 1, Replicas: int16(t.cfg.Replicas), MaxBatchBytes: wire.MaxMarkBytes + batchOverhead}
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
func (t *topics) ensure(ctx context.Context, name string) (topic, error) {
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

func (t *topics) lookup(name string) (topic, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, ok := t.checked[name]
	return known, ok
}

// batchLimit tells the Kafka client how large a topic's batches may be.
func (t *topics) batchLimit(name string) int32 {
	if known, ok := t.lookup(name); ok {
		return int32(known.batchBytes)
	}
	return kafkaDefaultBatch
}

// assign gives each table its topic, making those that are missing. A table
// keeps the topic and the number of partitions that its name has in live, so
// that a key stays on its partition.
func (t *topics) assign(ctx context.Context, names []unbottle.TableName, live map[unbottle.TableName]wire.LiveTable) ([]wire.LiveTable, error) {
	taken := map[string]bool{}
	for _, table := range live {
		taken[wire.FoldTopic(table.Topic)] = true
	}
	if t.cfg.Layout == LayoutSingle {
		if _, err := t.ensure(ctx, wire.SingleTopic(t.cfg.Namespace)); err != nil {
			return nil, err
		}
	}
	assigned := make([]wire.LiveTable, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, name := range names {
		table := &assigned[i]
		*table = wire.LiveTable{Table: name, Topic: live[name].Topic, Partitions: live[name].Partitions}
		escaped := wire.EscapedTableTopic(t.cfg.Namespace, name)
		switch plain := wire.TableTopic(t.cfg.Namespace, name); {
		case table.Topic != "":
		case t.cfg.Layout == LayoutSingle:
			table.Topic = wire.SingleTopic(t.cfg.Namespace)
		case taken[wire.FoldTopic(plain)]:
			table.Topic = escaped
		default:
			table.Topic, taken[wire.FoldTopic(plain)] = plain, true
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
	return assigned, group.Wait()
}
