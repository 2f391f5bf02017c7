package pgcatalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Version is a look at the catalog that is cheaper than Read. It tells whether
// Read would find anything new, and which transactions it speaks for.
type Version struct {
	// Fingerprint differs from the last one if something may have changed.
	Fingerprint string
	// Standbys is set if commits may stay unseen until a synchronous standby has them.
	Standbys bool

	next    int64 // transactions from this one on had not ended
	running []int64
}

// Every change to a catalog row gives it a new xmin, while the statistics that
// VACUUM writes in place do not.
const fingerprintQuery = `
SELECT concat_ws(' ',
  (SELECT sum(hashint8(c.oid::int8 # c.xmin::text::int8 << 30)) FROM pg_class c WHERE ` + userTables + `),
  (SELECT sum(a.xmin::text::int8) FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
    WHERE a.attrelid >= 16384 AND a.attnum > 0 AND c.relkind NOT IN ('i', 'I', 'S', 't') AND c.relpersistence <> 't'),
  (` + enumsQuery + `),
  (SELECT sum(xmin::text::int8) FROM pg_index WHERE indrelid >= 16384 AND (indisprimary OR indisreplident)),
  (SELECT sum(xmin::text::int8) FROM pg_namespace WHERE nspname !~ '^pg_'),
  (SELECT sum(xmin::text::int8) FROM pg_inherits),
  (SELECT sum(xmin::text::int8) FROM pg_publication),
  (SELECT sum(xmin::text::int8) FROM pg_depend WHERE refclassid IN ('pg_publication'::regclass, 'pg_extension'::regclass)))`

const enumsQuery = `SELECT sum(xmin::text::int8) FROM pg_enum`

const visibleQuery = `SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8),
  current_setting('synchronous_standby_names') <> '' FROM pg_current_snapshot() AS s`

// ReadVersion sums over every catalog row that Read depends on. Compare it with a
// Catalog's own Fingerprint: one taken before Read comes back if a new table is dropped.
func ReadVersion(ctx context.Context, conn *pgx.Conn) (Version, error) {
	return readVersion(ctx, conn, fingerprintQuery)
}

// readVersion notes what is visible first, so that the fingerprint covers all that.
func readVersion(ctx context.Context, conn *pgx.Conn, fingerprint string) (v Version, err error) {
	var batch pgx.Batch
	v.queueVisible(&batch)
	batch.Queue(fingerprint).QueryRow(func(row pgx.Row) error { return row.Scan(&v.Fingerprint) })
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return Version{}, fmt.Errorf("read the source's catalog: %w", err)
	}
	return v, nil
}

func (v *Version) queueVisible(batch *pgx.Batch) {
	batch.Queue(visibleQuery).QueryRow(func(row pgx.Row) error { return row.Scan(&v.next, &v.running, &v.Standbys) })
}

// Sees reports whether a committed transaction's effects were visible. A commit
// reaches the stream a moment before it is, and longer with synchronous standbys.
func (v Version) Sees(xid uint32) bool {
	return v.next != 0 && int32(xid-uint32(v.next)) < 0 &&
		!slices.ContainsFunc(v.running, func(running int64) bool { return uint32(running) == xid })
}

const ddlPoll = "unbottle_ddl_poll"

// PrepareDDLPoll prepares conn for PollDDL, over the tables of this catalog.
//
// Postgres parses a prepared statement again after any DDL on a table that it
// names, even in a branch that is never run, and 'now' is fixed at parsing. So
// the answer changes then, and otherwise costs nothing however many tables there are.
func (c *Catalog) PrepareDDLPoll(ctx context.Context, conn *pgx.Conn) error {
	var tables strings.Builder
	for oid := range c.relations {
		fmt.Fprintf(&tables, ", '%d'::regclass", oid)
	}
	for _, t := range c.types {
		if t.Kind == Composite {
			fmt.Fprintf(&tables, ", '%d'::regclass", t.relation)
		}
	}
	err := conn.Deallocate(ctx, ddlPoll)
	if err == nil {
		_, err = conn.Prepare(ctx, ddlPoll, `
			SELECT concat('now'::timestamptz, ' ', (`+enumsQuery+`), ' ',
			              (SELECT c.oid FROM pg_class c WHERE `+userTables+` ORDER BY c.oid DESC LIMIT 1))
			WHERE true OR ARRAY[NULL::regclass`+tables.String()+`] IS NULL`)
	}
	if err != nil {
		return fmt.Errorf("watch the source's catalog: %w", err)
	}
	return nil
}

// PollDDL is cheap enough to call for every commit. Its fingerprint changes
// with DDL on a known table or type, with a new table, and also for harmless reasons such
// as VACUUM. It misses a new table once OIDs have wrapped around.
func PollDDL(ctx context.Context, conn *pgx.Conn) (Version, error) {
	return readVersion(ctx, conn, ddlPoll)
}
