package pgsink

// A large snapshot of tables that are not stale is deferred: the mirror passes it, and
// notes in the target that it owes those tables. It goes on applying the changes of
// those that it has, and skips the changes of those that are joining.
//
// An [aside] meanwhile loads the backfills and compares them with the tables. The mirror
// then stops for a moment, and the deferred tables are settled at its position: their
// changes since the snapshot are read again into their content, so only the keys that
// differed or have changed are left to look at.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

const settleDeferred sinkstate.Restart = "deferred tables are to be settled"

// deferral is a snapshot that has been passed.
type deferral struct {
	position unbottle.Position
	ended    preload.Listing
}

func (d deferral) snapshot() *unbottle.Transaction {
	return &unbottle.Transaction{LSN: d.position.LSN(), Position: d.position, Replaces: tablesOf(d.ended.Backfills)}
}

// deferredTables decides what a mirror does about them. It does no I/O.
type deferredTables map[unbottle.TableName]*preload.Backfill

func (d deferredTables) add(deferrals ...deferral) {
	for _, deferral := range deferrals {
		for _, b := range deferral.ended.Backfills {
			d[b.Table.TableName] = b
		}
	}
}

// disturbedBy reports whether they must be settled before a transaction.
func (d deferredTables) disturbedBy(txn *unbottle.Transaction) bool {
	return len(d) > 0 && slices.ContainsFunc(slices.Concat(txn.Stale, txn.Removes, namesOf(txn.Replaces), namesOf(txn.Altered)),
		func(name unbottle.TableName) bool { return d[name] != nil })
}

// judge says whether to skip a change, or else whether they must be settled before it.
func (d deferredTables) judge(change *unbottle.Change) (skip, disturbs bool) {
	b := d[change.Table.TableName]
	if b == nil {
		return false, false
	}
	follows := mirror.CanFollow(b.Table, change)
	return follows && b.Standing == preload.Joining, !follows
}

// worthDeferring reports whether a snapshot is large, and says nothing new of a table
// that the mirror has kept in step.
func worthDeferring(ended preload.Listing) bool {
	var rows int64
	for _, b := range ended.Backfills {
		if b.Standing == preload.Awaited {
			return false
		}
		rows += b.Rows
	}
	return rows >= largeRows
}

func (p *pipeline) tryToDefer(ctx context.Context, txn *unbottle.Transaction, ended *preload.Listing) (bool, *stop) {
	if p.aside == nil || ended == nil || p.inHold || !p.session.HasApplied() || !worthDeferring(*ended) {
		return false, nil
	}
	footings, err := p.target.Survey(ctx, tablesOf(ended.Backfills))
	if err != nil {
		return false, &stop{err: err, at: txn}
	}
	owed := make([]sinkstate.Deferred, len(footings))
	for i, b := range ended.Backfills {
		owed[i] = sinkstate.Deferred{Table: b.Table.TableName, Snapshot: txn.Position, Joining: b.Standing == preload.Joining}
		if !footings[i].Ready || !owed[i].Joining && !footings[i].Mirrored {
			return false, nil
		}
	}
	if stopped := p.undefer(ctx, namesOf(txn.Replaces)); stopped != nil {
		return false, stopped
	}
	if err := p.session.Defer(ctx, owed); err != nil {
		return false, &stop{err: err, at: txn}
	}
	p.log.Info("loading a snapshot beside the stream", "tables", len(txn.Replaces), "lsn", txn.LSN)
	p.deferring = &deferral{txn.Position, *ended}
	return true, nil
}

// handOver gives the aside a deferral, once that is committed.
func (p *pipeline) handOver() *stop {
	d := p.deferring
	if d == nil {
		return nil
	}
	if stopped := p.wait(); stopped != nil {
		return stopped
	}
	p.deferring = nil
	p.deferred.add(*d)
	p.aside.add(*d)
	return nil
}

// undefer begins the transaction that will replace or retire tables.
func (p *pipeline) undefer(ctx context.Context, tables []unbottle.TableName) *stop {
	if stopped := p.beginTransaction(ctx); stopped != nil {
		return stopped
	}
	return stopAt(p.latest, mirror.Outcome{}, p.session.Undefer(ctx, tables))
}

func (p *pipeline) beginTransaction(ctx context.Context) *stop {
	outcome, err := p.target.Write(ctx, mirror.NewPlan(nil, false), nil)
	return stopAt(p.latest, outcome, err)
}

// loadDeferred reads a deferral's backfills to their end.
func (p *pipeline) loadDeferred(ctx context.Context, d deferral) ([]*loading, *stop) {
	snapshot := d.snapshot()
	p.beginShowing(snapshot.Replaces)
	loads, stopped := p.prepareLoads(ctx, snapshot, d.ended, true)
	if stopped == nil {
		stopped = p.readBackfills(ctx, snapshot, loads, d.ended.Mark)
	}
	return loads, stopped
}

// prepareDeferred does all that can be done while the mirror goes on. Nothing else
// writes to a joining table, so it is filled now, in the transaction that will settle it.
func (p *pipeline) prepareDeferred(ctx context.Context, d deferral) *stop {
	loads, stopped := p.loadDeferred(ctx, d)
	snapshot := d.snapshot()
	for i := 0; i < len(loads) && stopped == nil; i++ {
		if l := loads[i]; d.ended.Backfills[i].Standing == preload.Joining && !l.binding.Reacts() {
			stopped = p.replace(ctx, snapshot, loads[i:i+1])
		} else {
			outcome, err := p.target.Compare(ctx, snapshot, mirror.Replacement{Content: l.content, Binding: l.binding})
			stopped = stopAt(snapshot, outcome, err)
		}
	}
	return stopped
}

// settleAt replaces loaded tables at the sink's position, while nothing reads the source.
func (p *pipeline) settleAt(ctx context.Context, at unbottle.Position, deferrals []deferral) *stop {
	var loads []*loading
	since, from := map[unbottle.TableName]unbottle.Position{}, at
	for _, d := range deferrals {
		for _, b := range d.ended.Backfills {
			loads, since[b.Table.TableName] = append(loads, p.loads[b.Table.TableName]), d.position
		}
		if d.position.Compare(from) < 0 {
			from = d.position
		}
	}
	snapshot, names := deferrals[0].snapshot(), make([]unbottle.TableName, len(loads))
	for i, l := range loads {
		names[i] = l.table.TableName
	}
	if stopped := p.followDeferred(ctx, snapshot, since, from, at); stopped != nil {
		return stopped
	}
	if stopped := p.beginTransaction(ctx); stopped != nil {
		return stopped
	}
	if restart, err := p.session.Settle(ctx, names); restart != "" || err != nil {
		return stopAt(snapshot, mirror.Outcome{Restart: restart}, err)
	}
	if stopped := p.finishLoads(ctx, snapshot, loads); stopped != nil {
		return stopped
	}
	outcome, err := p.target.Write(ctx, mirror.NewPlan(nil, false), &sinkstate.Advance{Position: at})
	if outcome.OK() && err == nil {
		p.progress.update(func(progress *Progress) { progress.Changes += changesOf(loads) })
		p.log.Info("the snapshot's tables are in place", "tables", len(loads), "lsn", at.LSN())
	}
	return stopAt(snapshot, outcome, err)
}

var errNotRepeated = errors.New("the source does not repeat the changes that followed their snapshot")

// followDeferred adds to each table's content the changes after its snapshot, up to a position.
func (p *pipeline) followDeferred(ctx context.Context, snapshot *unbottle.Transaction, since map[unbottle.TableName]unbottle.Position, from, to unbottle.Position) *stop {
	if from == to {
		return nil
	}
	fail := func(err error) *stop { return cmp.Or(p.wait(), &stop{err: retry.Permanent(err), at: snapshot}) }
	for txn, err := range p.origin.Follow(ctx, from) {
		if err != nil {
			return fail(err)
		}
		isNew := func(table *unbottle.Table) bool {
			after, deferred := since[table.TableName]
			return deferred && txn.Position.Compare(after) > 0
		}
		if slices.ContainsFunc(txn.Replaces, isNew) || !sinkstate.SameNamespace(txn.Position, to) { // it has skipped some
			break
		}
		if txn.XID != 0 && txn.Position.Compare(to) <= 0 {
			for change, err := range txn.Changes() {
				if err == nil && isNew(change.Table) {
					err = errNotRepeated
					if l := p.loads[change.Table.TableName]; mirror.CanFollow(l.table, &change) {
						err = l.content.Follow(&change)
					}
				}
				if err != nil {
					return fail(err)
				}
				if stopped := p.writeIfFull(ctx, snapshot); stopped != nil {
					return stopped
				}
			}
		}
		if txn.Position.Compare(to) >= 0 {
			return cmp.Or(p.writeLoad(ctx, snapshot), p.wait())
		}
	}
	return fail(cmp.Or(ctx.Err(), errNotRepeated))
}

// isLost reports whether only another snapshot can bring a deferred table.
func isLost(err error) bool {
	_, lost := errors.AsType[*unbottle.DataLossError](err)
	return lost || errors.Is(err, errNotRepeated) || errors.Is(err, unbottle.ErrPositionMismatch)
}

// readDeferral lists again the backfills of tables that an earlier pass has deferred
// at one snapshot.
func readDeferral(ctx context.Context, backfills preload.Source, owed []sinkstate.Deferred) (deferral, error) {
	if backfills == nil {
		return deferral{}, errNotRepeated
	}
	ended, err := backfills.EndedBy(ctx, owed[0].Snapshot)
	if err != nil {
		return deferral{}, err
	}
	d, listed := deferral{owed[0].Snapshot, preload.Listing{Mark: ended.Mark}}, backfillsByName(ended)
	for _, table := range owed {
		if listed[table.Table] == nil {
			return deferral{}, fmt.Errorf("the snapshot has no backfill of %s: %w", table.Table, errNotRepeated)
		}
		b := *listed[table.Table]
		if b.Standing = preload.Current; table.Joining {
			b.Standing = preload.Joining
		}
		d.ended.Backfills = append(d.ended.Backfills, &b)
	}
	return d, nil
}
