package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

var errOutrun = errors.New("a migration got in the way: try again once it is over")

// side is one database, in one snapshot.
type side struct {
	role string // source or target
	conn *pgx.Conn
	// encoding is what text is converted to before it is hashed.
	encoding string
	// database tells it from any other, even on a clone of its server.
	database  string
	relations map[unbottle.TableName]*relation
}

// relation is anything that rows can be selected from. Unlike a published table,
// the target's may be unlogged, a partition or a view.
type relation struct {
	oid             uint32
	partitioned     bool
	columns, stored []string // the ordinary columns, and the stored generated ones
	virtual         []string
}

const relationsQuery = `
SELECT n.nspname, c.relname, c.oid, c.relkind = 'p', a.ordinary, a.stored, a.virtual
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
  SELECT array_agg(attname::text) FILTER (WHERE attgenerated = '') AS ordinary,
         array_agg(attname::text ORDER BY attnum) FILTER (WHERE attgenerated = 's') AS stored,
         array_agg(attname::text) FILTER (WHERE attgenerated = 'v') AS virtual
  FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't' AND c.oid >= 16384`

// openSide takes over conn, which is in its snapshot, or if that is nil takes one.
func openSide(ctx context.Context, role, url string, conn *pgx.Conn) (s *side, err error) {
	setUp := "SET constraint_exclusion = off; SET lock_timeout = '5s'"
	if conn == nil {
		if conn, err = pgdial.Connect(ctx, role, url, pgdial.Reading); err != nil {
			return nil, err
		}
		setUp = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; " + setUp
	}
	s = &side{role: role, conn: conn, encoding: "UTF8", relations: map[unbottle.TableName]*relation{}}
	if conn.PgConn().ParameterStatus("server_encoding") == "SQL_ASCII" {
		// Its bytes need not be text in any encoding.
		s.encoding, setUp = "SQL_ASCII", setUp+"; SET client_encoding = SQL_ASCII"
	}
	if err = conn.PgConn().Exec(ctx, setUp).Close(); err == nil {
		err = s.readCatalog(ctx)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("read the %s's catalog: %w", role, err)
	}
	return s, nil
}

func (s *side) readCatalog(ctx context.Context) error {
	err := s.conn.QueryRow(ctx, "SELECT concat(pg_postmaster_start_time(), current_database())").Scan(&s.database)
	if err != nil {
		return err
	}
	var name unbottle.TableName
	var r relation
	rows, _ := s.conn.Query(ctx, relationsQuery) // the error comes from the rows
	_, err = pgx.ForEachRow(rows, []any{&name.Schema, &name.Name, &r.oid, &r.partitioned, &r.columns, &r.stored, &r.virtual},
		func() error {
			s.relations[name] = new(r)
			return nil
		})
	return err
}

func (s *side) close() {
	if s != nil {
		pgdial.Close(s.conn)
	}
}

// The functions see the catalog as it is now, and pg_class as in the snapshot.
const movedQuery = `
SELECT c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE CASE WHEN c.oid = ANY ($1) THEN c.oid IS DISTINCT FROM to_regclass(format('%I.%I', n.nspname, c.relname)) END
   OR c.relkind = 'r' AND c.oid >= 16384 AND c.relfilenode <> pg_relation_filenode(c.oid)
      AND c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
LIMIT 1`

// lock keeps migrations away from now on, and fails if one has come since the
// snapshot: to an older snapshot, a truncated or rewritten table looks empty.
func (s *side) lock(ctx context.Context, scans []*scan) error {
	oids := make([]uint32, len(scans))
	for i, scan := range scans {
		oids[i] = scan.oid
		// This needs no more privileges than the comparison does, unlike LOCK TABLE.
		// Postgres keeps the indexes as it has read them here, on the search path.
		err := s.conn.PgConn().Exec(ctx, pgcatalog.OnSearchPath(scan.name, scan.query+" LIMIT 0")).Close()
		switch pgdial.Code(err) {
		case "55P03", "40P01", "42P01", "3F000", "42703": // locked, or no longer there
			return fmt.Errorf("read %s in the %s: %w (%w)", scan.name, s.role, errOutrun, err)
		case "42501":
			return fmt.Errorf("read %s in the %s: %w; the role needs USAGE on the schema, SELECT on the table and, "+
				"if that has row-level security, BYPASSRLS; or leave the table out with --exclude", scan.name, s.role, err)
		}
		if err != nil {
			return fmt.Errorf("read %s in the %s: %w", scan.name, s.role, err)
		}
	}
	var moved string
	switch err := s.conn.QueryRow(ctx, movedQuery, oids).Scan(&moved); {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return fmt.Errorf("read the %s's catalog: %w", s.role, err)
	}
	return fmt.Errorf("%q in the %s was truncated, rewritten or renamed: %w", moved, s.role, errOutrun)
}

// outrun reports whether new snapshots may succeed where these have failed.
func outrun(err error) bool {
	return errors.Is(err, errOutrun) || errors.Is(err, sinkstate.ErrOvershot)
}
