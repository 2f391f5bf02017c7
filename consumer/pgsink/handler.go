package pgsink

import (
	"context"
	"errors"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// A cursor WITH HOLD is run at commit, so this one makes COMMIT fail until it has
// been closed. And closing it fails in any other transaction.
const (
	beginGuarded = `BEGIN READ WRITE; DECLARE unbottle_guard CURSOR WITH HOLD FOR
		SELECT ('a pgsink handler must not commit: process ' || pg_catalog.pg_backend_pid()::text)::int4`
	closeGuard = "CLOSE unbottle_guard"
)

var (
	errEndedTransaction = errors.New("the handler tried to commit or roll back tx: leave that to Run, and return nil or an error")
	errBusy             = errors.New("the handler must close its rows and batches before it returns")
)

type handlerFunc = func(context.Context, pgx.Tx, *unbottle.Transaction) error

// callHandler lends tx, begun with beginGuarded, to a handler. It returns how many
// changes the handler read, or why tx must not be committed.
func callHandler(ctx context.Context, handler handlerFunc, session *sinkstate.Session, tx pgx.Tx, txn *unbottle.Transaction) (int64, error) {
	lent, reading := &lentTx{Tx: tx}, &watchedChanges{source: txn.Changes, session: session}
	watched := *txn
	watched.Changes, watched.Messages = reading.changes, reading.messages(txn.Messages)
	err := handler(ctx, lent, &watched)
	switch {
	case session.Conn.PgConn().IsBusy(): // the rollback will close the connection, which is not an outage
		return 0, errors.Join(reading.failure, err, errBusy)
	case reading.failure != nil:
		return 0, reading.failure
	case lent.ended:
		return 0, errEndedTransaction
	}
	return reading.count, err
}

// unguard lets tx commit, unless a handler has ended it or left it failed.
func unguard(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, closeGuard)
	switch pgdial.Code(err) {
	case "34000":
		return errEndedTransaction
	case "25P02":
		return errors.New("a statement failed, and the handler returned nil: return its error")
	}
	return err
}

// lentTx is a transaction that its borrower cannot end.
type lentTx struct {
	pgx.Tx
	ended bool
}

func (t *lentTx) Commit(context.Context) error {
	t.ended = true
	return errEndedTransaction
}

func (t *lentTx) Rollback(ctx context.Context) error { return t.Commit(ctx) }

// watchedChanges remembers what a handler may overlook.
type watchedChanges struct {
	source  func() iter.Seq2[unbottle.Change, error]
	session *sinkstate.Session
	count   int64
	failure error
}

func (w *watchedChanges) changes() iter.Seq2[unbottle.Change, error] {
	return func(yield func(unbottle.Change, error) bool) {
		var count int64
		for change, err := range w.source() {
			if err != nil {
				w.failure = err
			}
			count++
			w.count = max(w.count, count)
			w.session.Touch()
			if !yield(change, err) {
				return
			}
		}
	}
}

// messages watches a transaction's messages as changes does its changes. source may be nil.
func (w *watchedChanges) messages(source func() iter.Seq2[unbottle.Message, error]) func() iter.Seq2[unbottle.Message, error] {
	return func() iter.Seq2[unbottle.Message, error] {
		return func(yield func(unbottle.Message, error) bool) {
			if source == nil {
				return
			}
			for message, err := range source() {
				if err != nil {
					w.failure = err
				}
				w.session.Touch()
				if !yield(message, err) {
					return
				}
			}
		}
	}
}
