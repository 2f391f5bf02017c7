package encode

import (
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// block holds entries: records that lack only their stamps, which cannot be made
// until the transaction has ended. Being plain bytes, it can wait on disk.
type block []byte

// An entry is four 32-bit numbers (table, partition, key length, body length),
// a byte that is 1 for a truncation, the key and the body.
const entryHeader = 4*4 + 1

// maxStampBytes is a value's framing and stamp without the counts.
const maxStampBytes = 10 + 6*binary.MaxVarintLen64 + 1

// maxCountsBytes is room for wire.MaxCountedTables names of the usual kind.
const maxCountsBytes = 10 << 10

type entry struct {
	table     int // a number that the block's owner gave it
	partition int32
	truncates bool
	key, body []byte
}

// add encodes a change of t, which goes by that number.
func (b block) add(t *Table, number int, c *rowcodec.Change) (block, error) {
	if t.mask != nil {
		masked := *c
		masked.Before, masked.After = t.mask.apply(c.Before, c.After)
		c = &masked
	}
	row := c.After
	if row == nil {
		row = c.Before
	}
	if size := max(t.rowBytes(c.Before), t.rowBytes(c.After)); size > t.MaxRowBytes {
		return b, t.refuse(row, fmt.Errorf("it has %d bytes, over the limit of %d: raise Config.MaxRowBytes, "+
			"or leave the table out with Config.Exclude, or shorten the row", size, t.MaxRowBytes))
	}

	var err error
	grown := append(b, make([]byte, entryHeader)...)
	keyAt, partition := len(grown), t.home
	if len(t.key) > 0 && row != nil {
		grown, err = t.codec.AppendKey(append(grown, t.KeyPrefix...), row)
		if err == nil {
			partition = t.partitionOf(grown[keyAt+len(t.KeyPrefix):])
		}
	}
	bodyAt := len(grown)
	if err == nil {
		grown, err = t.codec.AppendBody(grown, c)
	}
	if err != nil {
		return b, t.refuse(row, fmt.Errorf("%w: mend the value, or leave the table out with Config.Exclude", err))
	}
	if size := len(grown) - keyAt + maxStampBytes + maxCountsBytes; size > t.MaxRecordBytes {
		return b, &TopicLimitError{t.describeRow(row), t.Topic, size}
	}

	header := grown[len(b):keyAt]
	for i, field := range [...]int{number, int(partition), bodyAt - keyAt, len(grown) - bodyAt} {
		binary.LittleEndian.PutUint32(header[4*i:], uint32(field))
	}
	if c.Op == rowcodec.Truncate {
		header[entryHeader-1] = 1
	}
	return grown, nil
}

func (b block) entries() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for rest := b; len(rest) > 0; {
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

// stampInto makes the entry a record of the part.
func (e entry) stampInto(p *batch.Part, t *Table, stamp *wire.Stamp) {
	keyAt := len(p.Arena)
	valueAt := keyAt + len(e.key)
	p.Arena = append(stamp.Append(append(append(p.Arena, e.key...), t.ValuePrefix...)), e.body...)
	record := kgo.Record{Topic: t.Topic, Partition: e.partition, Value: p.Arena[valueAt:]}
	if len(e.key) > 0 {
		record.Key = p.Arena[keyAt:valueAt]
	}
	if e.truncates {
		p.Truncates = append(p.Truncates, len(p.Records))
	}
	p.Records = append(p.Records, record)
}
