package pgcatalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/money"
)

// TypeRef is a column's type as the catalog and pgoutput give it.
type TypeRef struct {
	OID      uint32
	Modifier int32
}

// Types describes types, and remembers them. The zero Types is not usable.
type Types map[TypeRef]unbottle.Column

// Types below this OID are the same in every cluster. A type that has been
// dropped since a change was made passes as text.
const describeQuery = `
WITH RECURSIVE chain AS (
  SELECT oid, modifier, oid AS base, modifier AS base_modifier, 0 AS depth FROM unnest($1::oid[], $2::int4[]) AS given (oid, modifier)
  UNION ALL
  SELECT c.oid, c.modifier, t.typbasetype, t.typtypmod, c.depth + 1 FROM chain c JOIN pg_type t ON t.oid = c.base AND t.typtype = 'd')
SELECT DISTINCT ON (oid, modifier) oid, modifier, coalesce(nullif(format_type(oid, modifier), '???'), 'text'),
       CASE WHEN base < 10000 THEN base ELSE 0 END, CASE WHEN base < 10000 THEN base_modifier ELSE -1 END
FROM chain ORDER BY oid, modifier, depth DESC`

// Describe returns a table as consumers see it. A key that the columns do not
// cover is left out.
func (types Types) Describe(
	ctx context.Context, conn *pgx.Conn, name unbottle.TableName, columns []Column, key []string, fullIdentity bool,
) (*unbottle.Table, error) {
	columns, err := Visible(name, columns, key)
	if err != nil {
		return nil, err
	}
	if err := types.learn(ctx, conn, columns); err != nil {
		return nil, fmt.Errorf("look up the types of %s: %w", name, err)
	}
	if err := money.CheckSource(ctx, conn, name, TypeOIDs(columns)); err != nil {
		return nil, err
	}
	if !containsAll((&Table{Columns: columns}).ColumnNames(), key) {
		key = nil
	}
	table := &unbottle.Table{TableName: name, FullIdentity: fullIdentity, Columns: make([]unbottle.Column, len(columns))}
	for i, c := range columns {
		table.Columns[i] = types[c.Type]
		table.Columns[i].Name, table.Columns[i].Key = c.Name, slices.Contains(key, c.Name)
	}
	return table, nil
}

// TypeOIDs returns each column's type.
func TypeOIDs(columns []Column) (oids []uint32) {
	for _, c := range columns {
		oids = append(oids, c.Type.OID)
	}
	return oids
}

func (types Types) learn(ctx context.Context, conn *pgx.Conn, columns []Column) error {
	var oids []uint32
	var modifiers []int32
	for _, c := range columns {
		if _, known := types[c.Type]; !known {
			oids, modifiers = append(oids, c.Type.OID), append(modifiers, c.Type.Modifier)
		}
	}
	if len(oids) == 0 {
		return nil
	}
	var ref TypeRef
	var c unbottle.Column
	rows, _ := conn.Query(ctx, describeQuery, oids, modifiers)
	_, err := pgx.ForEachRow(rows, []any{&ref.OID, &ref.Modifier, &c.Type, &c.OID, &c.Modifier}, func() error {
		types[ref] = c
		return nil
	})
	return err
}
