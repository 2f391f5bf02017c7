package pgsink

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sequences"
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
	stale    *staleSource
	// backfills is nil if snapshots are to be read from their Changes, and aside if
	// none is to be deferred.
	backfills preload.Source
	aside     *aside
	// careful is set if it is to end after a snapshot, which alone needed the care.
	careful bool
	stalled bool // see mirrorer

	stream      mirror.Stream
	describedAt time.Time

	pending  pending
	schema   schemaFollower
	latest   *unbottle.Transaction // the last that has begun
	oneByOne bool
	inHold   bool       // the latest is stale, or ends a stretch that is
	writing  chan *stop // nil unless a write is under way, and has the session

	load      mirror.Load
	loads     map[unbottle.TableName]*loading
	restating *restatement
	joining   sinkstate.JoiningNote
	deferred  deferredTables
	deferring *deferral // until it is committed
	// passedOver has the BegunAt of backfills that are not worth preloading.
	passedOver  map[unbottle.TableName]int64
	preloadedAt time.Time
	// awaitsFirst is set while the open transaction has rows of the first snapshot.
	awaitsFirst  bool
	directStage  *mirror.Stage
	shown        string
	snapshotRows int64
}

// stop says why a pipeline cannot go on. Its methods return nil while it can.
type stop struct {
	mirror.Outcome
	err error
	// at is the last transaction that the cause may lie in.
	at *unbottle.Transaction
	// shortcut is set if a snapshot's Changes may load well, or tell better what is wrong.
	shortcut bool
}

// cause is for a log, where the stop is not acted on.
func (s *stop) cause() error {
	return cmp.Or(s.err, errors.New(cmp.Or(string(s.Restart), "the target's tables do not fit")))
}

func (s *stop) ofShortcut() *stop {
	if s != nil && s.Restart == "" {
		s.shortcut = true
	}
	return s
}

func errorStop(err error) *stop { return stopAt(nil, mirror.Outcome{}, err) }

func restartStop(why sinkstate.Restart) *stop { return &stop{Outcome: mirror.Outcome{Restart: why}} }

func stopAt(txn *unbottle.Transaction, outcome mirror.Outcome, err error) *stop {
	if outcome.OK() && err == nil {
		return nil
	}
	return &stop{Outcome: outcome, err: err, at: txn}
}

// run returns nil if the source ends, having committed all that was whole.
func (p *pipeline) run(ctx context.Context, source Source) *stop {
	f, stopFeed := startFeed(ctx, source, p.backfills, p.session.Position())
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
		var (
			heartbeat, preloading <-chan time.Time
			settling              <-chan struct{}
		)
		if p.aside != nil && !p.pending.midway {
			if p.aside.isDue() {
				return restartStop(settleDeferred)
			}
			settling = p.aside.due
		}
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
		case p.writing == nil && p.backfills != nil:
			at, wanted := p.preloadAt()
			if wanted && time.Until(at) <= 0 {
				if stopped := p.preloadAwaited(ctx); stopped != nil {
					return stopped
				}
				continue
			}
			if wanted {
				preloading = time.After(time.Until(at))
			}
		}
		select {
		case stopped := <-p.writing:
			p.writing = nil
			if stopped != nil {
				return stopped
			}
		case <-f.news:
		case <-heartbeat:
		case <-preloading:
		case <-p.stale.news:
		case <-settling:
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
		if stopped := p.begin(ctx, txn, part.ended); stopped != nil {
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
	return p.end(ctx, txn)
}

func (p *pipeline) end(ctx context.Context, txn *unbottle.Transaction) *stop {
	if stopped := p.endSnapshot(ctx, txn); stopped != nil {
		return stopped
	}
	if stopped := p.endSchemaChanges(ctx, txn); stopped != nil {
		return stopped
	}
	if txn.XID != 0 {
		if stopped := p.retire(ctx, txn.Removes); stopped != nil {
			return stopped
		}
	}
	p.pending.end(txn)
	snapshot := len(txn.Replaces) > 0
	if p.oneByOne || snapshot || len(txn.SchemaChanges) > 0 { // a new label can be used only after its commit
		if stopped := p.flush(ctx); stopped != nil {
			return stopped
		}
	}
	if stopped := p.handOver(); stopped != nil || !consistent(txn) {
		return stopped
	}
	if p.aside != nil {
		p.aside.pass(txn.Position)
	}
	if p.careful && (snapshot || p.inHold) {
		return cmp.Or(p.settle(ctx), restartStop("a snapshot has been applied with care"))
	}
	if p.inHold {
		return p.endHold(ctx)
	}
	return nil
}

func (p *pipeline) begin(ctx context.Context, txn *unbottle.Transaction, ended *preload.Listing) *stop {
	if stopped := p.enrol(ctx); stopped != nil { // the source has accepted the position
		return stopped
	}
	if stopped := p.checkFirst(ctx, txn); stopped != nil {
		return stopped
	}
	if p.deferred.disturbedBy(txn) {
		return cmp.Or(p.settle(ctx), restartStop(settleDeferred))
	}
	if stopped := p.noteJoining(ctx, txn); stopped != nil {
		return stopped
	}
	wasStale := p.latest != nil && !consistent(p.latest)
	p.inHold = wasStale || !consistent(txn)
	if p.inHold && !wasStale {
		tables, migrations := p.stale.ahead()
		if stopped := p.widen(ctx, tables); stopped != nil {
			return stopped
		}
		if stopped := p.addLabelsAhead(ctx, migrations); stopped != nil {
			return stopped
		}
	}
	if stopped := p.beginSchemaChanges(ctx, txn); stopped != nil {
		return stopped
	}
	p.latest = txn
	p.pending.begin(txn)
	if stopped := p.addColumns(ctx, txn.Altered); stopped != nil || txn.Idle {
		return stopped
	}
	p.oneByOne = sinkstate.SameNamespace(txn.Position, p.suspect) && txn.Position.Compare(p.suspect) <= 0
	if txn.XID == 0 {
		if stopped := p.retire(ctx, txn.Removes); stopped != nil {
			return stopped
		}
	}
	if stopped := p.replayBefore(ctx, txn, math.MinInt64); stopped != nil || len(txn.Replaces) == 0 {
		return stopped
	}
	return p.beginSnapshot(ctx, txn, ended)
}

func (p *pipeline) addChange(ctx context.Context, txn *unbottle.Transaction, change *unbottle.Change) *stop {
	if stopped := p.replayBefore(ctx, txn, change.Seq); stopped != nil {
		return stopped
	}
	switch skip, disturbs := p.deferred.judge(change); {
	case skip:
		return nil
	case disturbs:
		return cmp.Or(p.settle(ctx), restartStop(settleDeferred))
	}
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
	if p.restating != nil {
		if taken, stopped := p.restate(ctx, txn, change, binding); taken || stopped != nil {
			p.pending.changes++
			return stopped
		}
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
	latest := p.latest
	if len(ops) > 0 {
		latest = ops[len(ops)-1].Transaction() // the next may be of another life of the namespace
	}
	return p.start(ctx, mirror.NewPlan(ops, p.oneByOne), advance, latest)
}

func (p *pipeline) start(ctx context.Context, plan mirror.Plan, advance *sinkstate.Advance, latest *unbottle.Transaction) *stop {
	if stopped := p.wait(); stopped != nil {
		return stopped
	}
	p.snapshotRows += plan.SnapshotRows
	done, rows, shown := make(chan *stop, 1), p.snapshotRows, p.shown
	if advance != nil && len(p.loads) == 0 {
		p.shown = ""
	}
	ended := shown != "" && p.shown == ""
	values := p.schema.sequences
	p.writing, p.schema.sequences = done, nil
	go func() {
		var stopped *stop
		if len(values) > 0 {
			stopped = stopAt(latest, mirror.Outcome{}, sequences.Advance(ctx, p.session.Conn, values))
		}
		if stopped == nil {
			outcome, err := p.target.Write(ctx, plan, advance)
			stopped = stopAt(latest, outcome, err)
		}
		if stopped == nil && plan.SnapshotRows > 0 {
			p.progress.loading(p, shown, rows)
		}
		if ended {
			p.progress.loading(p, "", 0)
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
