package pgsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/namemap"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/replay"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/suggest"
)

// MirrorOptions says what [Mirror] may do beyond applying changes.
type MirrorOptions struct {
	// Evolve creates the schemas, tables and columns that the target lacks, and
	// follows changes of a column's type or a table's key. Without it, Mirror logs
	// the DDL that would help and waits.
	Evolve bool
	// Replace lets a sink's first snapshot delete rows that the target already has.
	Replace bool
	// Repair gets past a [DriftError]. Mirror skips the changes to these tables, and
	// commits nothing, until a snapshot has replaced them.
	Repair []unbottle.TableName
	// AcceptLoss names, for each table, columns whose values the target may round, cut
	// or compute for itself. For any other such column, Mirror logs the DDL that would
	// help and waits. Evolve leaves these columns as they are.
	AcceptLoss map[unbottle.TableName][]string

	// MapSchemas and MapTables lead from the source's names to the target's, so that several
	// databases can share one target. A table's own entry comes before its schema's. Repair
	// and AcceptLoss take the target's names. Mirror refuses two tables for one name, and
	// another name for a table that the sink already has.
	MapSchemas map[string]string
	MapTables  map[unbottle.TableName]unbottle.TableName

	// DDL makes an empty database into the source, and follows its migrations. The source must
	// be a consumer of a whole namespace that carries DDL, with Config.SchemaChanges. Whoever
	// can run DDL on the source, or write to the namespace, can then run anything with the
	// sink's rights, so Mirror refuses an administrator's role unless AllowSuperuser is set.
	DDL, AllowSuperuser bool
	// CreateRoles makes the roles that DDL names and the target lacks, unable to log in.
	CreateRoles bool
	// SkipDDL gets past a [ReplayError] with one of these IDs, once the target has been mended by hand.
	SkipDDL []string
}

// Mirror keeps the target's tables equal to the source's tables of the same, or the mapped, name.
// Every state that a reader sees is one that the source had. Columns are matched
// by name, and the target may have more of them. The sink owns the tables that it
// mirrors, and refuses those of another.
//
// It returns nil at Config.Until or if the source ends, ctx's error if ctx ends, a
// [*DriftError] if a change does not fit the target's rows, a [*ReplayError] if DDL
// cannot be followed, and otherwise the source's error or the target's refusal. All before
// the transaction at fault is committed by then.
func Mirror(ctx context.Context, cfg Config, options MirrorOptions) error {
	s, err := newSink(cfg, mirror.Settings)
	if err = cmp.Or(err, options.validate(), options.validateNames(), options.validateSource(cfg.Source)); err != nil {
		return err
	}
	stale := &staleSource{source: s.source, tables: newStaleTables(options.Repair), log: s.log, progress: s.progress, news: make(chan struct{}, 1)}
	m := &mirrorer{sink: s, given: options, stale: stale, backfills: preload.Of(cfg.Source), options: mirror.Options{
		Evolve: options.Evolve, DDL: options.DDL, Replace: options.Replace, AcceptLoss: options.AcceptLoss,
		Diverging: map[mirror.Divergence]bool{}, Warned: map[mirror.Problem]bool{}, Log: s.log,
	}}
	s.source = stale
	m.mapNames(options.names())
	defer m.closeAside()
	err = s.run(ctx, m)
	if drift, ok := errors.AsType[*DriftError](err); ok {
		return drift // callers may assert its type
	}
	if failed, ok := errors.AsType[*ReplayError](err); ok {
		return failed
	}
	return err
}

// mirrorer holds what one pass of Mirror leaves for the next.
type mirrorer struct {
	*sink
	given     MirrorOptions
	options   mirror.Options
	stale     *staleSource
	backfills preload.Source // nil unless the source is a consumer
	names     *namemap.Tracker
	named     Source // origin, with the target's names

	// suspect is the end of a batch that failed. Up to there, changes are applied
	// one by one and transactions committed singly, to find the one at fault.
	suspect unbottle.Position
	// carefulAt is where loading from backfills has failed. From there, the next
	// snapshot is read from its Changes.
	carefulAt *unbottle.Position
	// stalled is set once a load of the first snapshot has been rolled back for want of
	// chunks. Empty tables are then left for the snapshot.
	stalled bool
	// collided is set once reordering has failed. Updates keep their order from then on.
	collided bool

	asides
}

func (m *mirrorer) newPipeline(ctx context.Context, session *sinkstate.Session, options mirror.Options) (*pipeline, error) {
	session.Names = m.names
	target, err := mirror.Open(ctx, session, options)
	schema := schemaFollower{skip: m.given.SkipDDL}
	if err == nil && options.DDL {
		schema.session, err = replay.Open(ctx, session.Conn, replay.Options{AllowSuperuser: m.given.AllowSuperuser, CreateRoles: m.given.CreateRoles, Log: m.log})
	}
	if err != nil {
		return nil, err
	}
	return &pipeline{
		session: session, target: target, origin: m.named, log: m.log, progress: m.progress, stale: m.stale, backfills: m.backfills,
		deferred: deferredTables{}, schema: schema,
	}, nil
}

func (m *mirrorer) apply(ctx context.Context, session *sinkstate.Session, source Source) (end passEnd, err error) {
	defer func() {
		if end.restart == "" {
			m.closeAside()
		}
	}()
	options := m.options
	options.Reorder = !m.collided
	p, err := m.newPipeline(ctx, session, options)
	if err != nil {
		return passEnd{}, err
	}
	defer m.progress.loading(p, "", 0)
	p.suspect, p.aside, p.stalled = m.suspect, m.aside, m.stalled
	p.deferred.add(m.resumed...)
	if p.careful = m.carefulAt != nil && *m.carefulAt == session.Position(); p.careful || !session.Access().CreateTemporary {
		p.backfills = nil
	}
	stopped := p.run(ctx, source)
	if stopped != nil {
		m.collided = m.collided || stopped.Restart == mirror.Collided
		stopped.err = p.target.ExplainLocks(stopped.err)
		if stopped.err != nil && retry.Transient(stopped.err) || ctx.Err() != nil {
			return passEnd{}, cmp.Or(stopped.err, ctx.Err())
		}
	}
	// What is not whole never will be.
	if err := session.RollBack(ctx); err != nil {
		return passEnd{}, err
	}
	// A deferred repair may also be the cure for whatever has stopped the pipeline.
	if settled := m.settleAside(ctx, session); !settled || len(p.deferred) > 0 && stopped != nil {
		return passEnd{restart: settleDeferred}, nil
	}
	if stopped == nil {
		return passEnd{idle: p.pending.idle}, nil
	}
	restart, err := m.resolve(ctx, session, p.target, stopped)
	return passEnd{restart: restart}, err
}

// resolve decides whether a pipeline that has stopped is to start again.
func (m *mirrorer) resolve(ctx context.Context, session *sinkstate.Session, target *mirror.Target, stopped *stop) (sinkstate.Restart, error) {
	if stopped.shortcut && !errors.Is(stopped.err, mirror.ErrNoRoomForLocks) {
		m.log.Warn("a snapshot could not be loaded from its backfills; reading it row by row", "error", stopped.cause())
		m.carefulAt = new(session.Position())
		return "a snapshot needs care", nil
	}
	if stopped.Restart == backfillsStalled {
		m.log.Warn("the producer has copied no rows for a while; rolling back, and loading the first snapshot once it is complete", "after", quietLimit)
		m.stalled = true
	}
	if stopped.Restart != "" || stopped.err != nil && retry.Transient(stopped.err) {
		return stopped.Restart, stopped.err
	}
	// A rival's commit, or an operator's move, explains any failure.
	if err := session.RollBack(ctx); err != nil {
		return "", err
	}
	if restart, err := session.Check(ctx); restart != "" || err != nil {
		return restart, err
	}
	switch {
	case stopped.Conflict != nil:
		return "", retry.Permanent((*DriftError)(stopped.Conflict))
	case stopped.BatchFailure != "":
		m.log.Warn("a batch failed; applying it change by change", "error", stopped.BatchFailure)
		m.suspect = stopped.at.Position
		return "a batch failed", nil
	case stopped.Divergence != nil:
		m.options.Diverging[*stopped.Divergence] = true
		return "the target computes a column", nil
	case len(stopped.Unfit) > 0:
		return m.awaitDDL(ctx, session, target, stopped)
	}
	return "", stopped.err
}

// awaitDDL returns once someone has made the target fit the source's tables.
func (m *mirrorer) awaitDDL(ctx context.Context, session *sinkstate.Session, target *mirror.Target, stopped *stop) (sinkstate.Restart, error) {
	var all []mirror.Problem
	for _, table := range stopped.Unfit {
		needs, err := target.Needs(ctx, table)
		if err != nil {
			return "", err
		}
		all = append(all, needs...)
	}
	if len(all) == 0 {
		return mirror.Altered, nil
	}
	why, ddl := mirror.Summary(all)
	message := why + "; waiting until this DDL is run in the target"
	if !m.options.Evolve {
		message += " (or use MirrorOptions.Evolve)"
	}
	m.log.Warn(message, "lsn", stopped.at.LSN, "ddl", ddl)
	m.progress.waitFor(sinkstate.Waiting{For: sinkstate.ForDDL, Text: "DDL on the target, because " + why + ": " + ddl})

	for rest := stopped.Unfit; len(rest) > 0; {
		needs, err := target.Needs(ctx, rest[0])
		if err != nil {
			return "", err
		}
		if len(needs) == 0 {
			rest = rest[1:]
			continue
		}
		if err := retry.Sleep(ctx, 200*time.Millisecond); err != nil {
			return "", err
		}
		if restart, err := session.Check(ctx); restart != "" || err != nil {
			return restart, err
		}
		m.progress.saved(session)
	}
	m.log.Info("the target now fits the source; going on")
	return mirror.Altered, nil
}

// DriftError reports a change that does not fit the target's rows, which something
// other than the sink must have changed. Nothing of its transaction is applied.
type DriftError struct {
	// Table is the target's name for it.
	Table unbottle.TableName
	Op    unbottle.Op
	// Key shows the row, such as (id="7"). Long values are cut short.
	Key string
	LSN unbottle.LSN
	XID uint32
	// Reason says what was found.
	Reason string
	// Source is the source's name for the table.
	Source unbottle.TableName
}

func (e *DriftError) Error() string {
	return fmt.Sprintf("the target has drifted from the source: cannot %s %s %s for the commit at %s (xid %d): %s; "+
		"run `unbottle snapshot --tables %s` and then start again with MirrorOptions.Repair %s",
		e.Op, e.Table, e.Key, e.LSN, e.XID, e.Reason, suggest.ShellWord(cmp.Or(e.Source, e.Table).String()), suggest.ShellWord(e.Table.String()))
}
