package pgcatalog

import (
	"maps"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/format/wire"
)

// Storage describes the table for a later Compare. earlier is its description
// since the last copy, if any: consumers may still hold its dropped columns.
func (t *Table) Storage(earlier wire.Storage) wire.Storage {
	s := wire.Storage{
		OID: t.OID, Attributes: len(t.root.attributes), Key: t.Key,
		Leaves: map[uint32]wire.StoredLeaf{}, Columns: map[int16]wire.StoredColumn{},
	}
	for _, l := range t.leaves {
		s.Leaves[l.oid] = wire.StoredLeaf{File: l.file, Toast: l.toast, Membership: digest(l.entries)}
	}
	maps.Copy(s.Columns, earlier.Columns)
	for _, c := range t.Columns {
		s.Columns[c.number] = wire.StoredColumn{Name: c.Name, Type: c.Type.OID}
	}
	var writers strings.Builder
	for _, a := range t.root.attributes {
		writers.WriteString(a.transaction + " ")
	}
	s.Definition = digest(writers.String())
	return s
}

// Pristine reports whether every row that the table ever had went through the
// log as it is now, so that publishing it from its birth needs no copy.
func (t *Table) Pristine() bool {
	return !slices.ContainsFunc(t.leaves, func(l *leaf) bool {
		// Whole old rows are given the key that the table has now.
		keyedLater := l.identity == "f" && len(t.Key) > 0 && !strings.HasPrefix(l.createdBy, l.keyMadeBy+".")
		return keyedLater || !l.bornInPlace() || slices.ContainsFunc(l.attributes, func(a attribute) bool { return a.hasMissing || a.dropped })
	})
}

// bornInPlace reports whether the leaf was never rewritten and never anywhere
// else. ATTACH PARTITION rewrites every column's row; PARTITION OF does not.
func (l *leaf) bornInPlace() bool {
	for _, r := range l.path[1:] {
		if !slices.ContainsFunc(r.attributes, func(a attribute) bool { return !a.dropped && a.command == r.createdBy }) {
			return false
		}
	}
	return l.file == l.oid
}
