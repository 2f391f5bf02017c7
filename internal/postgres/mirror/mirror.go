// Package mirror applies transactions to the same-named tables of a Postgres
// database.
//
// Three goroutines share the work. A feed decodes changes into batches. The
// caller's goroutine matches them to the target's tables and plans steps: the net
// change of each key in bulk where order cannot matter, and otherwise a statement
// for each change. A writer runs those steps while the next batch is planned.
//
// Nothing is repaired in place. A failure ends the pass with a rollback, and the
// next pass starts from the saved position, knowing nothing of the target.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// ErrAgain asks for another pass, in a new session.
var ErrAgain = errors.New("the mirror must start again from its position")

// Settings are for the sessions that Apply gets.
var Settings = pgdial.Settings{
	// A crash loses the position with the rows.
	"synchronous_commit": "off",
	// A table can grow from nothing to millions of rows in one transaction, under a
	// plan that was made at its start.
	"enable_seqscan":   "off",
	"random_page_cost": "1",
	"jit":              "off",
}

// Mirror holds the options, and what one pass leaves for the next.
type Mirror struct {
	Evolve, Replace bool
	Log             *slog.Logger
	// OnSnapshot gets the number of rows written so far of a snapshot.
	OnSnapshot func(rows int64)
	// OnWait gets what the mirror has begun to wait for.
	OnWait func(what string)

	// suspect is the end of a batch that failed. Up to there, changes are applied
	// one by one and transactions committed singly, to find the one at fault.
	suspect unbottle.Position
}

// pass is one session's work.
type pass struct {
	*Mirror
	session *sinkstate.Session
	writer  writer
	writing chan error // nil unless the writer is at work
	shapes  map[*unbottle.Table]*shape

	pending []op
	// The first whole of pending can be committed, with the advance ready.
	whole int
	ready *sinkstate.Advance
	// tally counts what lies past ready, and midway says whether anything does.
	tally   sinkstate.Advance
	midway  bool
	changes int64 // of the transaction being read
	rows    int64 // written of the snapshot being read

	latest  unbottle.Position // of the last transaction seen
	idle    unbottle.Position
	careful bool
	// vetted are the tables that a first snapshot may fill; nil if it is not the first.
	vetted map[unbottle.TableName]bool
}

// Apply makes one pass, until the transactions end or something fails. It returns
// the last idle position, which it may not have saved.
func (m *Mirror) Apply(ctx context.Context, session *sinkstate.Session,
	follow func(context.Context) iter.Seq2[*unbottle.Transaction, error]) (unbottle.Position, error) {
	replica, err := becomeReplica(ctx, session.Conn)
	if err != nil {
		return unbottle.Position{}, err
	}
	p := &pass{
		Mirror: m, session: session, shapes: map[*unbottle.Table]*shape{},
		writer: writer{session: session, replica: replica, verified: map[*table]bool{}, prepared: map[string]string{}},
	}
	if !session.HasApplied() {
		p.vetted = map[unbottle.TableName]bool{}
	}
	f, stop := startFeed(ctx, follow)
	defer stop()
	err = p.run(ctx, f)
	if failed := p.wait(); failed != nil {
		err = failed // it concerns earlier changes
	}
	stop()
	if err != nil {
		err = p.diagnose(ctx, err)
	}
	return p.idle, err
}

func (p *pass) run(ctx context.Context, f *feed) error {
	for {
		if err := p.await(ctx, f); err != nil {
			return err
		}
		b := f.take()
		// Rows so large are read, and then written, one at a time.
		huge := b.bytes > 2*batchBytes
		if b.full() && !huge {
			f.resume()
		}
		if err := p.apply(ctx, b); err != nil || b.ended {
			return err
		}
		if huge {
			if err := p.wait(); err != nil {
				return err
			}
			f.resume()
		}
	}
}

// await returns when there is a batch worth taking: a full one, or any if the
// writer has nothing to do.
func (p *pass) await(ctx context.Context, f *feed) error {
	for ctx.Err() == nil {
		var chores <-chan time.Time
		if p.writing == nil && !p.writer.open {
			due := time.Until(p.session.TendAt(p.idle))
			if due <= 0 {
				if err := p.session.Tend(ctx, p.idle); err != nil {
					return err
				}
				continue
			}
			chores = time.After(due)
		}
		switch b := f.peek(); {
		case b.full() || b.ended:
			return nil
		case len(b.parts) > 0 && p.writing == nil:
			f.linger()
			return nil
		}
		select {
		case err := <-p.writing:
			if p.writing = nil; err != nil {
				return err
			}
		case <-f.news:
		case <-chores:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (p *pass) apply(ctx context.Context, b batch) error {
	for _, part := range b.parts {
		if err := p.add(ctx, part); err != nil {
			return err
		}
	}
	if b.ended { // what is not whole never will be
		p.pending = p.pending[:p.whole]
	}
	if err := p.flush(ctx); err != nil {
		return err
	}
	if b.ended && b.err == nil && p.midway {
		return p.rollBack(ctx)
	}
	return b.err
}

func (p *pass) add(ctx context.Context, part part) error {
	txn := part.txn
	if part.first {
		if err := p.begin(ctx, txn); err != nil {
			return err
		}
	}
	for i := range part.changes {
		change := &part.changes[i]
		s := p.shapes[change.Table]
		if s == nil {
			var err error
			if s, err = p.meet(ctx, txn, change); err != nil {
				return err
			}
		}
		if flaw := s.flaw(change); flaw != "" {
			if err := p.settle(ctx); err != nil {
				return err
			}
			return unusable(txn, change, flaw)
		}
		p.pending = append(p.pending, op{s, change, txn})
	}
	p.changes += int64(len(part.changes))
	if part.last {
		return p.end(ctx, txn)
	}
	return nil
}

func (p *pass) begin(ctx context.Context, txn *unbottle.Transaction) error {
	p.latest, p.changes = txn.Position, 0
	if txn.Idle {
		return nil
	}
	p.midway = true
	p.careful = !p.suspect.IsZero() && txn.Position.Compare(p.suspect) <= 0
	for _, name := range txn.Removes {
		p.Log.Info("a table is no longer published; its rows stay in the target", "table", name.String(), "lsn", txn.LSN)
	}
	if len(txn.Replaces) > 0 {
		return p.prepareSnapshot(ctx, txn)
	}
	return nil
}

func (p *pass) end(ctx context.Context, txn *unbottle.Transaction) error {
	p.tally.Include(txn, p.changes)
	switch {
	case len(txn.Stale) > 0:
	case !p.midway && p.ready == nil:
		p.idle = txn.Position
	default:
		if p.ready == nil {
			p.ready = new(sinkstate.Advance)
		}
		p.ready.Add(p.tally)
		p.idle = unbottle.Position{} // it may compare as later, if the namespace was made anew
		p.whole, p.tally, p.midway, p.vetted = len(p.pending), sinkstate.Advance{}, false, nil
	}
	if p.careful || len(txn.Replaces) > 0 {
		return p.flush(ctx)
	}
	return nil
}

// flush commits the whole transactions that are pending, and writes the rest in
// a transaction that stays open.
func (p *pass) flush(ctx context.Context) error {
	whole, rest, ready := p.pending[:p.whole], p.pending[p.whole:], p.ready
	defer func() {
		clear(p.pending)
		p.pending, p.whole, p.ready = p.pending[:0], 0, nil
	}()
	if ready != nil {
		if err := p.send(ctx, whole, ready); err != nil {
			return err
		}
	}
	if len(rest) > 0 {
		return p.send(ctx, rest, nil)
	}
	return nil
}

// send plans changes while the writer may still be busy, and then hands them over.
func (p *pass) send(ctx context.Context, ops []op, advance *sinkstate.Advance) error {
	snapshot := len(ops) > 0 && len(ops[0].txn.Replaces) > 0
	steps := plan(ops, p.careful && !snapshot)
	if err := p.wait(); err != nil {
		return err
	}
	if snapshot {
		for _, o := range ops {
			if o.change.Op == unbottle.Insert {
				p.rows++
			}
		}
	}
	done, rows, upTo, exact := make(chan error, 1), p.rows, p.latest, p.careful || snapshot
	p.writing = done
	go func() {
		err := p.writer.write(ctx, steps, advance, exact)
		if err != nil {
			err = &writeError{err, upTo, exact}
		} else if snapshot {
			p.OnSnapshot(rows)
		}
		done <- err
	}()
	return nil
}

// wait returns once the writer is free, with the outcome of its work.
func (p *pass) wait() error {
	if p.writing == nil {
		return nil
	}
	err := <-p.writing
	p.writing = nil
	return err
}

// settle writes all that is pending, and leaves the connection to the caller.
func (p *pass) settle(ctx context.Context) error {
	if err := p.flush(ctx); err != nil {
		return err
	}
	return p.wait()
}

func (p *pass) rollBack(ctx context.Context) error {
	if err := p.wait(); err != nil || p.session.Conn.PgConn().TxStatus() == 'I' {
		return err
	}
	if _, err := p.session.Conn.Exec(ctx, "ROLLBACK"); err != nil {
		return fmt.Errorf("roll back in the target: %w", err)
	}
	return nil
}
