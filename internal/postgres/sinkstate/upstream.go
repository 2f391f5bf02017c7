package sinkstate

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
)

// Upstream lists, for each replication slot, the tables whose rows have come through
// it. A sink stores what its stream says, and a producer passes on what its source's
// sinks have stored. A sink that finds one of those slots in its own target would
// write rows back to where they came from.
type Upstream = map[string][]unbottle.TableName

const selectUpstream = `SELECT COALESCE(pg_catalog.jsonb_object_agg(slot, tables), '{}') FROM (
	  SELECT slot, pg_catalog.jsonb_agg(name ORDER BY name) AS tables FROM (
	    SELECT sink, pg_catalog.jsonb_build_object('schema', schema_name, 'name', table_name) AS name FROM unbottle.tables
	    WHERE mirrored AND sink IN (SELECT name FROM unbottle.positions)
	  ) mirrored JOIN (
	    SELECT name AS sink, slot, NULL AS name FROM unbottle.sinks WHERE slot <> ''
	    UNION ALL
	    SELECT name, key, pg_catalog.jsonb_array_elements(value) FROM unbottle.sinks, pg_catalog.jsonb_each(upstream)
	  ) passed (sink, slot, listed) USING (sink)
	  WHERE listed IS NULL OR listed = name GROUP BY slot) slots`

// ReadUpstream returns where the rows of a database's mirrored tables come from, or
// else the SQL that would let the role find out.
func ReadUpstream(ctx context.Context, conn *pgx.Conn) (upstream Upstream, grants string, err error) {
	access, err := Inspect(ctx, conn)
	switch {
	case err != nil || !access.Catalog:
		return nil, "", err
	case !access.ReadCatalog:
		return nil, fmt.Sprintf("GRANT USAGE ON SCHEMA unbottle TO %s; GRANT SELECT ON ALL TABLES IN SCHEMA unbottle TO %[1]s;", pgx.Identifier{access.Role}.Sanitize()), nil
	}
	if err := conn.QueryRow(ctx, selectUpstream).Scan(&upstream); err != nil {
		return nil, "", fmt.Errorf("read which tables are mirrors from unbottle.tables: %w", err)
	}
	return upstream, "", nil
}

// RecordUpstream stores the slot of the sink's namespace, and what is upstream of that.
func (s *Session) RecordUpstream(ctx context.Context, slot string, upstream Upstream) error {
	if upstream == nil {
		upstream = Upstream{}
	}
	return s.record(ctx, "UPDATE unbottle.sinks SET slot = $2, upstream = $3 WHERE name = $1 AND (slot, upstream) <> ($2, $3)", s.name, slot, upstream)
}
