package mirror

import (
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
)

// verb is what a statement does to a row.
type verb byte

const (
	insertRow verb = iota
	updateRow
	deleteRow
	findRow
	deleteAll
)

var verbs = [...]verb{unbottle.Insert: insertRow, unbottle.Update: updateRow, unbottle.Delete: deleteRow, unbottle.Truncate: deleteAll}

// A pattern is all that a statement's text depends on: a verb, whether it takes
// one row or arrays of them, and these flags for each column.
type pattern []byte

const (
	assigned = 1 << iota
	wasNull
	compared
)

func (p pattern) verb() verb               { return verb(p[0]) }
func (p pattern) bulk() bool               { return p[1] != 0 }
func (p pattern) has(place, flag int) bool { return int(p[2+place])&flag != 0 }

// patternOf appends a change's pattern to buffer.
func (b *Binding) patternOf(buffer pattern, v verb, bulk bool, change *unbottle.Change) pattern {
	p := append(append(buffer, byte(v), 0), make([]byte, len(b.columns))...)
	if bulk {
		p[1] = 1
	}
	before, after := change.Before.Values(), change.After.Values()
	for _, place := range b.computed {
		if (v == insertRow || v == updateRow) && after[place].Kind != unbottle.Absent {
			p[2+place] |= compared
		}
	}
	if v == insertRow || v == deleteAll {
		return p
	}
	for _, e := range b.lookup {
		if before[e.place].Kind == unbottle.Null {
			p[2+e.place] |= wasNull
		}
	}
	if v == updateRow {
		for _, place := range b.written {
			// Folding never changes a key, and assigning an identity column is costly.
			spared := b.columns[place].AlwaysIdentity || bulk && b.source.Columns[place].Key
			if after[place].Kind != unbottle.Absent && (!spared || after[place] != before[place]) {
				p[2+place] |= assigned
			}
		}
	}
	return p
}

// mayRenumber reports whether an update assigns a GENERATED ALWAYS identity.
func (b *Binding) mayRenumber(p pattern) bool {
	return slices.ContainsFunc(b.written, func(place int) bool { return b.columns[place].AlwaysIdentity && p.has(place, assigned) })
}

// statement is SQL whose parameters are values of a change. Each parameter has
// its column's type, so it is parsed by that type's input function, and fitted
// to the column by an assignment, which refuses what a cast would cut short.
type statement struct {
	sql   string
	types []uint32
	args  []argument
	// counted is the statement as a query that has a row for each one affected,
	// or "" if it cannot be a subquery.
	counted string
	key     string // tells prepared statements apart
}

type argument struct {
	place  int
	before bool
}

func (a argument) of(change *unbottle.Change) unbottle.Value {
	if a.before {
		return change.Before.Values()[a.place]
	}
	return change.After.Values()[a.place]
}

const patternsPerBinding = 64

func (b *Binding) statement(p pattern) *statement {
	if known := b.statements[string(p)]; known != nil {
		return known
	}
	if len(b.statements) == patternsPerBinding {
		clear(b.statements)
	}
	sql := builder{binding: b, pattern: p, values: map[argument]string{}}
	sql.build()
	built := sql.statement
	built.key = fmt.Sprint(built.sql, built.types)
	b.statements[string(p)] = &built
	return &built
}

func (b *Binding) copySQL() string {
	return "COPY " + b.target.quoted() + " (" + list(b.written, b.quoted) + ") FROM STDIN"
}

func list[T any](items []T, print func(T) string) string {
	printed := make([]string, len(items))
	for i, item := range items {
		printed[i] = print(item)
	}
	return strings.Join(printed, ", ")
}
