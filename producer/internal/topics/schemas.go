package topics

import (
	"context"
	"reflect"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/encode"
)

// Schemas stores each version of a table before any record of it is written.
// It is not safe for concurrent use.
type Schemas struct {
	topics *Topics
	framer *Framer
	log    *kafkaio.SchemaLog
	stored map[unbottle.TableName][]version
}

type version struct {
	table   *unbottle.Table
	encoder *encode.Table
}

// NewSchemas has stored nothing yet.
func NewSchemas(topics *Topics, framer *Framer) *Schemas {
	log := topics.client.SchemaLog(wire.SchemasTopic(topics.cfg.Namespace))
	return &Schemas{topics: topics, framer: framer, log: log, stored: map[unbottle.TableName][]version{}}
}

// Store writes a table's schemas to _schemas and to the schema registry, unless
// it already has, and returns the encoder for its records.
func (s *Schemas) Store(ctx context.Context, table *unbottle.Table, live wire.LiveTable) (*encode.Table, error) {
	for _, known := range s.stored[table.TableName] {
		if known.encoder.Topic == live.Topic && reflect.DeepEqual(known.table, table) {
			return known.encoder, nil
		}
	}
	codec, err := s.codec(table)
	if err != nil {
		return nil, err
	}
	topic, err := s.topics.ensure(ctx, live.Topic)
	if err != nil {
		return nil, err
	}
	to := encode.Destination{
		Topic: live.Topic, Partitions: min(live.Partitions, topic.Partitions),
		MaxRowBytes: s.topics.cfg.MaxRowBytes, MaxRecordBytes: topic.BatchBytes() - kafkaio.BatchOverhead,
	}
	if to.ValuePrefix, err = s.framer.store(ctx, s.log, live.Topic, "value", codec.ValueSchema()); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(table.Columns, func(c unbottle.Column) bool { return c.Key }) {
		if to.KeyPrefix, err = s.framer.store(ctx, s.log, live.Topic, "key", codec.KeySchema()); err != nil {
			return nil, err
		}
	}
	encoder := encode.NewTable(table, codec, to)
	s.stored[table.TableName] = append(s.stored[table.TableName], version{table, encoder})
	return encoder, nil
}

// Announce writes a table's schema to _schemas alone. It comes before the making of
// the table's topic, since that is how `unbottle drop` finds topics.
func (s *Schemas) Announce(ctx context.Context, table *unbottle.Table) error {
	codec, err := s.codec(table)
	if err != nil {
		return err
	}
	schema := codec.ValueSchema()
	_, err = s.log.Publish(ctx, wire.SingleObjectPrefix(schema.Fingerprint), schema.JSON)
	return err
}

func (s *Schemas) codec(table *unbottle.Table) (*rowcodec.Encoder, error) {
	codec, err := rowcodec.NewEncoder(s.topics.cfg.Namespace, table)
	if err != nil {
		return nil, retry.Permanentf("table %s: %w; a change that is in the WAL keeps its names, and leaving the table out with Config.Exclude gets past it", table.TableName, err)
	}
	return codec, nil
}

// Any reports whether a schema was ever stored for the namespace.
func (s *Schemas) Any(ctx context.Context) (bool, error) {
	topic := wire.SchemasTopic(s.topics.cfg.Namespace)
	if partitions, err := s.topics.client.Partitions(ctx, topic); err != nil || partitions == 0 {
		return false, err
	}
	_, end, err := s.topics.client.Bounds(ctx, kafkaio.Partition{Topic: topic})
	return end > 0, err
}
