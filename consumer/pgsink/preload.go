package pgsink

// The steps of a pipeline that load backfills while they are open.

import (
	"context"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// largeRows is the size from which a backfill is worth a stage of its own, and a
	// snapshot is not waited for.
	largeRows    = 10_000
	preloadEvery = 100 * time.Millisecond
	// quietLimit is how long the first snapshot's transaction stays open for a producer that
	// copies nothing. It holds back vacuum, and on the source's server the making of a slot.
	quietLimit = 30 * time.Second
)

const backfillsStalled sinkstate.Restart = "the first snapshot's backfills have stalled"

// loadRoute is where a backfill's rows go before its snapshot.
type loadRoute int

const (
	notYet loadRoute = iota // they are better loaded once, at the snapshot
	toStage
	toTable
)

// routeOf decides that. A table can be written to only if nothing will be committed
// before the snapshot. One that is joining is staged although it is empty, since its
// snapshot may be hours away, and an open transaction holds back the target's vacuum.
func routeOf(b *preload.Backfill, footing mirror.Footing, first bool) loadRoute {
	switch {
	case first && footing.Ready && !footing.HasRows && !footing.Reacts:
		return toTable
	case footing.HasRows || b.Standing == preload.Joining:
		return toStage
	}
	return notYet
}

// preloadAt says when a pipeline that has nothing to write is next to preload, if it
// is: before its first snapshot, or while it holds for stale tables.
func (p *pipeline) preloadAt() (at time.Time, wanted bool) {
	first := p.latest == nil && p.session.Position().IsZero()
	holding := p.stale.holding() && !p.session.InTransaction()
	return p.preloadedAt.Add(preloadEvery), first || holding
}

func (p *pipeline) preloadAwaited(ctx context.Context) *stop {
	p.preloadedAt = time.Now()
	defer func(rows int64) {
		if p.snapshotRows == rows { // only a pass that found nothing is followed by a whole pause
			p.preloadedAt = time.Now()
		}
	}(p.snapshotRows)
	open, err := p.backfills.Open(ctx)
	if err != nil {
		return errorStop(retry.Permanent(err)).ofShortcut()
	}
	first := open.Seeding && p.latest == nil && p.session.Position().IsZero()
	if !first && !p.stale.holding() {
		return nil
	}
	if p.awaitsFirst && open.Seeding { // or else a snapshot is on its way
		if open.Quiet >= quietLimit {
			return restartStop(backfillsStalled)
		}
		listed := backfillsByName(open)
		for name, l := range p.loads {
			if l.content.Direct() && listed[name] == nil {
				return p.abandon(ctx, name)
			}
		}
	}
	awaited := p.stale.awaitedTables()
	return p.preload(ctx, open, first && !p.stalled, func(b *preload.Backfill) bool { return first || awaited[b.Table.TableName] }).ofShortcut()
}

// preload reads what is new of the large backfills that are wanted.
func (p *pipeline) preload(ctx context.Context, open preload.Listing, first bool, wanted func(*preload.Backfill) bool) *stop {
	var loads []*loading
	for _, b := range open.Backfills {
		name := b.Table.TableName
		if !wanted(b) {
			continue
		}
		if l := p.loads[name]; l == nil || !l.leadsTo(b, open.Mark) {
			if stopped := p.abandon(ctx, name); stopped != nil {
				return stopped
			}
			if stopped := p.beginPreload(ctx, b, first); stopped != nil {
				return stopped
			}
		}
		if l := p.loads[name]; l != nil {
			loads = append(loads, l)
		}
	}
	return p.readBackfills(ctx, &unbottle.Transaction{Replaces: tablesOf(open.Backfills)}, loads, open.Mark)
}

func (p *pipeline) beginPreload(ctx context.Context, b *preload.Backfill, first bool) *stop {
	if begunAt, passed := p.passedOver[b.Table.TableName]; b.Rows < largeRows || passed && begunAt == b.BegunAt {
		return nil
	}
	tables := []*unbottle.Table{b.Table}
	footings, err := p.target.Survey(ctx, tables)
	if err != nil {
		return &stop{err: err}
	}
	var direct *mirror.Binding
	switch routeOf(b, footings[0], first) {
	case notYet:
		if p.passedOver == nil {
			p.passedOver = map[unbottle.TableName]int64{}
		}
		p.passedOver[b.Table.TableName] = b.BegunAt
		return nil
	case toTable:
		if stopped := p.enrol(ctx); stopped != nil {
			return stopped
		}
		bindings, filled, stopped := p.bindForSnapshot(ctx, &unbottle.Transaction{Replaces: tables}, tables)
		if stopped != nil {
			return stopped
		}
		if !filled[b.Table.TableName] {
			direct = bindings[b.Table.TableName]
		}
		p.awaitsFirst = true
	case toStage:
	}
	p.log.Info("loading a table while it is backfilled", "table", b.Table.String())
	p.beginShowing(tables)
	p.beginLoad(b.Table, b, p.stageFor(direct != nil), direct)
	return nil
}

// stageFor gives the direct preloads one stage, since they end together, in a
// transaction that keeps locks on each stage.
func (p *pipeline) stageFor(direct bool) *mirror.Stage {
	if !direct {
		return p.load.NewStage()
	}
	if p.directStage == nil {
		p.directStage = p.load.NewStage()
	}
	return p.directStage
}

// dropOutdated abandons the preloads whose snapshot can no longer come, given that all
// transactions up to a mark have been seen.
func (p *pipeline) dropOutdated(ctx context.Context, open preload.Listing, seen int64) *stop {
	listed := backfillsByName(open)
	for name, l := range p.loads {
		switch {
		case listed[name] != nil || l.binding != nil:
		case l.closedBy == 0:
			l.closedBy = open.Mark
		case seen >= l.closedBy:
			if stopped := p.abandon(ctx, name); stopped != nil {
				return stopped
			}
		}
	}
	return nil
}

// checkFirst makes sure that what was written for the first snapshot commits with it.
func (p *pipeline) checkFirst(ctx context.Context, txn *unbottle.Transaction) *stop {
	if !p.awaitsFirst {
		return nil
	}
	p.awaitsFirst = false
	replaced := setOf(namesOf(txn.Replaces))
	for name := range p.loads {
		if !replaced[name] {
			if stopped := p.abandon(ctx, name); stopped != nil {
				stopped.shortcut = true // or the same might be preloaded again
				return stopped
			}
		}
	}
	return nil
}

// endHold drops what was preloaded for a hold, and has not been used by its end.
func (p *pipeline) endHold(ctx context.Context) *stop {
	if len(p.loads) == 0 {
		return nil
	}
	if stopped := p.settle(ctx); stopped != nil {
		return stopped
	}
	for name := range p.loads {
		if stopped := p.abandon(ctx, name); stopped != nil {
			return stopped
		}
	}
	return nil
}
