package pgsink

import (
	"context"
	"maps"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// asidePause is how long a mirror does without an aside after one has failed.
const asidePause = time.Minute

// asides is what a mirrorer knows of its aside, which outlasts a pass that ends in a
// restart, and owes nothing by then.
type asides struct {
	aside    *aside
	failedAt time.Time
	// resumed are the deferrals that this pass has found in the target.
	resumed []deferral
}

func (m *mirrorer) closeAside() {
	if m.aside != nil {
		m.aside.close()
		m.aside = nil
	}
}

// startAside connects only when there is something to load, and after a failure not
// before a pause.
func (m *mirrorer) startAside(ctx context.Context) {
	options := m.options
	options.Diverging, options.Warned = maps.Clone(options.Diverging), maps.Clone(options.Warned)
	m.aside = &aside{backfills: m.backfills, stale: m.stale, progress: m.progress, idleUntil: m.failedAt.Add(asidePause)}
	m.aside.connect = func(ctx context.Context) (*pipeline, error) {
		session, err := sinkstate.OpenAside(ctx, m.connConfig, m.name, m.log)
		if err != nil {
			return nil, err
		}
		p, err := m.newPipeline(ctx, session, options)
		if err != nil {
			session.Close()
		}
		return p, err
	}
	m.aside.start(ctx)
}

// settleAside reports whether nothing is left for the next pass to catch up with.
func (m *mirrorer) settleAside(ctx context.Context, session *sinkstate.Session) bool {
	if m.aside == nil {
		return true
	}
	err := m.aside.settle(ctx, session.Position())
	if err != nil {
		if ctx.Err() == nil {
			m.log.Warn("loading beside the stream failed; other tables will wait for what is left", "error", err)
		}
		m.closeAside()
		m.failedAt = time.Now()
	}
	return err == nil
}

func (m *mirrorer) catchUp(ctx context.Context, session *sinkstate.Session, limit *limit) (sinkstate.Restart, error) {
	if err := session.KeepNames(ctx, m.names); err != nil {
		return "", err
	}
	m.resumed = nil
	limited := limit.lsn() != 0
	if m.aside == nil || m.aside.turn.Err() != nil || limited {
		m.closeAside()
		if err := session.EvictAside(ctx); err != nil {
			return "", err
		}
		if m.backfills != nil && !limited && !m.options.DDL && session.Access().WriteDeferred && session.Access().CreateTemporary {
			m.startAside(ctx)
		}
	}
	owed, unrepaired, err := m.owed(ctx, session)
	if err != nil {
		return "", err
	}
	limit.unsettled = unrepaired
	inline := m.aside == nil || time.Since(m.failedAt) <= asidePause
	for _, tables := range owed {
		var restart sinkstate.Restart
		d, err := readDeferral(ctx, m.backfills, tables)
		if err == nil && inline {
			restart, err = m.settleInline(ctx, session, d)
		}
		if isLost(err) {
			for _, table := range tables {
				m.log.Warn("a table that was being loaded needs another snapshot", "table", table.Table.String(), "error", err)
				m.stale.tables.addRepair(table.Table)
			}
			return settleDeferred, nil
		}
		if inline || err != nil {
			return restart, err
		}
		m.resumed = append(m.resumed, d)
	}
	if len(m.resumed) > 0 {
		m.aside.add(m.resumed...)
	}
	return "", nil
}

// owed lists the deferred tables by their snapshot, but for the unrepaired, which await
// another. It forgets those that are no longer subscribed to, and those whose snapshot
// does not lie behind the position, since someone has moved that.
func (m *mirrorer) owed(ctx context.Context, session *sinkstate.Session) (owed map[unbottle.Position][]sinkstate.Deferred, unrepaired bool, err error) {
	all, err := session.Deferred(ctx)
	if err != nil {
		return nil, false, err
	}
	owed = map[unbottle.Position][]sinkstate.Deferred{}
	var void []unbottle.TableName
	for _, table := range all {
		switch at := session.Position(); {
		case at.IsZero() || !sinkstate.SameNamespace(at, table.Snapshot) || at.Compare(table.Snapshot) < 0:
			void = append(void, table.Table)
		case m.backfills != nil && !m.backfills.Subscribes(table.Table):
			m.log.Warn("a table that was being loaded is no longer subscribed to, and stays as it is", "table", table.Table.String())
			void = append(void, table.Table)
		case m.stale.tables.awaitsRepair(table.Table):
			unrepaired = true
		default:
			owed[table.Snapshot] = append(owed[table.Snapshot], table)
		}
	}
	return owed, unrepaired, session.Undefer(ctx, void)
}

func (m *mirrorer) settleInline(ctx context.Context, session *sinkstate.Session, d deferral) (sinkstate.Restart, error) {
	p, err := m.newPipeline(ctx, session, m.options)
	if err != nil {
		return "", err
	}
	defer m.progress.loading(p, "", 0)
	_, stopped := p.loadDeferred(ctx, d)
	if stopped == nil {
		stopped = p.settleAt(ctx, session.Position(), []deferral{d})
	}
	if stopped == nil {
		return settleDeferred, nil
	}
	stopped.err = p.target.ExplainLocks(stopped.err)
	return m.resolve(ctx, session, p.target, stopped)
}
