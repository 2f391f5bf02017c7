package replay

// What a statement needs of the target's rows, and does to them.

import (
	"context"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

func quote(table unbottle.TableName) string { return pgdial.Quote(table.Schema, table.Name) }

func quoteAll(tables []unbottle.TableName) []string {
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = quote(table)
	}
	return names
}

// widths counts the columns that tables have ever had, by which new ones are told.
func (s *Session) widths(ctx context.Context, fills []pgstored.Fill) (widths []int32, err error) {
	if len(fills) == 0 {
		return nil, nil
	}
	names := make([]string, len(fills))
	for i, fill := range fills {
		names[i] = quote(fill.Table)
	}
	err = s.conn.QueryRow(ctx, `SELECT ARRAY(SELECT coalesce(relnatts::int4, 32767) FROM pg_catalog.unnest($1::text[]) WITH ORDINALITY given (name, place)
		LEFT JOIN pg_catalog.pg_class c ON c.oid = pg_catalog.to_regclass(name) ORDER BY place)`, names).Scan(&widths)
	return widths, err
}

// fill gives old rows the source's value in a new column, where a default such as now() has given them another.
func (s *Session) fill(ctx context.Context, c Change, widths []int32) error {
	for i, fill := range c.Fills {
		var differs bool
		err := s.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = pg_catalog.to_regclass($1) AND attname = $2::text::name
			AND attnum > $3::int4 AND pg_catalog.array_to_string(attmissingval, '') IS DISTINCT FROM $4)`, quote(fill.Table), fill.Column, widths[i], fill.Value).Scan(&differs)
		if err == nil && differs {
			err = s.quietly(ctx, fill.Table, "UPDATE ONLY "+quote(fill.Table)+" SET "+pgdial.Quote(fill.Column)+" = "+pgdial.LiteralOrNull(fill.Value))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// empty removes a table's own rows, if it exists.
func (s *Session) empty(ctx context.Context, table unbottle.TableName) error {
	var only *string
	err := s.conn.QueryRow(ctx, `SELECT (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' WHEN 'p' THEN '' END FROM pg_catalog.pg_class
		WHERE oid = pg_catalog.to_regclass($1))`, quote(table)).Scan(&only)
	if err != nil || only == nil {
		return err
	}
	return s.quietly(ctx, table, "DELETE FROM "+*only+quote(table))
}

// SilencesSQL selects, for each trigger or rule of a table that fires under the replica role, the
// statements that disable and enable it. %s stands for an array of the OIDs of it and its partitions.
const SilencesSQL = `SELECT pg_catalog.json_agg(ARRAY[pg_catalog.format('ALTER TABLE ONLY %%s DISABLE %%s %%I', owner::regclass, kind, name),
    pg_catalog.format('ALTER TABLE ONLY %%s ENABLE %%s %%s %%I', owner::regclass, CASE enabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END, kind, name)])
  FROM (SELECT 'TRIGGER', tgname, tgrelid, tgenabled FROM pg_catalog.pg_trigger WHERE NOT tgisinternal OR tgparentid <> 0 AND tgconstraint = 0
    UNION ALL SELECT 'RULE', rulename, ev_class, ev_enabled FROM pg_catalog.pg_rewrite) reaction (kind, name, owner, enabled)
  WHERE owner = ANY (%s) AND enabled IN ('A', 'R')`

// quietly writes to a table with none of its triggers and rules firing.
func (s *Session) quietly(ctx context.Context, table unbottle.TableName, write string) error {
	var silences [][2]string
	tree := "ARRAY(SELECT relid::oid FROM pg_catalog.pg_partition_tree($1::text::regclass)) || $1::text::regclass::oid"
	if err := s.conn.QueryRow(ctx, fmt.Sprintf(SilencesSQL, tree), quote(table)).Scan(&silences); err != nil {
		return err
	}
	statements := []string{write}
	for _, silence := range silences {
		statements = slices.Concat(silence[:1], statements, silence[1:])
	}
	return s.try(ctx, nil, "", statements...)
}
