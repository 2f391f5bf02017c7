package pgsink

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// pipeline is one pass of Mirror, shared by three goroutines. A feed decodes changes
// into batches. The caller's goroutine binds them to the target's tables and plans
// them. A third writes each plan while the next is made.
type pipeline struct {
	session  *sinkstate.Session
	target   *mirror.Target
	origin   Source            // asked what it streams
	suspect  unbottle.Position // see mirrorer
	log      *slog.Logger
	progress *reporter

	stream      mirror.Stream
	describedAt time.Time

	pending      pending
	latest       *unbottle.Transaction // the last that has begun
	oneByOne     bool
	snapshotRows int64
	writing      chan *stop // nil unless a write is under way, and has the session
}

// stop says why a pipeline cannot go on. Its methods return nil while it can.
type stop struct {
	mirror.Outcome
	err error
	// at is the last transaction that the cause may lie in.
	at *unbottle.Transaction
}

func stopAt(txn *unbottle.Transaction, outcome mirror.Outcome, err error) *stop {
	if outcome.OK() && err == nil {
		return nil
	}
	return &stop{outcome, err, txn}
}

// run returns nil if the source ends, having committed all that was whole.
func (p *pipeline) run(ctx context.Context, source Source) *stop {
	f, stopFeed := startFeed(ctx, source, p.session.Position())
	defer stopFeed()
	stopped := p.drain(ctx, f)
	return cmp.Or(p.wait(), stopped) // a write concerns earlier changes
}

func (p *pipeline) drain(ctx context.Context, f *feed) *stop {
	for {
		if stopped := p.awaitBatch(ctx, f); stopped != nil {
			return stopped
		}
		b := f.take()
		// Rows so large are read, and then written, one at a time.
		huge := b.bytes > 2*batchBytes
		if b.full() && !huge {
			f.resume()
		}
		if stopped := p.applyBatch(ctx, b); stopped != nil || b.ended {
			return stopped
		}
		if huge {
			if stopped := p.wait(); stopped != nil {
				return stopped
			}
			f.resume()
		}
	}
}

// awaitBatch returns when there is a batch worth taking: a full one, or any if
// nothing is being written.
func (p *pipeline) awaitBatch(ctx context.Context, f *feed) *stop {
	for ctx.Err() == nil {
		var heartbeat <-chan time.Time
		if p.writing == nil && !p.session.InTransaction() {
			due := time.Until(p.session.HeartbeatAt(p.pending.idle))
			if due <= 0 {
				restart, err := p.session.Heartbeat(ctx, p.pending.idle)
				if stopped := stopAt(p.latest, mirror.Outcome{Restart: restart}, err); stopped != nil {
					return stopped
				}
				p.progress.saved(p.session)
				continue
			}
			heartbeat = time.After(due)
		}
		switch b := f.peek(); {
		case b.full() || b.ended:
			return nil
		case len(b.parts) > 0 && p.writing == nil:
			f.linger()
			return nil
		}
		select {
		case stopped := <-p.writing:
			p.writing = nil
			if stopped != nil {
				return stopped
			}
		case <-f.news:
		case <-heartbeat:
		case <-ctx.Done():
		}
	}
	return &stop{err: ctx.Err()}
}

func (p *pipeline) applyBatch(ctx context.Context, b batch) *stop {
	if p.latest != nil && time.Since(p.describedAt) > describeEvery {
		if stopped := p.retrace(ctx); stopped != nil {
			return stopped
		}
	}
	for _, part := range b.parts {
		if stopped := p.addPart(ctx, part); stopped != nil {
			return stopped
		}
	}
	if b.ended {
		p.pending.dropUnfinished()
	}
	return cmp.Or(p.flush(ctx), stopAt(p.latest, mirror.Outcome{}, b.err))
}

func (p *pipeline) addPart(ctx context.Context, part part) *stop {
	txn := part.txn
	if part.first {
		if stopped := p.begin(ctx, txn); stopped != nil {
			return stopped
		}
	}
	for i := range part.changes {
		if stopped := p.addChange(ctx, txn, &part.changes[i]); stopped != nil {
			return stopped
		}
	}
	if !part.last {
		return nil
	}
	p.pending.end(txn)
	if p.oneByOne || len(txn.Replaces) > 0 {
		return p.flush(ctx)
	}
	return nil
}

func (p *pipeline) begin(ctx context.Context, txn *unbottle.Transaction) *stop {
	if p.latest == nil { // the source has accepted the position
		if stopped := p.enrol(ctx); stopped != nil {
			return stopped
		}
	}
	p.latest = txn
	p.pending.begin(txn)
	if stopped := p.addColumns(ctx, txn.Altered); stopped != nil || txn.Idle {
		return stopped
	}
	p.oneByOne = sameNamespace(txn.Position, p.suspect) && txn.Position.Compare(p.suspect) <= 0
	if stopped := p.retire(ctx, txn.Removes); stopped != nil {
		return stopped
	}
	if len(txn.Replaces) == 0 {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	p.snapshotRows = 0
	p.log.Info("loading a snapshot", "tables", len(txn.Replaces), "lsn", txn.LSN)
	// All at once, so that what is wrong is told before the first row.
	return p.bind(ctx, txn.Replaces, true)
}

func (p *pipeline) addChange(ctx context.Context, txn *unbottle.Transaction, change *unbottle.Change) *stop {
	binding := p.target.Binding(txn, change)
	if binding == nil {
		if stopped := p.bind(ctx, []*unbottle.Table{change.Table}, change.Op == unbottle.Truncate); stopped != nil {
			return stopped
		}
		binding = p.target.Binding(txn, change)
	}
	op, err := binding.Op(txn, change)
	if err != nil {
		return cmp.Or(p.settle(ctx), &stop{err: err})
	}
	p.pending.add(op)
	return nil
}

// flush commits the whole transactions that are pending, and writes the rest in
// a transaction that stays open.
func (p *pipeline) flush(ctx context.Context) *stop {
	defer p.pending.written()
	whole, rest := p.pending.split()
	if p.pending.ready != nil {
		if stopped := p.send(ctx, whole, p.pending.ready); stopped != nil {
			return stopped
		}
	}
	if len(rest) > 0 {
		return p.send(ctx, rest, nil)
	}
	return nil
}

// send plans changes while the last write may still be under way, and starts theirs.
func (p *pipeline) send(ctx context.Context, ops []mirror.Op, advance *sinkstate.Advance) *stop {
	plan := mirror.NewPlan(ops, p.oneByOne)
	if stopped := p.wait(); stopped != nil {
		return stopped
	}
	p.snapshotRows += plan.SnapshotRows
	done, rows, latest := make(chan *stop, 1), p.snapshotRows, p.latest
	if len(ops) > 0 {
		latest = ops[len(ops)-1].Transaction() // the next may be of another life of the namespace
	}
	p.writing = done
	go func() {
		outcome, err := p.target.Write(ctx, plan, advance)
		stopped := stopAt(latest, outcome, err)
		if stopped == nil && plan.Snapshot {
			p.progress.update(func(p *Progress) { p.SnapshotRows = rows })
		}
		if stopped == nil && advance != nil {
			p.progress.committed(*advance)
		}
		done <- stopped
	}()
	return nil
}

// wait returns once no write is under way.
func (p *pipeline) wait() *stop {
	if p.writing == nil {
		return nil
	}
	stopped := <-p.writing
	p.writing = nil
	return stopped
}

// settle writes all that is pending, and leaves the session to the caller.
func (p *pipeline) settle(ctx context.Context) *stop {
	if stopped := p.flush(ctx); stopped != nil {
		return stopped
	}
	return p.wait()
}
