package pgsink

// The steps of a pipeline that apply a snapshot, from its backfills or else from its
// Changes.

import (
	"context"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
)

// restatement is a snapshot whose Changes are being read.
type restatement struct {
	// filled has the tables that have had no change yet, and says which have rows.
	filled map[unbottle.TableName]bool
	stage  *mirror.Stage
	staged []*loading
}

func (p *pipeline) beginSnapshot(ctx context.Context, txn *unbottle.Transaction, ended *preload.Listing) *stop {
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	if stopped := p.retrace(ctx); stopped != nil { // a new table may be one that the source mirrors from the target
		return stopped
	}
	if deferred, stopped := p.tryToDefer(ctx, txn, ended); deferred || stopped != nil {
		return stopped
	}
	p.log.Info("loading a snapshot", "tables", len(txn.Replaces), "lsn", txn.LSN)
	p.beginShowing(txn.Replaces)
	if stopped := p.widen(ctx, txn.Replaces); stopped != nil {
		return stopped
	}
	if stopped := p.undefer(ctx, namesOf(txn.Replaces)); stopped != nil {
		return stopped
	}
	if ended != nil {
		return p.loadBackfills(ctx, txn, *ended)
	}
	for _, table := range txn.Replaces {
		if stopped := p.abandon(ctx, table.TableName); stopped != nil {
			return stopped
		}
	}
	_, filled, stopped := p.bindForSnapshot(ctx, txn, txn.Replaces)
	if !p.session.Access().CreateTemporary { // nothing can be compared, so a table with rows is emptied
		maps.DeleteFunc(filled, func(_ unbottle.TableName, hasRows bool) bool { return hasRows })
	}
	p.restating = &restatement{filled: filled, stage: p.load.NewStage()}
	return stopped
}

func (p *pipeline) loadBackfills(ctx context.Context, txn *unbottle.Transaction, ended preload.Listing) *stop {
	loads, stopped := p.prepareLoads(ctx, txn, ended, false)
	if stopped != nil {
		return stopped
	}
	if stopped := p.readBackfills(ctx, txn, loads, ended.Mark); stopped != nil {
		return stopped.ofShortcut()
	}
	p.pending.changes += changesOf(loads)
	return p.finishLoads(ctx, txn, loads).ofShortcut()
}

// restate takes a change of a snapshot, unless it is to be applied like any other. A
// table that begins with a Truncate, and has rows, is compared with the Inserts that follow.
func (p *pipeline) restate(ctx context.Context, txn *unbottle.Transaction, change *unbottle.Change, binding *mirror.Binding) (taken bool, stopped *stop) {
	r, name := p.restating, change.Table.TableName
	if filled, first := r.filled[name]; first {
		delete(r.filled, name)
		if change.Op == unbottle.Truncate && filled {
			l := p.beginLoad(change.Table, nil, r.stage, nil)
			l.binding = binding
			r.staged = append(r.staged, l)
		}
		return change.Op == unbottle.Truncate, nil
	}
	switch l := p.loads[name]; {
	case l == nil || l.backfill != nil:
		return false, nil
	case change.Op == unbottle.Insert && mirror.CanFollow(l.table, change):
		l.content.Add(change.After)
		return true, p.writeIfFull(ctx, txn)
	default:
		r.staged = slices.DeleteFunc(r.staged, func(other *loading) bool { return other == l })
		return false, p.finishLoads(ctx, txn, []*loading{l})
	}
}

func (p *pipeline) endSnapshot(ctx context.Context, txn *unbottle.Transaction) *stop {
	r := p.restating
	p.restating = nil
	if r == nil || len(r.staged) == 0 {
		return nil
	}
	return p.finishLoads(ctx, txn, r.staged)
}

// widen adds columns ahead of the transaction that needs them, unless that has begun.
func (p *pipeline) widen(ctx context.Context, tables []*unbottle.Table) *stop {
	if len(tables) == 0 {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil || p.session.InTransaction() {
		return stopped
	}
	outcome, err := p.target.Widen(ctx, tables)
	return stopAt(p.latest, outcome, err)
}
