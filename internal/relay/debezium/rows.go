package debezium

// Comparing the rows that topics have with those that they should have, in bounded memory.

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"

	"github.com/unbottle/unbottle/internal/extsort"
	"github.com/unbottle/unbottle/internal/relay"
	"github.com/unbottle/unbottle/internal/retry"
)

// A comparison sorts rows by topic and key. Each entry has the numbers of its topic and its key's
// layout, the key's length, the key, its age, the number of the row's layout, and the row.
type comparison struct {
	sorter  *extsort.Sorter
	topics  []*topic
	layouts []*layout
	// places has the topics' numbers, and numbers the layouts' by their JSON.
	places  map[*topic]uint32
	numbers map[string]uint32
	records uint64
	entry   []byte
}

const (
	keyAt = 12
	// wanted is the age of the rows that a topic should have, which follow its records.
	wanted = math.MaxUint64
)

func newComparison(config Config) *comparison {
	return &comparison{
		sorter:  extsort.New(config.MemoryBytes, config.SpillDir),
		layouts: []*layout{nil}, places: map[*topic]uint32{}, numbers: map[string]uint32{},
	}
}

func (c *comparison) close() { c.sorter.Close() }

// has may be asked of nil.
func (c *comparison) has(t *topic) (has bool) {
	if c != nil {
		_, has = c.places[t]
	}
	return has
}

// include takes the rows that a topic has.
func (c *comparison) include(t *topic, records iter.Seq2[relay.Record, error]) error {
	c.places[t], c.topics = uint32(len(c.topics)), append(c.topics, t)
	r := reader{}
	for record, err := range records {
		if err != nil {
			return err
		}
		key, row, err := r.read(record.Key, record.Value)
		if err != nil {
			return retry.Permanentf("cannot tell which rows of %s topic %s holds: %w; keep other writers away from it, "+
				"and start the relay over with `unbottle drop --relay`", t.table, t.name, err)
		}
		c.records++
		if err := c.add(t, key, row, c.records); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) add(t *topic, key, row object, age uint64) error {
	e := binary.BigEndian.AppendUint32(c.entry[:0], c.places[t])
	e = binary.BigEndian.AppendUint32(e, c.number(key.layout))
	e = append(binary.BigEndian.AppendUint32(e, uint32(len(key.payload))), key.payload...)
	e = binary.BigEndian.AppendUint64(e, age)
	c.entry = append(binary.BigEndian.AppendUint32(e, c.number(row.layout)), row.payload...)
	return c.sorter.Add(c.entry)
}

func (c *comparison) number(l *layout) uint32 {
	if l == nil {
		return 0
	}
	n, known := c.numbers[string(l.json)]
	if !known {
		n = uint32(len(c.layouts))
		c.numbers[string(l.json)], c.layouts = n, append(c.layouts, l)
	}
	return n
}

// each visits every key, with the row that its topic has and the one that it should have.
// They are valid until the next.
func (c *comparison) each(visit func(t *topic, key, had, want object) error) error {
	var head []byte
	var had, want object
	flush := func() error {
		if head == nil {
			return nil
		}
		key := object{c.layouts[binary.BigEndian.Uint32(head[4:])], head[keyAt:]}
		return visit(c.topics[binary.BigEndian.Uint32(head)], key, had, want)
	}
	err := c.sorter.Each(func(entry []byte) error {
		end := keyAt + binary.BigEndian.Uint32(entry[keyAt-4:])
		if !bytes.Equal(head, entry[:end]) {
			if err := flush(); err != nil {
				return err
			}
			head, had.payload, want.payload = append(head[:0], entry[:end]...), had.payload[:0], want.payload[:0]
		}
		row := &had
		if binary.BigEndian.Uint64(entry[end:]) == wanted {
			row = &want
		}
		*row = object{c.layouts[binary.BigEndian.Uint32(entry[end+8:])], append(row.payload[:0], entry[end+12:]...)}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}
