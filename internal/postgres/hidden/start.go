package hidden

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/suggest"
)

// Past is what a namespace has hidden so far. The zero Past is a new namespace's.
type Past struct {
	Hidden *pgstored.Hidden
	// Reseeding is set if the source may have been restored since, and OtherSource
	// if it is known to be another database, where the numbers mean nothing.
	Reseeding, OtherSource bool
}

// Start marks a catalog, and fails with all that would uncover a column or hide none.
// chosen lists the tables that are to be published. The Memory is nil if nothing is hidden.
func (r Rules) Start(past Past, catalog *pgcatalog.Catalog, chosen func(*pgcatalog.Catalog) []*pgcatalog.Table) (*Memory, error) {
	was := cmp.Or(past.Hidden, &pgstored.Hidden{})
	accepted := slices.Concat(was.Exclude, was.Hash)
	var problems []error
	for _, text := range accepted {
		if !r.has(text) && !slices.Contains(r.reveal, text) {
			problems = append(problems, fmt.Errorf("the namespace hides %s, and that pattern is no longer given: "+
				"give it again, or move it to Config.RevealColumns to publish those values", text))
		}
	}
	if !r.Any() {
		return nil, errors.Join(problems...)
	}

	m := r.recall(was, past, catalog)
	m.Mark(catalog)
	tables := chosen(catalog)
	used := m.used(tables)
	for _, p := range r.patterns {
		// A column may have been dropped, which is no reason to stop a stream.
		if !used[p.text] && (past.OtherSource || !slices.Contains(accepted, p.text)) {
			problems = append(problems, fmt.Errorf("the pattern %s matches no column of the chosen tables: mend it or remove it%s",
				p.text, suggest.Near(p.text, columnNames(tables))))
		}
	}
	for _, table := range tables {
		_, err := pgcatalog.Visible(table.Name, table.Columns, table.Key)
		problems = append(problems, err)
	}
	return m, errors.Join(problems...)
}

// recall takes over what the patterns that are still given have matched.
func (r Rules) recall(was *pgstored.Hidden, past Past, catalog *pgcatalog.Catalog) *Memory {
	m := &Memory{Rules: r, relations: map[uint32]pgstored.HiddenRelation{}}
	byName := map[unbottle.TableName]*pgcatalog.Relation{}
	for oid := range catalog.OIDs() {
		byName[catalog.Relation(oid).Name] = catalog.Relation(oid)
	}
	for oid, relation := range was.Relations {
		for number, column := range relation.Columns {
			patterns := slices.DeleteFunc(slices.Clone(column.Patterns), func(text string) bool { return !r.has(text) })
			if !past.OtherSource {
				m.Add(oid, number, patterns)
			}
			if namesake := byName[relation.Name]; namesake != nil && (past.Reseeding || past.OtherSource) {
				m.addNamed(namesake, column.Name, patterns)
			}
		}
	}
	return m
}

// used returns the patterns that hide something of these tables.
func (m *Memory) used(tables []*pgcatalog.Table) map[string]bool {
	used := map[string]bool{}
	for _, table := range tables {
		for _, column := range m.relations[table.OID].Columns {
			for _, text := range column.Patterns {
				used[text] = true
			}
		}
	}
	return used
}

func columnNames(tables []*pgcatalog.Table) (names []string) {
	for _, table := range tables {
		for _, c := range table.Columns {
			names = append(names, table.Name.String()+"."+c.Name)
		}
	}
	return names
}
