package catalogwatch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// The stream waits for each try at a table's lock, so most are brief.
	briefWait = 100 * time.Millisecond
	// Postgres cancels an autovacuum that holds a lock for which someone has waited
	// for deadlock_timeout, which is a second by default.
	insistentWait = 1500 * time.Millisecond
	insistEvery   = 10 * time.Second
)

// PlanFirst changes nothing, and fails with all that stands in the way of a new slot.
func PlanFirst(ctx context.Context, conn *pgx.Conn, server pgcatalog.Server, policy pgcatalog.Policy) (pgcatalog.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	catalog, err := pgcatalog.Read(ctx, conn, policy.Publication)
	if err != nil {
		return pgcatalog.Plan{}, err
	}
	plan := policy.FirstPlan(catalog, server)
	return plan, retry.Permanent(errors.Join(plan.Problems...))
}

// Prepare carries out a first plan. It comes before the slot, which cannot decode
// what is older than the publication.
func (w *Watcher) Prepare(ctx context.Context, plan pgcatalog.Plan) error {
	create := func() error {
		if plan.Create == "" {
			return nil
		}
		if _, err := w.conn.Exec(ctx, plan.Create); err != nil {
			return fmt.Errorf("%s: %w", plan.Create, err)
		}
		w.log.Info("changed the source", "statement", plan.Create)
		return nil
	}
	if !w.policy.AllTables {
		if err := create(); err != nil {
			return err
		}
	}
	for _, step := range plan.Steps {
		if err := w.apply(ctx, step, insistentWait); err != nil {
			return fmt.Errorf("set up the publication: %w", err)
		}
	}
	if w.policy.AllTables { // only now that every table has a replica identity
		return create()
	}
	return nil
}

// keepPublication adds new tables to the publication. A table that cannot be
// added does not stop the others' stream, but is logged until it is dealt with.
func (w *Watcher) keepPublication(ctx context.Context) (*pgcatalog.Catalog, error) {
	catalog, err := pgcatalog.Read(ctx, w.conn, w.policy.Publication)
	if err != nil || catalog.Publication == nil {
		return catalog, err
	}
	plan := w.policy.Plan(catalog, w.server)
	for _, step := range plan.Steps {
		wait := briefWait
		if w.tables.AwaitsListing() && time.Since(w.insistedAt) > insistEvery {
			wait = insistentWait
		}
		err := w.apply(ctx, step, wait)
		if w.conn.IsClosed() {
			return nil, err
		}
		if err != nil {
			plan.Problems = append(plan.Problems, err)
		}
		if err != nil && wait == insistentWait {
			w.insistedAt = time.Now()
		}
	}
	w.report(plan)
	if len(plan.Steps) == 0 {
		return catalog, nil
	}
	return pgcatalog.Read(ctx, w.conn, w.policy.Publication)
}

func (w *Watcher) apply(ctx context.Context, step pgcatalog.Step, wait time.Duration) error {
	err := step.Apply(ctx, w.conn, wait)
	if err == nil {
		w.log.Info("changed the source", "statement", strings.Join(step.Statements, "; "))
	}
	return err
}

func (w *Watcher) report(plan pgcatalog.Plan) {
	if !w.policy.AllowKeyless { // by which the user says that such tables only get inserts
		plan.Problems = append(plan.Problems, plan.Hazards...)
	}
	w.problemsAt = time.Time{}
	for _, problem := range plan.Problems {
		w.log.Error("a table needs attention", "problem", problem)
		w.problemsAt = time.Now()
	}
}
