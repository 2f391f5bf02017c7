package pgcatalog

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// Hiding is what becomes of a column's values. Package hidden sets it on a catalog's
// attributes, and the tables that are listed afterwards have it.
type Hiding string

// The ways to hide a column, and the absence of one.
const (
	Shown    Hiding = ""
	Hashed   Hiding = "hashed"
	Excluded Hiding = "excluded"
)

// HidesColumns reports whether any published column is hidden.
func (t *Table) HidesColumns() bool {
	return slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Hiding != Shown })
}

// NeverSends reports whether no publication can have an attribute.
func (c *Catalog) NeverSends(a Attribute) bool {
	return a.Generated == "v" || a.Generated == "s" && c.major < 18
}

// Visible returns the columns as consumers see them.
func Visible(table unbottle.TableName, columns []Column, key []string) (visible []Column, err error) {
	for _, c := range columns {
		switch {
		case c.Hiding == Hashed:
			c.Type = TypeRef{pgtype.TextOID, -1}
		case c.Hiding == Excluded && slices.Contains(key, c.Name):
			return nil, retry.Permanentf("column %q of %s is excluded, and rows cannot be told apart without it, since it is in the key: "+
				"move its pattern to Config.HashColumns, or leave the table out with Config.Exclude", c.Name, table)
		case c.Hiding == Excluded:
			continue
		}
		visible = append(visible, c)
	}
	return visible, nil
}
