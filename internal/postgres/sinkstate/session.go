package sinkstate

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/namemap"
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

// Restart says why a session must give way to a new one, which starts from the
// saved position. It is empty while the session may go on.
type Restart string

// The reasons that any sink can have.
const (
	Moved Restart = "someone else has moved the position"
	Held  Restart = "a hold has begun or ended"
)

// A Condition is a statement that must select or change exactly one row for the
// transaction to commit.
type Condition struct {
	SQL    string
	Args   [][]byte // as text
	Writes bool
	Unmet  Restart
}

// Session is the active sink's connection. It is not safe for concurrent use.
type Session struct {
	Conn *pgx.Conn
	// Names, unless nil, knows what the tables are called in the source.
	Names *namemap.Tracker

	name             string
	access           Access
	saved            unbottle.Position
	applied          bool
	commitTime       time.Time
	limit            unbottle.LSN
	savedAt, checked time.Time
	watched          *pgdial.Watched
	aside            bool
}

// Open connects, ends what a predecessor left open, waits out a Hold and reads the
// position. Call it under ActiveLock.
func Open(ctx context.Context, cfg *pgx.ConnConfig, name string, log *slog.Logger) (*Session, error) {
	watched, err := pgdial.ConnectWatched(ctx, target, cfg, log)
	if err != nil {
		return nil, err
	}
	s := &Session{Conn: watched.Conn, name: name, watched: watched}
	err = s.evictPredecessor(ctx, writerKey(name))
	if err == nil {
		s.access, err = register(ctx, s.Conn, name)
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

// OpenAside connects a second session for an active sink that has applied something.
// It ignores a Hold, so it must leave the position where it is.
func OpenAside(ctx context.Context, cfg *pgx.ConnConfig, name string, log *slog.Logger) (*Session, error) {
	watched, err := pgdial.ConnectWatched(ctx, target, cfg, log)
	if err != nil {
		return nil, err
	}
	s := &Session{Conn: watched.Conn, name: name, watched: watched, applied: true, aside: true}
	if err = s.evictPredecessor(ctx, asideKey(name)); err == nil {
		s.access, err = Inspect(ctx, s.Conn)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// EvictAside ends what a predecessor opened with OpenAside.
func (s *Session) EvictAside(ctx context.Context) error {
	if err := s.evictPredecessor(ctx, asideKey(s.name)); err != nil {
		return err
	}
	_, err := s.Conn.Exec(ctx, "SELECT pg_catalog.pg_advisory_unlock($1)", asideKey(s.name))
	return err
}

// evictPredecessor ends the session of a sink that froze or was cut off, since
// its open transaction would block ours for ever.
func (s *Session) evictPredecessor(ctx context.Context, key int64) error {
	for {
		var locked bool
		if err := s.Conn.QueryRow(ctx, "SELECT pg_catalog.pg_try_advisory_lock($1)", key).Scan(&locked); err != nil || locked {
			return err
		}
		_, err := s.Conn.Exec(ctx, "SELECT pg_catalog.pg_terminate_backend(pid) FROM ("+ownerOf+") writer", key)
		if pgdial.Code(err) == insufficientPrivilege { // not wrapped, so that it is tried again
			return retry.Againf("an earlier process of this sink is still connected, under a role whose sessions this one may not end: " +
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

// Name is the sink's.
func (s *Session) Name() string { return s.name }

// Access is what the session's role may do in the schema.
func (s *Session) Access() Access { return s.access }

// Position is the committed position.
func (s *Session) Position() unbottle.Position { return s.saved }

// CommitTime is the source's time of the last transaction before Position.
func (s *Session) CommitTime() time.Time { return s.commitTime }

// HasApplied reports whether the sink has committed more than idle progress.
func (s *Session) HasApplied() bool { return s.applied }

// Limit is the LSN before which a Hold wants the sink to stop, or zero.
func (s *Session) Limit() unbottle.LSN { return s.limit }

// Touch says that the caller is at work, though the connection may be silent.
func (s *Session) Touch() { s.watched.Touch() }

// Gate is the condition that no Hold has begun or ended since Open. Once it is
// met, a new Hold waits for the transaction to end.
func (s *Session) Gate() Condition {
	if s.aside {
		return Condition{SQL: "SELECT"}
	}
	key := strconv.AppendInt(nil, gateKey(s.name), 10)
	if s.limit != 0 {
		return Condition{SQL: "SELECT FROM (" + holdLimit + ") hold WHERE lsn = $2",
			Args: [][]byte{key, strconv.AppendInt(nil, int64(s.limit), 10)}, Unmet: Held}
	}
	return Condition{SQL: "SELECT WHERE pg_catalog.pg_try_advisory_xact_lock_shared($1::int8)", Args: [][]byte{key}, Unmet: Held}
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
		Args: args, Writes: true, Unmet: Moved,
	}
}

// Committed records that a transaction with Swap(to) has committed.
func (s *Session) Committed(to Advance) {
	s.saved = to.Position
	s.savedAt = time.Now()
	s.checked = s.savedAt
	if to.CommitLSN != 0 || to.Transactions > 0 {
		s.applied = true
		s.commitTime = to.CommitTime
	}
}

// Require runs conditions in one round trip, and returns why one is not met.
func (s *Session) Require(ctx context.Context, conditions ...Condition) (Restart, error) {
	var batch pgconn.Batch
	for _, c := range conditions {
		batch.ExecParams(c.SQL, c.Args, nil, nil, nil)
	}
	results, err := s.Conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return "", err
	}
	for i, result := range results {
		if result.CommandTag.RowsAffected() != 1 {
			return conditions[i].Unmet, nil
		}
	}
	return "", nil
}

// Check says whether the session is out of date. Call it, as Heartbeat and Save,
// between transactions.
func (s *Session) Check(ctx context.Context) (Restart, error) {
	s.checked = time.Now()
	return s.Require(ctx, s.Gate(), Condition{
		SQL:  "SELECT FROM unbottle.positions WHERE name = $1 AND position = $2",
		Args: [][]byte{[]byte(s.name), []byte(s.saved.String())}, Unmet: Moved,
	})
}

// HeartbeatAt says when to call Heartbeat, if nothing commits before. idle is the
// furthest position before which there is nothing left to apply, or zero.
func (s *Session) HeartbeatAt(idle unbottle.Position) time.Time {
	if idle.LSN() <= s.saved.LSN() {
		return s.checked.Add(checkEvery)
	}
	// A waiter most likely comes just after a write.
	return s.checked.Add(min(max(s.checked.Sub(s.savedAt), 10*time.Millisecond), checkEvery/10))
}

// Heartbeat is what a quiet sink does: Check, and save idle if that is due or
// someone waits for it.
func (s *Session) Heartbeat(ctx context.Context, idle unbottle.Position) (Restart, error) {
	if restart, err := s.Check(ctx); restart != "" || err != nil || idle.Compare(s.saved) <= 0 {
		return restart, err
	}
	if time.Since(s.savedAt) < saveIdleEvery {
		var unwatched bool
		err := s.Conn.QueryRow(ctx, "SELECT pg_catalog.pg_try_advisory_xact_lock($1)", waitersKey(s.name)).Scan(&unwatched)
		if err != nil || unwatched {
			return "", err
		}
	}
	return s.save(ctx, idle, "BEGIN READ WRITE")
}

// Save commits idle progress, or else the position as it is, and waits until that
// commit, and so each earlier one, is on disk.
func (s *Session) Save(ctx context.Context, idle unbottle.Position) (Restart, error) {
	if idle.Compare(s.saved) <= 0 {
		idle = s.saved
	}
	return s.save(ctx, idle, "BEGIN READ WRITE; SET LOCAL synchronous_commit = on")
}

func (s *Session) save(ctx context.Context, position unbottle.Position, begin string) (restart Restart, err error) {
	to := Advance{Position: position}
	_, err = s.Conn.Exec(ctx, begin)
	if err == nil {
		restart, err = s.Require(ctx, s.Swap(to))
	}
	if restart != "" {
		return restart, nil
	}
	if err == nil {
		_, err = s.Conn.Exec(ctx, "COMMIT")
	}
	if err != nil {
		return "", fmt.Errorf("save the sink's position in the target: %w", err)
	}
	s.Committed(to)
	return "", nil
}

// RollBack ends the open transaction, if there is one.
func (s *Session) RollBack(ctx context.Context) error {
	if !s.InTransaction() {
		return nil
	}
	if _, err := s.Conn.Exec(ctx, "ROLLBACK"); err != nil {
		return fmt.Errorf("roll back in the target: %w", err)
	}
	return nil
}

// InTransaction reports whether a transaction is open, or has failed.
func (s *Session) InTransaction() bool { return s.Conn.PgConn().TxStatus() != 'I' }
