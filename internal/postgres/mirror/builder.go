package mirror

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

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
		given := list(printed, func(place int) string { return b.before(place) + "::" + b.binding.columns[place].storedAs() })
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

// storedAs is the type of an old value, which a domain's NOT VALID constraint may refuse.
func (c *column) storedAs() string {
	if c.BaseOID != c.OID {
		return c.Base
	}
	return c.Type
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
	case !b.pattern.bulk() && arg.before:
		b.types, b.values[arg] = append(b.types, c.BaseOID), fmt.Sprintf("$%d", n)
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
