package mirror

import (
	"context"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// AddColumns follows tables whose columns have changed while no row did. Changes
// with the old columns may still come, so it does no more than add columns. Without
// Evolve it only says what is missing, since no value is lost yet.
func (t *Target) AddColumns(ctx context.Context, sources []*unbottle.Table) (Outcome, error) {
	for _, source := range sources {
		if err := t.addColumns(ctx, source); err != nil {
			return outcomeOf(err)
		}
	}
	return Outcome{}, nil
}

func (t *Target) addColumns(ctx context.Context, source *unbottle.Table) error {
	target, err := describe(ctx, t.session.Conn, source.TableName)
	if err != nil || !target.exists() {
		return err
	}
	if err := t.admit(ctx, []*table{target}, false); err != nil {
		return err
	}
	m := t.migration(ctx, source, target)
	t.warnOnce(m.unfilled()...)
	additions, err := m.additions()
	if err != nil || len(additions) == 0 {
		return err
	}
	if !t.options.Evolve {
		t.warnOnce(Problem{"the target lacks a new column of " + target.name.String() + ", and the table's next change will wait for it", script(additions)})
		return nil
	}
	return t.alter(m, plainly(additions))
}

// slowBytes is the size of tables past which their replacing is worth sparing readers.
const slowBytes = 1 << 20

const bytesSQL = `SELECT COALESCE(pg_catalog.sum(pg_catalog.pg_table_size(COALESCE(part.relid, root))), 0)::int8
	FROM pg_catalog.unnest($1::text[]) name, pg_catalog.to_regclass(name) root LEFT JOIN pg_catalog.pg_partition_tree(root) part ON true`

// Widen makes room for the columns that a long transaction is going to need, and
// commits that by itself, since ALTER TABLE keeps readers out until its commit. Call
// it between transactions. It leaves small tables, and all that it cannot do, to Bind.
func (t *Target) Widen(ctx context.Context, sources []*unbottle.Table) (Outcome, error) {
	if !t.options.Evolve || !t.session.HasApplied() || len(sources) == 0 {
		return Outcome{}, nil
	}
	names := make([]string, len(sources))
	for i, source := range sources {
		names[i] = pgdial.Quote(source.Schema, source.Name)
	}
	var bytes int64
	err := t.session.Conn.QueryRow(ctx, bytesSQL, names).Scan(&bytes)
	if err != nil && pgdial.Code(err) != insufficientPrivilege {
		return Outcome{}, fmt.Errorf("measure the target's tables: %w", err)
	}
	if bytes < slowBytes {
		return Outcome{}, nil
	}
	for _, source := range sources {
		if err := t.widen(ctx, source); err != nil {
			return outcomeOf(err)
		}
	}
	return Outcome{}, nil
}

func (t *Target) widen(ctx context.Context, source *unbottle.Table) error {
	target, err := describe(ctx, t.session.Conn, source.TableName)
	if err != nil || !target.exists() {
		return err
	}
	m := t.migration(ctx, source, target)
	statements, err := m.widenings()
	if err != nil || len(statements) == 0 {
		return err
	}
	claims, err := t.owner().claims(ctx, []*table{target})
	if err != nil || t.session.Access().ReadCatalog && claims[target.name].Sink != t.session.Name() {
		return err
	}
	if err := t.alter(m, plainly(statements)); err != nil {
		return err
	}
	return t.writer.write(ctx, nil, &sinkstate.Advance{Position: t.session.Position()}, true)
}

// widenings are the alterations that touch no row, and that old rows and changes still fit.
func (m migration) widenings() ([]string, error) {
	statements, err := m.additions()
	if err != nil {
		return nil, err
	}
	for _, stored := range m.target.Columns {
		if primary := m.target.PrimaryKey; primary == nil || !slices.Contains(primary.Columns, stored.Name) {
			statements = append(statements, m.allowNull(stored)...)
		}
		place := m.source.ColumnIndex(stored.Name)
		if place < 0 || stored.isSameAs(m.source.Columns[place]) || m.options.AcceptLoss.has(m.target.name, stored.Name) {
			continue
		}
		chosen, err := m.chooseType(m.source.Columns[place])
		if err != nil {
			return nil, err
		}
		wider := valueType{OID: chosen.oid, Modifier: chosen.modifier}
		if !chosen.fallback && wider.relabels(valueType{OID: stored.OID, Modifier: stored.Modifier}) {
			statements = append(statements, m.retype(&stored, chosen, false))
		}
	}
	return statements, nil
}
