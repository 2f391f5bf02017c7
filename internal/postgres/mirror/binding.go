package mirror

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Binding pairs one definition of a source table with the target's table. Lists of
// columns are places in source.Columns.
type Binding struct {
	source  *unbottle.Table
	target  *table
	columns []*column // the target's, in the source's order
	written []int     // all but those that the target generates
	// computed are those in which the target may put a value of its own. Each write
	// checks that it is the source's.
	computed []int
	boundAt  *unbottle.Transaction

	// identity tells which row an update or delete means: the key, or else
	// everything. The lookup finds it quickly, and the rest is compared as text.
	identity []int
	keyless  bool
	lookup   []equality
	unique   bool // the lookup finds at most one row
	// foldable is set if the target has a unique index on just the source's key.
	foldable bool
	// ordered is set if folded updates must keep their order. See [Options.Reorder].
	ordered bool
	// contested are those whose values decide whether two rows collide.
	contested []int

	statements map[string]*statement // by pattern
}

// equality compares a column in the way that an index does.
type equality struct {
	place               int
	operator, collation string
}

func newBinding(source *unbottle.Table, target *table, acceptLoss Columns) *Binding {
	b := &Binding{source: source, target: target, statements: map[string]*statement{}}
	for place, c := range source.Columns {
		b.columns = append(b.columns, target.column(c.Name))
		if !b.columns[place].Generated {
			b.written = append(b.written, place)
		}
		if (b.columns[place].Generated || len(target.DisableBeforeTriggers) > 0) && !acceptLoss.has(target.name, c.Name) {
			b.computed = append(b.computed, place)
		}
		if c.Key {
			b.identity = append(b.identity, place)
		}
	}
	// Such an index may depend on any column through one that the target computes.
	hidden := slices.ContainsFunc(target.Columns, func(c column) bool { return c.Contested && c.Generated })
	for place, c := range source.Columns {
		if c.Key || hidden || b.columns[place].Contested {
			b.contested = append(b.contested, place)
		}
	}
	b.keyless = len(b.identity) == 0
	if b.keyless {
		b.identity = b.written
	}

	for _, candidate := range target.Indexes {
		lookup := b.usablePrefix(candidate)
		exact := candidate.Unique && len(lookup) == len(candidate.Columns)
		if exact && !b.unique || exact == b.unique && len(lookup) > len(b.lookup) {
			b.lookup, b.unique = lookup, exact
		}
	}
	b.foldable = b.unique && !b.keyless && len(b.unindexed()) == 0
	if len(b.lookup) == 0 {
		b.lookup = b.cheapFilter()
	}
	return b
}

func (b *Binding) usablePrefix(candidate index) (lookup []equality) {
	for _, c := range candidate.Columns {
		place := b.source.ColumnIndex(c.Name)
		if c.Equals == "" || !slices.Contains(b.identity, place) {
			break
		}
		lookup = append(lookup, equality{place, c.Equals, c.Collation})
	}
	return lookup
}

// cheapFilter spares a scan from printing every row of a table with no index.
func (b *Binding) cheapFilter() (lookup []equality) {
	for _, place := range b.identity {
		switch b.columns[place].Base {
		case "smallint", "integer", "bigint", "uuid", "text", "character varying", "date":
			if len(lookup) < 3 {
				lookup = append(lookup, equality{place: place, operator: "OPERATOR(pg_catalog.=)"})
			}
		}
	}
	return lookup
}

// unindexed returns the identity's columns that the lookup does not compare.
func (b *Binding) unindexed() []int {
	return slices.DeleteFunc(slices.Clone(b.identity), func(place int) bool {
		return slices.ContainsFunc(b.lookup, func(e equality) bool { return e.place == place })
	})
}

func (b *Binding) quoted(place int) string { return pgdial.Quote(b.columns[place].Name) }

// flaw says why a change cannot be applied as it is, or "".
func (b *Binding) flaw(change *unbottle.Change) string {
	lacks := func(row unbottle.Row, places []int) bool {
		values := row.Values()
		return len(values) != len(b.columns) ||
			slices.ContainsFunc(places, func(place int) bool { return values[place].Kind == unbottle.Absent })
	}
	switch change.Op {
	case unbottle.Insert:
		if lacks(change.After, b.written) {
			return "its row lacks a value, as when an update brings a row with a large value into a row filter"
		}
	case unbottle.Update, unbottle.Delete:
		if lacks(change.Before, b.identity) || change.Op == unbottle.Update && lacks(change.After, nil) {
			return "it does not say which row it means"
		}
	case unbottle.Truncate:
	default:
		return "there is no such operation"
	}
	return ""
}
