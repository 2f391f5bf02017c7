package mirror

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
)

// The session's own settings are for finding single rows.
const (
	planForScans   = "SELECT pg_catalog.set_config('enable_seqscan', 'on', true), pg_catalog.set_config('enable_indexscan', 'off', true)"
	planForLookups = "SELECT pg_catalog.set_config('enable_seqscan', 'off', true), pg_catalog.set_config('enable_indexscan', 'on', true)"
)

// Replacement is a content whose steps have all been written, and its table.
type Replacement struct {
	Content *Content
	Binding *Binding
	// Vacant is set if the table had no rows when it was bound.
	Vacant bool
}

// Replace gives tables their content, in the open transaction or a new one. It writes
// only the rows that differ. A content may then take more steps, and be passed again,
// for as long as the transaction lasts.
func (t *Target) Replace(ctx context.Context, snapshot *unbottle.Transaction, tables []Replacement) (Outcome, error) {
	for _, table := range tables {
		r := replacer{t, comparer{table.Content, table.Binding}, snapshot}
		if err := r.replace(ctx, table.Vacant); err != nil {
			return t.diagnose(ctx, err, true)
		}
		c := table.Content
		c.base, c.inBase, c.mergesAll = table.Binding, true, true
		c.id, c.comparison, c.staged = c.load.newID(), 0, false
	}
	return Outcome{}, nil
}

// Compare notes where a table differs from its content, so that Replace need look only
// there and at the keys of later steps. Until then, each change that is written to the
// table must become a step too. It does nothing unless an index finds a key's one row.
func (t *Target) Compare(ctx context.Context, snapshot *unbottle.Transaction, table Replacement) (Outcome, error) {
	if table.Binding.keyless || !table.Binding.unique {
		return Outcome{}, nil
	}
	c := table.Content
	r, number := replacer{t, comparer{c, table.Binding}, snapshot}, c.load.newID()
	inTransaction := t.session.InTransaction()
	err := t.makeStages(ctx, c.stage)
	if err == nil {
		err = t.writer.write(ctx, r.scanning(r.step(r.compare(number, true), anyCount)), nil, true)
	}
	if err == nil && !inTransaction {
		err = t.writer.run(ctx, []step{commit}, false)
	}
	if err != nil {
		return t.diagnose(ctx, err, true)
	}
	c.comparison, c.mergesAll = number, true
	return Outcome{}, nil
}

type replacer struct {
	target *Target
	comparer
	snapshot *unbottle.Transaction
}

func (r replacer) step(sql string, want int64) step {
	s := unprepared(sql)
	s.binding, s.txn, s.want = r.binding, r.snapshot, want
	return s
}

func (r replacer) scanning(s step) []step {
	if r.comparison != 0 {
		return []step{s}
	}
	return []step{command(planForScans), s, command(planForLookups)}
}

func (r replacer) write(ctx context.Context, steps ...step) error {
	return r.target.writer.write(ctx, steps, nil, true)
}

func (r replacer) replace(ctx context.Context, vacant bool) error {
	switch {
	case (r.base != nil || vacant) && !r.staged:
		return nil
	case r.base != nil:
		// The planner must know whether the rows that had later steps are few or many.
		if err := r.write(ctx, unprepared("ANALYZE "+r.stage.name+" (content)"), r.step(r.absorb(), anyCount)); err != nil {
			return err
		}
		return r.insertAll(ctx)
	case vacant:
		return r.insertAll(ctx)
	case !r.staged && r.comparison == 0:
		return r.write(ctx, r.step("DELETE FROM "+r.binding.target.only(), anyCount))
	}

	// Rolling back frees the locks that reading took, on the table and each index.
	number, differences := r.load.newID(), int64(0)
	compare := r.step(r.compare(number, false), anyCount)
	compare.affected = &differences
	if err := r.write(ctx, append([]step{command("SAVEPOINT compare")}, r.scanning(compare)...)...); err != nil {
		return err
	}
	conn := r.target.session.Conn
	if differences == 0 {
		delete(r.target.writer.verified, r.binding.target)
		_, err := conn.Exec(ctx, "ROLLBACK TO compare; RELEASE compare")
		return err
	}
	var surplus, missing int64
	if err := r.queryCounts(ctx, r.count(number), &surplus, &missing); err != nil {
		return err
	}
	// Deleting first lets two rows swap the values of a unique column.
	steps := []step{command("RELEASE compare"), r.step(r.deleteListed(number), surplus), r.step(r.insertListed(number), missing)}
	return r.write(ctx, steps...)
}

func (r replacer) insertAll(ctx context.Context) error {
	var rows int64
	if err := r.queryCounts(ctx, "SELECT COALESCE(pg_catalog.sum(count), 0)::int8 FROM "+r.allStaged(), &rows); err != nil {
		return err
	}
	return r.write(ctx, r.step(r.insert(r.wanted(r.allStaged())), rows))
}

func (r replacer) queryCounts(ctx context.Context, sql string, counts ...any) error {
	if err := r.target.session.Conn.QueryRow(ctx, sql, pgx.QueryExecModeSimpleProtocol).Scan(counts...); err != nil {
		return fmt.Errorf("count the staged rows of %s: %w", r.source.TableName, err)
	}
	return nil
}
