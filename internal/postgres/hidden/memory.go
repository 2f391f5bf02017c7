package hidden

import (
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// Memory is what the rules have matched so far. It is not safe for concurrent use.
type Memory struct {
	Rules
	relations map[uint32]pgstored.HiddenRelation
}

// Has reports whether a relation has, or had, a hidden column.
func (m *Memory) Has(oid uint32) bool { return len(m.relations[oid].Columns) > 0 }

// Add remembers that patterns hide a column, and reports whether that is news.
func (m *Memory) Add(oid uint32, number int16, patterns []string) (news bool) {
	relation := m.relations[oid]
	column := relation.Columns[number]
	if !slices.ContainsFunc(patterns, func(text string) bool { return !slices.Contains(column.Patterns, text) }) {
		return false
	}
	column.Patterns = slices.Compact(slices.Sorted(slices.Values(slices.Concat(column.Patterns, patterns))))
	if relation.Columns == nil {
		relation.Columns = map[int16]pgstored.HiddenColumn{}
	}
	relation.Columns[number] = column
	m.relations[oid] = relation
	return true
}

// Forget lets go of the relations that are of no more use.
func (m *Memory) Forget(useless func(oid uint32) bool) {
	maps.DeleteFunc(m.relations, func(oid uint32, _ pgstored.HiddenRelation) bool { return useless(oid) })
}

// Mark remembers what is to be hidden in a catalog, and sets each attribute's Hiding.
func (m *Memory) Mark(catalog *pgcatalog.Catalog) {
	for oid := range catalog.OIDs() {
		r := catalog.Relation(oid)
		names := []unbottle.TableName{r.Name}
		for _, p := range m.patterns {
			if !p.table.Matches(r.Name) {
				continue
			}
			for _, a := range r.Attributes {
				if !a.Dropped && p.matches(names, a.Name) {
					m.Add(oid, a.Number, []string{p.text})
				}
			}
		}
	}
	for spreading := true; spreading; {
		spreading = false
		for oid := range catalog.OIDs() {
			spreading = m.spread(catalog, catalog.Relation(oid)) || spreading
		}
	}
	for oid, remembered := range m.relations {
		r := catalog.Relation(oid)
		if r == nil {
			continue
		}
		remembered.Name = r.Name
		m.relations[oid] = remembered
		for i, a := range r.Attributes {
			if column, found := remembered.Columns[a.Number]; found {
				r.Attributes[i].Hiding, column.Name = m.hiding(column.Patterns), a.Name
				remembered.Columns[a.Number] = column
			}
		}
	}
}

// spread hides the columns that have a hidden one's values: those of the same name in
// children, partitions and partitioned tables, and those that are computed from it.
func (m *Memory) spread(catalog *pgcatalog.Catalog, r *pgcatalog.Relation) (news bool) {
	for _, oid := range r.Inherits {
		news = m.pass(catalog.Relation(oid), r) || news
	}
	if parent := catalog.Relation(r.ParentOID); parent != nil {
		down, up := m.pass(parent, r), m.pass(r, parent)
		news = news || down || up
	}
	for _, a := range r.Attributes {
		for _, number := range a.ComputedFrom {
			news = m.Add(r.OID, a.Number, m.relations[r.OID].Columns[number].Patterns) || news
		}
	}
	return news
}

func (m *Memory) pass(from, to *pgcatalog.Relation) (news bool) {
	if from == nil || !m.Has(from.OID) {
		return false
	}
	for _, a := range from.Attributes {
		if column, found := m.relations[from.OID].Columns[a.Number]; found && !a.Dropped {
			news = m.addNamed(to, a.Name, column.Patterns) || news
		}
	}
	return news
}

func (m *Memory) addNamed(r *pgcatalog.Relation, name string, patterns []string) (news bool) {
	i := slices.IndexFunc(r.Attributes, func(a pgcatalog.Attribute) bool { return !a.Dropped && a.Name == name })
	return i >= 0 && m.Add(r.OID, r.Attributes[i].Number, patterns)
}

// Stored returns a copy for the state.
func (m *Memory) Stored() *pgstored.Hidden {
	stored := &pgstored.Hidden{Exclude: m.exclude, Hash: m.hash, KeyID: m.KeyID(), Relations: map[uint32]pgstored.HiddenRelation{}}
	for oid, relation := range m.relations {
		stored.Relations[oid] = pgstored.HiddenRelation{Name: relation.Name, Columns: maps.Clone(relation.Columns)}
	}
	return stored
}
