// Package sinkstate keeps what the sinks of one database share: the table of
// their positions, and the advisory locks by which a sink, its standbys and
// those who watch or hold it signal to each other.
//
// Safety rests on the table alone: each target transaction ends with a
// compare-and-swap of its sink's row. The locks die with their sessions.
package sinkstate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// Schema holds the position table.
const Schema = "unbottle"

const (
	target  = "target"
	version = 1

	createSchema = `CREATE SCHEMA unbottle`
	createTable  = `CREATE TABLE unbottle.positions (
  name text PRIMARY KEY,
  version smallint NOT NULL,
  position text NOT NULL DEFAULT '',
  commit_lsn pg_lsn,
  commit_time timestamptz,
  updated_at timestamptz NOT NULL DEFAULT now())`

	selectSinks = `SELECT name, version, position, COALESCE(commit_lsn, '0/0')::text, commit_time, updated_at FROM unbottle.positions`

	undefinedTable        = "42P01"
	insufficientPrivilege = "42501"
)

// ErrMoved means that a sink's position is not where the caller last saw it.
var ErrMoved = errors.New("the sink's position has moved")

// Querier is a connection, a pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Sink is a row of the position table.
type Sink struct {
	Name     string
	Position unbottle.Position
	// CommitLSN and CommitTime are those of the last transaction or snapshot
	// applied. They are zero before the first, and after a Move to the zero position.
	CommitLSN  unbottle.LSN
	CommitTime time.Time
	UpdatedAt  time.Time
	// Running says whether a process is applying. Only List sets it.
	Running bool
}

// List returns a database's sinks, by name. It changes nothing.
func List(ctx context.Context, url string) ([]Sink, error) {
	conn, err := pgdial.Connect(ctx, target, url, pgdial.Reading)
	if err != nil {
		return nil, err
	}
	defer pgdial.Close(conn)
	sinks, err := query(ctx, conn, "ORDER BY name")
	for i := 0; err == nil && i < len(sinks); i++ {
		sinks[i].Running, err = running(ctx, conn, sinks[i].Name)
	}
	return sinks, err
}

// Read returns the named sink, whose position is zero if it has never run.
func Read(ctx context.Context, db Querier, name string) (Sink, error) {
	sinks, err := query(ctx, db, "WHERE name = $1", name)
	if len(sinks) == 0 {
		return Sink{Name: name}, err
	}
	return sinks[0], err
}

func query(ctx context.Context, db Querier, clause string, args ...any) ([]Sink, error) {
	var sinks []Sink
	rows, err := db.Query(ctx, selectSinks+" "+clause, args...)
	if err == nil {
		sinks, err = pgx.CollectRows(rows, scanSink)
	}
	if err != nil && pgdial.Code(err) != undefinedTable {
		return nil, fmt.Errorf("read unbottle.positions: %w", err)
	}
	return sinks, nil
}

func scanSink(row pgx.CollectableRow) (sink Sink, err error) {
	var (
		stored        int
		position, lsn string
		commitTime    *time.Time
	)
	if err := row.Scan(&sink.Name, &stored, &position, &lsn, &commitTime, &sink.UpdatedAt); err != nil {
		return sink, err
	}
	if stored != version {
		return sink, retry.Permanentf("the row of sink %q has version %d, and this release reads version %d: upgrade unbottle",
			sink.Name, stored, version)
	}
	if commitTime != nil {
		sink.CommitTime = *commitTime
	}
	if err := errors.Join(sink.Position.UnmarshalText([]byte(position)), sink.CommitLSN.UnmarshalText([]byte(lsn))); err != nil {
		return sink, retry.Permanentf("the row of sink %q: %w", sink.Name, err)
	}
	return sink, nil
}

// Move sets a sink's position if it is still from, and otherwise returns
// ErrMoved. A running sink notices within a second and resumes there. The zero
// position starts it afresh.
func Move(ctx context.Context, url, name string, from, to unbottle.Position) error {
	conn, err := pgdial.Connect(ctx, target, url, pgdial.Reading)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	if from.IsZero() {
		if err := register(ctx, conn, name); err != nil {
			return err
		}
	}
	tag, err := conn.Exec(ctx, `UPDATE unbottle.positions SET position = $3, updated_at = now(),
		  commit_lsn = CASE WHEN $3 <> '' THEN commit_lsn END, commit_time = CASE WHEN $3 <> '' THEN commit_time END
		WHERE name = $1 AND position = $2 AND version = $4`, name, from.String(), to.String(), version)
	switch {
	case err != nil && pgdial.Code(err) != undefinedTable:
		return fmt.Errorf("move sink %q: %w", name, err)
	case tag.RowsAffected() == 0:
		return fmt.Errorf("move sink %q: %w since it was read: look at it again", name, ErrMoved)
	}
	return nil
}

// register gives the sink a row, making the schema and table if need be.
func register(ctx context.Context, conn *pgx.Conn, name string) error {
	err := create(ctx, conn)
	for range 2 { // another sink may have made the schema first, and then the table
		if code := pgdial.Code(err); code == "23505" || code == "42P06" || code == "42P07" || code == "42710" {
			err = create(ctx, conn)
		}
	}
	if err == nil {
		_, err = conn.Exec(ctx, `INSERT INTO unbottle.positions (name, version) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, version)
	}
	if pgdial.Code(err) == insufficientPrivilege {
		if grants, _ := MissingGrants(ctx, conn); grants != "" {
			return fmt.Errorf("keep the sink's position in the target: %w; as an administrator, run: %s", err, grants)
		}
	}
	if err != nil {
		return fmt.Errorf("keep the sink's position in the target: %w", err)
	}
	return nil
}

// create avoids IF NOT EXISTS, which demands the right to create all the same.
func create(ctx context.Context, conn *pgx.Conn) error {
	has, err := inspect(ctx, conn)
	if err == nil && !has.Schema {
		_, err = conn.Exec(ctx, createSchema)
	}
	if err == nil && !has.Table {
		_, err = conn.Exec(ctx, createTable)
	}
	return err
}

type standing struct {
	Role                                               string
	Schema, Table                                      bool
	CreateSchema, UseSchema, CreateTable, ReadAndWrite bool
}

func inspect(ctx context.Context, conn *pgx.Conn) (standing, error) {
	rows, _ := conn.Query(ctx, `SELECT current_user, n.oid IS NOT NULL, c.oid IS NOT NULL,
		  has_database_privilege(current_database(), 'CREATE'),
		  has_schema_privilege(n.oid, 'USAGE') IS TRUE, has_schema_privilege(n.oid, 'CREATE') IS TRUE,
		  (has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE')) IS TRUE
		FROM (SELECT) one
		LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'unbottle'
		LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'positions'`)
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[standing])
}

// MissingGrants returns the SQL that would let the connection's role keep a
// position, or "" if it can. It changes nothing.
func MissingGrants(ctx context.Context, conn *pgx.Conn) (string, error) {
	has, err := inspect(ctx, conn)
	role := pgdial.Quote(has.Role)
	switch {
	case err != nil:
		return "", fmt.Errorf("look for unbottle.positions: %w", err)
	case !has.Schema && !has.CreateSchema:
		return createSchema + " AUTHORIZATION " + role + ";", nil
	case has.Schema && !has.Table && (!has.UseSchema || !has.CreateTable):
		return "GRANT USAGE, CREATE ON SCHEMA unbottle TO " + role + ";", nil
	case has.Table && (!has.UseSchema || !has.ReadAndWrite):
		return "GRANT USAGE ON SCHEMA unbottle TO " + role + "; GRANT SELECT, INSERT, UPDATE ON unbottle.positions TO " + role + ";", nil
	}
	return "", nil
}
