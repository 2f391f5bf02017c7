package sequences

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// database is the source or the target.
type database struct {
	side string
	conn *pgx.Conn
	role string
	// identity tells it from any other, even on a clone of its server.
	identity  string
	sequences []*sequence
}

type sequence struct {
	name unbottle.TableName
	// table and column are those of a serial or identity column, or empty.
	table  unbottle.TableName
	column string

	increment, min, max       int64
	cycles                    bool
	readable, writable, owned bool
	state                     State
}

const sequencesQuery = `
SELECT n.nspname, c.relname, coalesce(tn.nspname, ''), coalesce(t.relname, ''), coalesce(a.attname, ''),
       s.seqincrement, s.seqmin, s.seqmax, s.seqcycle,
       has_schema_privilege(n.oid, 'USAGE') AND has_sequence_privilege(s.seqrelid, 'SELECT'),
       has_sequence_privilege(s.seqrelid, 'UPDATE'), pg_has_role(c.relowner, 'USAGE')
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = c.oid
      AND d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')
LEFT JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
LEFT JOIN pg_class t ON t.oid = a.attrelid LEFT JOIN pg_namespace tn ON tn.oid = t.relnamespace
WHERE c.relpersistence <> 't' ORDER BY 1, 2`

func open(ctx context.Context, side, url string) (*database, error) {
	conn, err := pgdial.Connect(ctx, side, url, pgdial.Reading, pgdial.Settings{"lock_timeout": "5s"})
	if err != nil {
		return nil, err
	}
	db := &database{side: side, conn: conn}
	err = conn.QueryRow(ctx, "SELECT current_user, concat(pg_postmaster_start_time(), current_database())").Scan(&db.role, &db.identity)
	if err == nil {
		rows, _ := conn.Query(ctx, sequencesQuery) // the error comes from the rows
		db.sequences, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (*sequence, error) {
			s := &sequence{}
			return s, row.Scan(&s.name.Schema, &s.name.Name, &s.table.Schema, &s.table.Name, &s.column,
				&s.increment, &s.min, &s.max, &s.cycles, &s.readable, &s.writable, &s.owned)
		})
	}
	if err != nil {
		pgdial.Close(conn)
		return nil, fmt.Errorf("list the %s's sequences: %w", side, err)
	}
	return db, nil
}

// readState does not use pg_sequences, which hides a value that is yet to be called.
func (db *database) readState(ctx context.Context, s *sequence) error {
	err := db.conn.QueryRow(ctx, "SELECT last_value, is_called FROM "+quote(s.name), pgx.QueryExecModeExec).
		Scan(&s.state.LastValue, &s.state.IsCalled)
	if err != nil {
		return fmt.Errorf("read %s in the %s: %w; no sequence was set", s.name, db.side, err)
	}
	return nil
}

func (db *database) denied(privileges string, s *sequence) error {
	return fmt.Errorf("role %q lacks privileges on %s in the %s: run GRANT USAGE ON SCHEMA %s TO %s; GRANT %s ON SEQUENCE %[2]s TO %[5]s",
		db.role, s.name, db.side, pgdial.Quote(s.name.Schema), pgdial.Quote(db.role), privileges)
}

// match finds each source sequence a counterpart of its own. A column's sequence
// is named after the table and column at its birth, so the column counts for more
// than the name.
func match(sources, targets []*sequence) map[*sequence]*sequence {
	type key struct {
		name, table unbottle.TableName
		column      string
	}
	counterparts, taken := map[*sequence]*sequence{}, map[*sequence]bool{}
	for _, keyOf := range []func(*sequence) key{
		func(s *sequence) key { return key{s.name, s.table, s.column} },
		func(s *sequence) key { return key{table: s.table, column: s.column} },
		func(s *sequence) key { return key{name: s.name} },
	} {
		free := map[key]*sequence{}
		for _, target := range targets {
			if k := keyOf(target); !taken[target] && k != (key{}) {
				free[k] = target
			}
		}
		for _, source := range sources {
			if target := free[keyOf(source)]; target != nil && !taken[target] && counterparts[source] == nil {
				counterparts[source], taken[target] = target, true
			}
		}
	}
	return counterparts
}

func quote(name unbottle.TableName) string { return pgdial.Quote(name.Schema, name.Name) }
