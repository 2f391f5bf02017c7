package pgcatalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/suggest"
)

// repackSchema holds the tables that pg_repack makes while it works.
const repackSchema = "repack"

// Selected returns the chosen tables, by name, as they would be if published whole.
func (c *Catalog) Selected(s Selection) []*Table {
	whole := &Publication{AllTables: true, generated: c.major >= 18}
	return c.tables(whole, func(r *Relation) bool { return c.chooses(s, r) })
}

// Published returns the chosen tables that the publication has, by name. Listing
// a table there counts as naming it.
func (c *Catalog) Published(s Selection) []*Table {
	p := c.Publication
	if p == nil {
		return nil
	}
	return c.tables(p, func(r *Relation) bool { return c.chooses(s, r) || s.Matches(r.Name) && p.tables[r.OID].entry != 0 })
}

// chooses leaves an extension's tables to the extension, unless they are named.
func (c *Catalog) chooses(s Selection, r *Relation) bool {
	return s.Matches(r.Name) && (c.extensionOf(r) == "" || s.names(r.Name))
}

// Chooses is the same for a table that is known only by its name.
func (c *Catalog) Chooses(s Selection, name unbottle.TableName) bool {
	return c.chooses(s, &Relation{Name: name})
}

func (c *Catalog) extensionOf(r *Relation) string {
	if c.hasRepack && r.Name.Schema == repackSchema {
		return "pg_repack"
	}
	return r.Extension
}

// Unlogged names the chosen tables and partitions that Postgres cannot publish.
func (c *Catalog) Unlogged(s Selection) (names []string) {
	for _, out := range c.overlooked(s, nil) {
		if out.Cause == Unlogged {
			names = append(names, out.Table.String())
		}
	}
	return names
}

// overlooked lists what a user may think that a selection covers, beyond the
// tables that it gives.
func (c *Catalog) overlooked(s Selection, given []*Table) (found []LeftOut) {
	isGiven := map[uint32]bool{}
	for _, t := range given {
		isGiven[t.OID] = true
	}
	for _, r := range c.relations {
		root := c.root(r)
		switch {
		case !r.Logged && c.chooses(s, root):
			found = append(found, LeftOut{Table: r.Name, Cause: Unlogged,
				Reason: fmt.Sprintf("it is unlogged: run ALTER TABLE %s SET LOGGED if it should be published", r.Name)})
		case r != root || isGiven[r.OID] || s.excludes(r.Name):
		case s.Matches(r.Name) && !c.chooses(s, r):
			found = append(found, LeftOut{Table: r.Name, Cause: ExtensionTable,
				Reason: fmt.Sprintf("it belongs to extension %s: name it in Config.Tables if it should be published", c.extensionOf(r))})
		default:
			if ancestor := c.ancestorAmong(r, isGiven); ancestor != nil {
				found = append(found, LeftOut{Table: r.Name, Cause: ChildTable, Reason: fmt.Sprintf("it inherits from %s, whose own rows are "+
					"published without its children's: publish it too, or name it in Config.Exclude", ancestor.Name)})
			}
		}
	}
	slices.SortFunc(found, func(a, b LeftOut) int { return CompareNames(a.Table, b.Table) })
	return found
}

func (c *Catalog) ancestorAmong(r *Relation, oids map[uint32]bool) *Relation {
	for _, oid := range r.Inherits {
		parent := c.relations[oid]
		if parent == nil {
			continue
		}
		if oids[oid] {
			return parent
		}
		if ancestor := c.ancestorAmong(parent, oids); ancestor != nil {
			return ancestor
		}
	}
	return nil
}

// Mistyped reports each name without wildcards that is not a table's. A slip in
// an exclusion would otherwise let a table out unnoticed.
func (c *Catalog) Mistyped(s Selection) (problems []error) {
	var publishable, all []string
	for _, r := range c.relations {
		if r.ParentOID == 0 && r.Logged {
			publishable = append(publishable, r.Name.String())
		}
		if r.ParentOID == 0 {
			all = append(all, r.Name.String())
		}
	}
	slices.Sort(publishable)
	check := func(patterns []pattern, names []string) {
		for _, p := range patterns {
			if p.isName() && !slices.Contains(names, p.name.String()) {
				problems = append(problems, fmt.Errorf("the source has no table %s (partitions go by their "+
					"root's name, and unlogged tables cannot be published)%s", p.name, suggest.Near(p.name.String(), publishable)))
			}
		}
	}
	check(s.include, publishable)
	check(s.exclude, all)
	return problems
}

// CompareNames orders tables by schema and name.
func CompareNames(a, b unbottle.TableName) int {
	return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
}
