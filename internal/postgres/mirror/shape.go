package mirror

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// shape pairs one form of a source table with the target's table. Lists of
// columns are places in source.Columns.
type shape struct {
	source  *unbottle.Table
	target  *table
	columns []*column // the target's, in the source's order
	written []int     // all but those that the target generates

	// identity tells which row an update or delete means: the key, or else
	// everything. The lookup finds it quickly, and the rest is compared as text.
	identity []int
	keyless  bool
	lookup   []equality
	unique   bool // the lookup finds at most one row
	// foldable is set if nothing but the key can tell changes apart by their order.
	foldable bool

	statements map[string]*statement // by pattern
}

// equality compares a column in the way that an index does.
type equality struct {
	place               int
	operator, collation string
}

func newShape(source *unbottle.Table, target *table) *shape {
	s := &shape{source: source, target: target, statements: map[string]*statement{}}
	for place, c := range source.Columns {
		s.columns = append(s.columns, target.column(c.Name))
		if !s.columns[place].Generated {
			s.written = append(s.written, place)
		}
		if c.Key {
			s.identity = append(s.identity, place)
		}
	}
	if s.keyless = len(s.identity) == 0; s.keyless {
		s.identity = s.written
	}

	for _, candidate := range target.Indexes {
		lookup := s.usablePrefix(candidate)
		exact := candidate.Unique && len(lookup) == len(candidate.Columns)
		if exact && !s.unique || exact == s.unique && len(lookup) > len(s.lookup) {
			s.lookup, s.unique = lookup, exact
		}
	}
	s.foldable = s.unique && !s.keyless && len(s.unindexed()) == 0 && target.Constraints == 1
	if len(s.lookup) == 0 {
		s.lookup = s.cheapFilter()
	}
	return s
}

func (s *shape) usablePrefix(candidate index) (lookup []equality) {
	for _, c := range candidate.Columns {
		place := s.source.ColumnIndex(c.Name)
		if c.Equals == "" || !slices.Contains(s.identity, place) {
			break
		}
		lookup = append(lookup, equality{place, c.Equals, c.Collation})
	}
	return lookup
}

// cheapFilter spares a scan from printing every row of a table with no index.
func (s *shape) cheapFilter() (lookup []equality) {
	for _, place := range s.identity {
		switch s.columns[place].Base {
		case "smallint", "integer", "bigint", "uuid", "text", "character varying", "date":
			if len(lookup) < 3 {
				lookup = append(lookup, equality{place: place, operator: "OPERATOR(pg_catalog.=)"})
			}
		}
	}
	return lookup
}

// unindexed returns the identity's columns that the lookup does not compare.
func (s *shape) unindexed() []int {
	return slices.DeleteFunc(slices.Clone(s.identity), func(place int) bool {
		return slices.ContainsFunc(s.lookup, func(e equality) bool { return e.place == place })
	})
}

func (s *shape) quoted(place int) string { return pgdial.Quote(s.columns[place].Name) }

// flaw says why a change cannot be applied as it is, or "".
func (s *shape) flaw(change *unbottle.Change) string {
	lacks := func(row unbottle.Row, places []int) bool {
		values := row.Values()
		return len(values) != len(s.columns) ||
			slices.ContainsFunc(places, func(place int) bool { return values[place].Kind == unbottle.Absent })
	}
	switch change.Op {
	case unbottle.Insert:
		if lacks(change.After, s.written) {
			return "its row lacks a value, as when an update brings a row with a large value into a row filter"
		}
	case unbottle.Update, unbottle.Delete:
		if lacks(change.Before, s.identity) || change.Op == unbottle.Update && lacks(change.After, nil) {
			return "it does not say which row it means"
		}
	case unbottle.Truncate:
	default:
		return "there is no such operation"
	}
	return ""
}
