// Package catalogwatch shows the source's catalog to package tables whenever it
// has changed, and keeps the publication in line. It touches only the source.
package catalogwatch

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

const (
	// RefreshEvery is how soon a change should be noticed that PollDDL misses.
	RefreshEvery = time.Second
	// remindEvery is how often a table's problem is looked at and logged again.
	remindEvery = 30 * time.Second
	// rejoinEvery is the same for a table that is stale until it can be listed.
	rejoinEvery = 2 * time.Second
	// writersEvery is how often to ask whether a table's earlier writers have ended.
	writersEvery = 100 * time.Millisecond
	// visibilityTries gives a commit about five seconds to show in the catalog.
	visibilityTries = 100
	// A busy stream lets one poll speak for many commits.
	pollsPerSecond = 250
	pollsInABurst  = 16
)

// Watcher is not safe for concurrent use.
type Watcher struct {
	// CheckTriggers is set if the namespace carries DDL. It ends each Refresh.
	CheckTriggers func(context.Context) error

	conn   *pgx.Conn
	server pgcatalog.Server
	policy pgcatalog.Policy
	tables *tables.Tables
	log    *slog.Logger

	// refreshed and polled are the last answers to the full and the cheap question.
	refreshed, polled pgcatalog.Version
	looked            pgcatalog.Version // the one before the newest look
	polls             *rate.Limiter
	refreshedAt       time.Time
	problemsAt        time.Time // zero if there were none
	insistedAt        time.Time
	writersAt         time.Time
	types             pgcatalog.Types
	standbys          bool // at the last answer
	warnedOfUpstream  bool
}

// New has not looked yet.
func New(conn *pgx.Conn, server pgcatalog.Server, policy pgcatalog.Policy, t *tables.Tables, log *slog.Logger) *Watcher {
	return &Watcher{
		conn: conn, server: server, policy: policy, tables: t, log: log,
		polls: rate.NewLimiter(pollsPerSecond, pollsInABurst), types: pgcatalog.Types{}, insistedAt: time.Now(),
	}
}

// RefreshedAt is when Refresh last began.
func (w *Watcher) RefreshedAt() time.Time { return w.refreshedAt }

// Refresh reads the catalog if it has changed.
func (w *Watcher) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	w.refreshedAt = time.Now()
	version, err := pgcatalog.ReadVersion(ctx, w.conn)
	if err != nil {
		return err
	}
	if version.Fingerprint != w.refreshed.Fingerprint || w.retryDue() {
		catalog, err := w.keepPublication(ctx)
		if err != nil {
			return err
		}
		look, err := w.look(ctx, catalog)
		if err != nil {
			return err
		}
		w.reconcile(look)
		w.looked, version.Fingerprint = version, catalog.Fingerprint
		if err := catalog.PrepareDDLPoll(ctx, w.conn); err != nil {
			return err
		}
	}
	if w.CheckTriggers != nil {
		if err := w.CheckTriggers(ctx); err != nil {
			return err
		}
	}
	w.refreshed, w.standbys = version, version.Standbys
	return w.noteUpstream(ctx)
}

func (w *Watcher) retryDue() bool {
	if w.tables.AwaitsListing() {
		return time.Since(w.problemsAt) > rejoinEvery
	}
	return !w.problemsAt.IsZero() && time.Since(w.problemsAt) > remindEvery
}

// RefreshAfter makes sure that the newest look shows what a transaction did.
func (w *Watcher) RefreshAfter(ctx context.Context, xid uint32) error {
	return untilVisible(ctx, &w.refreshed, xid, w.Refresh)
}

// LookAfter is RefreshAfter, but with a look that was taken after the transaction. An older one
// may pass for the present because later DDL has undone it, and yet lie before it in the stream.
func (w *Watcher) LookAfter(ctx context.Context, xid uint32) error {
	if err := w.RefreshAfter(ctx, xid); err != nil || w.looked.Sees(xid) {
		return err
	}
	w.refreshed = pgcatalog.Version{}
	return w.Refresh(ctx)
}

// PollDDL is the cheap form of RefreshAfter, for every commit. Without it, those
// that follow a migration could be marked as whole before it is noticed.
func (w *Watcher) PollDDL(ctx context.Context, xid uint32) error {
	if w.refreshed.Sees(xid) {
		return nil
	}
	return untilVisible(ctx, &w.polled, xid, w.poll)
}

// PollOnlyDelays reports whether PollDDL would ask the source, and only on behalf of the
// commit's mark. With synchronous standbys its records must wait too, or a failover could
// undo what a plain reader of the topics has seen.
func (w *Watcher) PollOnlyDelays(xid uint32) bool {
	return !w.refreshed.Sees(xid) && !w.polled.Sees(xid) && !w.standbys
}

func (w *Watcher) poll(ctx context.Context) error {
	if err := w.polls.Wait(ctx); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	version, err := pgcatalog.PollDDL(bounded, w.conn)
	if err == nil && version.Fingerprint != w.polled.Fingerprint {
		err = w.Refresh(ctx)
	}
	w.polled, w.standbys = version, version.Standbys
	return err
}

func untilVisible(ctx context.Context, version *pgcatalog.Version, xid uint32, look func(context.Context) error) error {
	for tries := 0; !version.Sees(xid); tries++ {
		if tries == visibilityTries {
			return retry.Againf("transaction %d is committed but not yet visible: check the source's synchronous standbys", xid)
		}
		if tries > 1 {
			_ = retry.Sleep(ctx, time.Duration(tries)*time.Millisecond) // the look notices if ctx has ended
		}
		if err := look(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (w *Watcher) look(ctx context.Context, catalog *pgcatalog.Catalog) (tables.Look, error) {
	if catalog.Publication == nil {
		return tables.Look{}, pgsource.ErrPublicationMissing
	}
	if err := catalog.Publication.Check(); err != nil {
		return tables.Look{}, retry.Permanent(err)
	}
	if w.CheckTriggers != nil {
		if err := catalog.ReadBounds(ctx, w.conn); err != nil {
			return tables.Look{}, err
		}
	}
	plan := w.policy.Plan(catalog, w.server)
	empty, err := pgcatalog.EmptyRelations(ctx, w.conn, w.tables.NewPartitions(catalog))
	return tables.Look{Catalog: catalog, Joining: plan.Joining, LeftOut: plan.LeftOut, Empty: empty}, err
}

func (w *Watcher) reconcile(look tables.Look) {
	w.tables.Reconcile(look)
	// Earlier answers do not speak for this catalog.
	w.refreshed = pgcatalog.Version{}
	w.polled = pgcatalog.Version{}
	clear(w.types)
}

// PollWriters tells package tables who is writing, if it waits for that.
func (w *Watcher) PollWriters(ctx context.Context) error {
	if time.Since(w.writersAt) < writersEvery || !w.tables.WantsWriters() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	writers, err := pgcatalog.ReadWriters(ctx, w.conn)
	if err != nil {
		return err
	}
	w.tables.SawWriters(writers, time.Now())
	if w.tables.WantsWriters() {
		w.writersAt = time.Now()
	}
	return nil
}

// Describe returns a table as consumers see it, asking the source about its types.
func (w *Watcher) Describe(ctx context.Context, name unbottle.TableName, columns []pgcatalog.Column, key []string, fullIdentity bool) (*unbottle.Table, error) {
	return w.types.Describe(ctx, w.conn, name, columns, key, fullIdentity)
}
