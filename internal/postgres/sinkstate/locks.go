package sinkstate

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// ActiveLock names the lock on which a sink's standbys wait.
func ActiveLock(name string) string { return "sink active " + name }

func activeKey(name string) int64 { return pgdial.LockKey(ActiveLock(name)) }

// writerKey is held by the connection that writes, so that a successor can find it.
func writerKey(name string) int64 { return pgdial.LockKey("sink writer " + name) }

// asideKey is the same for the connection that loads beside it.
func asideKey(name string) int64 { return pgdial.LockKey("sink aside " + name) }

// gateKey is shared by each of the sink's transactions, and taken whole by Hold.
func gateKey(name string) int64 { return pgdial.LockKey("sink gate " + name) }

// waitersKey is shared by those who wait for the position to advance.
func waitersKey(name string) int64 { return pgdial.LockKey("sink waiters " + name) }

// ownerOf selects the process that has the exclusive lock $1 in this database.
const ownerOf = `SELECT pid FROM pg_catalog.pg_locks
	WHERE locktype = 'advisory' AND granted AND mode = 'ExclusiveLock' AND objsubid = 1
	  AND classid::int8 << 32 | objid::int8 = $1::int8
	  AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())`

func running(ctx context.Context, conn *pgx.Conn, name string) (bool, error) {
	var found bool
	err := conn.QueryRow(ctx, "SELECT EXISTS ("+ownerOf+")", writerKey(name)).Scan(&found)
	return found, err
}

// Wait returns once the sink's committed position has reached lsn, and it has the tables
// that were joining.
func Wait(ctx context.Context, db Querier, name string, lsn unbottle.LSN) (unbottle.Position, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		sink, err := Read(ctx, db, name)
		if err == nil && Reached(sink.Position, lsn) {
			var lacks bool
			if lacks, err = lacksTables(ctx, db, name, sink.Position); err == nil && !lacks {
				return sink.Position, nil
			}
		}
		if err == nil {
			err = pauseInSight(ctx, db, name, pause)
		}
		if ctx.Err() != nil {
			return sink.Position, ctx.Err()
		}
		if err != nil {
			return sink.Position, fmt.Errorf("wait for sink %q: %w", name, err)
		}
	}
}

// pauseInSight sleeps on the server under a lock, which asks the sink to save
// idle progress now. Being one statement, it works through a pool.
func pauseInSight(ctx context.Context, db Querier, name string, pause time.Duration) error {
	rows, err := db.Query(ctx, "SELECT pg_catalog.pg_sleep($2) WHERE pg_catalog.pg_try_advisory_xact_lock_shared($1)",
		waitersKey(name), pause.Seconds())
	if err != nil {
		return err
	}
	rows.Close()
	return rows.Err()
}

// Reached reports whether the snapshot and all commits before lsn lie behind p.
func Reached(p unbottle.Position, lsn unbottle.LSN) bool { return !p.IsZero() && p.LSN() >= lsn }
