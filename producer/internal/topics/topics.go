// Package topics makes what records need before they can be written: their topics,
// and their schemas. It touches Kafka and the schema registry.
package topics

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/encode"
)

// Config says how a namespace's topics are made.
type Config struct {
	Namespace string
	// Single puts every table on one topic.
	Single bool
	kafkaio.TopicOptions
	Log *slog.Logger
}

// Topics makes a namespace's topics and knows their limits. It is safe for
// concurrent use.
type Topics struct {
	cfg    Config
	client *kafkaio.Client

	warned sync.Once

	mu      sync.Mutex
	checked map[string]kafkaio.Topic
}

// New has checked no topic yet.
func New(cfg Config, client *kafkaio.Client) *Topics {
	return &Topics{cfg: cfg, client: client, checked: map[string]kafkaio.Topic{}}
}

// EnsureControl makes or checks _marks, _schemas and _requests.
func (t *Topics) EnsureControl(ctx context.Context) error {
	var group errgroup.Group
	for _, name := range []func(string) string{wire.MarksTopic, wire.SchemasTopic, wire.RequestsTopic} {
		group.Go(func() error {
			found, err := t.client.EnsureTopic(ctx, name(t.cfg.Namespace), t.cfg.ControlSpec())
			t.warn(found)
			return err
		})
	}
	return group.Wait()
}

// ensure makes or checks a topic for rows, once in a session.
func (t *Topics) ensure(ctx context.Context, name string) (kafkaio.Topic, error) {
	if known, ok := t.lookup(name); ok {
		return known, nil
	}
	spec := t.cfg.RowSpec()
	if name == wire.MessagesTopic(t.cfg.Namespace) {
		spec.Partitions = 1
	}
	found, err := t.client.EnsureTopic(ctx, name, spec)
	if err != nil {
		return kafkaio.Topic{}, err
	}
	t.warn(found)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checked[name] = found
	return found, nil
}

// warn logs only the first topic that the loss of a broker would harm, since the
// others are mostly alike.
func (t *Topics) warn(topic kafkaio.Topic) {
	if warnings := topic.Warnings(); len(warnings) > 0 {
		t.warned.Do(func() {
			t.cfg.Log.Warn("a topic's settings are weak; `unbottle doctor` checks them all", "reason", warnings[0])
		})
	}
}

func (t *Topics) lookup(name string) (kafkaio.Topic, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, ok := t.checked[name]
	return known, ok
}

// BatchLimit tells the Kafka client how large a topic's batches may be.
func (t *Topics) BatchLimit(name string) int32 {
	known, _ := t.lookup(name)
	return int32(known.BatchBytes())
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
			if table.Partitions == 0 || found.Partitions < table.Partitions {
				table.Partitions = found.Partitions
			}
			return err
		})
	}
	return group.Wait()
}

// RaiseLimit makes room for a record if Kafka lets it. It returns an error either
// way, since the publisher's client has fixed the limit and must be replaced.
func (t *Topics) RaiseLimit(ctx context.Context, tooLarge *encode.TopicLimitError) error {
	needed := tooLarge.Bytes + kafkaio.BatchOverhead
	if needed > kafkaio.LargestBatchBytes {
		return retry.Permanentf("%w, and over any that Kafka allows: leave the table out with Config.Exclude", tooLarge)
	}
	wanted := min(max(t.cfg.RowSpec().MaxBatchBytes, needed+kafkaio.DefaultBatchBytes), kafkaio.LargestBatchBytes)
	limit, err := t.client.RaiseBatchBytes(ctx, tooLarge.Topic, needed, wanted)
	switch {
	case err == nil:
		return retry.Againf("%w, which is now raised to %d", tooLarge, limit)
	case retry.Transient(err):
		return err
	}
	return retry.Permanentf("%w: set that to %d, or if the cluster does not allow it, leave the table out with Config.Exclude (%w)", tooLarge, wanted, err)
}
