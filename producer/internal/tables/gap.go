package tables

// Comparing two looks at a table. Any number of migrations may lie between them,
// so a difference is a gap in the stream unless it is proved harmless.

import (
	"cmp"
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

func findGap(look Look, table *pgcatalog.Table, was wire.Storage) gap {
	if reason := missedRows(look, table, was); reason != "" {
		return gap{reason: reason}
	}
	for _, c := range table.Columns {
		if before, known := was.Columns[c.Number]; known && before.Hiding != string(c.Hiding) {
			return gap{reason: fmt.Sprintf("column %q is now %s", c.Name, cmp.Or(c.Hiding, "revealed"))}
		}
	}
	return rewrite(cmp.Or(lostPartition(table, was), changedColumn(table, was), changedType(look.Catalog, table, was), changedFile(table, was)))
}

// missedRows proves that each leaf has been published all along, and in one way.
func missedRows(look Look, table *pgcatalog.Table, was wire.Storage) string {
	for _, leaf := range table.Leaves {
		before, known := was.Leaves[leaf.OID]
		now := storedLeaf(leaf)
		switch {
		case !known && !publishedFromBirth(table, leaf, was) && !look.Empty[leaf.OID]:
			return fmt.Sprintf("partition %s joined it, perhaps with rows", leaf.Name)
		case leaf.Identity == "f" && len(table.Key) > 0 && keyChanged(table, was):
			return "it has a new key, by which consumers do not know its rows"
		case !known:
		case before.Membership != now.Membership:
			return fmt.Sprintf("the way that %s is published or attached has changed", leaf.Name)
		case before.Schemas != now.Schemas && !fromFirstRelease(was):
			return fmt.Sprintf("%s may have been outside the published schemas for a while", leaf.Name)
		case before.File != now.File && leaf.Sender != leaf.Relation:
			return "a partition may have been truncated, which the publication does not send"
		}
	}
	return ""
}

func lostPartition(table *pgcatalog.Table, was wire.Storage) string {
	kept := 0
	for _, leaf := range table.Leaves {
		if _, known := was.Leaves[leaf.OID]; known {
			kept++
		}
	}
	if kept < len(was.Leaves) {
		return "a partition was detached, dropped or made unlogged"
	}
	return ""
}

// changedColumn proves, by number, that each column is as it was, or is new and
// NULL in every row that the stream has not shown since.
func changedColumn(table *pgcatalog.Table, was wire.Storage) string {
	usedNames := map[string]bool{}
	for _, c := range was.Columns {
		usedNames[c.Name] = true
	}
	newFile := func(leaf *pgcatalog.Leaf) bool {
		before, known := was.Leaves[leaf.OID]
		return known && before.File != leaf.File
	}
	for _, c := range table.Columns {
		before, known := was.Columns[c.Number]
		hasDefault := func(leaf *pgcatalog.Leaf) bool {
			return slices.ContainsFunc(leaf.Attributes, func(a pgcatalog.Attribute) bool { return a.Name == c.Name && a.HasMissing })
		}
		switch {
		case known && before.Name != c.Name:
			return fmt.Sprintf("column %q was renamed to %q", before.Name, c.Name)
		case known && !sameValues(before.Type, c.Type.OID):
			return fmt.Sprintf("column %q changed its type", c.Name)
		case known:
		case int(c.Number) <= was.Attributes:
			return fmt.Sprintf("column %q is now published", c.Name)
		case usedNames[c.Name]:
			return fmt.Sprintf("column %q was dropped and added again", c.Name)
		case slices.ContainsFunc(table.Leaves, hasDefault):
			return fmt.Sprintf("column %q was added with a default", c.Name)
		case table.Root.Attributes[c.Number-1].Generated != "":
			return fmt.Sprintf("generated column %q was added", c.Name)
		case slices.ContainsFunc(table.Leaves, newFile): // which erases the catalog's note of a default
			return fmt.Sprintf("column %q was added, and a rewrite may have filled it", c.Name)
		}
	}
	return ""
}

// sameValues reports whether a column can change between two types unnoticed.
func sameValues(a, b uint32) bool {
	isText := func(oid uint32) bool { return oid == pgtype.TextOID || oid == pgtype.VarcharOID }
	return a == b || isText(a) && isText(b)
}

// changedFile proves that each new file comes from TRUNCATE, which is logged, or
// from a rewrite that keeps the values, such as VACUUM FULL.
func changedFile(table *pgcatalog.Table, was wire.Storage) string {
	for _, leaf := range table.Leaves {
		before, known := was.Leaves[leaf.OID]
		switch {
		case !known || before.File == leaf.File:
		case leaf.Toast != 0 && leaf.Toast == before.Toast:
			// Those keep the TOAST table, and no rewrite by ALTER TABLE does.
		case was.Definition != definition(table):
			return "ALTER TABLE may have rewritten it"
		case leaf.Relation == table.Root && leaf.Listed:
			// Only SET UNLOGGED is left, which Postgres refuses for a listed table.
		default:
			return "it was rewritten, and may have been unlogged for a while"
		}
	}
	return ""
}
