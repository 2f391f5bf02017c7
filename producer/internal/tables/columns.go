package tables

// Checking the columns with which the stream sends a table's rows. It gives their
// names at that time and not their numbers, and a name may since have gone to
// another column. So the numbers are worked out from the columns' places.

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// slot is a column of the catalog that a sent column may be.
type slot struct {
	name   string
	typ    uint32
	length int16
	// A settled column was there, under this name. Any other may have had any name,
	// and if it is dropped or among the last, may not have been there.
	settled, dropped bool
}

// columnMatch finds the ways to lay the sent columns over the slots, in order.
type columnMatch struct {
	slots []slot
	sent  []pgcatalog.Column
	// dropped has the types of the dropped columns that a look has seen, by name.
	dropped map[string]uint32
	lengths map[uint32]int16 // by type
	known   map[[2]int]ways
}

// ways counts layouts, up to two. In a faithful one every name and type agrees.
type ways struct{ all, faithful int }

// sentAsNamed proves that each column which a commit sent for a relation is the one
// that has its name now, or one that consumers already know to be dropped.
func sentAsNamed(sent []pgcatalog.Column, commit unbottle.LSN, relation *pgcatalog.Relation, table *pgcatalog.Table, stored wire.Storage) bool {
	m := columnMatch{sent: sent, dropped: map[string]uint32{}, lengths: map[uint32]int16{}, known: map[[2]int]ways{}}
	published := map[string]wire.StoredColumn{}
	for number, column := range stored.Columns {
		attribute := table.Root.Attributes[number-1]
		m.lengths[column.Type] = attribute.Length
		if attribute.Dropped {
			m.dropped[column.Name] = column.Type
		} else {
			published[attribute.Name] = column
		}
	}
	for _, a := range relation.Attributes {
		column, isPublished := published[a.Name]
		if a.Dropped && commit < stored.DropsSettledAt {
			m.slots = append(m.slots, slot{length: a.Length, dropped: true})
		} else if isPublished {
			m.slots = append(m.slots, slot{name: a.Name, typ: column.Type, length: a.Length, settled: commit >= column.SettledAt})
		}
	}
	return m.from(0, 0) == ways{1, 1}
}

func (m *columnMatch) from(slotAt, sentAt int) (total ways) {
	if sentAt == len(m.sent) {
		if slices.ContainsFunc(m.slots[slotAt:], func(s slot) bool { return s.settled }) {
			return ways{}
		}
		return ways{1, 1}
	}
	if slotAt == len(m.slots) {
		return ways{}
	}
	if found, known := m.known[[2]int{slotAt, sentAt}]; known {
		return found
	}
	s, column := m.slots[slotAt], m.sent[sentAt]
	if m.mayBe(s, column) {
		total = m.from(slotAt+1, sentAt+1)
		if !m.agrees(s, column) {
			total.faithful = 0
		}
	}
	if s.dropped {
		skipped := m.from(slotAt+1, sentAt)
		total = ways{min(total.all+skipped.all, 2), min(total.faithful+skipped.faithful, 2)}
	}
	m.known[[2]int{slotAt, sentAt}] = total
	return total
}

func (m *columnMatch) mayBe(s slot, column pgcatalog.Column) bool {
	if s.settled {
		return s.name == column.Name
	}
	length, known := m.lengths[column.Type.OID]
	return !known || length == s.length
}

func (m *columnMatch) agrees(s slot, column pgcatalog.Column) bool {
	if s.dropped {
		return sameValues(m.dropped[column.Name], column.Type.OID)
	}
	return s.name == column.Name && sameValues(s.typ, column.Type.OID)
}

// hasColumnsOf reports whether a relation with these columns at a commit could
// have been a partition of a table, whose columns a partition has exactly.
func hasColumnsOf(sent []pgcatalog.Column, commit unbottle.LSN, table *pgcatalog.Table, stored wire.Storage) bool {
	required, optional := map[string]uint32{}, map[string]uint32{}
	for number, column := range stored.Columns {
		if table.Root.Attributes[number-1].Dropped || commit < column.SettledAt {
			optional[column.Name] = column.Type
		} else {
			required[column.Name] = column.Type
		}
	}
	for _, column := range sent {
		if !sameValues(required[column.Name], column.Type.OID) && !sameValues(optional[column.Name], column.Type.OID) {
			return false
		}
		delete(required, column.Name)
	}
	return len(required) == 0
}
