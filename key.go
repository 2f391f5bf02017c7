package unbottle

import (
	"fmt"
	"strings"
)

// Key returns a text that tells the changed row from the table's others: the values of
// its key columns, such as 7 or 7,eu. A value that is empty, or has a comma or a double quote,
// is quoted as in CSV. For an update it is the new key.
//
// The error is [ErrNoKey] for a truncation, and for a table without a key.
func (c Change) Key() (string, error) { return c.key(c.After, c.Before) }

// OldKey is Key, except for an update that changes the key: then it is the one that
// the row had before.
func (c Change) OldKey() (string, error) { return c.key(c.Before, c.After) }

// key takes from other what row lacks, such as a large value that an update left alone.
func (c Change) key(row, other Row) (string, error) {
	if c.Op == Truncate {
		return "", fmt.Errorf("%w: it truncates %s", ErrNoKey, c.Table)
	}
	var parts []string
	for _, column := range c.Table.Columns {
		if !column.Key {
			continue
		}
		from := row
		if row.Value(column.Name).Kind == Absent && !other.IsZero() {
			from = other
		}
		text, err := from.Text(column.Name)
		if err != nil {
			return "", err
		}
		if text == "" || strings.ContainsAny(text, `,"`) {
			text = `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
		}
		parts = append(parts, text)
	}
	if parts == nil {
		return "", fmt.Errorf("%w: give %s a primary key, or tell its rows apart by their values", ErrNoKey, c.Table)
	}
	return strings.Join(parts, ","), nil
}
