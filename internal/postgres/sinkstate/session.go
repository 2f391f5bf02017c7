package sinkstate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// saveIdleEvery throttles the saving of mere progress. In a target inside the
	// source database, each save is itself progress.
	saveIdleEvery = 5 * time.Second
	checkEvery    = time.Second
)

// Advance is what one target transaction adds to a sink.
type Advance struct {
	Position              unbottle.Position
	CommitLSN             unbottle.LSN
	CommitTime            time.Time
	Transactions, Changes int64
}

// Include extends the advance past a transaction.
func (a *Advance) Include(txn *unbottle.Transaction, changes int64) {
	a.Position = txn.Position
	if !txn.Idle {
		a.Add(Advance{txn.Position, txn.LSN, txn.Time, 1, changes})
	}
}

// Add extends the advance by the next one.
func (a *Advance) Add(next Advance) {
	a.Position, a.Transactions, a.Changes = next.Position, a.Transactions+next.Transactions, a.Changes+next.Changes
	if next.CommitLSN != 0 {
		a.CommitLSN, a.CommitTime = next.CommitLSN, next.CommitTime
	}
}

// A Condition is a statement that must select or change exactly one row for the
// transaction to commit.
type Condition struct {
	SQL    string
	Args   [][]byte // as text
	Writes bool
	Unmet  error
}

// Session is the active sink's connection. It is not safe for concurrent use.
type Session struct {
	Conn *pgx.Conn

	name             string
	saved            unbottle.Position
	applied          bool
	limit            unbottle.LSN
	savedAt, checked time.Time
	observe          func(Advance)
	watched          *pgdial.Watched
}

// Open connects, ends what a predecessor left open, waits out a Hold and reads the
// position. Call it under ActiveLock. observe gets that position and each advance.
func Open(ctx context.Context, cfg *pgx.ConnConfig, name string, log *slog.Logger, observe func(Advance)) (*Session, error) {
	watched, err := pgdial.ConnectWatched(ctx, target, cfg, log)
	if err != nil {
		return nil, err
	}
	s := &Session{Conn: watched.Conn, name: name, observe: observe, watched: watched}
	err = s.evictPredecessor(ctx)
	if err == nil {
		err = register(ctx, s.Conn, name)
	}
	if err == nil {
		err = s.awaitTurn(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// evictPredecessor ends the session of a sink that froze or was cut off, since
// its open transaction would block ours for ever.
func (s *Session) evictPredecessor(ctx context.Context) error {
	for {
		var locked bool
		if err := s.Conn.QueryRow(ctx, "SELECT pg_catalog.pg_try_advisory_lock($1)", writerKey(s.name)).Scan(&locked); err != nil || locked {
			return err
		}
		_, err := s.Conn.Exec(ctx, "SELECT pg_catalog.pg_terminate_backend(pid) FROM ("+ownerOf+") writer", writerKey(s.name))
		if pgdial.Code(err) == insufficientPrivilege { // not wrapped, so that it is tried again
			return errors.New("an earlier process of this sink is still connected, under a role whose sessions this one may not end: " +
				"stop it, and run all of a sink's processes under one role")
		}
		if err != nil {
			return err
		}
		if err := retry.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// Close ends the session, and any open transaction.
func (s *Session) Close() { s.watched.Close() }

// Position is the committed position.
func (s *Session) Position() unbottle.Position { return s.saved }

// HasApplied reports whether the sink has committed more than idle progress.
func (s *Session) HasApplied() bool { return s.applied }

// Limit is the LSN before which a Hold wants the sink to stop, or zero.
func (s *Session) Limit() unbottle.LSN { return s.limit }

// Touch says that the caller is at work, though the connection may be silent.
func (s *Session) Touch() { s.watched.Touch() }

// Gate is the condition that no Hold has begun or ended since Open. Once it is
// met, a new Hold waits for the transaction to end.
func (s *Session) Gate() Condition {
	key := strconv.AppendInt(nil, gateKey(s.name), 10)
	if s.limit != 0 {
		return Condition{SQL: "SELECT FROM (" + holdLimit + ") hold WHERE lsn = $2",
			Args: [][]byte{key, strconv.AppendInt(nil, int64(s.limit), 10)}, Unmet: ErrHeld}
	}
	return Condition{SQL: "SELECT WHERE pg_catalog.pg_try_advisory_xact_lock_shared($1::int8)", Args: [][]byte{key}, Unmet: ErrHeld}
}

// Swap is the compare-and-swap of the position. Call Committed after the commit.
func (s *Session) Swap(to Advance) Condition {
	args := [][]byte{[]byte(s.name), []byte(s.saved.String()), []byte(to.Position.String()), nil, nil}
	if to.Transactions > 0 {
		args[3], args[4] = []byte(to.CommitLSN.String()), to.CommitTime.UTC().AppendFormat(nil, time.RFC3339Nano)
	}
	return Condition{
		SQL: `UPDATE unbottle.positions SET position = $3, commit_lsn = COALESCE($4, commit_lsn),
			commit_time = COALESCE($5, commit_time), updated_at = pg_catalog.clock_timestamp() WHERE name = $1 AND position = $2`,
		Args: args, Writes: true, Unmet: ErrMoved,
	}
}

// Committed records that a transaction with Swap(to) has committed.
func (s *Session) Committed(to Advance) {
	s.saved, s.savedAt = to.Position, time.Now()
	s.checked, s.applied = s.savedAt, s.applied || to.CommitLSN != 0
	s.observe(to)
}

// Require runs conditions in one round trip, and returns why one is not met.
func (s *Session) Require(ctx context.Context, conditions ...Condition) error {
	var batch pgconn.Batch
	for _, c := range conditions {
		batch.ExecParams(c.SQL, c.Args, nil, nil, nil)
	}
	results, err := s.Conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return err
	}
	for i, result := range results {
		if result.CommandTag.RowsAffected() != 1 {
			return conditions[i].Unmet
		}
	}
	return nil
}

// Check returns ErrMoved or ErrHeld if the session is out of date. Call it, as
// Tend and Save, between transactions.
func (s *Session) Check(ctx context.Context) error {
	s.checked = time.Now()
	return s.Require(ctx, s.Gate(), Condition{
		SQL:  "SELECT FROM unbottle.positions WHERE name = $1 AND position = $2",
		Args: [][]byte{[]byte(s.name), []byte(s.saved.String())}, Unmet: ErrMoved,
	})
}

// TendAt says when to call Tend, if nothing commits before. idle is the furthest
// position before which there is nothing left to apply, or zero.
func (s *Session) TendAt(idle unbottle.Position) time.Time {
	if idle.LSN() <= s.saved.LSN() {
		return s.checked.Add(checkEvery)
	}
	// A waiter most likely comes just after a write.
	return s.checked.Add(min(max(s.checked.Sub(s.savedAt), 10*time.Millisecond), checkEvery/10))
}

// Tend does a quiet sink's chores: Check, and saving idle if that is due or
// someone waits for it.
func (s *Session) Tend(ctx context.Context, idle unbottle.Position) error {
	if err := s.Check(ctx); err != nil || idle.Compare(s.saved) <= 0 {
		return err
	}
	if time.Since(s.savedAt) < saveIdleEvery {
		var unwatched bool
		err := s.Conn.QueryRow(ctx, "SELECT pg_catalog.pg_try_advisory_xact_lock($1)", waitersKey(s.name)).Scan(&unwatched)
		if err != nil || unwatched {
			return err
		}
	}
	return s.Save(ctx, idle, false)
}

// Save commits idle progress, if there is any. With durable it commits in any
// case, and waits until that commit, and so each earlier one, is on disk.
func (s *Session) Save(ctx context.Context, idle unbottle.Position, durable bool) error {
	to, begin := Advance{Position: s.saved}, "BEGIN READ WRITE"
	if idle.Compare(s.saved) > 0 {
		to.Position = idle
	} else if !durable {
		return nil
	}
	if durable {
		begin += "; SET LOCAL synchronous_commit = on"
	}
	_, err := s.Conn.Exec(ctx, begin)
	if err == nil {
		err = s.Require(ctx, s.Swap(to))
	}
	if err == nil {
		_, err = s.Conn.Exec(ctx, "COMMIT")
	}
	if err != nil {
		return fmt.Errorf("save the sink's position: %w", err)
	}
	s.Committed(to)
	return nil
}
