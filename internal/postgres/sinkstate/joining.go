package sinkstate

// A sink goes on while tables are joining, so its position alone does not say that it has
// them. Its joined_at does: that is NULL while they join, and then the position at which
// they have. It is written ahead of the position that it speaks of.

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// JoiningNote remembers what a session has written there. The zero one knows nothing.
type JoiningNote struct{ known, joining bool }

// Outdated reports whether NoteJoining must come before a transaction is applied.
func (n JoiningNote) Outdated(txn *unbottle.Transaction) bool {
	return n != JoiningNote{true, len(txn.Joining) > 0}
}

// NoteJoining records whether tables are still joining after a transaction.
func (s *Session) NoteJoining(ctx context.Context, txn *unbottle.Transaction) (JoiningNote, error) {
	note, name := JoiningNote{true, len(txn.Joining) > 0}, pgdial.Literal(s.name)
	if !s.access.WriteCatalog {
		return note, nil
	}
	script := "UPDATE unbottle.sinks SET joined_at = " + pgdial.Literal(txn.Position.String()) + " WHERE joined_at IS NULL AND name = " + name
	if note.joining {
		script = "UPDATE unbottle.sinks SET joined_at = NULL WHERE name = " + name
	}
	if !s.InTransaction() {
		script = "BEGIN READ WRITE; " + script + "; COMMIT"
	}
	if err := s.Conn.PgConn().Exec(ctx, script).Close(); err != nil {
		return JoiningNote{}, fmt.Errorf("write to the target's unbottle.sinks: %w", err)
	}
	return note, nil
}

// lacksTables reports whether a sink at a position has yet to load a table that joins. A
// role that may not know is told no.
func lacksTables(ctx context.Context, db Querier, sink string, at unbottle.Position) (bool, error) {
	readable, err := queryOne[bool](ctx, db, `SELECT (pg_catalog.has_table_privilege(pg_catalog.to_regclass('unbottle.sinks'), 'SELECT')
		AND pg_catalog.has_table_privilege(pg_catalog.to_regclass('unbottle.deferred'), 'SELECT')) IS TRUE`)
	if err != nil || !readable {
		return false, err
	}
	text, err := queryOne[*string](ctx, db, `SELECT CASE WHEN EXISTS (SELECT FROM unbottle.deferred WHERE sink = $1 AND joining) THEN NULL
		WHEN count(*) = 0 THEN '' ELSE min(joined_at) END FROM unbottle.sinks WHERE name = $1`, sink)
	if err != nil || text == nil {
		return true, err
	}
	var joined unbottle.Position
	err = joined.UnmarshalText([]byte(*text))
	return SameNamespace(at, joined) && at.Compare(joined) < 0, err
}

func queryOne[T any](ctx context.Context, db Querier, sql string, args ...any) (value T, err error) {
	rows, err := db.Query(ctx, sql, args...)
	if err != nil {
		return value, err
	}
	return pgx.CollectOneRow(rows, pgx.RowTo[T])
}

// SameNamespace reports whether two positions can be compared.
func SameNamespace(a, b unbottle.Position) bool {
	return position.Reveal(position.Opaque(a)).Namespace == position.Reveal(position.Opaque(b)).Namespace
}
