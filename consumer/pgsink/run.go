package pgsink

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/describe"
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
// With Config.MaxBatch, several calls may share one tx. If anything fails, they are all
// rolled back and made again with a tx each, so only the transaction at fault is left out.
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
	if err := unpin(s.connConfig, cfg.Target, "default_transaction_isolation", "row_security"); err != nil {
		return err
	}
	return s.run(ctx, &runner{handler: handler, maxBatch: cfg.MaxBatch, log: s.log, progress: s.progress})
}

// unpin leaves settings to the connection string, the role and the database.
func unpin(cfg *pgx.ConnConfig, url string, settings ...string) error {
	given, err := pgdial.Parse("target", url)
	if err != nil {
		return err
	}
	for _, name := range settings {
		delete(cfg.RuntimeParams, name)
		if value, ok := given.RuntimeParams[name]; ok {
			cfg.RuntimeParams[name] = value
		}
	}
	return nil
}

// runner is Run's way to apply transactions.
type runner struct {
	handler  handlerFunc
	maxBatch int
	log      *slog.Logger
	progress *reporter

	mu      sync.Mutex // guards the session, and end
	end     passEnd
	joining sinkstate.JoiningNote
	news    chan struct{} // of end.idle
	// suspects is how many of the next transactions were in a batch that failed.
	suspects int
}

func (r *runner) catchUp(context.Context, *sinkstate.Session, *limit) (sinkstate.Restart, error) {
	return "", nil
}

func (r *runner) apply(ctx context.Context, session *sinkstate.Session, source Source) (passEnd, error) {
	// It claims no tables, and mirrors need not suspect that it has any.
	if err := session.Enrol(ctx, sinkstate.Enrolment{TablesListed: true}); err != nil {
		return passEnd{}, err
	}
	// A handler that gets out of its transaction can then write nothing.
	if _, err := session.Conn.Exec(ctx, "SET default_transaction_read_only = on"); err != nil {
		return passEnd{}, err
	}
	r.end, r.joining = passEnd{}, sinkstate.JoiningNote{}
	r.news = make(chan struct{}, 1)
	from := session.Position()
	following, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		heart        sync.WaitGroup
		heartFailure error
	)
	heart.Go(func() {
		defer cancel()
		heartFailure = r.heartbeats(ctx, session, following.Done())
	})
	err := r.follow(following, session, inBatches(following, source, from, r.maxBatch))
	cancel()
	heart.Wait()
	return r.end, cmp.Or(err, heartFailure, ctx.Err())
}

// follow handles transactions until they end, ctx ends or the session is out of date.
func (r *runner) follow(ctx context.Context, session *sinkstate.Session, all batches) error {
	for txns, err := range all {
		goOn := false
		err = retry.Permanent(err)
		if err == nil {
			goOn, err = r.take(ctx, session, txns)
		}
		if ctx.Err() != nil {
			break
		}
		if !goOn {
			return err
		}
	}
	return nil
}

// heartbeats keeps the session current while the source is quiet. It returns at
// done, or when the session cannot go on.
func (r *runner) heartbeats(ctx context.Context, session *sinkstate.Session, done <-chan struct{}) (err error) {
	for {
		r.mu.Lock()
		due := time.Until(session.HeartbeatAt(r.end.idle))
		// After a failure, the transaction stays open until the session is closed.
		if due <= 0 && r.end.restart == "" && !session.InTransaction() {
			r.end.restart, err = session.Heartbeat(ctx, r.end.idle)
			r.progress.saved(session)
		}
		over := r.end.restart != "" || err != nil
		r.mu.Unlock()
		if over {
			return err
		}
		select {
		case <-done:
			return nil
		case <-r.news:
		case <-time.After(max(due, time.Millisecond)):
		}
	}
}

func (r *runner) take(ctx context.Context, session *sinkstate.Session, txns []*unbottle.Transaction) (goOn bool, err error) {
	txn := txns[0]
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end.restart != "" || ctx.Err() != nil {
		return false, nil
	}
	if r.joining.Outdated(txn) {
		if r.joining, err = session.NoteJoining(ctx, txn); err != nil {
			return false, err
		}
	}
	if txn.Idle {
		r.end.idle = txn.Position
		signal(r.news)
		return true, nil
	}
	r.end.idle = unbottle.Position{} // it may compare as later, if the namespace was made anew
	r.end.restart, err = r.handleBatch(ctx, session, txns)
	return r.end.restart == "" && err == nil, err
}

// handleBatch commits transactions together, or else one by one. Only that finds the one at
// fault, since a deferred constraint fails at the commit.
func (r *runner) handleBatch(ctx context.Context, session *sinkstate.Session, txns []*unbottle.Transaction) (sinkstate.Restart, error) {
	if len(txns) > 1 && r.suspects == 0 {
		restart, err := r.attempt(ctx, session, txns...)
		if err == nil || ctx.Err() != nil {
			return restart, err
		}
		r.suspects = len(txns)
		if session.Conn.IsClosed() {
			return "", retry.Againf("lost the target during a batch that begins with %s: %s", describe.Transaction(txns[0]), err.Error())
		}
		r.log.Warn("a batch failed; trying its transactions one by one", "lsn", txns[0].LSN, "transactions", len(txns), "error", err)
		r.progress.retrying(err)
	}
	for _, txn := range txns {
		if restart, err := r.handle(ctx, session, txn); restart != "" || err != nil {
			return restart, err
		}
		r.suspects = max(0, r.suspects-1)
	}
	return "", nil
}

// handle tries a transaction for as long as the target asks for another try.
func (r *runner) handle(ctx context.Context, session *sinkstate.Session, txn *unbottle.Transaction) (sinkstate.Restart, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		restart, err := r.attempt(ctx, session, txn)
		if err == nil {
			return restart, nil
		}
		if errors.Is(err, errBusy) {
			return "", retry.Permanent(handlerError{txn, err})
		}
		if session.Conn.IsClosed() { // whatever the handler made of that
			return "", retry.Againf("lost the target during %s: %s", describe.Transaction(txn), err.Error())
		}
		// A rival's commit, or an operator's move, makes the failure moot.
		if restart, err := session.Check(ctx); restart != "" || err != nil {
			return restart, err
		}
		if code := pgdial.Code(err); code != "40001" && code != "40P01" {
			return "", retry.Permanent(handlerError{txn, err})
		}
		r.log.Warn("the target asks to try again", "lsn", txn.LSN, "error", err)
		r.progress.retrying(err)
		if err := retry.Sleep(ctx, retry.Jitter(pause)); err != nil {
			return "", err
		}
	}
}

// attempt makes one try at some transactions, and leaves none open in the target.
func (r *runner) attempt(ctx context.Context, session *sinkstate.Session, txns ...*unbottle.Transaction) (sinkstate.Restart, error) {
	tx, err := session.Conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginGuarded})
	if err != nil {
		return "", err
	}
	defer tx.Rollback(ctx)
	var advance sinkstate.Advance
	for _, txn := range txns {
		changes, err := callHandler(ctx, r.handler, session, tx, txn)
		if err != nil {
			return "", err
		}
		advance.Include(txn, changes)
	}
	if err := unguard(ctx, tx); err != nil {
		return "", err
	}
	if restart, err := session.Require(ctx, session.Gate(), session.Swap(advance)); restart != "" || err != nil {
		return restart, err
	}
	if err := tx.Commit(ctx); err != nil {
		return "", err
	}
	session.Committed(advance)
	r.progress.committed(advance)
	return "", nil
}

// handlerError is the failure of a transaction under Run.
type handlerError struct {
	txn *unbottle.Transaction
	err error
}

func (e handlerError) Error() string {
	return "handle " + describe.Transaction(e.txn) + ": " + e.err.Error()
}
func (e handlerError) Unwrap() error { return e.err }
