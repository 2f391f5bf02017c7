package mirror

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

const (
	notNullViolation    = "23502"
	foreignKeyViolation = "23503"
	uniqueViolation     = "23505"
	checkViolation      = "23514"
	exclusionViolation  = "23P01"
	limitExceeded       = "54000"
)

// obstacle is the index or constraint of the target that refused a row.
type obstacle struct {
	// Drop removes it. It is empty if the obstacle is not known.
	Drop    string
	Columns []string // of an index
}

// The server names the index or constraint of a partition, which only its root can drop.
const (
	dropIndex = `COALESCE(
	  (SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
	    WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f'),
	  format('DROP INDEX %s', indexrelid::regclass)) ||
	  CASE WHEN EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype = 'f') THEN ' CASCADE;' ELSE ';' END`

	indexSQL = `SELECT COALESCE((SELECT json_build_object('Drop', ` + dropIndex + `,
	    'Columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey)))
	  FROM pg_index WHERE indexrelid = COALESCE(pg_partition_root(to_regclass($1)), to_regclass($1))), '{}')`

	// longIndexesSQL finds the B-trees that a long value may not fit in.
	longIndexesSQL = `SELECT json_build_object('Drop', string_agg(` + dropIndex + `, ' or ' ORDER BY indexrelid))
	  FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
	  WHERE indrelid = to_regclass($1) AND amname = 'btree' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = indexrelid AND attlen < 0)`

	constraintSQL = `SELECT json_build_object('Drop', min(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname)))
	  FROM pg_constraint WHERE conname = $2::text::name AND conislocal AND conparentid = 0
	    AND (conrelid = to_regclass($1) OR conrelid IN (SELECT relid FROM pg_partition_ancestors(to_regclass($1))))`

	notNullSQL = `SELECT json_build_object('Drop', min(format('ALTER TABLE %s ALTER COLUMN %I DROP NOT NULL;', attrelid::regclass, attname)))
	  FROM pg_attribute WHERE attname = $2::text::name AND attrelid = COALESCE(
	    (SELECT attrelid FROM pg_attribute WHERE attname = $2::text::name AND attnotnull AND attrelid = pg_partition_root(to_regclass($1))), to_regclass($1))`
)

// findObstacle looks up what a refusal names. written is the table that was written to, or nil.
func (t *Target) findObstacle(ctx context.Context, refusal *pgconn.PgError, written *table) (found obstacle, err error) {
	conn, inSchema := t.session.Conn, func(name string) string { return pgdial.Quote(refusal.SchemaName, name) }
	switch code, named := refusal.Code, refusal.ConstraintName != ""; {
	case refusal.DataTypeName != "" && code == notNullViolation:
		found.Drop = "ALTER DOMAIN " + inSchema(refusal.DataTypeName) + " DROP NOT NULL;"
	case refusal.DataTypeName != "" && named:
		found.Drop = "ALTER DOMAIN " + inSchema(refusal.DataTypeName) + " DROP CONSTRAINT " + quote(refusal.ConstraintName) + ";"
	case named && (code == uniqueViolation || code == exclusionViolation || code == limitExceeded):
		err = inCatalog(ctx, conn, &found, indexSQL, inSchema(refusal.ConstraintName))
	case named && (code == checkViolation || code == foreignKeyViolation):
		err = inCatalog(ctx, conn, &found, constraintSQL, inSchema(refusal.TableName), refusal.ConstraintName)
	case code == notNullViolation && refusal.ColumnName != "":
		err = inCatalog(ctx, conn, &found, notNullSQL, inSchema(refusal.TableName), refusal.ColumnName)
	case code == limitExceeded && strings.HasPrefix(refusal.Routine, "index_form_tuple") && written != nil:
		err = inCatalog(ctx, conn, &found, longIndexesSQL, written.quoted())
	}
	if err != nil {
		return found, fmt.Errorf("look up what refused a row in the target: %w", err)
	}
	return found, nil
}

// enforcesKey reports whether the obstacle refuses only what the source's key would.
func (o obstacle) enforcesKey(b *Binding) bool {
	return !b.keyless && !slices.ContainsFunc(b.identity, func(place int) bool { return !slices.Contains(o.Columns, b.columns[place].Name) })
}

// remedy says how to make the target accept a row that it refused.
func (o obstacle) remedy(refusal *pgconn.PgError) string {
	switch {
	case o.Drop != "":
		return "if the source has no such rule, run in the target: " + Printable(o.Drop)
	case refusal.Code == checkViolation:
		return "give the target's table a partition for the row"
	case refusal.Routine == "enum_in":
		return "give the target's enum that label, with ALTER TYPE ... ADD VALUE"
	}
	return "make the target's table accept the source's rows"
}
