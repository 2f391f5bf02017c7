package pgsink

import (
	"context"
	"errors"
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

func (m *mirrorer) catchUp(ctx context.Context, session *sinkstate.Session, limited bool) (sinkstate.Restart, error) {
	m.resumed = nil
	if m.aside == nil || m.aside.turn.Err() != nil || limited {
		m.closeAside()
		if err := session.EvictAside(ctx); err != nil {
			return "", err
		}
		if m.backfills != nil && !limited && session.Access().WriteDeferred {
			m.startAside(ctx)
		}
	}
	owed, err := m.owed(ctx, session)
	if err != nil || len(owed) == 0 {
		return "", err
	}
	deferrals, err := readDeferrals(ctx, m.backfills, owed)
	if err == nil && m.aside != nil && time.Since(m.failedAt) > asidePause {
		m.resumed = deferrals
		m.aside.add(deferrals...)
		return "", nil
	}
	var restart sinkstate.Restart
	if err == nil {
		restart, err = m.settleInline(ctx, session, deferrals)
	}
	if _, lost := errors.AsType[*unbottle.DataLossError](err); !lost && !errors.Is(err, errNotRepeated) && !errors.Is(err, unbottle.ErrPositionMismatch) {
		return restart, err
	}
	for _, table := range owed {
		m.log.Warn("a table that was being loaded needs another snapshot", "table", table.Table.String(), "error", err)
		m.stale.tables.addRepair(table.Table)
	}
	return settleDeferred, nil
}

// owed lists the deferred tables, but for those that await another snapshot. It forgets
// those whose snapshot does not lie behind the position, since someone has moved that.
func (m *mirrorer) owed(ctx context.Context, session *sinkstate.Session) (owed []sinkstate.Deferred, err error) {
	all, err := session.Deferred(ctx)
	if err != nil {
		return nil, err
	}
	var void []unbottle.TableName
	for _, table := range all {
		switch at := session.Position(); {
		case at.IsZero() || !sameNamespace(at, table.Snapshot) || at.Compare(table.Snapshot) < 0:
			void = append(void, table.Table)
		case !m.stale.tables.awaitsRepair(table.Table):
			owed = append(owed, table)
		}
	}
	return owed, session.Undefer(ctx, void)
}

func (m *mirrorer) settleInline(ctx context.Context, session *sinkstate.Session, deferrals []deferral) (sinkstate.Restart, error) {
	p, err := m.newPipeline(ctx, session, m.options)
	if err != nil {
		return "", err
	}
	defer m.progress.loading(p, "", 0)
	var stopped *stop
	for i := 0; i < len(deferrals) && stopped == nil; i++ {
		_, stopped = p.loadDeferred(ctx, deferrals[i])
	}
	if stopped == nil {
		stopped = p.settleAt(ctx, session.Position(), deferrals)
	}
	if stopped == nil {
		return settleDeferred, nil
	}
	stopped.err = p.target.ExplainLocks(stopped.err)
	return m.resolve(ctx, session, p.target, stopped)
}
