package mirror

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle/internal/retry"
)

// ErrNoRoomForLocks means that a transaction has too many tables for the target's settings.
var ErrNoRoomForLocks = errors.New("the target has no room for more locks")

// lockTable is the server's room for locks, which all its sessions share.
type lockTable struct{ PerTransaction, Transactions int }

const lockTableSQL = `SELECT pg_catalog.current_setting('max_locks_per_transaction')::int,
	pg_catalog.current_setting('max_connections')::int + pg_catalog.current_setting('max_prepared_transactions')::int`

func readLockTable(ctx context.Context, conn *pgx.Conn) (l lockTable, err error) {
	if err := conn.QueryRow(ctx, lockTableSQL).Scan(&l.PerTransaction, &l.Transactions); err != nil {
		return l, fmt.Errorf("read the target's max_locks_per_transaction: %w", err)
	}
	return l, nil
}

// promised is how many locks surely fit. Spare memory holds about as many again.
func (l lockTable) promised() int { return l.PerTransaction * l.Transactions }

// shortage names a setting that leaves the other sessions the room that they had.
func (l lockTable) shortage(tables, locks int) Problem {
	return Problem{
		fmt.Sprintf("one transaction over %d tables may take %d locks, and the target's max_locks_per_transaction of %d promises %d: raise it, and restart the target",
			tables, locks, l.PerTransaction, l.promised()),
		fmt.Sprintf("ALTER SYSTEM SET max_locks_per_transaction = %d;", l.PerTransaction+locks/l.Transactions+1),
	}
}

// locks returns how many a snapshot takes on a table: at least, to fill it, and at most.
func (t *table) locks() (least, most int) {
	if !t.exists() { // it and its TOAST table, their indexes, its type and its key
		return 4, 7
	}
	return 1, t.Relations
}

// stageLocks is for a stage's two tables, each with an index, a TOAST table, that one's
// index and two types, and for its key.
const stageLocks = 2*6 + 1

// ExplainLocks makes a full lock table a lasting error if the session's own tables can
// account for it, and returns any other error as it is.
func (t *Target) ExplainLocks(err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if !refused || refusal.Code != "53200" || !strings.Contains(refusal.Hint, "max_locks_per_transaction") {
		return err
	}
	locks := t.mostStages * stageLocks
	for _, n := range t.locks {
		locks += n
	}
	if locks < t.lockTable.promised()/2 {
		return fmt.Errorf("%w: other sessions have filled the target's lock table; end them, or raise max_locks_per_transaction", err)
	}
	shortage := t.lockTable.shortage(len(t.locks), locks)
	return retry.Permanentf("%w: %s; run in the target: %s", ErrNoRoomForLocks, shortage.Text, shortage.Fix)
}

func (t *Target) countLocks(targets []*table) {
	for _, target := range targets {
		_, most := target.locks()
		t.locks[target.name] = max(t.locks[target.name], most)
	}
}

func (k *checker) checkLocks(ctx context.Context, targets []*table) error {
	room, err := readLockTable(ctx, k.owner.conn)
	var least, most int
	for _, t := range targets {
		l, m := t.locks()
		least, most = least+l, most+m
	}
	switch {
	case err != nil:
	case least > 2*room.promised():
		k.problems = append(k.problems, room.shortage(len(targets), most))
	case most > room.promised():
		k.warnings = append(k.warnings, room.shortage(len(targets), most))
	}
	return err
}
