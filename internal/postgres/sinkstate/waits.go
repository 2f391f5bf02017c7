package sinkstate

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
)

// What a sink can wait for, besides input.
const (
	ForDDL      = "ddl"
	ForLock     = "lock"
	ForSnapshot = "snapshot"
)

// Waiting is what holds a sink up. The zero Waiting is nothing.
type Waiting struct {
	For string
	// Text completes "waiting for", and is safe to print.
	Text string
	// BlockingPID is the server process that holds the lock.
	BlockingPID int
}

// RecordWaiting tells other processes what the active one waits for. It holds only
// while that process stays active.
func RecordWaiting(ctx context.Context, conn *pgx.Conn, name string, w Waiting) error {
	_, err := conn.Exec(ctx, `INSERT INTO unbottle.sinks (name, version, waiting_for, waiting, waiting_pid)
		VALUES ($2, $3, $4, $5, (`+ownerOf+`))
		ON CONFLICT (name) DO UPDATE SET waiting_for = $4, waiting = $5, waiting_pid = excluded.waiting_pid`,
		activeKey(name), name, version, w.For, w.Text)
	return err
}

func recordedWaiting(ctx context.Context, conn *pgx.Conn, name string) (w Waiting, err error) {
	err = conn.QueryRow(ctx, "SELECT waiting_for, waiting FROM unbottle.sinks WHERE name = $2 AND waiting_pid = ("+ownerOf+")",
		activeKey(name), name).Scan(&w.For, &w.Text)
	if errors.Is(err, pgx.ErrNoRows) {
		return w, nil
	}
	return w, err
}

// lockWait prefers a blocker that does not itself wait. Any role may read all this.
const lockWait = `SELECT COALESCE(n.nspname, ''), COALESCE(c.relname, ''), blocker, COALESCE(a.usename, ''), COALESCE(a.application_name, '')
	FROM (` + ownerOf + `) writer
	JOIN pg_catalog.pg_locks wanted ON wanted.pid = writer.pid AND NOT wanted.granted
	CROSS JOIN pg_catalog.unnest(pg_catalog.pg_blocking_pids(writer.pid)) blocker
	LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = blocker
	LEFT JOIN pg_catalog.pg_class c ON c.oid = COALESCE(wanted.relation,
	  (SELECT relation FROM pg_catalog.pg_locks WHERE pid = writer.pid AND locktype = 'tuple' LIMIT 1))
	LEFT JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
	ORDER BY pg_catalog.cardinality(pg_catalog.pg_blocking_pids(blocker)), blocker LIMIT 1`

// LockWaiting returns the lock that a sink's session waits for, if any.
func LockWaiting(ctx context.Context, conn *pgx.Conn, name string) (Waiting, error) {
	var (
		table             unbottle.TableName
		role, application string
	)
	w := Waiting{For: ForLock, Text: "a lock"}
	err := conn.QueryRow(ctx, lockWait, writerKey(name)).Scan(&table.Schema, &table.Name, &w.BlockingPID, &role, &application)
	if errors.Is(err, pgx.ErrNoRows) {
		return Waiting{}, nil
	}
	if err != nil {
		return Waiting{}, fmt.Errorf("look for locks in the target: %w", err)
	}
	if table.Name != "" {
		w.Text += " on " + table.String()
	}
	if w.BlockingPID == 0 {
		w.Text += ", held by a prepared transaction (see pg_prepared_xacts)"
	} else {
		w.Text += fmt.Sprintf(", held by process %d (role %q, application %q)", w.BlockingPID, role, application)
	}
	return w, nil
}
