package mirror

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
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

// builder writes one statement. The target's table is t, and in bulk the rows
// given are v.
type builder struct {
	statement
	binding *Binding
	pattern pattern
	values  map[argument]string
	// comparison fails if the target has computed another value than the source's.
	comparison string
}

func (b *builder) build() {
	b.comparison = b.compareComputed()
	switch b.pattern.verb() {
	case insertRow:
		b.write(b.insert())
	case updateRow:
		b.update()
	case deleteRow:
		match := b.match()
		b.write("DELETE FROM " + b.binding.target.only() + " t" + b.rows(" USING ") + " WHERE " + match)
	case findRow:
		b.find()
	case deleteAll:
		// TRUNCATE would show a reader with an earlier snapshot an empty table.
		b.sql = "DELETE FROM " + b.binding.target.only()
	}
}

// miscomputed begins the complaint about a column, which its place ends.
const miscomputed = "unbottle: another value in column "

// compareComputed returns an expression that fails by casting its complaint to a
// number, or "" if there is nothing to compare.
func (b *builder) compareComputed() string {
	var cases strings.Builder
	for _, place := range b.binding.computed {
		if b.pattern.has(place, compared) {
			fmt.Fprintf(&cases, " WHEN ROW(%s)::text <> ROW(%s::%s)::text THEN '%s%d'::text",
				b.stored(place), b.after(place), b.binding.columns[place].Type, miscomputed, place)
		}
	}
	if cases.Len() == 0 {
		return ""
	}
	return "(CASE" + cases.String() + " END)::int4"
}

func (b *builder) returning() string { return " RETURNING " + cmp.Or(b.comparison, "1") }

func (b *builder) write(sql string) {
	b.sql, b.counted = sql, sql+b.returning()
	if b.comparison != "" {
		b.sql = b.counted
	}
}

func (b *builder) find() {
	match := b.match()
	b.sql = "SELECT " + b.comparison + " FROM " + b.binding.target.only() + " t" + b.rows(", ") + " WHERE " + match
	if b.comparison == "" { // a subquery would not evaluate it
		b.counted = b.sql
	}
}

func (b *builder) insert() string {
	if len(b.binding.written) == 0 {
		return "INSERT INTO " + b.binding.target.quoted() + " AS t DEFAULT VALUES"
	}
	return "INSERT INTO " + b.binding.target.quoted() + " AS t (" + list(b.binding.written, b.binding.quoted) + ") OVERRIDING SYSTEM VALUE VALUES (" + list(b.binding.written, b.after) + ")"
}

func (b *builder) update() {
	var plain, identities []int
	for _, place := range b.binding.written {
		switch {
		case !b.pattern.has(place, assigned):
		case b.binding.columns[place].AlwaysIdentity:
			identities = append(identities, place)
		default:
			plain = append(plain, place)
		}
	}
	if len(plain)+len(identities) == 0 {
		b.find()
		return
	}
	match := b.match()
	assignments := list(plain, func(place int) string { return b.binding.quoted(place) + " = " + b.after(place) })
	if len(identities) == 0 {
		b.write("UPDATE " + b.binding.target.only() + " t SET " + assignments + b.rows(" FROM ") + " WHERE " + match)
		return
	}

	// No UPDATE may set a GENERATED ALWAYS identity, so a row in which one differs
	// is deleted and inserted, with the values that the change does not carry.
	same := "(" + list(identities, b.stored) + ") = (" + list(identities, b.after) + ")"
	var names, values []string
	for _, c := range b.binding.target.Columns {
		if place := b.binding.source.ColumnIndex(c.Name); place >= 0 && b.pattern.has(place, assigned) {
			names, values = append(names, b.binding.quoted(place)), append(values, b.after(place))
		} else if !c.Generated {
			names, values = append(names, pgdial.Quote(c.Name)), append(values, "t."+pgdial.Quote(c.Name))
		}
	}
	kept := "SELECT FROM " + b.binding.target.only() + " t" + b.rows(", ") + " WHERE " + match + " AND " + same
	if len(plain) > 0 {
		kept = "UPDATE " + b.binding.target.only() + " t SET " + assignments + b.rows(" FROM ") + " WHERE " + match + " AND " + same + b.returning()
	}
	b.sql = "WITH kept AS (" + kept + "), removed AS (DELETE FROM " + b.binding.target.only() + " t" + b.rows(" USING ") +
		" WHERE " + match + " AND NOT " + same + " RETURNING " + strings.Join(values, ", ") +
		"), renumbered AS (INSERT INTO " + b.binding.target.quoted() + " (" + strings.Join(names, ", ") +
		") OVERRIDING SYSTEM VALUE SELECT * FROM removed RETURNING 1) SELECT FROM kept UNION ALL SELECT FROM renumbered"
}

// match is the condition that t is the change's old row.
func (b *builder) match() string {
	var conditions []string
	for _, e := range b.binding.lookup {
		conditions = append(conditions, b.equal(e))
	}
	// Equal is not always the same (1.0 and 1.00), and json has no equality at all.
	// Both sides are printed here, since regclass and its kin follow the search path.
	printed := b.binding.unindexed()
	if b.binding.keyless || !b.binding.unique {
		printed = b.binding.identity
	}
	if len(printed) > 0 {
		given := list(printed, func(place int) string { return b.before(place) + "::" + b.binding.columns[place].Type })
		conditions = append(conditions, "ROW("+list(printed, b.stored)+")::text = (SELECT ROW("+given+")::text)")
	}
	if len(conditions) == 0 {
		conditions = []string{"true"}
	}
	match := strings.Join(conditions, " AND ")
	if b.binding.keyless { // any one of identical rows
		return "(t.tableoid, t.ctid) = (SELECT t.tableoid, t.ctid FROM " + b.binding.target.only() + " t WHERE " + match + " LIMIT 1)"
	}
	return match
}

func (b *builder) equal(e equality) string {
	if b.pattern.has(e.place, wasNull) {
		return b.stored(e.place) + " IS NULL"
	}
	stored, given := b.stored(e.place), b.before(e.place)
	if c := b.binding.columns[e.place]; c.Base != c.Unbounded { // an enum's operators do not take a domain
		stored, given = stored+"::"+c.Base, given+"::"+c.Base
	}
	if e.collation != "" {
		given += " COLLATE " + e.collation
	}
	return stored + " " + e.operator + " " + given
}

func (b *builder) stored(place int) string { return "t." + b.binding.quoted(place) }
func (b *builder) before(place int) string { return b.value(argument{place, true}) }
func (b *builder) after(place int) string  { return b.value(argument{place, false}) }

func (b *builder) value(arg argument) string {
	if known, ok := b.values[arg]; ok {
		return known
	}
	b.args = append(b.args, arg)
	c, n := b.binding.columns[arg.place], len(b.args)
	switch {
	case !b.pattern.bulk():
		b.types, b.values[arg] = append(b.types, c.OID), fmt.Sprintf("$%d", n)
	case c.ArrayOID != 0:
		b.types, b.values[arg] = append(b.types, c.ArrayOID), fmt.Sprintf("v.c%d", n)
	default: // there are no arrays of arrays, and this cast is the input function
		b.types, b.values[arg] = append(b.types, pgtype.TextArrayOID), fmt.Sprintf("v.c%d::%s", n, c.Unbounded)
	}
	return b.values[arg]
}

// rows is the relation v, of all the values named so far. In FROM, unnest would
// take composite values apart.
func (b *builder) rows(keyword string) string {
	if !b.pattern.bulk() {
		return ""
	}
	columns := make([]string, len(b.args))
	for i := range columns {
		columns[i] = fmt.Sprintf("pg_catalog.unnest($%d) AS c%[1]d", i+1)
	}
	return keyword + "(SELECT " + strings.Join(columns, ", ") + ") v"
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
