package pgcatalog

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Type is a user's type that some column uses, directly or inside another, or any
// enum, which a dropped column may have used.
type Type struct {
	OID  uint32
	Kind TypeKind
	// Parts are the types that its values are made of.
	Parts []uint32
	// Members are an enum's labels or a composite's attributes, the oldest first.
	Members []Member

	relation uint32 // a composite's
}

// TypeKind is pg_type's typtype, with one more for arrays.
type TypeKind string

// The kinds that matter. Ranges and base types have others.
const (
	Enum      TypeKind = "e"
	Composite TypeKind = "c"
	Domain    TypeKind = "d"
	Array     TypeKind = "a"
)

// Member is a part of a type's definition that shows in the text of its values.
type Member struct {
	// Label is an enum's.
	Label string
	// Version changes if that text may have, even if it has changed back.
	Version string
	// Original is set if it is as CREATE TYPE made it.
	Original bool
}

// CREATE TYPE writes the members with the same command as the row that ties the
// type's array to it, and nothing writes that row again.
const typesQuery = `
WITH RECURSIVE used (oid, part) AS (
  SELECT DISTINCT 0::oid, a.atttypid FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
  WHERE a.attrelid >= 16384 AND a.atttypid >= 16384 AND ` + userTables + `
  UNION
  SELECT 0::oid, enumtypid FROM pg_enum
  UNION
  SELECT t.oid, p.part FROM used u JOIN pg_type t ON t.oid = u.part, LATERAL (
    SELECT unnest(ARRAY[t.typbasetype, t.typelem])
    UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid) p (part)
  WHERE p.part >= 16384)
SELECT t.oid, t.typrelid, CASE WHEN t.typtype = 'b' AND t.typelem <> 0 THEN 'a' ELSE t.typtype::text END,
       ARRAY(SELECT part FROM used WHERE oid = t.oid ORDER BY 1), m.labels, m.versions, m.original
FROM pg_type t, LATERAL (
  SELECT array_agg(label ORDER BY place) AS labels, array_agg(version ORDER BY place) AS versions,
         array_agg(EXISTS (SELECT FROM pg_depend d WHERE d.classid = 'pg_type'::regclass AND d.objid = t.typarray
                           AND d.deptype = 'i' AND concat(d.xmin, '.', d.cmin) = command) ORDER BY place) AS original
  FROM (SELECT oid::int8, enumlabel::text, concat(oid, ' ', xmin), concat(xmin, '.', cmin) FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL
        SELECT attnum, '', atttypid::text, concat(xmin, '.', cmin) FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
  ) member (place, label, version, command)) m
WHERE t.oid IN (SELECT part FROM used)`

func readTypes(ctx context.Context, conn *pgx.Conn) ([]*Type, error) {
	rows, _ := conn.Query(ctx, typesQuery) // the error comes from the rows
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*Type, error) {
		var t Type
		var labels, versions []string
		var original []bool
		err := row.Scan(&t.OID, &t.relation, &t.Kind, &t.Parts, &labels, &versions, &original)
		for i := range original {
			t.Members = append(t.Members, Member{labels[i], versions[i], original[i]})
		}
		return &t, err
	})
}

// AlterableTypes lists the enums and composites within a type. Altering one
// changes the text of stored values, and logs no row.
func (c *Catalog) AlterableTypes(oid uint32) (found []*Type) {
	t := c.types[oid]
	if t == nil {
		return nil
	}
	if t.Kind == Enum || t.Kind == Composite {
		found = append(found, t)
	}
	for _, part := range t.Parts {
		for _, inner := range c.AlterableTypes(part) {
			if !slices.Contains(found, inner) {
				found = append(found, inner)
			}
		}
	}
	return found
}

// BaseType returns the user's type that prints a type's values, looking through
// domains, or nil if that is a built-in one.
func (c *Catalog) BaseType(oid uint32) *Type {
	t := c.types[oid]
	if t == nil || t.Kind != Domain {
		return t
	}
	if len(t.Parts) == 0 {
		return nil
	}
	return c.BaseType(t.Parts[0])
}
