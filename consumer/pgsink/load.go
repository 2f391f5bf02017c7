package pgsink

// The steps of a pipeline that bring tables' new content to the target.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/retry"
)

// loading is a table whose content is on its way.
type loading struct {
	table   *unbottle.Table
	content *mirror.Content
	binding *mirror.Binding // nil until it is needed
	vacant  bool            // the table had no rows, and only this load writes to it
	// backfill has been read up to mark. It is nil if the rows come from Changes.
	backfill *preload.Backfill
	mark     int64
	// records counts those of the backfill that have been read.
	records int64
	// closedBy is a mark at which the backfill was no longer open, or zero.
	closedBy int64
}

// leadsTo reports whether what has been read is the start of a listed backfill's fold.
func (l *loading) leadsTo(b *preload.Backfill, upTo int64) bool {
	return l.backfill != nil && l.backfill.Namespace == b.Namespace && l.backfill.BegunAt == b.BegunAt && l.mark <= upTo &&
		slices.Equal(l.table.Columns, b.Table.Columns)
}

// beginLoad sends rows straight to the table if it is given a binding.
func (p *pipeline) beginLoad(table *unbottle.Table, b *preload.Backfill, stage *mirror.Stage, direct *mirror.Binding) *loading {
	l := &loading{table: table, content: p.load.Begin(table, stage, direct), binding: direct, backfill: b}
	if b != nil {
		l.mark = b.BegunAt
	}
	if p.loads == nil {
		p.loads = map[unbottle.TableName]*loading{}
	}
	p.loads[table.TableName] = l
	return l
}

// abandon gives up a table's load, if it has one. Only a rollback undoes a direct one.
func (p *pipeline) abandon(ctx context.Context, table unbottle.TableName) *stop {
	if l := p.loads[table]; l != nil && l.content.Direct() {
		return restartStop("a backfill has begun again")
	}
	return p.endLoad(ctx, table)
}

func (p *pipeline) endLoad(ctx context.Context, table unbottle.TableName) *stop {
	l := p.loads[table]
	if l == nil {
		return nil
	}
	delete(p.loads, table)
	if len(p.loads) == 0 {
		p.progress.loading(p, "", 0)
	}
	return stopAt(p.latest, mirror.Outcome{}, p.target.Discard(ctx, l.content))
}

// prepareLoads binds a snapshot's tables, and returns their loads, which go on from
// what has been preloaded. Those that begin here share a stage.
func (p *pipeline) prepareLoads(ctx context.Context, snapshot *unbottle.Transaction, ended preload.Listing, deferred bool) ([]*loading, *stop) {
	var unbound []*unbottle.Table
	for _, b := range ended.Backfills {
		if l := p.loads[b.Table.TableName]; l != nil && !l.leadsTo(b, ended.Mark) {
			if stopped := p.abandon(ctx, b.Table.TableName); stopped != nil {
				return nil, stopped
			}
		}
		if l := p.loads[b.Table.TableName]; l == nil || !l.content.Direct() {
			unbound = append(unbound, b.Table)
		}
	}
	bindings, filled, stopped := p.bindForSnapshot(ctx, snapshot, unbound)
	if stopped != nil {
		return nil, stopped
	}
	loads, stage := make([]*loading, len(ended.Backfills)), p.load.NewStage()
	for i, b := range ended.Backfills {
		name := b.Table.TableName
		switch binding := bindings[name]; {
		case p.loads[name] != nil:
			loads[i] = p.loads[name]
		case !deferred && !filled[name] && !binding.Reacts():
			loads[i] = p.beginLoad(b.Table, b, stage, binding)
		default:
			loads[i] = p.beginLoad(b.Table, b, stage, nil)
		}
		loads[i].binding = cmp.Or(bindings[name], loads[i].binding)
		loads[i].vacant = !filled[name] && (!deferred || b.Standing == preload.Joining)
	}
	return loads, nil
}

// bindForSnapshot binds all at once, so that what is wrong is told before the first row.
func (p *pipeline) bindForSnapshot(ctx context.Context, snapshot *unbottle.Transaction, tables []*unbottle.Table) (
	bindings map[unbottle.TableName]*mirror.Binding, filled map[unbottle.TableName]bool, stopped *stop,
) {
	outcome, err := p.target.Bind(ctx, snapshot, tables, true)
	if stopped := stopAt(snapshot, outcome, err); stopped != nil {
		return nil, nil, stopped
	}
	bindings = map[unbottle.TableName]*mirror.Binding{}
	for _, table := range tables {
		bindings[table.TableName] = p.target.Bound(table)
	}
	filled, err = p.target.Filled(ctx, slices.Collect(maps.Values(bindings)))
	return bindings, filled, stopAt(snapshot, mirror.Outcome{}, err)
}

// readBackfills brings loads up to a mark.
func (p *pipeline) readBackfills(ctx context.Context, snapshot *unbottle.Transaction, loads []*loading, upTo int64) *stop {
	// One reading serves all that have got equally far, or have yet to begin.
	groups, byBackfill := map[int64][]*preload.Backfill{}, map[*preload.Backfill]*loading{}
	for _, l := range loads {
		after := l.mark
		if after == l.backfill.BegunAt {
			after = -1
		}
		if l.mark < upTo {
			groups[after], byBackfill[l.backfill] = append(groups[after], l.backfill), l
		}
	}
	for after, group := range groups {
		for record, err := range p.backfills.Records(ctx, group, after, upTo) {
			if err == nil {
				err = byBackfill[record.Backfill].fold(record)
			}
			if err != nil {
				return cmp.Or(p.wait(), &stop{err: retry.Permanent(err), at: snapshot})
			}
			if stopped := p.writeIfFull(ctx, snapshot); stopped != nil {
				return stopped
			}
		}
	}
	for _, l := range byBackfill {
		l.mark = upTo
	}
	return cmp.Or(p.writeLoad(ctx, snapshot), p.wait())
}

func (l *loading) fold(record preload.Record) error {
	l.records++
	switch record.Op {
	case preload.Remove:
		return l.content.Remove(record.Row)
	case preload.Empty:
		l.content.Empty()
		l.records = 0
		return nil
	}
	return l.content.Put(record.Row)
}

// changesOf counts a Truncate and the records of each load. For a table that did not change
// during its backfill, that is what the snapshot's Changes has.
func changesOf(loads []*loading) (changes int64) {
	for _, l := range loads {
		changes += 1 + l.records
	}
	return changes
}

func (p *pipeline) writeIfFull(ctx context.Context, snapshot *unbottle.Transaction) *stop {
	if !p.load.Full() {
		return nil
	}
	return p.writeLoad(ctx, snapshot)
}

func (p *pipeline) writeLoad(ctx context.Context, snapshot *unbottle.Transaction) *stop {
	return p.start(ctx, p.load.Plan(snapshot), nil, snapshot)
}

// replace makes the tables agree with what their loads have gathered.
func (p *pipeline) replace(ctx context.Context, snapshot *unbottle.Transaction, loads []*loading) *stop {
	if stopped := cmp.Or(p.writeLoad(ctx, snapshot), p.wait()); stopped != nil {
		return stopped
	}
	tables := make([]mirror.Replacement, len(loads))
	for i, l := range loads {
		tables[i] = mirror.Replacement{Content: l.content, Binding: l.binding, Vacant: l.vacant}
	}
	outcome, err := p.target.Replace(ctx, snapshot, tables)
	return stopAt(snapshot, outcome, err)
}

// finishLoads is replace for loads that take no more steps.
func (p *pipeline) finishLoads(ctx context.Context, snapshot *unbottle.Transaction, loads []*loading) *stop {
	if stopped := p.replace(ctx, snapshot, loads); stopped != nil {
		return stopped
	}
	for _, l := range loads {
		if stopped := p.endLoad(ctx, l.table.TableName); stopped != nil {
			return stopped
		}
	}
	return nil
}

// beginShowing has Progress tell of some tables, whose rows are counted from zero
// unless others are still being loaded.
func (p *pipeline) beginShowing(tables []*unbottle.Table) {
	if len(p.loads) == 0 {
		p.snapshotRows = 0
	}
	p.shown = tables[0].String()
	if len(tables) > 1 {
		p.shown += fmt.Sprintf(" and %d more", len(tables)-1)
	}
}

func tablesOf(backfills []*preload.Backfill) []*unbottle.Table {
	tables := make([]*unbottle.Table, len(backfills))
	for i, b := range backfills {
		tables[i] = b.Table
	}
	return tables
}

func backfillsByName(listing preload.Listing) map[unbottle.TableName]*preload.Backfill {
	byName := make(map[unbottle.TableName]*preload.Backfill, len(listing.Backfills))
	for _, b := range listing.Backfills {
		byName[b.Table.TableName] = b
	}
	return byName
}

func namesOf(tables []*unbottle.Table) []unbottle.TableName {
	names := make([]unbottle.TableName, len(tables))
	for i, table := range tables {
		names[i] = table.TableName
	}
	return names
}

func setOf(names []unbottle.TableName) map[unbottle.TableName]bool {
	set := make(map[unbottle.TableName]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
