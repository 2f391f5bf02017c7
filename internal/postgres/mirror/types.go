package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// targetType is a type as the target prints it, with and without its modifier.
type targetType struct {
	Type, Unbounded string
	fallback        bool
}

// firstUserOID is where the OIDs that differ between servers begin.
const firstUserOID = 10000

// chooseType finds the target's type for a column: the source's, or else the
// built-in one under it, or else text. The column's description comes from Kafka,
// so only what the target prints is ever executed.
func (m migration) chooseType(c unbottle.Column) (chosen targetType, err error) {
	err = attempt(m.ctx, m.conn, func() error {
		var oid uint32
		if err := inCatalog(m.ctx, m.conn, &oid, "SELECT COALESCE(to_regtype($1)::oid, 0)", c.Type); err != nil || oid == 0 {
			return cmp.Or(err, errRefused)
		}
		// The target has just parsed the text as one type name. This is not run.
		parsed, err := m.conn.PgConn().Prepare(m.ctx, "", "SELECT NULL::"+c.Type, nil)
		if err != nil {
			return err
		}
		return m.printType(&chosen, oid, parsed.Fields[0].TypeModifier)
	})
	if errors.Is(err, errRefused) && c.OID < firstUserOID {
		chosen.fallback = true
		err = attempt(m.ctx, m.conn, func() error { return m.printType(&chosen, c.OID, c.Modifier) })
	}
	if errors.Is(err, errRefused) {
		chosen.fallback = true
		err = m.printType(&chosen, pgtype.TextOID, -1)
	}
	if err != nil {
		return chosen, fmt.Errorf("look up the type of column %q of %s in the target: %w", c.Name, m.source.TableName, err)
	}
	return chosen, nil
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
	return nil
}

func (m migration) warnOfFallback(c unbottle.Column, chosen targetType) {
	if chosen.fallback {
		m.log.Warn("the target lacks a type, so another stands in for it",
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
