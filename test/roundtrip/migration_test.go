package roundtrip

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/pattern"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
	"github.com/unbottle/unbottle/registry"
)

const migratingSchema = `
	CREATE TABLE tally (id int PRIMARY KEY, n bigint);
	CREATE TABLE items (id int PRIMARY KEY, n bigint, note text, price int, seen timestamp);
	CREATE TABLE logs (day int, id serial, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
	CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
	CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2);
	CREATE TABLE logs_3 PARTITION OF logs FOR VALUES IN (3);
	CREATE TABLE spare (id int PRIMARY KEY);
	INSERT INTO tally VALUES (1, 0);
	INSERT INTO items SELECT i, 0, 'note ' || i, i, '2020-01-01' FROM generate_series(1, 200) i;
	INSERT INTO logs (day) SELECT 1 + i % 3 FROM generate_series(1, 30) i;
	INSERT INTO spare VALUES (1);`

// In every state of the source, the items add up to the tally.
const (
	step    = `BEGIN; UPDATE items SET n = n + 1 WHERE id = (SELECT 1 + n % 100 FROM tally); UPDATE tally SET n = n + 1; INSERT INTO logs (day) VALUES (1); COMMIT`
	isWhole = `SELECT (SELECT sum(n) FROM items) = (SELECT n FROM tally)`
)

// Each migration has two halves: the producer is running for the first, and
// stopped for the second, so that it meets a catalog that is ahead of its stream.
var migrations = map[string][2]string{
	"new table": {
		`CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE empty (id int PRIMARY KEY)`,
		`CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1), (2); DELETE FROM b WHERE id = 1; INSERT INTO a VALUES (2)`,
	},
	"table set logged": {
		`CREATE UNLOGGED TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2); ALTER TABLE a SET LOGGED; DELETE FROM a WHERE id = 1`,
		`CREATE UNLOGGED TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1), (2); ALTER TABLE b SET LOGGED; DELETE FROM b WHERE id = 1`,
	},
	"attach": {
		`CREATE TABLE logs_4 (LIKE logs INCLUDING ALL); INSERT INTO logs_4 (day) VALUES (4), (4);
		 ALTER TABLE logs ATTACH PARTITION logs_4 FOR VALUES IN (4); UPDATE logs SET id = -id WHERE day = 4`,
		`CREATE TABLE logs_5 (LIKE logs INCLUDING ALL); INSERT INTO logs_5 (day) VALUES (5), (5);
		 ALTER TABLE logs ATTACH PARTITION logs_5 FOR VALUES IN (5); UPDATE logs SET id = -id WHERE day = 5`,
	},
	"detach": {
		`ALTER TABLE logs DETACH PARTITION logs_2; UPDATE logs_2 SET id = -id`,
		`UPDATE logs SET id = -id WHERE day = 3; DROP TABLE logs_3`,
	},
	"truncate a partition": {
		`TRUNCATE logs_2; INSERT INTO logs VALUES (2, 1)`,
		`TRUNCATE logs_3; INSERT INTO logs VALUES (3, 2)`,
	},
	"swap by rename": {
		`BEGIN; LOCK items; CREATE TABLE items_new (LIKE items INCLUDING ALL); INSERT INTO items_new SELECT id, n, 'new' FROM items;
		 ALTER TABLE items RENAME TO items_old; ALTER TABLE items_new RENAME TO items; COMMIT`,
		`BEGIN; LOCK items; CREATE TABLE items_new (LIKE items INCLUDING ALL); INSERT INTO items_new SELECT id, n, 'newer' FROM items;
		 DROP TABLE items; ALTER TABLE items_new RENAME TO items; COMMIT`,
	},
	"rename and drop": {
		`ALTER TABLE spare RENAME TO extra; INSERT INTO extra VALUES (2); CREATE SCHEMA s; ALTER TABLE extra SET SCHEMA s`,
		`INSERT INTO s.extra VALUES (3); DROP TABLE s.extra; CREATE TABLE s.extra (id int PRIMARY KEY); INSERT INTO s.extra VALUES (1);
		 CREATE TABLE brief (id int PRIMARY KEY); INSERT INTO brief VALUES (1); DROP TABLE brief`,
	},
	"add and drop columns mid-transaction": {
		`BEGIN; LOCK items; UPDATE items SET note = 'a' WHERE id = 150; ALTER TABLE items ADD a int; UPDATE items SET a = 1 WHERE id = 150;
		 ALTER TABLE items DROP seen; UPDATE items SET a = 2 WHERE id = 151; COMMIT`,
		`ALTER TABLE items DROP note; ALTER TABLE items ADD note text`,
	},
	"rename columns": {
		`BEGIN; LOCK items; UPDATE items SET note = 'a' WHERE id = 150; ALTER TABLE items RENAME note TO remark;
		 UPDATE items SET remark = 'b' WHERE id = 151; COMMIT`,
		`ALTER TABLE items RENAME price TO cost`,
	},
	"add a column with a default": {
		`ALTER TABLE items ADD a int DEFAULT 7; ALTER TABLE logs ADD a text NOT NULL DEFAULT 'x'`,
		`ALTER TABLE items ADD b float8 DEFAULT random(); ALTER TABLE spare ADD a int DEFAULT 7`,
	},
	"retype": {
		`BEGIN; LOCK items; UPDATE items SET price = 0 WHERE id = 150; ALTER TABLE items ALTER price TYPE numeric(8, 2) USING price / 100.0;
		 UPDATE items SET price = 0.5 WHERE id = 151; COMMIT`,
		`SET timezone = UTC; ALTER TABLE items ALTER seen TYPE timestamptz; ALTER TABLE spare ALTER id TYPE int USING id + 1`,
	},
}

func TestMigrationsUnderLoad(t *testing.T) {
	for name, halves := range migrations {
		for mode, publication := range ownPublications {
			t.Run(name+"/"+mode, func(t *testing.T) {
				tr := newTrip(t, "")
				publication(&tr.cfg)
				tr.source.Exec(t, migratingSchema)
				stopProducer := tr.produce()
				tr.catchUp(pgsink.MirrorOptions{Evolve: true})
				stopMirror := tr.background("the mirror", func(ctx context.Context) error {
					return tr.mirror(ctx, 0, pgsink.MirrorOptions{Evolve: true})
				})
				stopLoad := tr.repeat(tr.source, step, "")
				stopAudit := tr.repeat(tr.target, isWhole, "t")

				tr.source.Exec(t, halves[0])
				tr.awaitSteps()
				stopProducer()
				tr.source.Exec(t, halves[1])
				tr.produce()
				tr.awaitSteps()
				stopLoad()
				stopMirror()
				tr.catchUp(pgsink.MirrorOptions{Evolve: true})
				stopAudit()
				tr.must(tr.alive.Err())
				tr.assertEqual()
			})
		}
	}
}

// repeat runs a script again and again. If want is set, that must be its answer.
func (tr *trip) repeat(db *testenv.DB, script, want string) (stop func()) {
	conn := db.Connect(tr.t)
	return tr.background(script, func(ctx context.Context) error {
		for {
			// Cancelling a statement would leave its transaction's fate open.
			results, err := conn.PgConn().Exec(context.Background(), script).ReadAll()
			if err == nil && want != "" && string(results[0].Rows[0][0]) != want {
				err = fmt.Errorf("the answer was %q", results[0].Rows[0][0])
			}
			if err == nil {
				err = retry.Sleep(ctx, 10*time.Millisecond)
			}
			if err != nil {
				return err
			}
		}
	})
}

// awaitSteps waits until the target has some of the load's future steps.
func (tr *trip) awaitSteps() {
	tr.t.Helper()
	reached := "SELECT n > 5 + " + tr.source.Query(tr.t, "SELECT n FROM tally") + " FROM tally"
	tr.eventually("more steps on the target", func() bool { return tr.target.Query(tr.t, reached) == "t" })
}

func TestANewTableGoesLiveWithItsFirstTransactionWhole(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	tr.cfg.AllTables = true
	tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a")
	tr.source.Exec(t, "BEGIN; INSERT INTO a VALUES (1); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (2); COMMIT")
	at = tr.expect(at, "insert a 1; truncate b; insert b 2")
	tr.source.Exec(t, "DROP TABLE a")
	tr.expect(at, "snapshot; remove a")
}

func TestATableMadeUnderADroppedOnesNameHasNoneOfItsRows(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	tr.cfg.AllTables = true
	tr.source.Exec(t, "INSERT INTO a VALUES (1), (2)")
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.source.Exec(t, "DROP TABLE a")
	tr.catchUp(pgsink.MirrorOptions{})
	tr.source.Exec(t, "BEGIN; CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (2), (3); COMMIT")
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertQuery(tr.target, "SELECT string_agg(id::text, ',' ORDER BY id) FROM a", "2,3")
}

// Postgres sends nothing about these tables, so only the catalog can tell.
func TestTheFirstCommitAfterAMigrationAlreadyReportsItsTableStale(t *testing.T) {
	tr := newTrip(t, migratingSchema+`CREATE SCHEMA other; CREATE TABLE other.late (id int PRIMARY KEY);
		CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE moods (m mood PRIMARY KEY);
		CREATE TYPE pair AS (x int); CREATE TABLE pairs (id int PRIMARY KEY, p pair[])`)
	tr.cfg.Tables = []string{"*"}
	tr.produce()
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	cfg := tr.consumerConfig()
	cfg.Start = consumer.FromNow()
	c, err := consumer.Open(ctx, cfg)
	tr.must(err)
	defer c.Close()
	pull, stop := iter.Pull2(c.Transactions(ctx))
	defer stop()
	next := func() *unbottle.Transaction {
		txn, err, _ := pull()
		tr.must(err)
		return txn
	}
	for migration, table := range map[string]string{
		"ALTER TABLE logs DETACH PARTITION logs_2; DROP TABLE logs_2": "logs",
		"ALTER TABLE items ADD a int DEFAULT 7":                       "items",
		"ALTER TYPE mood RENAME VALUE 'calm' TO 'still'":              "moods",
		"ALTER TYPE pair ADD ATTRIBUTE y int":                         "pairs",
		"ALTER TABLE other.late SET SCHEMA public":                    "late",
		"CREATE TABLE fresh (id int PRIMARY KEY)":                     "fresh",
	} {
		for range 3 { // these settle the producer's view of the catalog
			tr.source.Query(t, "UPDATE tally SET n = n + 1")
			next()
		}
		tr.source.Query(t, "UPDATE tally SET n = n + 1; "+migration)
		if txn := next(); len(txn.Stale) != 1 || txn.Stale[0].Name != table {
			t.Fatalf("%s: the stale tables are %v", migration, txn.Stale)
		}
		if txn := next(); len(txn.Replaces) != 1 || txn.Replaces[0].Name != table {
			t.Fatalf("%s: next comes transaction %d, replacing %v", migration, txn.XID, txn.Replaces)
		}
	}
}

func TestHarmlessChangesCauseNoCopy(t *testing.T) {
	tr := newTrip(t, `
		CREATE TABLE a (id int PRIMARY KEY, v varchar(5));
		CREATE TABLE logs (day int PRIMARY KEY, v text DEFAULT 'x') PARTITION BY LIST (day)`)
	tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a; truncate logs")
	tr.source.Exec(t, `
		INSERT INTO a VALUES (1, 'x');
		ALTER TABLE a ADD w int, ALTER v TYPE text, ALTER v SET DEFAULT 'y';
		CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
		INSERT INTO logs VALUES (1);
		CREATE TABLE logs_2 (LIKE logs INCLUDING ALL);
		ALTER TABLE logs ATTACH PARTITION logs_2 FOR VALUES IN (2)`)
	// The table made for attaching may be seen, and removed again, in between.
	lines, at := tr.transactions(consumer.FromPosition(at))
	if got := strings.Join(lines, "\n"); strings.Contains(got+";", "truncate logs;") || strings.Contains(got, "truncate a") {
		t.Fatalf("a table was copied again:\n%s", got)
	}
	tr.source.Exec(t, "VACUUM FULL a; ANALYZE; CREATE INDEX ON a (v); INSERT INTO logs VALUES (2); TRUNCATE logs")
	tr.expect(at, "insert logs 2 x", "truncate logs")
}

func TestNewLabelsAndColumnsCauseNoCopy(t *testing.T) {
	tr, at := lagging(t, list)
	tr.source.Exec(t, `
		ALTER TYPE mood ADD VALUE 'glad' BEFORE 'calm';
		INSERT INTO typed (id, m, ms) VALUES (2, 'glad', '{calm,NULL,glad}');
		CREATE TYPE size AS ENUM ('small', 'large');
		CREATE TYPE span AS (x int, y int);
		ALTER TABLE fixed ADD s size, ADD p span;
		UPDATE fixed SET s = 'large', p = '(1,2)';
		UPDATE a SET v = 'q' WHERE id = 1;
		ALTER TABLE a DROP v, ADD n int;
		UPDATE a SET n = 5 WHERE id = 1`)
	tr.produce()
	tr.expect(at, "insert typed 2 glad {calm,NULL,glad} ", "update fixed 1 large (1,2)", "update a 1 q", "update a 1 5")
}

func TestTruncatingATableOfFixedWidthColumnsCausesNoCopy(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a")
	tr.source.Exec(t, "TRUNCATE a; INSERT INTO a VALUES (1)")
	tr.expect(at, "truncate a", "insert a 1")
}

func TestRewritesCanBeOnlyAWarning(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)")
	tr.cfg.OnRewrite = producer.RewriteWarn
	tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a; insert a 1")
	tr.source.Exec(t, "ALTER TABLE a ADD v int DEFAULT 7; INSERT INTO a VALUES (2)")
	tr.expect(at, "insert a 2 7")
	tr.awaitLog("was added with a default")
}

func TestSnapshotRequests(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
	stop := tr.produce()
	tr.source.Exec(t, "INSERT INTO a VALUES (1)")
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a; truncate b", "insert a 1")
	namespace, err := admin.Open(t.Context(), admin.Config{
		Registry: registry.Config{Address: tr.cfg.Registry, Logger: tr.cfg.Logger}, Namespace: tr.cfg.Namespace,
	})
	tr.must(err)
	defer namespace.Close()

	_, err = namespace.Snapshot(tr.alive, pattern.Choice{Include: []pattern.Table{{Name: unbottle.TableName{Schema: "public", Name: "a"}}}})
	tr.must(err)
	at = tr.expect(at, "snapshot; truncate a; insert a 1")

	// A restatement is for new consumers alone, and is served only once.
	_, err = namespace.Snapshot(tr.alive, pattern.Choice{})
	tr.must(err)
	stop()
	tr.produce()
	tr.source.Exec(t, "INSERT INTO b VALUES (2)")
	tr.expect(at, "insert b 2")
	tr.expect(unbottle.Position{}, "snapshot; truncate a; truncate b; insert a 1", "insert b 2")
}

func TestAQuietTablesNewColumnReachesTheMirror(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY, personal text)")
	tr.source.Exec(t, "INSERT INTO a VALUES (1, 'x')")
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.source.Exec(t, "ALTER TABLE a ADD v varchar(5)")
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertEqual()

	tr.source.Exec(t, "ALTER TABLE a ADD w int, DROP personal")
	tr.catchUp(pgsink.MirrorOptions{})
	require.Contains(t, tr.log.String(), `ADD COLUMN \"w\" integer`)
	require.Contains(t, tr.log.String(), `DROP COLUMN \"personal\"`)
}

func TestATablesRowTypeIsNotTakenForItsMirrors(t *testing.T) {
	tr := newTrip(t, "")
	tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY, gone int)")
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.source.Exec(t, "ALTER TABLE a DROP gone; CREATE TABLE b (id int PRIMARY KEY, one a, many a[]); INSERT INTO b VALUES (1, '(1)', '{(2)}')")
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertEqual()
}
