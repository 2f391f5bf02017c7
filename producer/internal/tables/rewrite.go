package tables

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// gap is a way in which a table's rows may differ from what the stream has shown.
// The zero gap is none.
type gap struct {
	reason string
	// rewrite is set if rows were changed or removed in place. Otherwise rows
	// have come that consumers never saw, or later changes would not fit theirs.
	rewrite bool
}

func rewrite(reason string) gap { return gap{reason: reason, rewrite: reason != ""} }

// findGap compares a table with its last description. Any number of migrations
// may lie between the two, so it errs towards finding one.
func findGap(look Look, t *pgcatalog.Table, was wire.Storage) gap {
	now := storageOf(t, wire.Storage{})
	reason := changedColumn(t, was)
	for _, l := range t.Leaves {
		before, known := was.Leaves[l.OID]
		switch {
		case !known && !publishedFromBirth(l) && !look.Empty[l.OID]:
			return gap{reason: fmt.Sprintf("partition %s joined it, perhaps with rows", l.Name)}
		case !known && !publishedFromBirth(l):
		case known && before.Membership != now.Leaves[l.OID].Membership:
			return gap{reason: fmt.Sprintf("the way that %s is published or attached has changed", l.Name)}
		case l.Identity == "f" && len(t.Key) > 0 && !slices.Equal(slices.Sorted(slices.Values(t.Key)), slices.Sorted(slices.Values(was.Key))):
			return gap{reason: "it has a new key, which rows that are still in the stream may not keep to"}
		case !known || before.File == l.File:
		case t.Root.Partitioned && look.Catalog.Publication.ViaRoot:
			return gap{reason: "a partition may have been truncated, which the publication does not send"}
		case l.Toast != 0 && l.Toast == before.Toast:
			// TRUNCATE, VACUUM FULL and CLUSTER keep the TOAST table, and ALTER TABLE does not.
		case was.Definition != now.Definition:
			reason = "ALTER TABLE rewrote it"
		case !l.Listed && (before.Toast != 0 || !lastTruncated(l)):
			// Postgres refuses SET UNLOGGED only for tables that a publication lists.
			reason = "it was rewritten, and may have been unlogged for a while"
		}
	}
	for oid := range was.Leaves {
		if _, kept := now.Leaves[oid]; !kept {
			reason = "a partition was detached or dropped"
		}
	}
	return rewrite(reason)
}

// lastTruncated is true only if the leaf's file comes from TRUNCATE, which numbers
// the indexes' files next. A rewrite spends OIDs on a transient table's types first.
func lastTruncated(l *pgcatalog.Leaf) bool { return l.IndexFile == l.File+1 }

func changedColumn(t *pgcatalog.Table, was wire.Storage) string {
	names := map[string]bool{}
	for _, c := range was.Columns {
		names[c.Name] = true
	}
	// A column that came and went unseen may have had the name of a new one.
	unseen := slices.ContainsFunc(t.Root.Attributes, func(a pgcatalog.Attribute) bool { return a.Dropped && int(a.Number) > was.Attributes })
	for _, c := range t.Columns {
		before, known := was.Columns[c.Number]
		filled := func(a pgcatalog.Attribute) bool { return a.Name == c.Name && a.HasMissing }
		switch {
		case known && before.Name != c.Name:
			return fmt.Sprintf("column %q was renamed to %q", before.Name, c.Name)
		case known && !sameValues(before.Type, c.Type.OID):
			return fmt.Sprintf("column %q changed its type", c.Name)
		case known:
		case names[c.Name] || unseen:
			return fmt.Sprintf("column %q may have been dropped and added again", c.Name)
		case slices.ContainsFunc(t.Leaves, func(l *pgcatalog.Leaf) bool { return slices.ContainsFunc(l.Attributes, filled) }):
			return fmt.Sprintf("column %q was added with a default", c.Name)
		case t.Root.Attributes[c.Number-1].Generated != "":
			return fmt.Sprintf("generated column %q was added", c.Name)
		case int(c.Number) <= was.Attributes:
			return fmt.Sprintf("column %q is now published", c.Name)
		}
	}
	return ""
}

// sameValues reports whether a column can change between two types unnoticed.
func sameValues(a, b uint32) bool {
	isText := func(oid uint32) bool { return oid == pgtype.TextOID || oid == pgtype.VarcharOID }
	return a == b || isText(a) && isText(b)
}

// compareColumns checks the columns with which the stream sends a table's rows.
// One that no catalog has shown was renamed or retyped between two looks.
func compareColumns(sent []pgcatalog.Column, stored wire.Storage) gap {
	types := map[string][]uint32{}
	for _, c := range stored.Columns {
		types[c.Name] = append(types[c.Name], c.Type)
	}
	for _, c := range sent {
		if !slices.ContainsFunc(types[c.Name], func(oid uint32) bool { return sameValues(oid, c.Type.OID) }) {
			return rewrite(fmt.Sprintf("column %q has since been renamed, retyped or dropped", c.Name))
		}
	}
	return gap{}
}

// mayHaveHeld reports whether a relation with these columns, which no longer
// exists, could have been a partition of a stored table.
func mayHaveHeld(stored wire.Storage, sent []pgcatalog.Column) bool {
	_, plain := stored.Leaves[stored.OID]
	return !plain && len(stored.Columns) > 0 && compareColumns(sent, stored) == gap{}
}
