package pgcatalog

import (
	"fmt"
	"slices"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Keyless reports whether the table's updates and deletes would fail in the
// application once it is published, or could not be traced to one row.
func (t *Table) Keyless() bool { return slices.ContainsFunc(t.Leaves, t.keyless) }

func (t *Table) keyless(l *Leaf) bool {
	return l.Identity == "n" || l.Identity != "f" && len(t.Key) == 0
}

// FullIdentityStatements returns what would cure a keyless table. That is nothing
// where REPLICA IDENTITY FULL would itself break the application's writes.
func (t *Table) FullIdentityStatements() (statements []string) {
	if t.fullIdentityObstacle() != "" {
		return nil
	}
	for _, l := range t.Leaves {
		if t.keyless(l) {
			for _, r := range []*Relation{l.Sender, l.Relation} {
				statements = append(statements, "ALTER TABLE ONLY "+quote(r.Name)+" REPLICA IDENTITY FULL")
			}
		}
	}
	slices.Sort(statements)
	return slices.Compact(statements)
}

func (t *Table) fullIdentityObstacle() string {
	if t.columnList {
		return "a column list"
	}
	unpublished := func(a Attribute) bool {
		return !a.Dropped && a.Generated != "" && !slices.Contains(t.ColumnNames(), a.Name)
	}
	if t.major >= 18 && slices.ContainsFunc(t.Root.Attributes, unpublished) {
		return "a generated column that is not published"
	}
	return ""
}

// Owned reports whether this role may alter the table and put it in a publication.
func (t *Table) Owned() bool {
	return t.Root.Owned && !slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return !l.Owned })
}

// Problems lists what keeps role from publishing the table faithfully, apart
// from a missing key, each with its remedy.
func (t *Table) Problems(role string) (problems []error) {
	add := func(format string, args ...any) {
		problems = append(problems, fmt.Errorf("table %s "+format, append([]any{t.Name}, args...)...))
	}
	published := t.ColumnNames()
	hidden := func(a Attribute) bool { return !a.Readable && slices.Contains(published, a.Name) }
	// Grants on columns do not cover tableoid, by which partitions are told apart.
	if slices.ContainsFunc(t.Root.Attributes, hidden) || t.Root.Partitioned && !t.Root.Readable {
		add("cannot be read: run GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %s TO %[3]s",
			pgdial.Quote(t.Name.Schema), pgdial.Quote(role), t.Name)
	}
	if t.Root.RowSecurity {
		add("has row-level security, which would hide rows from the snapshot but not from the stream: "+
			"run ALTER ROLE %s BYPASSRLS, or exclude the table", pgdial.Quote(role))
	}
	if t.mixedLists {
		add("is published with different column lists for its partitions: give them all the same one")
	}
	anyFull := slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return l.Identity == "f" })
	if obstacle := t.fullIdentityObstacle(); anyFull && obstacle != "" {
		add("has REPLICA IDENTITY FULL and %s, so Postgres refuses its updates while it is published: "+
			"use a primary key or an index as its replica identity, or exclude the table", obstacle)
	}
	if slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return (l.Identity == "f") != (l.Sender.Identity == "f") }) {
		add("is published via its root, whose replica identity differs from its partitions', " +
			"so old rows would be mislabelled: give them all the same REPLICA IDENTITY")
	}
	return problems
}
