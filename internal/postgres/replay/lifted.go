package replay

// A NOT VALID check spares the source's old rows, but would refuse them when they are sent again.

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
)

// A check that a child has validated, or has of its own too, would not come back as it was.
const unvalidatedChecksQuery = `
SELECT pg_catalog.format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname), ARRAY[
  pg_catalog.format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_catalog.pg_get_constraintdef(oid)),
  pg_catalog.format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid::regclass, pg_catalog.obj_description(oid, 'pg_constraint'))]
FROM pg_catalog.pg_constraint k WHERE contype = 'c' AND NOT convalidated AND coninhcount = 0
  AND coalesce(pg_catalog.pg_partition_root(conrelid), conrelid) IN (SELECT pg_catalog.to_regclass(pg_catalog.unnest($1::text[])))
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE conname = k.conname AND coninhcount > 0 AND (conislocal OR convalidated))`

// liftChecks drops some tables' NOT VALID checks until the next change or Settle, so no commit lacks them.
func (s *Session) liftChecks(ctx context.Context, tables []unbottle.TableName) error {
	if len(tables) == 0 {
		return nil
	}
	var drop string
	var drops, add []string
	rows, _ := s.conn.Query(ctx, unvalidatedChecksQuery, quoteAll(tables)) // the error comes from the rows
	_, err := pgx.ForEachRow(rows, []any{&drop, &add}, func() error {
		drops, s.lifted = append(drops, drop), append(s.lifted, add...)
		return nil
	})
	if err != nil || len(drops) == 0 {
		return err
	}
	return s.try(ctx, nil, "", drops...)
}

func (s *Session) restoreChecks(ctx context.Context) error {
	statements := s.lifted
	if s.lifted = nil; len(statements) == 0 {
		return nil
	}
	return s.try(ctx, nil, "", statements...)
}
