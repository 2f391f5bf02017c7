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

// FirstPlan is how to prepare the source for a new slot. It has no problems.
type FirstPlan struct {
	// CreatesPublication is set if there is none yet.
	CreatesPublication bool

	statements []string
	unlogged   []string
}

// PlanFirst changes nothing, and fails with all that stands in the way of a start.
func PlanFirst(ctx context.Context, conn *pgx.Conn, server pgcatalog.Server, policy pgcatalog.Policy) (FirstPlan, error) {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	catalog, err := pgcatalog.Read(ctx, conn, policy.Publication)
	if err != nil {
		return FirstPlan{}, err
	}
	plan := policy.FirstPlan(catalog, server)
	if len(plan.Problems) > 0 {
		return FirstPlan{}, retry.Permanent(errors.Join(plan.Problems...))
	}
	return FirstPlan{catalog.Publication == nil, plan.Statements, catalog.Unlogged(policy.Selection)}, nil
}

// Prepare carries out a plan. It comes before the slot, which cannot decode what
// is older than the publication.
func (w *Watcher) Prepare(ctx context.Context, plan FirstPlan) error {
	if len(plan.unlogged) > 0 {
		w.log.Warn("unlogged tables cannot be published", "tables", strings.Join(plan.unlogged, ", "))
	}
	err := pgx.BeginFunc(ctx, w.conn, func(tx pgx.Tx) error {
		for _, statement := range plan.statements {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return fmt.Errorf("%.200s: %w", statement, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("set up the publication: %w", err)
	}
	for _, statement := range plan.statements {
		w.log.Info("changed the source", "statement", statement)
	}
	return nil
}

// keepPublication adds new tables to the publication. A table that cannot be
// added does not stop the others' stream, but is logged until it is dealt with.
func (w *Watcher) keepPublication(ctx context.Context) (*pgcatalog.Catalog, error) {
	catalog, err := pgcatalog.Read(ctx, w.conn, w.policy.Publication)
	if err != nil {
		return nil, err
	}
	plan := w.policy.Plan(catalog, w.server)
	for _, statement := range plan.Statements {
		_, err := w.conn.Exec(ctx, statement)
		switch {
		case w.conn.IsClosed():
			return nil, err
		case err != nil:
			plan.Problems = append(plan.Problems, fmt.Errorf("%s: %w", statement, err))
		default:
			w.log.Info("changed the source", "statement", statement)
		}
	}
	w.problemsAt = time.Time{}
	for _, problem := range plan.Problems {
		w.log.Error("a table needs attention", "problem", problem)
		w.problemsAt = time.Now()
	}
	if len(plan.Statements) == 0 {
		return catalog, nil
	}
	return pgcatalog.Read(ctx, w.conn, w.policy.Publication)
}

func checkPublication(catalog *pgcatalog.Catalog) error {
	if catalog.Publication == nil {
		return pgsource.ErrPublicationMissing
	}
	return retry.Permanent(catalog.Publication.Check())
}
