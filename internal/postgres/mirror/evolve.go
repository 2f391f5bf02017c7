package mirror

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Comments by which a later run knows what an earlier one did.
const (
	ownKeyComment   = "unbottle: follows the source's key"
	leftoverComment = "unbottle: not in the source"
)

// migration works out the DDL that fits a table of the target to the source's.
type migration struct {
	ctx    context.Context
	conn   *pgx.Conn
	log    *slog.Logger
	source *unbottle.Table
	target *table
}

// alteration is a statement, and another to try if the target refuses it.
type alteration struct{ sql, otherwise string }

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

// follow returns all that Evolve does. It never drops a table or a column.
func (m migration) follow(replacing bool) ([]alteration, error) {
	additions, err := m.additions()
	if err != nil {
		return nil, err
	}
	if !m.target.exists() {
		return plainly(append(additions, m.claimKey()...)), nil
	}
	retypings, err := m.retypings()
	if err != nil {
		return nil, err
	}
	dropKey, addKey := m.rekeying(replacing)
	alterations := slices.Concat(plainly(slices.Concat(additions, dropKey, m.leftovers())), retypings, plainly(addKey))
	if replacing && len(alterations) > 0 { // the old rows need not fit
		alterations = slices.Insert(alterations, 0, alteration{sql: "DELETE FROM " + m.target.only()})
	}
	return alterations, nil
}

func plainly(statements []string) (alterations []alteration) {
	for _, sql := range statements {
		alterations = append(alterations, alteration{sql: sql})
	}
	return alterations
}

// rekeying returns the statements that drop a primary key which the source's rows
// may break, and those that put something in its place.
func (m migration) rekeying(replacing bool) (drop, add []string) {
	primary, key := m.target.PrimaryKey, m.key()
	if m.keyIsOutdated() {
		drop = []string{m.alter("DROP CONSTRAINT " + quote(primary.Name))}
	} else if primary != nil {
		return nil, nil
	}
	index := func(columns []string) []string {
		return []string{"CREATE INDEX ON " + m.target.quoted() + " (" + list(columns, quote) + ")"}
	}
	switch {
	case replacing && len(key) > 0 && m.target.Owned && m.target.Kind == "r" && !m.indexed(true):
		// Only a snapshot shows that a key holds for the whole table.
		add = append([]string{m.alter("ADD PRIMARY KEY (" + list(key, quote) + ")")}, m.claimKey()...)
	case drop == nil:
	case len(key) > 0 && !m.indexed(false):
		add = index(key)
	case len(key) == 0 && !slices.ContainsFunc(primary.Columns, m.isLeftover):
		add = index(primary.Columns) // still the best way to find a row
	}
	return drop, add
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

func (m migration) retypings() (alterations []alteration, err error) {
	for _, c := range m.source.Columns {
		stored := m.target.column(c.Name)
		if stored == nil || stored.Generated || stored.Type == c.Type {
			continue
		}
		chosen, err := m.chooseType(c)
		if err != nil {
			return nil, err
		}
		if chosen.Type != stored.Type {
			m.warnOfFallback(c, chosen)
			sql := m.alter("ALTER COLUMN " + quote(c.Name) + " TYPE " + chosen.Type)
			alterations = append(alterations, alteration{sql, sql + " USING " + quote(c.Name) + "::text::" + chosen.Unbounded})
		}
	}
	return alterations, nil
}

// leftovers sees to columns that the source has dropped or renamed: new rows leave
// them NULL, and if the name returns, it is a new column without the old values.
func (m migration) leftovers() (statements []string) {
	for _, c := range m.target.Columns {
		comment := "COMMENT ON COLUMN " + m.target.quoted() + "." + quote(c.Name) + " IS "
		if m.source.ColumnIndex(c.Name) >= 0 && c.Comment == leftoverComment {
			statements = append(statements, comment+"NULL",
				"UPDATE "+m.target.only()+" SET "+quote(c.Name)+" = NULL WHERE pg_catalog.num_nonnulls("+quote(c.Name)+") > 0")
		}
		if m.isLeftover(c.Name) && c.NotNull {
			statements = append(statements, m.alter("ALTER COLUMN "+quote(c.Name)+" DROP NOT NULL"))
		}
		if m.isLeftover(c.Name) && c.Comment == "" && m.target.Owned {
			statements = append(statements, comment+pgdial.Literal(leftoverComment))
		}
	}
	return statements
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
		var names []string
		for _, c := range i.Columns {
			names = append(names, c.Name)
		}
		return (i.Unique || !unique) && sameSet(names, m.key())
	})
}

func (m migration) alter(how string) string { return "ALTER TABLE " + m.target.quoted() + " " + how }

func (m migration) run(a alteration) error {
	exec := func(sql string) func() error {
		return func() error {
			_, err := m.conn.Exec(m.ctx, sql)
			return err
		}
	}
	err := errRefused
	if a.otherwise != "" {
		if err = attempt(m.ctx, m.conn, exec(a.sql)); errors.Is(err, errRefused) {
			a.sql = a.otherwise
		}
	}
	if errors.Is(err, errRefused) {
		err = exec(a.sql)()
	}
	if err != nil {
		return fmt.Errorf("evolve the target's %s with %q: %w; make that change yourself, or let this role make it", m.target.name, a.sql, err)
	}
	if strings.HasPrefix(a.sql, "CREATE ") || strings.HasPrefix(a.sql, "ALTER ") {
		m.log.Info("changed the target", "sql", a.sql)
	}
	return nil
}

func quote(name string) string { return pgdial.Quote(name) }

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
