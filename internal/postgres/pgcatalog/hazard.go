package pgcatalog

import (
	"fmt"
	"slices"
)

// Hazards lists the ways in which the publication fails the application's writes.
func (c *Catalog) Hazards() []error {
	return c.hazards(c.Publication, func(*Table) bool { return false })
}

// hazards finds the tables whose updates and deletes Postgres refuses because of
// a publication, whether or not a producer has chosen them. It passes over the
// missing identity of a table that is dealt with elsewhere.
func (c *Catalog) hazards(p *Publication, dealtWith func(*Table) bool) (found []error) {
	for _, t := range c.tables(p, func(*Relation) bool { return true }) {
		for _, l := range t.Leaves {
			cause, remedy := t.refusesWrites(l)
			if cause == "" || cause == noIdentity && dealtWith(t) {
				continue
			}
			if p.AllTables {
				remedy += ". A publication FOR ALL TABLES cannot leave it out, not even with Config.Exclude"
			}
			found = append(found, fmt.Errorf("the application's UPDATEs and DELETEs on %s fail, because publication %q has it and %s: %s",
				l.Name, p.Name, cause, remedy))
			break
		}
	}
	return found
}

const noIdentity = "it has no replica identity"

// refusesWrites follows Postgres's own check before an update or delete.
func (t *Table) refusesWrites(l *Leaf) (cause, remedy string) {
	identity := l.columnNames(l.Key)
	switch {
	case l.Identity == "f":
		if obstacle := t.fullIdentityObstacle(); obstacle != "" {
			return "it has both REPLICA IDENTITY FULL and " + obstacle, "use a primary key or an index as its replica identity"
		}
		return "", ""
	case l.Identity == "n" || len(identity) == 0:
		return noIdentity, fmt.Sprintf("give it a primary key, or run ALTER TABLE %s REPLICA IDENTITY FULL", l.Name)
	}
	for _, column := range l.filterColumns {
		if !slices.Contains(identity, column) {
			return fmt.Sprintf("its row filter uses column %q, which is not in the replica identity", column),
				fmt.Sprintf("filter on the key's columns alone, or run ALTER TABLE %s REPLICA IDENTITY FULL", l.Name)
		}
	}
	for _, column := range identity {
		// Before Postgres 18 a generated column is unpublished, and that is let pass.
		if !slices.Contains(t.ColumnNames(), column) && (t.columnList || t.major >= 18) {
			return fmt.Sprintf("does not publish column %q of its replica identity", column), "publish that column"
		}
	}
	return "", ""
}
