// Package shape describes an object of the catalog in the same way at both ends, and
// compares the descriptions.
package shape

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/sqltext"
)

// SQL selects the shape of the object $2 in the catalog table $1, both OIDs. It needs
// pgdial's settings for reading.
//
//go:embed shape.sql
var SQL string

// The kinds of part that a target may take from the source's shape.
const (
	Default    = "default"
	Bound      = "bound"
	Constraint = "constraint"
)

// Difference is a part that the target lacks, or has in addition or in another form.
type Difference struct {
	Kind, Name     string // the name is quoted, or empty
	Source, Target *string
}

func (d Difference) String() string {
	part := strings.TrimSpace(d.Kind + " " + d.Name)
	switch {
	case d.Target == nil:
		return fmt.Sprintf("the target lacks its %s (%s)", part, *d.Source)
	case d.Source == nil:
		return fmt.Sprintf("only the target has its %s (%s)", part, *d.Target)
	}
	return fmt.Sprintf("its %s is %s in the source and %s in the target", part, *d.Source, *d.Target)
}

// Compare lets the target have more indexes, triggers and labels. Between major versions
// it compares expressions only by their presence.
func Compare(source, target map[string]string, sameMajor bool) (differences []Difference) {
	all := map[string]string{}
	maps.Copy(all, source)
	maps.Copy(all, target)
	for _, part := range slices.Sorted(maps.Keys(all)) {
		d := Difference{Source: lookUp(source, part), Target: lookUp(target, part)}
		d.Kind, d.Name, _ = strings.Cut(part, " ")
		switch expression := slices.Contains([]string{Default, Bound, Constraint, "index", "trigger", "partitioning"}, d.Kind); {
		case d.Source == nil && slices.Contains([]string{"index", "trigger", "label"}, d.Kind):
		case d.Source == nil || d.Target == nil:
			differences = append(differences, d)
		case *d.Source == *d.Target, expression && (!sameMajor || gist(*d.Source) == gist(*d.Target)):
		default:
			differences = append(differences, d)
		}
	}
	return differences
}

func gist(definition string) string { return sqltext.Statement{Text: definition}.Gist() }

func lookUp(shape map[string]string, part string) *string {
	if definition, found := shape[part]; found {
		return &definition
	}
	return nil
}

// Read returns the shape that a database has for an object, and fails if it has no such.
func Read(ctx context.Context, conn *pgx.Conn, object pgstored.Object) (shape map[string]string, err error) {
	var class, id uint32
	err = conn.QueryRow(ctx, "SELECT classid, objid FROM pg_get_object_address($1, $2, coalesce($3::text[], '{}'))",
		object.Type, object.Names, object.Args).Scan(&class, &id)
	if err == nil {
		err = conn.QueryRow(ctx, typedSQL, class, id).Scan(&shape)
	}
	return shape, err
}

var typedSQL = strings.NewReplacer("$1", "$1::oid", "$2", "$2::oid").Replace(SQL)

const objectsQuery = `
SELECT o.class, o.id, a.type, a.object_names, a.object_args, (pg_identify_object(o.class, o.id, 0)).identity
FROM (
  SELECT tableoid, oid, relnamespace FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'S', 'f')
  UNION ALL
  SELECT tableoid, oid, typnamespace FROM pg_type t WHERE typtype IN ('e', 'd') OR EXISTS (SELECT FROM pg_class WHERE oid = typrelid AND relkind = 'c')
  UNION ALL
  SELECT tableoid, oid, pronamespace FROM pg_proc) o (class, id, schema)
JOIN pg_namespace n ON n.oid = o.schema AND n.nspname !~ '^(pg_|information_schema$|unbottle$)',
pg_identify_object_as_address(o.class, o.id, 0) a
WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = o.class AND objid = o.id AND objsubid = 0 AND (deptype = 'e' OR deptype = 'i' AND o.class = 'pg_proc'::regclass))
ORDER BY o.id`

// ReadAll returns the user's tables, views, sequences, types and functions. It locks one at a time.
func ReadAll(ctx context.Context, conn *pgx.Conn) ([]pgstored.Object, error) {
	var addresses [][2]uint32
	rows, _ := conn.Query(ctx, objectsQuery) // the error comes from the rows
	objects, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (o pgstored.Object, err error) {
		var address [2]uint32
		err = row.Scan(&address[0], &address[1], &o.Type, &o.Names, &o.Args, &o.Identity)
		addresses = append(addresses, address)
		return o, err
	})
	for i := 0; i < len(objects) && err == nil; i++ {
		err = conn.QueryRow(ctx, typedSQL, addresses[i][0], addresses[i][1]).Scan(&objects[i].Shape)
	}
	if err != nil {
		return nil, fmt.Errorf("describe the source's objects: %w", err)
	}
	return objects, nil
}
