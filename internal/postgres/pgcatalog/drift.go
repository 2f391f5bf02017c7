package pgcatalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Drift is a reason to copy a table again. The zero Drift is none.
type Drift struct {
	Reason string
	// Migration is set if rows were changed or removed in place. Otherwise rows
	// have come that consumers never saw, or later changes would not fit theirs.
	Migration bool
}

func migration(reason string) Drift { return Drift{Reason: reason, Migration: reason != ""} }

// Compare tells whether the table's rows may have changed, since it was
// described as was, in a way that the stream does not show. Any number of
// migrations may lie between the two, so it errs towards yes.
func (c *Catalog) Compare(ctx context.Context, conn *pgx.Conn, t *Table, was wire.Storage) (Drift, error) {
	now := t.Storage(wire.Storage{})
	reason := t.changedColumn(was)
	for _, l := range t.leaves {
		before, known := was.Leaves[l.oid]
		listed := c.Publication.tables[l.oid].entry != 0
		switch {
		case !known && (listed || !l.bornInPlace()):
			if unused, err := l.neverHadRows(ctx, conn); err != nil || !unused {
				return Drift{Reason: fmt.Sprintf("partition %s joined it, perhaps with rows", l.name)}, err
			}
		case known && before.Membership != now.Leaves[l.oid].Membership:
			return Drift{Reason: fmt.Sprintf("the way that %s is published or attached has changed", l.name)}, nil
		case l.identity == "f" && len(t.Key) > 0 && !sameNames(t.Key, was.Key):
			return Drift{Reason: "it has a new key, which rows that are still in the stream may not keep to"}, nil
		case !known || before.File == l.file:
		case t.root.partitioned && c.Publication.ViaRoot:
			return Drift{Reason: "a partition may have been truncated, which the publication does not send"}, nil
		case l.toast != 0 && l.toast == before.Toast:
			// TRUNCATE, VACUUM FULL and CLUSTER keep the TOAST table, and ALTER TABLE does not.
		case was.Definition != now.Definition:
			reason = "ALTER TABLE rewrote it"
		case !listed && (before.Toast != 0 || !l.lastTruncated()):
			// Postgres refuses SET UNLOGGED only for tables that a publication lists.
			reason = "it was rewritten, and may have been unlogged for a while"
		}
	}
	for oid := range was.Leaves {
		if _, kept := now.Leaves[oid]; !kept {
			reason = "a partition was detached or dropped"
		}
	}
	return migration(reason), nil
}

// lastTruncated is true only if the leaf's file comes from TRUNCATE, which numbers
// the indexes' files next. A rewrite spends OIDs on a transient table's types first.
func (l *leaf) lastTruncated() bool { return l.indexFile == l.file+1 }

func (l *leaf) neverHadRows(ctx context.Context, conn *pgx.Conn) (empty bool, err error) {
	if l.file != l.oid || l.rows >= 0 { // TRUNCATE or VACUUM may have given back pages
		return false, nil
	}
	err = conn.QueryRow(ctx, "SELECT coalesce(pg_relation_size($1::oid), 1) = 0", l.oid).Scan(&empty)
	if pgdial.Code(err) == "55P03" { // locked by a migration
		return false, nil
	}
	return empty, err
}

func (t *Table) changedColumn(was wire.Storage) string {
	names := map[string]bool{}
	for _, c := range was.Columns {
		names[c.Name] = true
	}
	// A column that came and went unseen may have had the name of a new one.
	unseen := slices.ContainsFunc(t.root.attributes, func(a attribute) bool { return a.dropped && int(a.number) > was.Attributes })
	for _, c := range t.Columns {
		before, known := was.Columns[c.number]
		filled := func(a attribute) bool { return a.name == c.Name && a.hasMissing }
		switch {
		case known && before.Name != c.Name:
			return fmt.Sprintf("column %q was renamed to %q", before.Name, c.Name)
		case known && !sameValues(before.Type, c.Type.OID):
			return fmt.Sprintf("column %q changed its type", c.Name)
		case known:
		case names[c.Name] || unseen:
			return fmt.Sprintf("column %q may have been dropped and added again", c.Name)
		case slices.ContainsFunc(t.leaves, func(l *leaf) bool { return slices.ContainsFunc(l.attributes, filled) }):
			return fmt.Sprintf("column %q was added with a default", c.Name)
		case t.root.attributes[c.number-1].generated != "":
			return fmt.Sprintf("generated column %q was added", c.Name)
		case int(c.number) <= was.Attributes:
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

// CompareColumns checks the columns with which the stream sends a table's rows.
// One that no catalog has shown was renamed or retyped between two looks.
func CompareColumns(sent []Column, stored wire.Storage) Drift {
	types := map[string][]uint32{}
	for _, c := range stored.Columns {
		types[c.Name] = append(types[c.Name], c.Type)
	}
	for _, c := range sent {
		if !slices.ContainsFunc(types[c.Name], func(oid uint32) bool { return sameValues(oid, c.Type.OID) }) {
			return migration(fmt.Sprintf("column %q has since been renamed, retyped or dropped", c.Name))
		}
	}
	return Drift{}
}

// MayHaveHeld reports whether a relation with these columns, which no longer
// exists, could have been a partition of a stored table.
func MayHaveHeld(stored wire.Storage, sent []Column) bool {
	_, plain := stored.Leaves[stored.OID]
	return !plain && len(stored.Columns) > 0 && CompareColumns(sent, stored) == Drift{}
}
