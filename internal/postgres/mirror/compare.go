package mirror

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// comparer writes the statements that make a table t agree with its staged rows v.
// Rows are compared as the target prints them, so no type's equality is needed, and
// none is trusted.
type comparer struct {
	*Content
	binding *Binding
}

// value is a staged value in a form that an assignment will fit to its column. A cast
// to a modifier, or to a domain that has one, would cut it short.
func (c comparer) value(place int) string {
	return fmt.Sprintf("(v.vals ->> '%d')::%s", place, c.binding.columns[place].Base)
}

func (c comparer) fitted(place int) string {
	return c.value(place) + "::" + c.binding.columns[place].Type
}
func (c comparer) stored(place int) string { return "t." + c.binding.quoted(place) }

func printed(places []int, value func(int) string) string {
	return "ROW(" + list(places, value) + ")::text"
}

func (c comparer) digest(value func(int) string) string {
	places := slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.binding.written, c.binding.computed))))
	return "pg_catalog.sha256(pg_catalog.textsend(" + printed(places, value) + "))"
}

func quotedPlace(place int) string { return "'" + strconv.Itoa(place) + "'" }

// asStaged prints some columns of t as a stage has them.
func (c comparer) asStaged(places []int) string {
	return "pg_catalog.jsonb_object(ARRAY[" + list(places, quotedPlace) + "]::text[], ARRAY[" +
		list(places, func(place int) string { return c.stored(place) + "::text" }) + "]::text[])"
}

// sameKey is the condition that t has the very key of v.
func (c comparer) sameKey() string {
	conditions := []string{printed(c.binding.identity, c.stored) + " = " + printed(c.binding.identity, c.fitted)}
	if !c.binding.keyless { // whose values may be NULL
		for _, e := range c.binding.lookup {
			given := c.fitted(e.place) + "::" + c.binding.columns[e.place].Base
			if e.collation != "" {
				given += " COLLATE " + e.collation
			}
			conditions = append(conditions, c.stored(e.place)+"::"+c.binding.columns[e.place].Base+" "+e.operator+" "+given)
		}
	}
	return strings.Join(conditions, " AND ")
}

// wanted is the relation v of some staged rows, each as often as it counts. It fails
// at an incomplete one, by casting the complaint to a number.
func (c comparer) wanted(rows string) string {
	return "(SELECT key, vals, pg_catalog.generate_series(1, CASE WHEN count = 0 OR count > 0 AND vals ?& ARRAY[" + list(c.binding.written, quotedPlace) +
		"]::text[] THEN count ELSE ('" + incomplete + "' || count::text)::int8 END) FROM " + rows + ") v"
}

func (c comparer) allStaged() string { return fmt.Sprintf("%s WHERE content = %d", c.stage.name, c.id) }

// stagedAt looks up each of some keys. OFFSET keeps the planner, which has no
// statistics here, from scanning the stage instead.
func (c comparer) stagedAt(keys string) string {
	return fmt.Sprintf("(SELECT s.* FROM (%s) k, LATERAL (SELECT * FROM %s AND key = k.key OFFSET 0) s) s", keys, c.allStaged())
}

func (c comparer) listed(comparison int) string {
	return fmt.Sprintf("%s WHERE comparison = %d", c.stage.differences(), comparison)
}

// compare lists the differences under a number. After an earlier comparison, it looks
// only at the keys of that one's list. With keys, the list can serve in that way.
func (c comparer) compare(number int, keys bool) string {
	table := c.binding.target.only()
	staged, present := c.allStaged(), "SELECT t.tableoid, t.ctid, "+c.digest(c.stored)+" FROM "+table+" t"
	if c.comparison != 0 {
		staged = c.stagedAt("SELECT DISTINCT key FROM " + c.listed(c.comparison))
		present = "SELECT DISTINCT t.* FROM (SELECT vals FROM " + c.listed(c.comparison) + " AND key IS NULL UNION ALL SELECT vals FROM " + staged +
			") v, LATERAL (" + present + " WHERE " + c.sameKey() + " OFFSET 0) t"
	}
	keyValues := "NULL"
	if keys {
		keyValues = "(SELECT " + c.asStaged(c.binding.identity) + " FROM " + table + " t WHERE t.ctid = present.address AND t.tableoid = present.relation)"
	}
	const numbered = "SELECT *, pg_catalog.row_number() OVER (PARTITION BY digest) AS nth FROM "
	return fmt.Sprintf(`INSERT INTO %s SELECT %d, key, relation, address, %s
		FROM (%[4]s (%s) p (relation, address, digest)) present
		FULL JOIN (%[4]s (SELECT key, %[6]s FROM %s) w (key, digest)) wanted USING (digest, nth)
		WHERE key IS NULL OR address IS NULL`,
		c.stage.differences(), number, keyValues, numbered, present, c.digest(c.fitted), c.wanted(staged))
}

func (c comparer) count(comparison int) string {
	return "SELECT pg_catalog.count(address), pg_catalog.count(key) FROM " + c.listed(comparison)
}

func (c comparer) deleteListed(comparison int) string {
	return "DELETE FROM " + c.binding.target.only() + " t USING (SELECT relation, address FROM " + c.listed(comparison) +
		" AND key IS NULL) d WHERE t.ctid = d.address AND t.tableoid = d.relation"
}

func (c comparer) insertListed(comparison int) string {
	return c.insert("(SELECT vals FROM " + c.stagedAt("SELECT key FROM "+c.listed(comparison)+" ORDER BY key") + ") v")
}

// insert checks what the target computes by a sum of hashes for each column, since
// RETURNING cannot see the row that was given.
func (c comparer) insert(rows string) string {
	b, columns := c.binding, ""
	if len(b.written) > 0 {
		columns = " (" + list(b.written, b.quoted) + ")"
	}
	sql := "INSERT INTO " + b.target.quoted() + " AS t" + columns + " OVERRIDING SYSTEM VALUE SELECT " + list(b.written, c.value) + " FROM " + rows
	if len(b.computed) == 0 {
		return sql
	}
	var cases strings.Builder
	for _, place := range b.computed {
		sum := func(value func(int) string) string {
			return "pg_catalog.sum(pg_catalog.hashtextextended(" + printed([]int{place}, value) + ` COLLATE pg_catalog."C", 0))`
		}
		fmt.Fprintf(&cases, " WHEN (SELECT %s FROM inserted t) <> (SELECT %s FROM %s) THEN '%s%d'::text", sum(c.stored), sum(c.fitted), rows, miscomputed, place)
	}
	return "WITH inserted AS (" + sql + " RETURNING " + list(b.computed, c.stored) + ") SELECT (SELECT (CASE" + cases.String() + " END)::int4) FROM inserted"
}

// absorb moves those rows of the base that the stage amends into it, as its first steps.
func (c comparer) absorb() string {
	all := make([]int, len(c.source.Columns))
	for place := range all {
		all[place] = place
	}
	assignment := "vals = CASE WHEN resets THEN s.vals ELSE taken.vals || s.vals END"
	if c.binding.keyless {
		assignment = "count = s.count + taken.count"
	}
	return fmt.Sprintf(`WITH deleted AS (DELETE FROM %s t USING (SELECT key, vals FROM %s) v WHERE %s RETURNING v.key, %s AS vals)
		UPDATE %s s SET %s FROM (SELECT DISTINCT ON (key) *, pg_catalog.count(*) OVER (PARTITION BY key) FROM deleted) taken
		WHERE s.content = %d AND s.key = taken.key`,
		c.binding.target.only(), c.allStaged(), c.sameKey(), c.asStaged(all), c.stage.name, assignment, c.id)
}
