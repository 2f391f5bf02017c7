package producer

import (
	"encoding/binary"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// entries holds records that lack only their stamps, which cannot be made until
// the transaction has ended. Being plain bytes, it can wait on disk.
type entries []byte

// An entry is four 32-bit numbers (shape, partition, key length, body length),
// a byte that is 1 for a truncation, the key and the body.
const entryHeader = 4*4 + 1

// maxStampBytes is a value's framing and stamp without the counts.
const maxStampBytes = 10 + 6*binary.MaxVarintLen64 + 1

// maxCountsBytes is room for wire.MaxCountedTables names of the usual kind.
const maxCountsBytes = 10 << 10

type entry struct {
	shape     int
	partition int32
	truncates bool
	key, body []byte
}

// add encodes a change.
func (e entries) add(sh *shape, c *rowcodec.Change) (entries, error) {
	row := c.After
	if row == nil {
		row = c.Before
	}
	if size := max(sh.rowBytes(c.Before), sh.rowBytes(c.After)); size > sh.maxRowBytes {
		return e, retry.Permanentf("%s has %d bytes, over the limit of %d: raise --max-row-bytes, or leave the table out with --exclude",
			sh.describeRow(row), size, sh.maxRowBytes)
	}

	var err error
	b := append(e, make([]byte, entryHeader)...)
	keyAt, partition := len(b), sh.home
	if len(sh.key) > 0 && row != nil {
		if b, err = sh.AppendKey(append(b, sh.keyPrefix...), row); err == nil {
			partition = sh.partitionOf(b[keyAt+len(sh.keyPrefix):])
		}
	}
	bodyAt := len(b)
	if err == nil {
		b, err = sh.AppendBody(b, c)
	}
	if err != nil {
		return e, retry.Permanentf("%s: %w", sh.describeRow(row), err)
	}
	if size := len(b) - keyAt + maxStampBytes + maxCountsBytes; size > sh.maxRecordBytes {
		return e, &topicTooSmall{sh.describeRow(row), sh.topic, size}
	}

	header := b[len(e):keyAt]
	for i, field := range [...]int{sh.index, int(partition), bodyAt - keyAt, len(b) - bodyAt} {
		binary.LittleEndian.PutUint32(header[4*i:], uint32(field))
	}
	if c.Op == rowcodec.Truncate {
		header[entryHeader-1] = 1
	}
	return b, nil
}

func (e entries) all() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for rest := e; len(rest) > 0; {
			field := func(i int) int { return int(binary.LittleEndian.Uint32(rest[4*i:])) }
			bodyAt := entryHeader + field(2)
			end := bodyAt + field(3)
			if !yield(entry{field(0), int32(field(1)), rest[entryHeader-1] == 1, rest[entryHeader:bodyAt], rest[bodyAt:end]}) {
				return
			}
			rest = rest[end:]
		}
	}
}

// newPiece has room for about that many records and bytes.
func newPiece(records, bytes int) *piece {
	return &piece{records: make([]kgo.Record, 0, records), arena: make([]byte, 0, bytes)}
}

// stamp turns an entry into a record of the piece.
func (p *piece) stamp(sh *shape, e entry, stamp *wire.Stamp) {
	record, start := kgo.Record{Topic: sh.topic, Partition: e.partition}, len(p.arena)
	p.arena = append(stamp.Append(append(append(p.arena, e.key...), sh.valuePrefix...)), e.body...)
	if record.Value = p.arena[start+len(e.key):]; len(e.key) > 0 {
		record.Key = p.arena[start : start+len(e.key)]
	}
	if e.truncates {
		p.truncates = append(p.truncates, len(p.records))
	}
	p.records = append(p.records, record)
}
