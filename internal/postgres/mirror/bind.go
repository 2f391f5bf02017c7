package mirror

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// bindingLimit keeps a source that makes new Table values from filling memory.
const bindingLimit = 1 << 14

// Binding returns what Bind has made for a table, or nil.
func (t *Target) Binding(source *unbottle.Table) *Binding { return t.bindings[source] }

// Bind matches tables of the source to the target's, and may begin the transaction
// that will write to them. With replacing, their rows are about to go.
func (t *Target) Bind(ctx context.Context, sources []*unbottle.Table, replacing bool) (Outcome, error) {
	unfit, err := t.bind(ctx, sources, replacing)
	if unmet, ok := errors.AsType[unmetError](err); ok {
		return Outcome{Restart: unmet.restart}, nil
	}
	return Outcome{Unfit: unfit}, err
}

func (t *Target) bind(ctx context.Context, sources []*unbottle.Table, replacing bool) (unfit []*unbottle.Table, err error) {
	targets := make([]*table, len(sources))
	var problems []Problem
	for i, source := range sources {
		if targets[i], err = describe(ctx, t.session.Conn, source.TableName); err != nil {
			return nil, err
		}
		problems = append(problems, targets[i].problems()...)
	}
	if len(problems) > 0 {
		return nil, refusal(t.session.Conn, targets, problems)
	}
	if replacing {
		if err := t.refuseToOverwrite(ctx, targets); err != nil {
			return nil, err
		}
	}
	if t.options.Evolve {
		if err := t.evolve(ctx, sources, targets, replacing); err != nil {
			return nil, err
		}
	}
	for i, source := range sources {
		if targets[i].lacks(source) {
			unfit = append(unfit, source)
		}
	}
	if len(unfit) > 0 {
		return unfit, nil
	}
	if len(t.bindings) > bindingLimit {
		clear(t.bindings)
	}
	for i, source := range sources {
		t.bindings[source] = newBinding(source, targets[i])
	}
	return nil, nil
}

// Needs returns what the target lacks for a table, and the DDL that makes it.
func (t *Target) Needs(ctx context.Context, source *unbottle.Table) ([]Problem, error) {
	target, err := describe(ctx, t.session.Conn, source.TableName)
	if err != nil || !target.lacks(source) {
		return nil, err
	}
	additions, err := migration{ctx, t.session.Conn, slog.New(slog.DiscardHandler), source, target}.additions()
	return []Problem{{"the target lacks tables or columns: " + source.String(), script(additions)}}, err
}

func (t *table) lacks(source *unbottle.Table) bool {
	return !t.exists() || slices.ContainsFunc(source.Columns, func(c unbottle.Column) bool { return t.column(c.Name) == nil })
}

func (t *Target) refuseToOverwrite(ctx context.Context, targets []*table) error {
	if t.session.HasApplied() || t.options.Replace {
		return nil
	}
	var filled []*table
	for _, target := range targets {
		var hasRows bool
		if target.exists() && !t.foundEmpty[target.name] {
			if err := t.session.Conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+target.only()+")").Scan(&hasRows); err != nil {
				return fmt.Errorf("look for rows in the target's %s: %w", target.name, err)
			}
		}
		if hasRows {
			filled = append(filled, target)
		}
		t.foundEmpty[target.name] = !hasRows
	}
	if len(filled) > 0 {
		return retry.Permanentf("the first snapshot would delete the rows that the target has in %s: check that this is the right database, "+
			"then empty those tables or use --replace (MirrorOptions.Replace)", list(filled, func(t *table) string { return t.name.String() }))
	}
	return nil
}

// evolve alters the target, in the transaction that needs it, and describes the
// tables again.
func (t *Target) evolve(ctx context.Context, sources []*unbottle.Table, targets []*table, replacing bool) error {
	conn, altered := t.session.Conn, false
	for i, source := range sources {
		var err error
		if altered { // DDL reaches a table's children, and may have made its schema
			if targets[i], err = describe(ctx, conn, source.TableName); err != nil {
				return err
			}
		}
		migration := migration{ctx: ctx, conn: conn, log: t.options.Log, source: source, target: targets[i]}
		alterations, err := migration.follow(replacing)
		if err != nil {
			return err
		}
		if len(alterations) == 0 {
			continue
		}
		if err := t.writer.write(ctx, nil, nil, true); err != nil { // begins a transaction
			return err
		}
		altered = true
		t.writer.altered = true
		clear(t.bindings)
		for _, a := range alterations {
			if err := migration.run(a); err != nil {
				return err
			}
		}
	}
	for i := 0; altered && i < len(sources); i++ {
		var err error
		if targets[i], err = describe(ctx, conn, sources[i].TableName); err != nil {
			return err
		}
		if targets[i].lacks(sources[i]) {
			return retry.Permanentf("the target cannot hold the names of %s and its columns as they are: each may have 63 bytes in its encoding", sources[i].TableName)
		}
	}
	return nil
}
