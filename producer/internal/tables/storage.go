package tables

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// describe returns what a later look must be compared with. was is the table's
// last description, if consumers keep their rows. Whatever differs from that is
// settled at the given position, which is zero if the stream is there already.
func (t *Tables) describe(table *pgcatalog.Table, was wire.Storage, settledAt unbottle.LSN) wire.Storage {
	now := wire.Storage{
		OID: table.OID, Attributes: len(table.Root.Attributes), Definition: definition(table),
		Leaves: map[uint32]wire.StoredLeaf{}, Columns: map[int16]wire.StoredColumn{},
		Key: table.Key, KeyWriter: table.Root.KeyMadeBy, KeySettledAt: was.KeySettledAt,
		DropsSettledAt: was.DropsSettledAt, ReprintedAt: was.ReprintedAt, Whole: wholeMembership(table),
	}
	for _, leaf := range table.Leaves {
		stored := storedLeaf(leaf)
		if before, known := was.Leaves[leaf.OID]; known {
			stored.SettledAt = before.SettledAt
		} else if leaf.Sender != leaf.Relation {
			stored.SettledAt = settledAt
		}
		now.Leaves[leaf.OID] = stored
	}
	if keyChanged(table, was) {
		now.KeySettledAt = settledAt
	}

	altered := now.Definition != was.Definition
	maps.Copy(now.Columns, was.Columns) // consumers may still hold the dropped ones
	for _, c := range table.Columns {
		column := was.Columns[c.Number]
		writer := table.Root.Attributes[c.Number-1].Transaction
		if altered && column.Writer != writer {
			column.SettledAt = settledAt
		}
		now.Columns[c.Number] = wire.StoredColumn{Name: c.Name, Type: c.Type.OID, Writer: writer, SettledAt: column.SettledAt, Hiding: string(c.Hiding)}
	}
	for _, a := range table.Root.Attributes {
		if a.Dropped {
			now.Dropped++
		}
	}
	if altered && now.Dropped != was.Dropped {
		now.DropsSettledAt = settledAt
	}
	now.Types = t.describeTypes(table, was, settledAt)
	now.LostTypesAt = was.LostTypesAt
	if t.lostType(was, now) {
		now.LostTypesAt = settledAt
	}
	if t.options.DDL {
		forTelling(table, &now)
	}
	return now
}

func storedLeaf(leaf *pgcatalog.Leaf) wire.StoredLeaf {
	stored := wire.StoredLeaf{File: leaf.File, Toast: leaf.Toast, Membership: digest(leaf.Entries)}
	if leaf.Schemas != "" {
		stored.Schemas = digest(leaf.Schemas)
	}
	return stored
}

func definition(table *pgcatalog.Table) string {
	var writers strings.Builder
	for _, a := range table.Root.Attributes {
		writers.WriteString(a.Transaction + " ")
	}
	return digest(writers.String())
}

func keyChanged(table *pgcatalog.Table, was wire.Storage) bool {
	return !sameKey(table.Key, was.Key) || !fromFirstRelease(was) && table.Root.KeyMadeBy != was.KeyWriter
}

func sameKey(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// fromFirstRelease reports whether a description lacks the later fields. What
// they would have said is taken from the next look, so an upgrade copies nothing.
func fromFirstRelease(was wire.Storage) bool {
	for _, column := range was.Columns {
		if column.Writer != "" {
			return false
		}
	}
	return len(was.Columns) > 0
}

// pristine reports whether every row that a table ever had went through the WAL
// as it is now, so that publishing it from its birth needs no copy.
func pristine(table *pgcatalog.Table) bool {
	return !slices.ContainsFunc(table.Leaves, func(leaf *pgcatalog.Leaf) bool {
		return !bornInPlace(leaf) || slices.ContainsFunc(leaf.Attributes, func(a pgcatalog.Attribute) bool { return a.HasMissing || a.Dropped })
	})
}

// keyedFromBirth reports whether a table's key came with CREATE TABLE's transaction.
func keyedFromBirth(table *pgcatalog.Table) bool {
	return !slices.ContainsFunc(table.Leaves, func(leaf *pgcatalog.Leaf) bool { return !strings.HasPrefix(leaf.CreatedBy, leaf.KeyMadeBy+".") })
}

// bornInPlace reports whether a leaf was never rewritten and never in another table.
func bornInPlace(leaf *pgcatalog.Leaf) bool {
	return leaf.File == leaf.OID && !slices.ContainsFunc(leaf.Path[1:], func(r *pgcatalog.Relation) bool { return !neverMoved(r) })
}

// neverMoved is true only if a relation was never attached or detached, either of
// which writes every column's row. CREATE TABLE … PARTITION OF does not.
func neverMoved(r *pgcatalog.Relation) bool {
	return slices.ContainsFunc(r.Attributes, func(a pgcatalog.Attribute) bool { return !a.Dropped && a.Command == r.CreatedBy })
}

// publishedFromBirth reports whether a partition has been published through its
// table for as long as it has been there, which is since the last description.
func publishedFromBirth(table *pgcatalog.Table, leaf *pgcatalog.Leaf, was wire.Storage) bool {
	allAlong := table.Whole != nil && (was.Whole == wholeMembership(table) || fromFirstRelease(was))
	return allAlong && !leaf.Listed && bornInPlace(leaf)
}

func wholeMembership(table *pgcatalog.Table) string {
	if table.Whole == nil || !table.Root.Partitioned {
		return ""
	}
	return digest(table.Whole.Entries + " " + table.Whole.Schemas)
}

// mayHaveCreated reports whether a relation may have been made by a transaction or
// by one of its subtransactions, whose ids are higher.
func mayHaveCreated(xid uint32, r *pgcatalog.Relation) bool {
	text, _, _ := strings.Cut(r.CreatedBy, ".")
	creator, err := strconv.ParseUint(text, 10, 32)
	return err != nil || int32(uint32(creator)-xid) >= 0
}

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
