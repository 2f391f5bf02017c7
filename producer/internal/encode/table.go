// Package encode turns rows into stamped records. It touches no server: its only
// I/O is the file in which a large transaction waits for its commit.
package encode

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/retry"
)

// Destination says where a table's records go, and what is let through.
type Destination struct {
	Topic      string
	Partitions int32
	// The prefixes name schemas that have been stored.
	KeyPrefix, ValuePrefix      []byte
	MaxRowBytes, MaxRecordBytes int
}

// Table is one version of a table, ready to be encoded. It is not safe for concurrent use.
type Table struct {
	Destination
	codec *rowcodec.Encoder
	table *unbottle.Table
	label string // in stamps
	key   []int  // the key's columns
	home  int32  // the partition for records that have no key
	// mask is nil unless columns are hidden. sourceKey is key in the rows that it is given.
	mask      *mask
	sourceKey []int
	number    int        // in the last Transaction that used it
	keyed     kgo.Record // for partitionOf, which would allocate one
}

// NewTable takes the table that codec was made for.
func NewTable(table *unbottle.Table, codec *rowcodec.Encoder, to Destination) *Table {
	t := &Table{Destination: to, codec: codec, table: table, label: table.String()}
	t.home = int32(crc32.ChecksumIEEE([]byte(t.label)) % uint32(to.Partitions))
	for i, column := range table.Columns {
		if column.Key {
			t.key = append(t.key, i)
		}
	}
	t.sourceKey = t.key
	return t
}

// Kafka's own hash, which keeps no state for records that have a key.
var hashKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

// partitionOf hashes a key without its framing, so that a key keeps its
// partition when its schema changes, and equal keys of two tables share one.
func (t *Table) partitionOf(key []byte) int32 {
	t.keyed.Key = key
	partition := hashKey.Partition(&t.keyed, int(t.Partitions))
	t.keyed.Key = nil
	return int32(partition)
}

// rowBytes is a row's size as its user would count it.
func (t *Table) rowBytes(row []pgtext.Cell) (size int) {
	for i, cell := range row {
		if t.table.Columns[i].OID == pgtype.ByteaOID {
			size += max(len(cell.Text)/2-1, 0) // \x and two digits a byte
		} else {
			size += len(cell.Text)
		}
	}
	return size
}

// describeRow names a row for an error, by its key if it has one.
func (t *Table) describeRow(row []pgtext.Cell) string {
	if len(t.key) == 0 || row == nil {
		return "a row of " + t.label
	}
	parts := make([]string, len(t.key))
	for i, column := range t.key {
		parts[i] = fmt.Sprintf("%s = %.100q", strconv.Quote(t.table.Columns[column].Name), row[column].Text)
	}
	return "the row of " + t.label + " with " + strings.Join(parts, ", ")
}

// RowError reports a row that cannot be carried.
type RowError struct{ error }

func (t *Table) refuse(row []pgtext.Cell, why error) error {
	return retry.Permanent(&RowError{fmt.Errorf("%s: %w", t.describeRow(row), why)})
}

// TopicLimitError reports a record that is within the row limit but not its topic's.
type TopicLimitError struct {
	Row, Topic string
	Bytes      int
}

func (e *TopicLimitError) Error() string {
	return fmt.Sprintf("%s makes a record of %d bytes, over the max.message.bytes of topic %s", e.Row, e.Bytes, e.Topic)
}
