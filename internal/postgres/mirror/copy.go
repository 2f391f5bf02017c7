package mirror

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgbinary"
)

// binaryCopyHeader has no flags and no extension. Postgres needs no trailer.
const binaryCopyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

// takesCopy is false if a line would be empty, or if there are values to compare, which COPY does not return.
func (b *Binding) takesCopy() bool { return len(b.written) > 0 && len(b.computed) == 0 }

// copier gathers new rows for COPY: in binary form, and from the first that has none, as text.
type copier struct {
	binding      *Binding
	encoders     []pgbinary.Encoder // for the written columns; nil once rows go as text
	binary, text step
}

// newCopier begins with some inserts, and has room for about so many bytes.
func newCopier(b *Binding, inserts []*unbottle.Change, room int) *copier {
	c := &copier{
		binding: b,
		binary:  step{binding: b, copySQL: b.copySQL() + " (FORMAT binary)"},
		text:    step{binding: b, copySQL: b.copySQL()},
	}
	for _, place := range b.written {
		c.encoders = append(c.encoders, pgbinary.For(b.columns[place].BaseOID))
	}
	size := len(binaryCopyHeader)
	for _, insert := range inserts {
		for _, value := range insert.After.Values() {
			size += len(value.Text) + 8
		}
	}
	// Binary values name no type, so they are safe only where a write checks that the table is unchanged.
	asText := b.target.silenced || slices.ContainsFunc(c.encoders, func(e pgbinary.Encoder) bool { return e == nil })
	if data := make([]byte, 0, max(size, room)); asText {
		c.encoders, c.text.copyData = nil, data
	} else {
		c.binary.copyData = append(data, binaryCopyHeader...)
	}
	for _, insert := range inserts {
		c.add(insert.After.Values())
	}
	return c
}

func (c *copier) add(values []unbottle.Value) {
	if c.encoders != nil && c.addBinary(values) {
		return
	}
	c.encoders = nil
	data := c.text.copyData
	for _, place := range c.binding.written {
		if values[place].Kind == unbottle.Present {
			data = append(copyEscapes.append(data, values[place].Text), '\t')
		} else {
			data = append(data, "\\N\t"...)
		}
	}
	data[len(data)-1] = '\n'
	c.text.copyData = data
	c.text.want++
}

func (c *copier) addBinary(values []unbottle.Value) (ok bool) {
	const null = math.MaxUint32
	data := binary.BigEndian.AppendUint16(c.binary.copyData, uint16(len(c.encoders)))
	for i, place := range c.binding.written {
		data = binary.BigEndian.AppendUint32(data, null)
		if values[place].Kind != unbottle.Present {
			continue
		}
		at := len(data)
		if data, ok = c.encoders[i](data, values[place].Text); !ok {
			return false
		}
		binary.BigEndian.PutUint32(data[at-4:], uint32(len(data)-at))
	}
	c.binary.copyData = data
	c.binary.want++
	return true
}

func (c *copier) size() int { return len(c.binary.copyData) + len(c.text.copyData) }

func (c *copier) steps() []step {
	return slices.DeleteFunc([]step{c.binary, c.text}, func(s step) bool { return s.want == 0 })
}
