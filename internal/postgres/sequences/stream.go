package sequences

// The values that travel with a stream that carries DDL.

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// atOnce bounds the locks that reading takes.
const atOnce = 200

const usedQuery = `
SELECT n.nspname, c.relname, last FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, pg_sequence_last_value(c.oid) last
WHERE c.oid = ANY ($1) AND last IS NOT NULL`

// Sample returns the source's sequences that have been used, and the number that the role
// may not read. It passes over those that a migration has locked. conn needs pgdial.Reading.
func Sample(ctx context.Context, conn *pgx.Conn) (used []unbottle.Sequence, unreadable int, err error) {
	var oids []uint32
	err = conn.QueryRow(ctx, `
		SELECT array_agg(c.oid ORDER BY c.oid) FILTER (WHERE readable), count(*) FILTER (WHERE NOT readable)
		FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid, has_sequence_privilege(seqrelid, 'SELECT, USAGE') readable
		WHERE c.relpersistence <> 't' AND c.relnamespace IS DISTINCT FROM to_regnamespace('unbottle')`).Scan(&oids, &unreadable)
	for some := range slices.Chunk(oids, atOnce) {
		var batch pgx.Batch
		batch.Queue("SELECT set_config('lock_timeout', '10ms', true)")
		batch.Queue(usedQuery, some).Query(func(rows pgx.Rows) error {
			var s unbottle.Sequence
			_, err := pgx.ForEachRow(rows, []any{&s.Name.Schema, &s.Name.Name, &s.Value}, func() error {
				used = append(used, s)
				return nil
			})
			return err
		})
		// Whatever Postgres refuses comes of a migration, and the next sample is not far off.
		if err = conn.SendBatch(ctx, &batch).Close(); pgdial.Code(err) == "" && err != nil {
			break
		}
		err = nil
	}
	if err != nil {
		return nil, 0, fmt.Errorf("read the source's sequences: %w", err)
	}
	return used, unreadable, nil
}

// A sample may be a moment ahead of the migration that makes, renames or widens its
// sequence, and is repeated after that.
const advanceQuery = `
SELECT pg_catalog.count(pg_catalog.setval(seqrelid, value)) FROM (
  SELECT seqrelid, value, seqincrement
  FROM ROWS FROM (pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::text[]), pg_catalog.unnest($3::int8[])) given (schema, name, value)
  JOIN pg_catalog.pg_namespace n ON nspname = schema::name
  JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = name::name
  JOIN pg_catalog.pg_sequence ON seqrelid = c.oid AND value BETWEEN seqmin AND seqmax OFFSET 0) found,
  pg_catalog.pg_sequence_last_value(seqrelid) last
WHERE last IS NULL OR CASE WHEN seqincrement > 0 THEN value > last ELSE value < last END`

// Advance moves the target's sequences up to these values, and never back.
func Advance(ctx context.Context, conn *pgx.Conn, values map[unbottle.TableName]int64) error {
	var schemas, names []string
	var numbers []int64
	for name, value := range values {
		schemas, names, numbers = append(schemas, name.Schema), append(names, name.Name), append(numbers, value)
	}
	_, err := conn.Exec(ctx, advanceQuery, schemas, names, numbers)
	if pgdial.Code(err) == "42501" {
		return fmt.Errorf("set the target's sequences: %w; make the sink's role a member of their owner", err)
	} else if err != nil {
		return fmt.Errorf("set the target's sequences: %w", err)
	}
	return nil
}
