package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// targetType is a type as the target prints it, with and without its modifier.
type targetType struct {
	Type, Unbounded string
	oid             uint32
	modifier        int32
	// fallback is set if it stands in for the source's type.
	fallback bool
}

// firstUserOID is where the OIDs that differ between servers begin.
const firstUserOID = 10000

// isSameAs reports whether the column has the source's very type. A domain's name does
// not show that, since the type under it may differ.
func (c *column) isSameAs(source unbottle.Column) bool {
	return c.Type == source.Type && (source.OID == 0 || source.OID == c.OID)
}

// holds reports whether a column of the target keeps each value of the source's exactly.
func (m migration) holds(stored *column, c unbottle.Column) (bool, error) {
	if stored.isSameAs(c) {
		return true, nil
	}
	chosen, err := m.chooseType(c)
	if err != nil {
		return false, err
	}
	var sent valueType
	switch {
	case c.OID != 0 && chosen.oid != c.OID: // a domain, whose values are those of the source's base
		sent, err = m.resolve(c.OID, c.Modifier)
	case c.OID != 0 || !chosen.fallback:
		sent, err = m.resolve(chosen.oid, chosen.modifier)
	case strings.HasSuffix(c.Type, "[]"):
		sent.Arrays = 1
	}
	if err != nil {
		return false, err
	}
	has, err := m.resolve(stored.OID, stored.Modifier)
	return has.holds(sent), err
}

const resolveSQL = `WITH RECURSIVE chain (oid, modifier, arrays, depth) AS (
  SELECT $1::oid, $2::int4, 0, 0
  UNION ALL
  SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
    arrays + (typtype <> 'd')::int, depth + 1
  FROM chain JOIN pg_type t USING (oid) WHERE typtype = 'd' OR t.oid = (SELECT typarray FROM pg_type WHERE oid = t.typelem))
SELECT json_build_object('OID', t.oid::int8, 'Name', typname, 'Modifier', modifier, 'Arrays', arrays)
FROM chain LEFT JOIN pg_type t USING (oid) ORDER BY depth DESC LIMIT 1`

func (m migration) resolve(oid uint32, modifier int32) (resolved valueType, err error) {
	if err := inCatalog(m.ctx, m.conn, &resolved, resolveSQL, oid, modifier); err != nil {
		return resolved, fmt.Errorf("look up a type of %s in the target: %w", m.source.TableName, err)
	}
	return resolved, nil
}

// chooseType finds the target's type for a column: the source's, or else the
// built-in one under it, or else text. The column's description comes from Kafka,
// so only what the target prints is ever executed.
func (m migration) chooseType(c unbottle.Column) (chosen targetType, err error) {
	err = attempt(m.ctx, m.conn, func() error { return m.findType(&chosen, c) })
	if errors.Is(err, errRefused) && c.OID < firstUserOID {
		chosen.fallback = true
		err = attempt(m.ctx, m.conn, func() error { return m.printType(&chosen, c.OID, c.Modifier) })
	}
	if errors.Is(err, errRefused) {
		chosen.fallback = true
		err = m.printType(&chosen, pgtype.TextOID, noModifier)
	}
	if err != nil {
		return chosen, fmt.Errorf("look up the type of column %q of %s in the target: %w", c.Name, m.source.TableName, err)
	}
	return chosen, nil
}

// typeSchema matches the schema in the name of a type.
var typeSchema = regexp.MustCompile(`^(?:"(?:[^"]|"")+"|[^".( ]+)\.`)

// findTypeSQL looks for the name $1, and then for $2 in other schemas: as the type $3
// that the column has, or as an extension's. It passes over a table's row type, since
// a mirrored table need not have the source's columns.
const findTypeSQL = `SELECT COALESCE((
  SELECT json_build_object('OID', t.oid::int8, 'Name', name) FROM (
    SELECT $1::text, true UNION ALL
    SELECT format('%I.', nspname) || $2::text, false FROM pg_namespace WHERE $2 <> $1 AND has_schema_privilege(oid, 'USAGE') OFFSET 0
  ) candidate (name, exact) JOIN pg_type t ON t.oid = to_regtype(name)
  WHERE t.oid = $3 OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid IN (t.oid, typelem) AND deptype = 'e')
    OR exact AND NOT EXISTS (SELECT FROM pg_type r JOIN pg_class c ON c.oid = r.typrelid WHERE r.oid IN (t.oid, t.typelem) AND relkind IN ('r', 'p'))
  ORDER BY t.oid = $3 DESC, exact DESC, t.oid LIMIT 1), '{}')`

// findType returns errRefused if the target lacks the type, or has a narrower domain
// under its name.
func (m migration) findType(to *targetType, c unbottle.Column) error {
	var (
		found   valueType
		present uint32
	)
	if stored := m.target.column(c.Name); stored != nil {
		present = stored.OID
	}
	if err := inCatalog(m.ctx, m.conn, &found, findTypeSQL, c.Type, typeSchema.ReplaceAllString(c.Type, ""), present); err != nil || found.OID == 0 {
		return cmp.Or(err, errRefused)
	}
	// The target has just parsed the text as one type name. This is not run.
	parsed, err := m.conn.PgConn().Prepare(m.ctx, "", "SELECT NULL::"+found.Name, nil)
	if err != nil {
		return err
	}
	if err := m.printType(to, found.OID, parsed.Fields[0].TypeModifier); err != nil || c.OID == 0 || c.OID == found.OID {
		return err
	}
	base, err := m.resolve(c.OID, c.Modifier)
	if err != nil {
		return err
	}
	named, err := m.resolve(to.oid, to.modifier)
	if err == nil && !named.holds(base) {
		return errRefused
	}
	return err
}

func (m migration) printType(to *targetType, oid uint32, modifier int32) error {
	var names []string
	err := inCatalog(m.ctx, m.conn, &names, `SELECT (
		SELECT ARRAY[format_type(oid, CASE WHEN typmodin <> 0 THEN $2::int4 ELSE -1 END), format_type(oid, -1)]
		FROM pg_type WHERE oid = $1 AND typtype <> 'p')`, oid, modifier)
	if err != nil {
		return err
	}
	if names == nil {
		return errRefused
	}
	to.Type, to.Unbounded = names[0], names[1]
	to.oid, to.modifier = oid, modifier
	return nil
}

func (m migration) warnOfFallback(c unbottle.Column, chosen targetType) {
	if chosen.fallback && m.options.Evolve {
		m.options.Log.Warn("the target lacks a type, so another stands in for it",
			"table", m.source.String(), "column", c.Name, "type", c.Type, "using", chosen.Type)
	}
}

var errRefused = errors.New("refused by the target")

// attempt runs work, and returns errRefused if the target will not have it. An
// open transaction survives that.
func attempt(ctx context.Context, conn *pgx.Conn, work func() error) error {
	begin, undo, end := "BEGIN", "ROLLBACK", "COMMIT"
	if conn.PgConn().TxStatus() != 'I' {
		begin, undo, end = "SAVEPOINT attempt", "ROLLBACK TO attempt; RELEASE attempt", "RELEASE attempt"
	}
	if _, err := conn.Exec(ctx, begin); err != nil {
		return err
	}
	err := work()
	switch {
	case pgdial.Code(err) != "" && !retry.Transient(err), errors.Is(err, errRefused):
		err, end = errRefused, undo
	case err != nil:
		return err
	}
	if _, failed := conn.Exec(ctx, end); failed != nil {
		return failed
	}
	return err
}
