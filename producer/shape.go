package producer

import (
	"context"
	"fmt"
	"hash/crc32"
	"reflect"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/retry"
)

// shape is one version of a table, ready to be encoded. Its schemas are stored.
type shape struct {
	*rowcodec.Encoder
	index int // in session.shapes
	table *unbottle.Table
	label string // in stamps
	key   []int  // the key's columns

	topic                  string
	partitions, home       int32 // home takes the records that have no key
	keyPrefix, valuePrefix []byte
	maxRowBytes            int
	maxRecordBytes         int
}

// shapeOf prepares a version of a live table, unless the session already has.
func (s *session) shapeOf(ctx context.Context, table *unbottle.Table, live wire.LiveTable) (*shape, error) {
	for _, known := range s.shapes {
		if known.topic == live.Topic && known.table.TableName == table.TableName && reflect.DeepEqual(known.table, table) {
			return known, nil
		}
	}
	encoder, err := rowcodec.NewEncoder(s.cfg.Namespace, table)
	if err != nil {
		return nil, retry.Permanentf("table %s: %w", table.TableName, err)
	}
	topic, err := s.topics.ensure(ctx, live.Topic)
	if err != nil {
		return nil, err
	}
	sh := &shape{
		Encoder: encoder, index: len(s.shapes), table: table, label: table.String(),
		topic: live.Topic, partitions: min(live.Partitions, topic.partitions),
		maxRowBytes: s.cfg.MaxRowBytes, maxRecordBytes: topic.batchBytes - batchOverhead,
	}
	sh.home = int32(crc32.ChecksumIEEE([]byte(sh.label)) % uint32(sh.partitions))
	for i, column := range table.Columns {
		if column.Key {
			sh.key = append(sh.key, i)
		}
	}
	if sh.valuePrefix, err = s.framer.prefix(ctx, s.schemas, sh.topic, "value", encoder.ValueSchema()); err != nil {
		return nil, err
	}
	if len(sh.key) > 0 {
		if sh.keyPrefix, err = s.framer.prefix(ctx, s.schemas, sh.topic, "key", encoder.KeySchema()); err != nil {
			return nil, err
		}
	}
	s.shapes = append(s.shapes, sh)
	return sh, nil
}

// Kafka's own hash, which keeps no state for records that have a key.
var hashKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

// partitionOf hashes a key without its framing, so that a key keeps its
// partition when its schema changes, and equal keys of two tables share one.
func (sh *shape) partitionOf(key []byte) int32 {
	return int32(hashKey.Partition(&kgo.Record{Key: key}, int(sh.partitions)))
}

// rowBytes is a row's size as its user would count it.
func (sh *shape) rowBytes(row []pgtext.Cell) (size int) {
	for i, cell := range row {
		if sh.table.Columns[i].OID == pgtype.ByteaOID {
			size += max(len(cell.Text)/2-1, 0) // \x and two digits a byte
		} else {
			size += len(cell.Text)
		}
	}
	return size
}

// describeRow names a row for an error, by its key if it has one.
func (sh *shape) describeRow(row []pgtext.Cell) string {
	if len(sh.key) == 0 || row == nil {
		return "a row of " + sh.label
	}
	parts := make([]string, len(sh.key))
	for i, column := range sh.key {
		parts[i] = fmt.Sprintf("%s = %.100q", strconv.Quote(sh.table.Columns[column].Name), row[column].Text)
	}
	return "the row of " + sh.label + " with " + strings.Join(parts, ", ")
}

// topicTooSmall reports a record that is within the row limit but not its topic's.
type topicTooSmall struct {
	row, topic string
	bytes      int
}

func (e *topicTooSmall) Error() string {
	return fmt.Sprintf("%s makes a record of %d bytes, over the max.message.bytes of topic %s", e.row, e.bytes, e.topic)
}

// raiseTopicLimit cures a topicTooSmall if Kafka lets it. The session ends
// either way, since its client has fixed the limit.
func (s *session) raiseTopicLimit(ctx context.Context, small *topicTooSmall) error {
	limit := strconv.Itoa(min(max(s.topics.rowSpec().MaxBatchBytes, small.bytes+kafkaDefaultBatch), largestBatch))
	err := s.control.SetTopicConfig(ctx, small.topic, "max.message.bytes", limit)
	switch {
	case small.bytes > largestBatch-kafkaDefaultBatch:
		return retry.Permanentf("%w, and over any that Kafka allows: leave the table out with --exclude", small)
	case err == nil:
		return fmt.Errorf("%w, which is now raised to %s", small, limit)
	case retry.Transient(err):
		return err
	}
	return retry.Permanentf("%w: set that to %s (%w)", small, limit, err)
}
