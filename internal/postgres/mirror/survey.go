package mirror

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
)

// Footing is how a table of the target stands before a snapshot.
type Footing struct {
	// Ready is set if Bind would neither wait nor alter it, though it may create it.
	Ready bool
	// Mirrored is set if the sink has been keeping it.
	Mirrored bool
	HasRows  bool
	// Reacts is set if a trigger or rule would see rows come and go.
	Reacts bool
}

// Survey changes nothing, and keeps no lock.
func (t *Target) Survey(ctx context.Context, sources []*unbottle.Table) ([]Footing, error) {
	targets, err := t.describeAll(ctx, sources)
	if err != nil {
		return nil, err
	}
	claims, err := t.owner().claims(ctx, targets)
	if err != nil {
		return nil, err
	}
	filled, err := haveRows(ctx, t.session.Conn, targets)
	if err != nil {
		return nil, err
	}
	footings := make([]Footing, len(sources))
	for i, target := range targets {
		claim := claims[target.name]
		footings[i] = Footing{Ready: t.options.Evolve, Mirrored: claim.Mirrored && claim.Sink == t.session.Name(), HasRows: filled[target.name], Reacts: target.Reacts}
		if target.exists() && (!t.options.DDL || !target.lacks(sources[i])) {
			if footings[i].Ready, err = t.migration(ctx, sources[i], target).fits(); err != nil {
				return nil, err
			}
		}
	}
	return footings, nil
}

func (m migration) fits() (bool, error) {
	if needs, err := m.needs(true); err != nil || len(needs) > 0 || len(m.target.problems()) > 0 {
		return false, err
	}
	if !m.options.Evolve {
		return true, nil
	}
	alterations, err := m.follow(true)
	return len(alterations) == 0, err
}

// Filled returns which of some tables, just bound, have rows.
func (t *Target) Filled(ctx context.Context, bindings []*Binding) (map[unbottle.TableName]bool, error) {
	targets := make([]*table, len(bindings))
	for i, b := range bindings {
		targets[i] = b.target
	}
	return haveRows(ctx, t.session.Conn, targets)
}

// haveRows takes one round trip, and keeps no lock on a table or its indexes.
func haveRows(ctx context.Context, conn *pgx.Conn, targets []*table) (map[unbottle.TableName]bool, error) {
	targets = slices.DeleteFunc(slices.Clone(targets), func(t *table) bool { return !t.exists() || len(t.problems()) > 0 })
	filled := map[unbottle.TableName]bool{}
	if len(targets) == 0 {
		return filled, nil
	}
	begin, end := "BEGIN; SAVEPOINT look;", "ROLLBACK"
	if conn.PgConn().TxStatus() != 'I' {
		begin, end = "SAVEPOINT look;", "RELEASE look"
	}
	var sql strings.Builder
	for _, t := range targets {
		sql.WriteString("SELECT FROM " + t.only() + " LIMIT 1; ROLLBACK TO look;")
	}
	results, err := conn.PgConn().Exec(ctx, begin+sql.String()+end).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("look for rows in the target's tables: %w", err)
	}
	for _, result := range results {
		if result.CommandTag.Select() {
			filled[targets[0].name] = result.CommandTag.RowsAffected() > 0
			targets = targets[1:]
		}
	}
	return filled, nil
}
