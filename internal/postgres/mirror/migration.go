package mirror

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Comments and names by which a later run knows what an earlier one did.
const (
	ownKeyComment   = "unbottle: follows the source's key"
	leftoverComment = "unbottle: not in the source"
	keyIndexPrefix  = "unbottle_key_"
)

// migration works out the DDL that fits a table of the target to the source's.
type migration struct {
	ctx     context.Context
	conn    *pgx.Conn
	options Options
	// mirrored holds the tables that the same sink is known to mirror.
	mirrored map[unbottle.TableName]bool
	source   *unbottle.Table
	target   *table
}

// additions returns the statements that make what the target lacks.
func (m migration) additions() (statements []string, err error) {
	var definitions []string
	for _, c := range m.source.Columns {
		if m.target.column(c.Name) == nil {
			chosen, err := m.chooseType(c)
			if err != nil {
				return nil, err
			}
			m.warnOfFallback(c, chosen)
			definitions = append(definitions, pgdial.Quote(c.Name)+" "+chosen.Type)
		}
	}
	if m.target.exists() {
		for _, definition := range definitions {
			statements = append(statements, m.alter("ADD COLUMN "+definition))
		}
		return statements, nil
	}
	if !m.target.HasSchema {
		statements = append(statements, "CREATE SCHEMA IF NOT EXISTS "+pgdial.Quote(m.source.Schema))
	}
	if key := m.key(); len(key) > 0 {
		definitions = append(definitions, "PRIMARY KEY ("+list(key, quote)+")")
	}
	return append(statements, "CREATE TABLE "+m.target.quoted()+" ("+strings.Join(definitions, ", ")+")"), nil
}

// rekeying returns the statements that drop a primary key or index of Evolve's which
// the source's rows may break, and those that put something in its place.
func (m migration) rekeying(replacing bool) (drop []string, add []alteration) {
	var former []string // the columns of what is dropped
	if m.keyIsOutdated() {
		former = m.target.PrimaryKey.Columns
		drop = m.dropPrimaryKey()
	} else if m.target.PrimaryKey != nil {
		return nil, nil
	}
	key := m.key()
	// Only a snapshot shows that a key holds for the whole table.
	promote := replacing && len(key) > 0 && m.target.Owned && m.target.Kind == "r" && !m.indexed(true)
	for _, i := range m.target.Indexes {
		if strings.HasPrefix(i.Name, keyIndexPrefix) && (promote || !sameSet(i.columnNames(), key)) {
			former = i.columnNames()
			drop = append(drop, "DROP INDEX "+pgdial.Quote(m.target.name.Schema, i.Name))
		}
	}
	switch {
	case promote:
		// The rows just deleted are indexed too, and may be too long. The next snapshot tries again.
		add = []alteration{{
			sql:       script(append([]string{m.alter("ADD PRIMARY KEY (" + list(key, quote) + ")")}, m.claimKey()...)),
			otherwise: script(m.indexAnyLength(key)),
		}}
	case drop == nil:
	case len(key) > 0 && !m.indexed(false):
		add = []alteration{{
			sql:       fmt.Sprintf("CREATE INDEX %s%d ON %s (%s)", keyIndexPrefix, m.target.OID, m.target.quoted(), list(key, quote)),
			otherwise: script(m.indexAnyLength(key)),
		}}
	case len(key) == 0:
		add = plainly(m.indexAnyLength(former)) // still the best way to find a row
	}
	return drop, add
}

// dropPrimaryKey also takes back the NOT NULL that came with a key of Evolve's.
func (m migration) dropPrimaryKey() []string {
	primary := m.target.PrimaryKey
	statements := []string{m.alter("DROP CONSTRAINT " + quote(primary.Name))}
	for _, name := range primary.Columns {
		if primary.Comment == ownKeyComment && !m.target.column(name).HasDefault {
			statements = append(statements, m.alter("ALTER COLUMN "+quote(name)+" DROP NOT NULL"))
		}
	}
	return statements
}

// indexAnyLength indexes what it can of some columns without refusing a long value,
// as a B-tree would.
func (m migration) indexAnyLength(columns []string) []string {
	var fixedWidth, hashable []string
	for _, name := range columns {
		switch c := m.target.column(name); {
		case c == nil || m.source.ColumnIndex(name) < 0:
		case c.FixedWidth:
			fixedWidth = append(fixedWidth, name)
		case c.Hashable:
			hashable = append(hashable, name)
		}
	}
	switch on := "CREATE INDEX ON " + m.target.quoted(); {
	case len(fixedWidth) > 0:
		return []string{on + " (" + list(fixedWidth, quote) + ")"}
	case len(hashable) > 0:
		return []string{on + " USING hash (" + quote(hashable[0]) + ")"}
	}
	return nil
}

// claimKey marks a new primary key as Evolve's own. Its name is the server's choice.
func (m migration) claimKey() []string {
	if len(m.key()) == 0 {
		return nil
	}
	name := pgdial.Literal(m.target.quoted())
	return []string{"DO " + pgdial.Literal(`BEGIN EXECUTE (SELECT pg_catalog.format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, `+
		name+`, `+pgdial.Literal(ownKeyComment)+`) FROM pg_catalog.pg_constraint WHERE contype = 'p' AND conrelid = `+name+`::regclass); END`)}
}

// retype returns the statement that changes a column's type, by its cast or through text.
func (m migration) retype(stored *column, to targetType, throughText bool) string {
	sql := m.alter("ALTER COLUMN " + quote(stored.Name) + " TYPE " + to.Type)
	if throughText {
		sql += " USING " + quote(stored.Name) + "::text::" + to.Unbounded
	}
	return sql
}

// retyping is retype for a person to run. It goes through text if there is no cast.
func (m migration) retyping(stored *column, to targetType) (string, error) {
	from, err := m.resolve(stored.OID, stored.Modifier)
	if err != nil {
		return "", err
	}
	wanted, err := m.resolve(to.oid, to.modifier)
	if err != nil {
		return "", err
	}
	castable := from.OID == wanted.OID
	if !castable {
		err = inCatalog(m.ctx, m.conn, &castable,
			"SELECT EXISTS (SELECT FROM pg_cast WHERE castsource = $1 AND casttarget = $2 AND castcontext <> 'e')", from.OID, wanted.OID)
	}
	return m.retype(stored, to, !stored.Generated && (!castable || from.Arrays != wanted.Arrays)), err
}

// leftovers sees to columns that the source has dropped or renamed: new rows leave
// them NULL, and if the name returns, it is a new column without the old values.
func (m migration) leftovers(replacing bool) (statements []string) {
	for _, c := range m.target.Columns {
		comment := "COMMENT ON COLUMN " + m.target.quoted() + "." + quote(c.Name) + " IS "
		if m.source.ColumnIndex(c.Name) >= 0 && c.Comment == leftoverComment {
			statements = append(statements, comment+"NULL")
			if !replacing {
				statements = append(statements, "UPDATE "+m.target.only()+" SET "+quote(c.Name)+" = NULL WHERE pg_catalog.num_nonnulls("+quote(c.Name)+") > 0")
			}
		}
		statements = append(statements, m.allowNull(c)...)
		if m.isLeftover(c.Name) && c.Comment == "" && m.target.Owned {
			statements = append(statements, comment+pgdial.Literal(leftoverComment))
		}
	}
	return statements
}

func (m migration) allowNull(c column) []string {
	if !m.isLeftover(c.Name) || !c.NotNull {
		return nil
	}
	return []string{m.alter("ALTER COLUMN " + quote(c.Name) + " DROP NOT NULL")}
}

func (m migration) isLeftover(name string) bool {
	return m.source.ColumnIndex(name) < 0 && !m.target.column(name).HasDefault
}

func (m migration) key() (names []string) {
	for _, c := range m.source.Columns {
		if c.Key {
			names = append(names, c.Name)
		}
	}
	return names
}

func (m migration) keyIsOutdated() bool {
	primary := m.target.PrimaryKey
	return primary != nil && (slices.ContainsFunc(primary.Columns, m.isLeftover) ||
		primary.Comment == ownKeyComment && !sameSet(primary.Columns, m.key()))
}

// indexed reports whether an index has just the columns of the source's key.
func (m migration) indexed(unique bool) bool {
	return slices.ContainsFunc(m.target.Indexes, func(i index) bool {
		return (i.Unique || !unique) && sameSet(i.columnNames(), m.key())
	})
}

func (i index) columnNames() (names []string) {
	for _, c := range i.Columns {
		names = append(names, c.Name)
	}
	return names
}

func (m migration) alter(how string) string { return "ALTER TABLE " + m.target.quoted() + " " + how }

func quote(name string) string { return pgdial.Quote(name) }

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
