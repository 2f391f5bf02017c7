package consumertest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
)

// Row gives values by column. A string is the text that Postgres would print. nil
// is NULL. Booleans, numbers, []byte, time.Time, a driver.Valuer or fmt.Stringer,
// and pointers to and slices of these are printed for you, and any other value of
// a json or jsonb column is marshalled.
type Row map[string]any

// Change is a change to add to a [Source]. If it was made from an unknown column
// or a value that cannot be printed, its transaction's iterator ends in that error.
type Change struct {
	change  unbottle.Change
	message *unbottle.Message // in its place
	err     error
}

// Insert makes a row. Columns left out are NULL.
func Insert(table *unbottle.Table, row Row) Change {
	after, err := build(table, row, unbottle.Null)
	return Change{change: unbottle.Change{Table: table, Op: unbottle.Insert, After: after}, err: err}
}

// Update changes a row. before is as for [Delete], and may be nil if the key is in
// after and does not change. Columns left out of after keep their value: they are
// absent, like large values, unless the old row has them.
func Update(table *unbottle.Table, before, after Row) Change {
	if before == nil {
		before = after
	}
	c := Delete(table, before)
	row, err := build(table, after, unbottle.Absent)
	if err = errors.Join(c.err, err); err != nil {
		return Fail(err)
	}
	values := slices.Clone(row.Values())
	for i, old := range c.change.Before.Values() {
		if values[i].Kind == unbottle.Absent {
			values[i] = old
		}
	}
	c.change.Op, c.change.After = unbottle.Update, unbottle.NewRow(table, values)
	return c
}

// Delete removes a row. As in the real stream, only its key is delivered, unless
// the table has FullIdentity set: then columns left out are NULL.
func Delete(table *unbottle.Table, row Row) Change {
	before, err := build(table, row, unbottle.Null)
	if err != nil {
		return Fail(err)
	}
	values := slices.Clone(before.Values())
	for i, column := range table.Columns {
		if !column.Key && !table.FullIdentity {
			values[i] = unbottle.Value{}
		}
	}
	return Change{change: unbottle.Change{Table: table, Op: unbottle.Delete, Before: unbottle.NewRow(table, values)}}
}

// Truncate removes every row.
func Truncate(table *unbottle.Table) Change {
	return Change{change: unbottle.Change{Table: table, Op: unbottle.Truncate}}
}

// Message is a message in its place among the changes.
func Message(prefix string, content []byte) Change {
	return Change{message: &unbottle.Message{Prefix: prefix, Content: content}}
}

// Fail ends a transaction's iterator with err at this point, as when Kafka has lost
// the rest of a snapshot.
func Fail(err error) Change { return Change{err: err} }

func build(table *unbottle.Table, row Row, omitted unbottle.Kind) (unbottle.Row, error) {
	values := slices.Repeat([]unbottle.Value{{Kind: omitted}}, len(table.Columns))
	for _, name := range slices.Sorted(maps.Keys(row)) {
		i := table.ColumnIndex(name)
		if i < 0 {
			return unbottle.Row{}, fmt.Errorf("consumertest: %s has no column %q", table.TableName, name)
		}
		var err error
		if values[i], err = printValue(row[name], table.Columns[i].OID); err != nil {
			return unbottle.Row{}, fmt.Errorf("consumertest: column %q of %s: %w", name, table.TableName, err)
		}
	}
	return unbottle.NewRow(table, values), nil
}
