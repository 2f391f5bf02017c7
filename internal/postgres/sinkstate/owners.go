package sinkstate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// Claim says which sink owns a table. It lapses with the sink's position.
type Claim struct {
	Table unbottle.TableName
	Sink  string
	// Mirrored is unset once the source no longer publishes the table. Its rows are
	// still the sink's.
	Mirrored bool
}

// Enrolment is what the catalog says of a sink itself.
type Enrolment struct {
	// Namespace is empty if the sink's source does not tell.
	Namespace string
	// TablesListed is unset for a sink that may own more tables than it has claimed,
	// because the first release made no claims.
	TablesListed bool
}

const selectClaims = `SELECT schema_name, table_name, sink, mirrored FROM unbottle.tables
	WHERE sink IN (SELECT name FROM unbottle.positions) AND `

const amongNames = `(schema_name, table_name) IN (SELECT * FROM ROWS FROM (pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::text[])))`

func columnsOf(tables []unbottle.TableName) (schemas, names []string) {
	for _, table := range tables {
		schemas, names = append(schemas, table.Schema), append(names, table.Name)
	}
	return schemas, names
}

// ClaimsOn returns the claims on these tables.
func ClaimsOn(ctx context.Context, db Querier, tables []unbottle.TableName) ([]Claim, error) {
	schemas, names := columnsOf(tables)
	return queryClaims(ctx, db, amongNames, schemas, names)
}

func queryClaims(ctx context.Context, db Querier, condition string, args ...any) ([]Claim, error) {
	rows, _ := db.Query(ctx, selectClaims+condition+" ORDER BY 1, 2", args...)
	claims, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (c Claim, err error) {
		err = row.Scan(&c.Table.Schema, &c.Table.Name, &c.Sink, &c.Mirrored)
		return c, err
	})
	if err != nil {
		return nil, fmt.Errorf("read the target's unbottle.tables: %w", err)
	}
	return claims, nil
}

// ReadEnrolment returns the zero Enrolment for a sink that has none.
func ReadEnrolment(ctx context.Context, conn *pgx.Conn, name string) (e Enrolment, err error) {
	var stored int
	err = conn.QueryRow(ctx, "SELECT version, namespace, tables_listed FROM unbottle.sinks WHERE name = $1", name).
		Scan(&stored, &e.Namespace, &e.TablesListed)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return e, nil
	case err != nil:
		return e, fmt.Errorf("read the target's unbottle.sinks: %w", err)
	}
	return e, checkVersion(name, stored, version)
}

// Unlisted returns the other sinks that have applied something, and may own tables
// that they have not claimed.
func Unlisted(ctx context.Context, db Querier, except string) ([]string, error) {
	rows, _ := db.Query(ctx, `SELECT name FROM unbottle.positions WHERE name <> $1 AND commit_lsn IS NOT NULL
		AND name NOT IN (SELECT name FROM unbottle.sinks WHERE tables_listed) ORDER BY name`, except)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("read the target's unbottle.sinks: %w", err)
	}
	return names, nil
}

// Enrol records the sink in the catalog.
func (s *Session) Enrol(ctx context.Context, e Enrolment) error {
	return s.record(ctx, `INSERT INTO unbottle.sinks (name, version, namespace, tables_listed) VALUES ($1, $2, $3, $4)
		ON CONFLICT (name) DO UPDATE SET namespace = $3, tables_listed = $4`, s.name, version, e.Namespace, e.TablesListed)
}

// Claim takes those of the tables that no other sink owns. It waits for a rival
// whose claim is not committed, so read the claims afterwards to see who won.
func (s *Session) Claim(ctx context.Context, tables []unbottle.TableName) error {
	schemas, names := columnsOf(tables)
	sources := make([]*string, len(tables))
	for i, table := range tables {
		sources[i] = s.sourceOf(table)
	}
	return s.record(ctx, `INSERT INTO unbottle.tables AS t (schema_name, table_name, source, sink, mirrored)
		SELECT DISTINCT *, $3::text, true
		FROM ROWS FROM (pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::text[]), pg_catalog.unnest($4::text[])) ORDER BY 1, 2
		ON CONFLICT (schema_name, table_name) DO UPDATE SET sink = $3, mirrored = true, source = excluded.source
		WHERE t.sink = $3 OR t.sink NOT IN (SELECT name FROM unbottle.positions)`, schemas, names, s.name, sources)
}

// Retire records that the sink no longer mirrors these tables.
func (s *Session) Retire(ctx context.Context, tables []unbottle.TableName) error {
	schemas, names := columnsOf(tables)
	return s.record(ctx, "UPDATE unbottle.tables SET mirrored = false WHERE sink = $3 AND "+amongNames, schemas, names, s.name)
}

// RetireAll is Retire for a sink that starts afresh.
func (s *Session) RetireAll(ctx context.Context) error {
	return s.record(ctx, "UPDATE unbottle.tables SET mirrored = false WHERE sink = $1 AND mirrored", s.name)
}

func (s *Session) record(ctx context.Context, sql string, args ...any) error {
	if !s.access.WriteCatalog {
		return nil
	}
	if _, err := s.Conn.Exec(ctx, sql, args...); err != nil {
		return fmt.Errorf("record the sink's tables in the target: %w", err)
	}
	return nil
}

// Release gives up a stopped sink's claims on some tables. Their rows stay.
func Release(ctx context.Context, url, name string, tables []unbottle.TableName) error {
	conn, err := pgdial.Connect(ctx, target, url, pgdial.Reading)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	// A running sink would go on writing to them. This lock also keeps it from starting.
	var stopped bool
	if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", activeKey(name)).Scan(&stopped); err != nil {
		return fmt.Errorf("lock sink %q in the target: %w", name, err)
	}
	if !stopped {
		return retry.Permanentf("sink %q is running: stop it and its standbys, and then release its tables", name)
	}
	defer conn.Exec(ctx, "SELECT pg_advisory_unlock_all()") //nolint:errcheck // failing that, the session's end frees it
	claims, err := ClaimsOn(ctx, conn, tables)
	if err != nil && pgdial.Code(err) != undefinedTable {
		return err
	}
	for _, table := range tables {
		if !slices.ContainsFunc(claims, func(c Claim) bool { return c.Table == table && c.Sink == name }) {
			return retry.Permanentf("sink %q does not own %s, so nothing was released: `unbottle position` lists its tables", name, table)
		}
	}
	schemas, names := columnsOf(tables)
	if _, err := conn.Exec(ctx, "DELETE FROM unbottle.tables WHERE sink = $3 AND "+amongNames, schemas, names, name); err != nil {
		return fmt.Errorf("release the tables of sink %q: %w", name, err)
	}
	return nil
}
