package sinkstate

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
)

// Deferred is a table that a sink has yet to replace, though its position has passed
// the snapshot.
type Deferred struct {
	Table    unbottle.TableName
	Snapshot unbottle.Position
	// Joining is set if the sink has applied none of the table's changes.
	Joining bool
}

// Defer records tables in the transaction that passes their snapshot.
func (s *Session) Defer(ctx context.Context, tables []Deferred) error {
	var batch pgx.Batch
	for _, d := range tables {
		batch.Queue("INSERT INTO unbottle.deferred VALUES ($1, $2, $3, $4, $5, $6)",
			s.name, d.Table.Schema, d.Table.Name, d.Snapshot.String(), d.Joining, s.sourceOf(d.Table))
	}
	if err := s.Conn.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("write to the target's unbottle.deferred: %w", err)
	}
	return nil
}

// Deferred lists the sink's deferred tables.
func (s *Session) Deferred(ctx context.Context) ([]Deferred, error) {
	if !s.access.WriteDeferred {
		return nil, nil
	}
	return queryDeferred(ctx, s.Conn, s.name)
}

func queryDeferred(ctx context.Context, db Querier, sink string) ([]Deferred, error) {
	rows, _ := db.Query(ctx, "SELECT schema_name, table_name, snapshot, joining FROM unbottle.deferred WHERE sink = $1 ORDER BY 1, 2", sink)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (d Deferred, err error) {
		var snapshot string
		if err := row.Scan(&d.Table.Schema, &d.Table.Name, &snapshot, &d.Joining); err != nil {
			return d, err
		}
		return d, d.Snapshot.UnmarshalText([]byte(snapshot))
	})
	if err != nil {
		return nil, fmt.Errorf("read the target's unbottle.deferred: %w", err)
	}
	return tables, nil
}

// Undefer forgets tables, in the transaction that replaces or retires them.
func (s *Session) Undefer(ctx context.Context, tables []unbottle.TableName) error {
	if !s.access.WriteDeferred || len(tables) == 0 {
		return nil
	}
	_, err := s.forget(ctx, tables)
	return err
}

// Settle is Undefer for a transaction that leaves the position where it is, and so is
// not fenced by that. It returns a Restart if a rival has settled one of the tables.
func (s *Session) Settle(ctx context.Context, tables []unbottle.TableName) (Restart, error) {
	forgotten, err := s.forget(ctx, tables)
	if err == nil && forgotten != int64(len(tables)) {
		return "someone else has settled a deferred table", nil
	}
	return "", err
}

func (s *Session) forget(ctx context.Context, tables []unbottle.TableName) (int64, error) {
	schemas, names := columnsOf(tables)
	tag, err := s.Conn.Exec(ctx, "DELETE FROM unbottle.deferred WHERE sink = $3 AND "+amongNames, schemas, names, s.name)
	if err != nil {
		return 0, fmt.Errorf("write to the target's unbottle.deferred: %w", err)
	}
	return tag.RowsAffected(), nil
}
