package chaos

// What a world does differently when it carries DDL to an empty target.

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv/schemadump"
)

var ddlFlag = flag.Bool("ddl", false, "carry DDL to an empty target, with migrations among the workload")

// carryDDL comes before any process is started.
func (w *world) carryDDL() {
	if !w.ddl {
		w.ddl = true
		w.target.Exec(w.t, "DROP TABLE "+strings.Join(tables, ", "))
	}
}

// migrationPause leaves the producer time to dump the schema.
const migrationPause = 2 * time.Second

// sidelined is the schema of the tables that come and go. The history does not follow them.
const sidelined = "side"

// migrations are pairs of a script and its undoing. Each fails if it is run twice in a row.
var migrations = []struct{ done, do, undo string }{
	{"to_regclass('by_payer') IS NOT NULL", "CREATE INDEX by_payer ON transfers (payer)", "DROP INDEX by_payer"},
	{"to_regclass('by_version') IS NOT NULL", "CREATE INDEX by_version ON files (version)", "DROP INDEX by_version"},
	{"to_regclass('rich') IS NOT NULL", "CREATE VIEW rich AS SELECT id FROM accounts WHERE balance > 1000", "DROP VIEW rich"},
	{"EXISTS (SELECT FROM pg_constraint WHERE conname = 'small')", "ALTER TABLE entries ADD CONSTRAINT small CHECK (amount <= 100)", "ALTER TABLE entries DROP CONSTRAINT small"},
	{
		"to_regnamespace('side') IS NOT NULL",
		"CREATE SCHEMA side; CREATE TABLE side.copy AS SELECT id, balance, random() FROM accounts; UPDATE side.copy SET balance = 0 WHERE id < 9",
		"ALTER TABLE side.copy ADD serial serial; DELETE FROM side.copy WHERE serial = 3; DROP SCHEMA side CASCADE",
	},
}

// migrate runs a migration, or undoes it.
func migrate(r *rand.Rand) string {
	m := migrations[r.IntN(len(migrations))]
	return fmt.Sprintf("DO $$ BEGIN IF %s THEN %s; ELSE %s; END IF; END $$", m.done, m.undo, m.do)
}

// followed reports whether the history has a table, which is named with any schema but public.
func followed(table string) bool {
	return !strings.HasPrefix(table, sidelined+".") && !strings.HasPrefix(table, "unbottle.")
}

// withoutLoggedPromotions takes out of the output each promotion that came with its rows, once
// those are found to be the source's.
func withoutLoggedPromotions(history []commit, output []delivered) ([]delivered, error) {
	source, places := newState(), map[uint32]int{}
	for i, d := range output {
		places[d.xid] = i
	}
	logged := map[uint32]bool{}
	for _, c := range history {
		source.apply(c.changes)
		if at, delivered := places[c.xid]; delivered && c.changes[0].op == opPromote {
			got := output[at]
			got.replaces = []string{"accounts"}
			if got.changes[0].op != "truncate" {
				return nil, fmt.Errorf("transaction %d does not empty the table that it rewrote", c.xid)
			}
			if err := checkSnapshot(source, got); err != nil {
				return nil, fmt.Errorf("transaction %d: %w", c.xid, err)
			}
			logged[c.xid] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(output), func(d delivered) bool { return logged[d.xid] }), nil
}

func (w *world) checkOutput(history []commit, output []delivered) (err error) {
	if w.ddl {
		if output, err = withoutLoggedPromotions(history, output); err != nil {
			return err
		}
	}
	return checkOutput(history, output)
}

func (w *world) checkSchema() {
	w.t.Helper()
	difference, err := schemadump.Difference(w.t.Context(), w.source.URL, w.target.URL)
	require.NoError(w.t, err)
	require.Empty(w.t, difference)
	if ask[bool](w.source, "SELECT to_regclass('side.copy') IS NOT NULL") {
		const rows = "SELECT * FROM side.copy ORDER BY id"
		require.Equal(w.t, w.source.Query(w.t, rows), w.target.Query(w.t, rows))
	}
}

func TestKillsAmongMigrations(t *testing.T) {
	w := scenario(t)
	w.carryDDL()
	producer, applier, _ := w.run()
	for _, m := range migrations {
		w.source.Query(t, m.do)
	}
	w.source.Query(t, promotion)
	applier.awaitLog("followed a schema change")
	applier.kill()
	producer.kill()
	w.transfers(5)
	w.source.Query(t, migrations[0].undo+";"+addColumn(1))

	w.produce()
	w.apply()
	w.check()
}
