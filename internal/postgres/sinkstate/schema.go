package sinkstate

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Schema holds the sinks' own tables.
const Schema = "unbottle"

const (
	createSchema    = `CREATE SCHEMA unbottle`
	createPositions = `CREATE TABLE unbottle.positions (
  name text PRIMARY KEY,
  version smallint NOT NULL,
  position text NOT NULL DEFAULT '',
  commit_lsn pg_lsn,
  commit_time timestamptz,
  updated_at timestamptz NOT NULL DEFAULT now())`

	// The first release has only the positions, and ignores these two. A sink's
	// version is also that of its rows in unbottle.tables.
	createCatalog = `CREATE TABLE unbottle.sinks (
  name text PRIMARY KEY,
  version smallint NOT NULL,
  namespace text NOT NULL DEFAULT '',
  tables_listed boolean NOT NULL DEFAULT false,
  slot text NOT NULL DEFAULT '',
  upstream jsonb NOT NULL DEFAULT '{}',
  waiting_for text NOT NULL DEFAULT '',
  waiting text NOT NULL DEFAULT '',
  waiting_pid integer,
  joined_at text DEFAULT '');
CREATE TABLE unbottle.tables (
  schema_name text,
  table_name text,
  sink text NOT NULL,
  mirrored boolean NOT NULL,
  source text,
  PRIMARY KEY (schema_name, table_name))`

	createDeferred = `CREATE TABLE unbottle.deferred (
  sink text,
  schema_name text,
  table_name text,
  snapshot text NOT NULL,
  joining boolean NOT NULL,
  source text,
  PRIMARY KEY (sink, schema_name, table_name))`

	// copyGrants lets each role use the tables $1 as it may use the positions.
	copyGrants = `SELECT pg_catalog.format('GRANT %s ON %s TO %s',
		  CASE WHEN pg_catalog.bool_or(privilege_type = 'UPDATE') THEN 'SELECT, INSERT, UPDATE, DELETE' ELSE 'SELECT' END, $1::text,
		  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::pg_catalog.regrole::text END)
		FROM pg_catalog.pg_class, pg_catalog.aclexplode(COALESCE(relacl, pg_catalog.acldefault('r', relowner)))
		WHERE oid = 'unbottle.positions'::pg_catalog.regclass AND privilege_type IN ('SELECT', 'UPDATE') GROUP BY grantee`

	undefinedTable        = "42P01"
	insufficientPrivilege = "42501"
)

// register gives the sink a position, making the schema and tables if need be.
func register(ctx context.Context, conn *pgx.Conn, name string) (Access, error) {
	err := create(ctx, conn)
	for range 4 { // another sink may be first with each of the four steps
		if code := pgdial.Code(err); code == "23505" || code == "42P06" || code == "42P07" || code == "42710" {
			err = create(ctx, conn)
		}
	}
	if err == nil {
		_, err = conn.Exec(ctx, `INSERT INTO unbottle.positions (name, version) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, version)
	}
	if err == nil {
		return Inspect(ctx, conn)
	}
	if pgdial.Code(err) == insufficientPrivilege {
		if access, _ := Inspect(ctx, conn); access.PositionGrants() != "" {
			return access, fmt.Errorf("keep the sink's position in the target: %w; as an administrator, run: %s", err, access.PositionGrants())
		}
	}
	return Access{}, fmt.Errorf("keep the sink's position in the target: %w", err)
}

// create avoids IF NOT EXISTS, which demands the right to create all the same.
func create(ctx context.Context, conn *pgx.Conn) error {
	has, err := Inspect(ctx, conn)
	if err == nil && !has.Schema {
		_, err = conn.Exec(ctx, createSchema)
	}
	if err == nil && !has.Positions {
		_, err = conn.Exec(ctx, createPositions)
	}
	if err != nil || has.Schema && !has.CreateTable {
		return err
	}
	if !has.Catalog {
		err = createLikePositions(ctx, conn, createCatalog, "unbottle.sinks, unbottle.tables")
	}
	if err == nil && !has.Deferred {
		err = createLikePositions(ctx, conn, createDeferred, "unbottle.deferred")
	}
	return err
}

func createLikePositions(ctx context.Context, conn *pgx.Conn, create, tables string) error {
	rows, _ := conn.Query(ctx, copyGrants, tables)
	grants, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err == nil {
		_, err = conn.Exec(ctx, create+"; "+strings.Join(grants, "; "))
	}
	return err
}

// Access is what the schema has, and what a role may do there. The catalog is the
// pair of unbottle.sinks and unbottle.tables.
type Access struct {
	Role                                  string
	Schema, Positions, Catalog            bool
	CreateSchema, UseSchema, CreateTable  bool
	WritePositions                        bool
	ReadCatalog, WriteCatalog             bool
	Deferred, ReadDeferred, WriteDeferred bool
	CreateTemporary                       bool
}

// Inspect changes nothing.
func Inspect(ctx context.Context, conn *pgx.Conn) (Access, error) {
	rows, _ := conn.Query(ctx, `SELECT current_user, n.oid IS NOT NULL, p.oid IS NOT NULL, s.oid IS NOT NULL AND t.oid IS NOT NULL,
		  has_database_privilege(current_database(), 'CREATE'),
		  has_schema_privilege(n.oid, 'USAGE') IS TRUE, has_schema_privilege(n.oid, 'CREATE') IS TRUE,
		  (SELECT bool_and(has_table_privilege(p.oid, x)) IS TRUE FROM unnest('{SELECT,INSERT,UPDATE}'::text[]) x),
		  (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(p.oid, 'SELECT')
		    AND has_table_privilege(s.oid, 'SELECT') AND has_table_privilege(t.oid, 'SELECT')) IS TRUE,
		  (SELECT bool_and(has_table_privilege(s.oid, x) AND has_table_privilege(t.oid, x)) IS TRUE FROM unnest('{SELECT,INSERT,UPDATE}'::text[]) x),
		  d.oid IS NOT NULL, (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(d.oid, 'SELECT')) IS TRUE,
		  (SELECT bool_and(has_table_privilege(d.oid, x)) IS TRUE FROM unnest('{SELECT,INSERT,DELETE}'::text[]) x),
		  has_database_privilege(current_database(), 'TEMPORARY')
		FROM (SELECT) one
		LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'unbottle'
		LEFT JOIN pg_catalog.pg_class p ON p.relnamespace = n.oid AND p.relname = 'positions'
		LEFT JOIN pg_catalog.pg_class s ON s.relnamespace = n.oid AND s.relname = 'sinks'
		LEFT JOIN pg_catalog.pg_class t ON t.relnamespace = n.oid AND t.relname = 'tables'
		LEFT JOIN pg_catalog.pg_class d ON d.relnamespace = n.oid AND d.relname = 'deferred'`)
	access, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[Access])
	if err != nil {
		return access, fmt.Errorf("look at the schema unbottle: %w", err)
	}
	return access, nil
}

// PositionGrants returns the SQL that would let the role keep a position, or "" if it can.
func (a Access) PositionGrants() string {
	role := pgdial.Quote(a.Role)
	switch {
	case !a.Schema && !a.CreateSchema:
		return createSchema + " AUTHORIZATION " + role + ";"
	case a.Schema && !a.Positions && (!a.UseSchema || !a.CreateTable):
		return "GRANT USAGE, CREATE ON SCHEMA unbottle TO " + role + ";"
	case a.Positions && (!a.UseSchema || !a.WritePositions):
		return strings.TrimSpace("GRANT USAGE ON SCHEMA unbottle TO " + role + "; GRANT SELECT, INSERT, UPDATE ON unbottle.positions TO " + role + "; " + a.CatalogGrants())
	}
	return ""
}

// CatalogGrants returns the SQL that would let the role own tables, or "" if it can.
func (a Access) CatalogGrants() string {
	switch role := pgdial.Quote(a.Role); {
	case a.Catalog && !a.WriteCatalog:
		return "GRANT SELECT, INSERT, UPDATE, DELETE ON unbottle.sinks, unbottle.tables TO " + role + ";"
	case !a.Catalog && a.Positions && !a.CreateTable:
		return "GRANT CREATE ON SCHEMA unbottle TO " + role + ";"
	}
	return ""
}
