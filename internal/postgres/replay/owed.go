package replay

// What has to wait for rows that are yet to come: foreign keys, and materialized views.

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sqltext"
)

// foreignKey goes by its name, since a change of type makes it anew.
type foreignKey struct {
	Table uint32 `json:"relation"`
	Name  string `json:"name"`
}

const inboundQuery = `
SELECT conrelid, conname::text, ARRAY[
  pg_catalog.format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I %s NOT VALID', conrelid::regclass, conname, pg_catalog.pg_get_constraintdef(oid)),
  pg_catalog.format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid::regclass, pg_catalog.obj_description(oid, 'pg_constraint'))]
FROM pg_catalog.pg_constraint WHERE contype = 'f' AND convalidated AND conparentid = 0
  AND coalesce(pg_catalog.pg_partition_root(confrelid), confrelid) IN (SELECT pg_catalog.to_regclass(pg_catalog.unnest($1::text[])))`

// invalidate makes the foreign keys to some tables NOT VALID until Settle, so that no change of type checks them.
func (s *Session) invalidate(ctx context.Context, tables []unbottle.TableName) error {
	var key foreignKey
	var some, all []string
	rows, _ := s.conn.Query(ctx, inboundQuery, quoteAll(tables)) // the error comes from the rows
	_, err := pgx.ForEachRow(rows, []any{&key.Table, &key.Name, &some}, func() error {
		s.unvalidated, all = append(s.unvalidated, key), append(all, some...)
		return nil
	})
	if err != nil {
		return err
	}
	return s.try(ctx, nil, "", all...)
}

func endsInForeignKey(sql []string) bool {
	if len(sql) != 1 {
		return false
	}
	tokens := sqltext.Statement{Text: sql[0]}.Tokens()
	clauses := tokens.Clauses()
	return tokens.Starts("ALTER", "TABLE") && clauses[len(clauses)-1].Has("FOREIGN", "KEY")
}

const referencedQuery = `
SELECT conrelid, nspname, relname FROM pg_catalog.pg_constraint k
JOIN pg_catalog.pg_class c ON c.oid = coalesce(pg_catalog.pg_partition_root(confrelid), confrelid) JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE conrelid = pg_catalog.to_regclass($1) AND conname = $2::text::name`

// runUnvalidated adds a foreign key that has failed as NOT VALID, if the cause is a table
// whose rows are to come or are not published.
func (s *Session) runUnvalidated(ctx context.Context, c Change, failure error) error {
	violation, _ := errors.AsType[*pgconn.PgError](failure)
	if !endsInForeignKey(c.SQL) {
		return failure
	}
	c.SQL = []string{c.SQL[0] + " NOT VALID"}
	err := s.runAsAnyone(ctx, c)
	if refused(err) {
		return failure
	} else if err != nil {
		return err
	}
	var (
		key         = foreignKey{Name: violation.ConstraintName}
		referencing = unbottle.TableName{Schema: violation.SchemaName, Name: violation.TableName}
		referenced  unbottle.TableName
		hasRows     bool
	)
	err = s.conn.QueryRow(ctx, referencedQuery, quote(referencing), violation.ConstraintName).Scan(&key.Table, &referenced.Schema, &referenced.Name)
	if err == nil {
		err = s.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+quote(referenced)+")").Scan(&hasRows)
	}
	switch {
	case err != nil:
		return err
	case slices.Contains(c.Stale, referenced) || slices.Contains(c.Stale, referencing):
		s.unvalidated = append(s.unvalidated, key)
	case hasRows:
		return failure
	default:
		c.Log.Warn("a foreign key stays NOT VALID, since the target has no rows of the table that it refers to",
			"constraint", violation.ConstraintName, "table", referencing.String(), "refers_to", referenced.String())
	}
	return nil
}

// noteViews has Settle refresh the materialized views that a change may have filled from stale rows.
func (s *Session) noteViews(ctx context.Context, c Change) error {
	for _, object := range c.Objects {
		if len(c.Stale) == 0 || object.Type != "materialized view" {
			continue
		}
		var view uint32
		if err := s.conn.QueryRow(ctx, "SELECT $1::text::regclass::oid", pgdial.Quote(object.Names...)).Scan(&view); err != nil {
			return err
		}
		s.unrefreshed = append(s.unrefreshed, view)
	}
	return nil
}

// Owes reports whether Settle has work.
func (s *Session) Owes() bool { return len(s.unvalidated)+len(s.unrefreshed)+len(s.lifted) > 0 }

// Settle does what has waited until no table is stale.
func (s *Session) Settle(ctx context.Context) error {
	if err := s.restoreChecks(ctx); err != nil {
		return err
	}
	var statements []string
	err := s.conn.QueryRow(ctx, `SELECT ARRAY(SELECT pg_catalog.format('ALTER TABLE %s VALIDATE CONSTRAINT %I', conrelid::regclass, conname)
		FROM pg_catalog.pg_constraint JOIN pg_catalog.jsonb_to_recordset($1) owed (relation oid, name name) ON conrelid = relation AND conname = name)
		|| ARRAY(SELECT 'REFRESH MATERIALIZED VIEW ' || oid::regclass::text
		FROM pg_catalog.pg_class WHERE oid = ANY ($2) AND relispopulated ORDER BY pg_catalog.array_position($2, oid))`, s.unvalidated, s.unrefreshed).Scan(&statements)
	s.unvalidated, s.unrefreshed = nil, nil
	for i := 0; i < len(statements) && err == nil; i++ {
		if err = s.try(ctx, nil, "", statements[i]); refused(err) { // the rows are the source's by now
			s.options.Log.Warn("a statement that had waited for a snapshot has failed; run it by hand", "statement", statements[i], "error", err)
			err = nil
		}
	}
	return err
}
