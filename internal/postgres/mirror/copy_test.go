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

// In binary form, a bigint would pass for a float8 of another value.
func TestAColumnThatIsRetypedInTheTargetNeverGetsAnotherTypesBytes(t *testing.T) {
	for name, c := range map[string]struct {
		trigger string
		want    Outcome
	}{
		"a plain table":  {"DISABLE", Outcome{Restart: Altered}},
		"a silenced one": {"ENABLE ALWAYS", Outcome{}},
	} {
		t.Run(name, func(t *testing.T) {
			db, ctx, log := testenv.Database(t), t.Context(), slog.New(slog.DiscardHandler)
			db.Exec(t, `CREATE TABLE t (id int PRIMARY KEY, n bigint);
				CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
				CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
				ALTER TABLE t `+c.trigger+` TRIGGER f`)
			cfg, err := pgdial.Config("target", db.URL, Settings)
			require.NoError(t, err)
			session, err := sinkstate.Open(ctx, cfg, "sink", log)
			require.NoError(t, err)
			defer session.Close()
			target, err := Open(ctx, session, Options{DDL: true, Replace: true, Warned: map[Problem]bool{}, Log: log})
			require.NoError(t, err)

			var (
				source  consumertest.Source
				ops     []Op
				advance sinkstate.Advance
			)
			table := consumertest.Table("t", "id int key", "n bigint")
			txn := source.Commit(times(func(i int) consumertest.Change { return consumertest.Insert(table, row{"id": i, "n": 42}) })...)
			advance.Include(txn, 0)
			for change, err := range txn.Changes() {
				require.NoError(t, err)
				if target.Binding(txn, &change) == nil {
					_, err := target.Bind(ctx, txn, []*unbottle.Table{change.Table}, false)
					require.NoError(t, err)
				}
				op, err := target.Binding(txn, &change).Op(txn, &change)
				require.NoError(t, err)
				ops = append(ops, op)
			}
			db.Exec(t, "ALTER TABLE t ALTER n TYPE float8")

			outcome, err := target.Write(ctx, NewPlan(ops, false), &advance)
			require.NoError(t, err)
			require.Equal(t, c.want, outcome)
			expect(t, db, "SELECT count(*) FROM t WHERE n <> 42", "0")
		})
	}
}
