package pgsink

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// Run calls handler for each transaction and snapshot, in order, and commits what
// it wrote through tx together with the sink's position. So those writes happen
// exactly once. The handler itself is called again after a crash, a lost
// connection, a deadlock or a serialization failure: it must do nothing outside tx
// that cannot be repeated, and must return tx's errors, wrapped with %w.
//
// Any other error from the handler rolls back and stops the sink, and is returned
// with the transaction's LSN and xid. So does an error from txn.Changes, even one
// that the handler ignored, and an attempt to commit or roll back tx. Savepoints
// (tx.Begin) are allowed.
//
// tx has the isolation level of default_transaction_isolation, which Config.Target
// may set. Triggers and foreign keys work as usual.
//
// Run returns nil at Config.Until or if the source ends, and ctx's error if ctx ends.
func Run(ctx context.Context, cfg Config, handler func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error) error {
	if handler == nil {
		return errors.New("pgsink: the handler is nil")
	}
	s, err := newSink(cfg, nil)
	if err != nil {
		return err
	}
	if err := s.unpin("default_transaction_isolation", "row_security"); err != nil {
		return err
	}
	s.apply = func(ctx context.Context, session *sinkstate.Session, follow func(context.Context) transactions) (unbottle.Position, error) {
		r := &runner{sink: s, session: session, handler: handler, news: make(chan struct{}, 1)}
		err := r.run(ctx, follow)
		return r.idle, err
	}
	return s.run(ctx)
}

// unpin leaves settings to the connection string, the role and the database.
func (s *sink) unpin(settings ...string) error {
	given, err := pgx.ParseConfig(s.Target)
	if err != nil {
		return errors.New("the target's connection string is not valid") // pgx's error may show the password
	}
	for _, name := range settings {
		delete(s.connection.RuntimeParams, name)
		if value, ok := given.RuntimeParams[name]; ok {
			s.connection.RuntimeParams[name] = value
		}
	}
	return nil
}

// runner is one session of Run.
type runner struct {
	*sink
	handler func(context.Context, pgx.Tx, *unbottle.Transaction) error

	turn    sync.Mutex // guards the two below
	session *sinkstate.Session
	idle    unbottle.Position
	news    chan struct{} // of idle
}

func (r *runner) run(ctx context.Context, follow func(context.Context) transactions) error {
	// A handler that gets out of its transaction can then write nothing.
	if _, err := r.session.Conn.Exec(ctx, "SET default_transaction_read_only = on"); err != nil {
		return err
	}
	following, stop := context.WithCancelCause(ctx)
	var tender sync.WaitGroup
	defer tender.Wait()
	defer stop(nil)
	tender.Go(func() { r.tend(ctx, following.Done(), stop) })

	for txn, err := range follow(following) {
		if err = retry.Permanent(err); err == nil {
			err = r.take(following, txn)
		}
		if following.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(following)
}

// tend does the session's chores while the source is quiet.
func (r *runner) tend(ctx context.Context, done <-chan struct{}, fail func(error)) {
	for {
		r.turn.Lock()
		due := time.Until(r.session.TendAt(r.idle))
		// After a failure, the transaction stays open until the session is closed.
		if due <= 0 && r.session.Conn.PgConn().TxStatus() == 'I' {
			if err := r.session.Tend(ctx, r.idle); err != nil {
				fail(err)
			}
		}
		r.turn.Unlock()
		select {
		case <-done:
			return
		case <-r.news:
		case <-time.After(max(due, time.Millisecond)):
		}
	}
}

func (r *runner) take(ctx context.Context, txn *unbottle.Transaction) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if txn.Idle {
		r.idle = txn.Position
		select {
		case r.news <- struct{}{}:
		default:
		}
		return nil
	}
	r.idle = unbottle.Position{} // it may compare as later, if the namespace was made anew
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := r.handle(ctx, txn)
		if err == nil || errors.Is(err, sinkstate.ErrMoved) || errors.Is(err, sinkstate.ErrHeld) {
			return err
		}
		if errors.Is(err, errBusy) {
			return retry.Permanentf("handle %s: %w", describeTransaction(txn), err)
		}
		if r.session.Conn.IsClosed() { // whatever the handler made of that
			return fmt.Errorf("lost the target during %s: %s", describeTransaction(txn), err.Error())
		}
		// A rival's commit, or an operator's move, makes the failure moot.
		if err := r.session.Check(ctx); err != nil {
			return err
		}
		if code := pgdial.Code(err); code != "40001" && code != "40P01" {
			return retry.Permanentf("handle %s: %w", describeTransaction(txn), err)
		}
		r.Logger.Warn("the target asks to try again", "lsn", txn.LSN, "error", err)
		r.report(func(p *Progress) { p.Retries, p.Err = p.Retries+1, err })
		if err := retry.Sleep(ctx, retry.Jitter(pause)); err != nil {
			return err
		}
	}
}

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

// handle makes one attempt at a transaction, and leaves none open.
func (r *runner) handle(ctx context.Context, txn *unbottle.Transaction) error {
	tx, err := r.session.Conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginGuarded})
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)

	lent, reading := &lentTx{Tx: tx}, &watchedChanges{source: txn.Changes, session: r.session}
	watched := *txn
	watched.Changes = reading.changes
	err = r.handler(ctx, lent, &watched)
	switch {
	case r.session.Conn.PgConn().IsBusy(): // the rollback will close the connection, which is not an outage
		return errors.Join(reading.failure, err, errBusy)
	case reading.failure != nil:
		return reading.failure
	case lent.ended:
		return errEndedTransaction
	case err != nil:
		return err
	}
	switch _, err := tx.Exec(ctx, closeGuard); {
	case pgdial.Code(err) == "34000":
		return errEndedTransaction
	case pgdial.Code(err) == "25P02":
		return errors.New("a statement failed, and the handler returned nil: return its error")
	case err != nil:
		return err
	}

	var advance sinkstate.Advance
	advance.Include(txn, reading.count)
	if err := r.session.Require(ctx, r.session.Gate(), r.session.Swap(advance)); err != nil {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	r.session.Committed(advance)
	return nil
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
