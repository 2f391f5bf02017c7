package mirror

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type row = consumertest.Row

// lanes says, by name, whether a lane is the ordered one.
var lanes = map[string]bool{"folded": false, "ordered": true}

// applyOnce writes all that is new in the source as one plan, so that a second try
// in the ordered lane cannot hide a fault of the folded one.
func applyOnce(t testing.TB, db *testenv.DB, source *consumertest.Source, ordered bool) (Outcome, error) {
	t.Helper()
	outcome, err := tryOnce(t, db, source, ordered, true)
	if outcome.Restart == Collided {
		return tryOnce(t, db, source, ordered, false)
	}
	return outcome, err
}

// tryOnce is applyOnce without the second try that Collided asks for.
func tryOnce(t testing.TB, db *testenv.DB, source *consumertest.Source, ordered, reorder bool) (Outcome, error) {
	t.Helper()
	source.Close()
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	cfg, err := pgdial.Config("target", db.URL, Settings)
	require.NoError(t, err)
	session, err := sinkstate.Open(ctx, cfg, t.Name(), log)
	require.NoError(t, err)
	defer session.Close()
	_, err = session.Conn.Exec(ctx, "DELETE FROM unbottle.positions WHERE name <> $1", t.Name()) // frees the tables of earlier subtests
	require.NoError(t, err)
	untyped := Columns{} // the tests leave out the types of columns that have the target's
	target, err := Open(ctx, session, Options{Replace: true, Reorder: reorder, AcceptLoss: untyped, Warned: map[Problem]bool{}, Log: log})
	require.NoError(t, err)
	var (
		ops     []Op
		advance sinkstate.Advance
	)
	for txn, err := range source.Follow(ctx, session.Position()) {
		require.NoError(t, err)
		for change, err := range txn.Changes() {
			require.NoError(t, err)
			if target.Binding(txn, &change) == nil {
				for _, c := range change.Table.Columns {
					untyped[change.Table.TableName] = append(untyped[change.Table.TableName], c.Name)
				}
				outcome, err := target.Bind(ctx, txn, []*unbottle.Table{change.Table}, false)
				require.NoError(t, err)
				require.Zero(t, outcome)
			}
			op, err := target.Binding(txn, &change).Op(txn, &change)
			require.NoError(t, err)
			ops = append(ops, op)
		}
		advance.Include(txn, 0)
	}
	return target.Write(ctx, NewPlan(ops, ordered), &advance)
}

// applyAll is applyOnce for changes that fit.
func applyAll(t testing.TB, db *testenv.DB, source *consumertest.Source, ordered bool) {
	t.Helper()
	outcome, err := applyOnce(t, db, source, ordered)
	require.NoError(t, err)
	require.Zero(t, outcome)
}

func expect(t testing.TB, db *testenv.DB, sql, want string) {
	t.Helper()
	if got := db.Query(t, sql); got != want {
		t.Errorf("%s\ngot:\n%.2000s\nwant:\n%.2000s", sql, got, want)
	}
}

// times makes enough changes for the bulk statements.
func times(change func(i int) consumertest.Change) (changes []consumertest.Change) {
	for i := range 2 * bulkFrom {
		changes = append(changes, change(i))
	}
	return changes
}
