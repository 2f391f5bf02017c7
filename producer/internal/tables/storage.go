package tables

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// storageOf describes the table for a later look. earlier is its description
// since the last copy, if any: consumers may still hold its dropped columns.
func storageOf(t *pgcatalog.Table, earlier wire.Storage) wire.Storage {
	s := wire.Storage{
		OID: t.OID, Attributes: len(t.Root.Attributes), Key: t.Key,
		Leaves: map[uint32]wire.StoredLeaf{}, Columns: map[int16]wire.StoredColumn{},
	}
	for _, l := range t.Leaves {
		s.Leaves[l.OID] = wire.StoredLeaf{File: l.File, Toast: l.Toast, Membership: digest(l.Entries)}
	}
	maps.Copy(s.Columns, earlier.Columns)
	for _, c := range t.Columns {
		s.Columns[c.Number] = wire.StoredColumn{Name: c.Name, Type: c.Type.OID}
	}
	var writers strings.Builder
	for _, a := range t.Root.Attributes {
		writers.WriteString(a.Transaction + " ")
	}
	s.Definition = digest(writers.String())
	return s
}

// pristine reports whether every row that the table ever had went through the
// log as it is now, so that publishing it from its birth needs no copy.
func pristine(t *pgcatalog.Table) bool {
	return !slices.ContainsFunc(t.Leaves, func(l *pgcatalog.Leaf) bool {
		// Whole old rows are given the key that the table has now.
		keyedLater := l.Identity == "f" && len(t.Key) > 0 && !strings.HasPrefix(l.CreatedBy, l.KeyMadeBy+".")
		return keyedLater || !bornInPlace(l) || slices.ContainsFunc(l.Attributes, func(a pgcatalog.Attribute) bool { return a.HasMissing || a.Dropped })
	})
}

// bornInPlace reports whether the leaf was never rewritten and never anywhere
// else. ATTACH PARTITION rewrites every column's row; PARTITION OF does not.
func bornInPlace(l *pgcatalog.Leaf) bool {
	for _, r := range l.Path[1:] {
		if !slices.ContainsFunc(r.Attributes, func(a pgcatalog.Attribute) bool { return !a.Dropped && a.Command == r.CreatedBy }) {
			return false
		}
	}
	return l.File == l.OID
}

// publishedFromBirth reports whether a partition has been published through its
// table for as long as it has been there.
func publishedFromBirth(l *pgcatalog.Leaf) bool { return !l.Listed && bornInPlace(l) }

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
