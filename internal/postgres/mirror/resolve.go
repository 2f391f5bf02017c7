package mirror

import (
	"context"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/retry"
)

// shapeLimit keeps a source that makes new Table values from filling memory.
const shapeLimit = 1 << 14

// meet matches a change's table, seen for the first time in this shape, to the target's.
func (p *pass) meet(ctx context.Context, txn *unbottle.Transaction, change *unbottle.Change) (*shape, error) {
	if err := p.settle(ctx); err != nil {
		return nil, err
	}
	err := p.resolve(ctx, txn, []*unbottle.Table{change.Table}, change.Op == unbottle.Truncate)
	return p.shapes[change.Table], err
}

// prepareSnapshot sees to all of a snapshot's tables before its first row, so
// that what is wrong is told at once.
func (p *pass) prepareSnapshot(ctx context.Context, txn *unbottle.Transaction) error {
	if err := p.settle(ctx); err != nil {
		return err
	}
	p.rows = 0
	p.Log.Info("loading a snapshot", "tables", len(txn.Replaces), "lsn", txn.LSN)
	return p.resolve(ctx, txn, slices.DeleteFunc(slices.Clone(txn.Replaces), func(t *unbottle.Table) bool {
		return slices.Contains(txn.Stale, t.TableName)
	}), true)
}

// resolve gives each source table a shape. With replacing, its rows are about to go.
func (p *pass) resolve(ctx context.Context, txn *unbottle.Transaction, sources []*unbottle.Table, replacing bool) error {
	targets := make([]*table, len(sources))
	var problems []Problem
	for i, source := range sources {
		var err error
		if targets[i], err = describe(ctx, p.session.Conn, source.TableName); err != nil {
			return err
		}
		problems = append(problems, targets[i].problems()...)
	}
	if len(problems) > 0 {
		return refusal(p.session.Conn, targets, problems)
	}
	if replacing {
		if err := p.refuseToOverwrite(ctx, targets); err != nil {
			return err
		}
	}

	if p.Evolve {
		if err := p.evolve(ctx, sources, targets, replacing); err != nil {
			return err
		}
	}
	missing := &missingError{lsn: txn.LSN}
	for i, source := range sources {
		if targets[i].lacks(source) {
			missing.tables = append(missing.tables, source)
		}
	}
	if len(missing.tables) > 0 {
		return missing
	}
	if len(p.shapes) > shapeLimit {
		clear(p.shapes)
	}
	for i, source := range sources {
		p.shapes[source] = newShape(source, targets[i])
	}
	return nil
}

func (t *table) lacks(source *unbottle.Table) bool {
	return !t.exists() || slices.ContainsFunc(source.Columns, func(c unbottle.Column) bool { return t.column(c.Name) == nil })
}

func (p *pass) refuseToOverwrite(ctx context.Context, targets []*table) error {
	if p.vetted == nil || p.Replace {
		return nil
	}
	var filled []*table
	for _, t := range targets {
		var hasRows bool
		if t.exists() && !p.vetted[t.name] {
			if err := p.session.Conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+t.only()+")").Scan(&hasRows); err != nil {
				return fmt.Errorf("look for rows in the target's %s: %w", t.name, err)
			}
		}
		if p.vetted[t.name] = true; hasRows {
			filled = append(filled, t)
		}
	}
	if len(filled) > 0 {
		return retry.Permanentf("the first snapshot would delete the rows that the target has in %s: check that this is the right database, "+
			"then empty those tables or use --replace (MirrorOptions.Replace)", list(filled, func(t *table) string { return t.name.String() }))
	}
	return nil
}

// evolve alters the target, in the transaction that needs it, and describes the
// tables again.
func (p *pass) evolve(ctx context.Context, sources []*unbottle.Table, targets []*table, replacing bool) error {
	conn, altered := p.session.Conn, false
	for i, source := range sources {
		var err error
		if altered { // DDL reaches a table's children, and may have made its schema
			if targets[i], err = describe(ctx, conn, source.TableName); err != nil {
				return err
			}
		}
		migration := migration{ctx: ctx, conn: conn, log: p.Log, source: source, target: targets[i]}
		alterations, err := migration.follow(replacing)
		if err != nil {
			return err
		}
		if len(alterations) == 0 {
			continue
		}
		if err := p.writer.write(ctx, nil, nil, true); err != nil { // begins a transaction
			return err
		}
		altered, p.writer.altered = true, true
		clear(p.shapes)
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
