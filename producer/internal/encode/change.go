package encode

import (
	"bytes"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// Change is an insert, update or delete of the stream, with its rows in the
// order of its table's columns. Either row may be nil.
type Change struct {
	Before, After []pgtext.Cell
	// KeyOnly is set if only the key's columns of Before mean anything.
	KeyOnly bool
	// Insert tells a new row from an update that came without its old one.
	Insert bool
}

// Add encodes a change as one record, or as two if it changes the key. It may
// overwrite the change's cells.
func (t *Transaction) Add(table *Table, c Change) error {
	for i := range c.Before {
		if c.KeyOnly && !slices.Contains(table.sourceKey, i) {
			c.Before[i] = pgtext.Cell{}
		} else if c.After != nil && c.After[i].Kind == unbottle.Absent {
			c.After[i] = c.Before[i]
		}
	}
	record := rowcodec.Change{Op: rowcodec.Update, Before: c.Before, KeyOnly: c.KeyOnly, After: c.After}
	switch {
	case c.Insert:
		record.Op = rowcodec.Create
	case c.After == nil:
		record.Op = rowcodec.Delete
	case c.Before != nil && table.keyChanged(c.Before, c.After):
		// Ordinary consumers must hear under the old key that it is gone.
		if err := t.add(table, &rowcodec.Change{Op: rowcodec.Delete, KeyChange: true, Before: c.Before, KeyOnly: c.KeyOnly}); err != nil {
			return err
		}
		record = rowcodec.Change{Op: rowcodec.Create, KeyChange: true, After: c.After}
	}
	return t.add(table, &record)
}

// Truncate adds the record that empties a table.
func (t *Transaction) Truncate(table *Table) error {
	return t.add(table, &rowcodec.Change{Op: rowcodec.Truncate})
}

func (t *Table) keyChanged(before, after []pgtext.Cell) bool {
	return slices.ContainsFunc(t.sourceKey, func(i int) bool { return !bytes.Equal(before[i].Text, after[i].Text) })
}
