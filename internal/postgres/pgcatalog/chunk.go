package pgcatalog

// What a backfill asks of the source about one table.

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// ErrMigrated means that a table is not as a look at the catalog had it, or soon will not be.
var ErrMigrated = errors.New("a migration is in the way")

// Locked is a table as a transaction finds it that has its snapshot and a lock on it.
type Locked struct {
	Snapshot Version
	// WAL is a position after every commit that the snapshot sees. The flush position
	// would not do: an asynchronous commit shows before it is flushed.
	WAL unbottle.LSN
	// Files changes when a leaf is truncated or rewritten, and not when one is made.
	Files string
	// Pages is the size of the largest leaf.
	Pages int64
}

// pg_class is as the snapshot sees it, and the functions answer for the present. If they
// differ, a TRUNCATE or a rewrite has left the snapshot without its rows.
const lockedQuery = `
SELECT pg_current_wal_insert_lsn()::text,
       coalesce(to_regclass($1) = $2::oid, false) AND count(*) = cardinality($3::oid[])
         AND count(*) FILTER (WHERE relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) = 0
         AND $4 = ARRAY(SELECT xmin::text FROM pg_attribute WHERE attrelid = $2 AND attnum > 0 ORDER BY attnum)
         AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_class p ON p.oid = inhrelid
                         WHERE inhparent = ANY ($5::oid[]) AND inhrelid <> ALL ($5) AND p.relkind <> 'f' AND NOT inhdetachpending),
       coalesce(string_agg(relfilenode::text, ' ' ORDER BY oid) FILTER (WHERE relfilenode <> oid), ''),
       coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int
FROM pg_class WHERE oid = ANY ($3)`

// CheckLocked fails with ErrMigrated unless the table is still as t has it. conn is in a
// REPEATABLE READ transaction that has locked it.
func (t *Table) CheckLocked(ctx context.Context, conn *pgx.Conn) (locked Locked, err error) {
	writers := make([]string, len(t.Root.Attributes))
	for i, a := range t.Root.Attributes {
		writers[i] = a.Transaction
	}
	// Counted rows must not have moved to a partition that the read leaves out.
	var tree []uint32
	if t.Root.Partitioned && len(t.Key) == 0 {
		tree = t.Root.tree()
	}
	var batch pgx.Batch
	var wal, files string
	var unchanged bool
	locked.Snapshot.queueVisible(&batch)
	batch.Queue(lockedQuery, quote(t.Name), t.OID, t.LeafOIDs(), writers, tree).QueryRow(func(row pgx.Row) error {
		return row.Scan(&wal, &unchanged, &files, &locked.Pages)
	})
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return locked, err
	}
	if !unchanged {
		return locked, ErrMigrated
	}
	locked.Files = fmt.Sprintf("%.8x", sha256.Sum256([]byte(files)))
	locked.WAL, err = unbottle.ParseLSN(wal)
	return locked, err
}

func (r *Relation) tree() []uint32 {
	oids := []uint32{r.OID}
	for _, child := range r.children {
		oids = append(oids, child.tree()...)
	}
	return oids
}

// The operator is the index's own equality, and the type is the column's without its
// domains, which an enum's operators do not take.
const keyOperatorsQuery = `
WITH RECURSIVE keys AS (
  SELECT a.attname, a.atttypid AS type, part.class
  FROM pg_class c JOIN pg_index k ON k.indrelid = c.oid AND CASE c.relreplident WHEN 'i' THEN k.indisreplident ELSE k.indisprimary END
  CROSS JOIN unnest(k.indkey::int2[], k.indclass::oid[]) AS part (number, class)
  JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = part.number
  WHERE c.oid = $1
  UNION ALL
  SELECT attname, t.typbasetype, class FROM keys JOIN pg_type t ON t.oid = keys.type AND t.typtype = 'd')
SELECT attname::text, format_type(keys.type, -1), format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
FROM keys JOIN pg_type t ON t.oid = keys.type AND t.typtype <> 'd'
JOIN pg_opclass c ON c.oid = keys.class
JOIN pg_amop m ON m.amopfamily = c.opcfamily AND m.amoplefttype = c.opcintype AND m.amoprighttype = c.opcintype AND m.amopstrategy = 3
JOIN pg_operator o ON o.oid = m.amopopr`

// HasKeyIn returns the condition that a row has one of these keys, in a form that the
// key's index serves. Their cells are in the order of t.Key.
func (t *Table) HasKeyIn(ctx context.Context, conn *pgx.Conn, keys [][]pgtext.Cell) (string, error) {
	if len(t.Leaves) == 0 {
		return "false", nil
	}
	var column, typ, operator string
	types, operators := map[string]string{}, map[string]string{}
	rows, _ := conn.Query(ctx, keyOperatorsQuery, t.Leaves[0].OID)
	_, err := pgx.ForEachRow(rows, []any{&column, &typ, &operator}, func() error {
		types[column], operators[column] = typ, operator
		return nil
	})
	if err != nil {
		return "", err
	}
	matches := make([]string, len(t.Key))
	for i, name := range t.Key {
		if types[name] == "" {
			return "", ErrMigrated
		}
		matches[i] = fmt.Sprintf("%s.%s::%s %s queued.column%d", quote(t.Name), pgdial.Quote(name), types[name], operators[name], i+1)
	}
	values, literals := make([]string, len(keys)), make([]string, len(t.Key))
	for i, key := range keys {
		for j, cell := range key {
			literals[j] = pgdial.Literal(string(cell.Text)) + "::" + types[t.Key[j]]
		}
		values[i] = "(" + strings.Join(literals, ", ") + ")"
	}
	return "EXISTS (SELECT FROM (VALUES " + strings.Join(values, ", ") + ") AS queued WHERE " + strings.Join(matches, " AND ") + ")", nil
}

// Writer is a running transaction that has written something.
type Writer struct {
	XID uint32
	PID uint32 // zero if it is prepared
}

func (w Writer) String() string {
	if w.PID == 0 {
		return fmt.Sprintf("prepared transaction %d", w.XID)
	}
	return fmt.Sprintf("transaction %d of process %d", w.XID, w.PID)
}

const writersQuery = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT t.relation, x.transactionid::text::int8, coalesce(x.pid, 0)
FROM locks t JOIN locks x ON x.virtualtransaction = t.virtualtransaction AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
WHERE t.locktype = 'relation' AND t.mode = 'RowExclusiveLock' AND t.database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// ReadWriters returns, for each relation, the transactions that may have written to it.
// A transaction keeps its locks until it is visible.
func ReadWriters(ctx context.Context, conn *pgx.Conn) (map[uint32][]Writer, error) {
	writers := map[uint32][]Writer{}
	var oid uint32
	var w Writer
	rows, _ := conn.Query(ctx, writersQuery)
	_, err := pgx.ForEachRow(rows, []any{&oid, &w.XID, &w.PID}, func() error {
		writers[oid] = append(writers[oid], w)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the source's running transactions: %w", err)
	}
	return writers, nil
}
