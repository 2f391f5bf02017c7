package mirror

import (
	"context"

	"github.com/unbottle/unbottle"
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
