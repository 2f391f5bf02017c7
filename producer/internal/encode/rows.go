package encode

import (
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// Rows collects some of one table's rows for a backfill. The zero Rows is empty.
type Rows struct {
	table *Table
	block block
	count int
}

// Add encodes a row, of the same table as the others since the last Stamp. The cells
// are borrowed.
func (r *Rows) Add(table *Table, cells []pgtext.Cell) (err error) {
	r.table = table
	r.block, err = r.block.add(r.table, 0, &rowcodec.Change{Op: rowcodec.Read, After: cells})
	r.count++
	return err
}

// Full reports whether the rows would fill a part.
func (r *Rows) Full() bool { return len(r.block) >= batch.FullBytes || r.count >= batch.FullRecords }

// Stamp moves the rows into a part, numbering them on from stamp.Seq.
func (r *Rows) Stamp(stamp *wire.Stamp) *batch.Part {
	// A snapshot's stamp is small, and takes the place of the entry's header.
	part := batch.NewPart(r.count, len(r.block)+r.count*(maxStampBytes/2+4-entryHeader))
	for e := range r.block.entries() {
		e.stampInto(part, r.table, stamp)
		stamp.Seq++
	}
	r.block = r.block[:0]
	if cap(r.block) > 2*batch.FullBytes { // a large row has stretched it
		r.block = nil
	}
	r.count = 0
	return part
}
