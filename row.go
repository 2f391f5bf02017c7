package unbottle

import "fmt"

// Kind says what a row holds for a column.
type Kind uint8

const (
	// Absent means that the change does not carry the column: it is outside the
	// key of an old row, or a large (TOAST) value that an update left alone. It
	// says nothing about the value, and is never NULL.
	Absent Kind = iota
	// Null is SQL's NULL.
	Null
	// Present means that there is a value.
	Present
)

// Value is one column of a row.
type Value struct {
	Kind Kind
	// Text is the value exactly as Postgres prints it (ISO dates, in UTC). It is
	// empty unless Kind is Present.
	Text string
}

// Row is the old or new version of a table's row. It is immutable, and may be
// kept for as long as you like. In the zero Row every column is absent.
type Row struct {
	table  *Table
	values []Value
}

// NewRow makes a row from one value for each of the table's columns, and takes
// ownership of the slice. Only sources of transactions need it.
func NewRow(table *Table, values []Value) Row { return Row{table, values} }

// IsZero reports whether there is no row, as before an insert.
func (r Row) IsZero() bool { return r.table == nil }

// Values returns the values in the order of the table's columns. Do not modify
// them.
func (r Row) Values() []Value { return r.values }

// Text returns a column's value as Postgres prints it. If there is none, the error
// says why: [ErrNull], [ErrNotSent], [ErrNoColumn], or just [ErrAbsent] for the zero Row.
func (r Row) Text(column string) (string, error) {
	switch value := r.Value(column); value.Kind {
	case Absent:
		return "", r.absent(column)
	case Null:
		return "", fmt.Errorf("%w: %q of %s; scan it into a pointer to allow that", ErrNull, column, r.table)
	default:
		return value.Text, nil
	}
}

func (r Row) has(column string) bool { return !r.IsZero() && r.table.ColumnIndex(column) >= 0 }

// Value returns the named column, which is absent if the table has none such. It
// checks nothing, so prefer [Row.Text] or [Row.Scan].
func (r Row) Value(column string) Value {
	if r.table != nil {
		if i := r.table.ColumnIndex(column); 0 <= i && i < len(r.values) {
			return r.values[i]
		}
	}
	return Value{}
}
