package roundtrip

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/producer"
)

const lagSchema = `
	CREATE TABLE a (id int PRIMARY KEY, v text);
	CREATE TABLE fixed (id int PRIMARY KEY);
	CREATE TABLE twins (id int, v text);
	ALTER TABLE twins REPLICA IDENTITY FULL;
	CREATE TABLE logs (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
	CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
	CREATE TYPE mood AS ENUM ('calm', 'cross');
	CREATE DOMAIN moods AS mood[];
	CREATE TYPE pair AS (x int, y int);
	CREATE TABLE typed (id int PRIMARY KEY, m mood, ms moods, ps pair[]);
	INSERT INTO typed VALUES (1, 'cross', '{cross}', ARRAY['(1,2)'::pair]);
	INSERT INTO a VALUES (1, 'x'), (2, 'y');
	INSERT INTO fixed VALUES (1);
	INSERT INTO twins VALUES (1, 'x'), (1, 'y');`

// The catalog shows only where each of these histories ends.
func TestHistoriesThatTheCatalogHasForgotten(t *testing.T) {
	for name, history := range map[string]string{
		"unlogged for a load": `ALTER TABLE a SET UNLOGGED; INSERT INTO a VALUES (3, 'z'); ALTER TABLE a SET LOGGED`,
		"truncated, then unlogged": `BEGIN; TRUNCATE fixed; ALTER TABLE fixed SET UNLOGGED; INSERT INTO fixed VALUES (3);
			ALTER TABLE fixed SET LOGGED; COMMIT`,
		"column added and renamed": `ALTER TABLE a ADD tmp text; UPDATE a SET tmp = upper(v); ALTER TABLE a RENAME tmp TO w`,
		"column added twice": `ALTER TABLE a ADD w text; UPDATE a SET w = v; ALTER TABLE a DROP w; ALTER TABLE a ADD w text;
			UPDATE a SET w = 'new' WHERE id = 1`,
		"new table's column renamed": `CREATE TABLE b (id int PRIMARY KEY, v text); INSERT INTO b VALUES (1, 'x');
			ALTER TABLE b RENAME v TO w; INSERT INTO b VALUES (2, 'y')`,
		"default, then vacuum full": `ALTER TABLE a ADD c int DEFAULT 7; VACUUM FULL a`,
		"name given twice": `ALTER TABLE a ADD email text; UPDATE a SET email = 'old'; ALTER TABLE a RENAME email TO former;
			ALTER TABLE a ADD email text`,
		"new table's name given twice": `CREATE TABLE b (id int PRIMARY KEY, email text); INSERT INTO b VALUES (1, 'old');
			ALTER TABLE b RENAME email TO former; ALTER TABLE b ADD email text`,
		"renamed, written and replaced": `ALTER TABLE a RENAME v TO w; UPDATE a SET w = 'lost'; ALTER TABLE a DROP w; ALTER TABLE a ADD w text`,
		"label renamed":                 `ALTER TYPE mood RENAME VALUE 'cross' TO 'angry'`,
		"label added, written and renamed": `ALTER TYPE mood ADD VALUE 'glad'; INSERT INTO typed (id, m) VALUES (2, 'glad');
			ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'`,
		"label added twice": `ALTER TYPE mood ADD VALUE 'glad'; INSERT INTO typed (id, ms) VALUES (2, '{calm,glad}');
			ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'; ALTER TYPE mood ADD VALUE 'glad'`,
		"attribute added": `ALTER TYPE pair ADD ATTRIBUTE z int`,
		"attribute dropped from a new column's type": `CREATE TYPE span AS (x int, y int); ALTER TABLE a ADD s span;
			UPDATE a SET s = '(1,2)'; ALTER TYPE span DROP ATTRIBUTE x`,
		"key added": `DELETE FROM twins WHERE v = 'y'; ALTER TABLE twins ADD PRIMARY KEY (id)`,
		"new table's key added": `CREATE TABLE b (id int, v text); ALTER TABLE b REPLICA IDENTITY FULL;
			INSERT INTO b VALUES (1, 'x'), (1, 'y'); DELETE FROM b WHERE v = 'y'; ALTER TABLE b ADD PRIMARY KEY (id)`,
		"rewritten and dropped": `ALTER TABLE a ALTER id TYPE bigint USING id + 10; UPDATE a SET v = 'q'; DROP TABLE a`,
		"attached and emptied": `CREATE UNLOGGED TABLE logs_3 (LIKE logs INCLUDING ALL); INSERT INTO logs_3 VALUES (3, 1);
			ALTER TABLE logs_3 SET LOGGED; ALTER TABLE logs ATTACH PARTITION logs_3 FOR VALUES IN (3);
			DELETE FROM logs WHERE day = 3; VACUUM logs_3`,
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.cfg.AllTables = true // a list refuses SET UNLOGGED, and copies every new table
			tr.source.Exec(t, lagSchema)
			tr.produce()()
			tr.source.Exec(t, history)
			tr.produce()
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertEqual()
		})
	}
}

func TestAColumnThatIsNoLongerGeneratedIsCopied(t *testing.T) {
	tr := newTrip(t, "")
	tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO a VALUES (1)")
	tr.produce()
	tr.source.Exec(t, "ALTER TABLE a ALTER twice DROP EXPRESSION; INSERT INTO a VALUES (2, 5)")
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertEqual()
}

// lagging returns a trip whose producer has stopped, and where it did.
func lagging(t *testing.T, adjust func(*producer.Config)) (*trip, unbottle.Position) {
	tr := newTrip(t, lagSchema)
	adjust(&tr.cfg)
	defer tr.produce()()
	_, at := tr.transactions(consumer.FromSnapshot())
	return tr, at
}

func list(*producer.Config)          {}
func allTables(cfg *producer.Config) { cfg.AllTables = true }

var ownPublications = map[string]func(*producer.Config){"list": list, "all tables": allTables}

func TestAPartitionThatCameAndWentHoldsItsTablesReadersAndCopiesNothing(t *testing.T) {
	for name, publication := range ownPublications {
		t.Run(name, func(t *testing.T) {
			tr, at := lagging(t, publication)
			tr.source.Exec(t, `CREATE TABLE logs_9 PARTITION OF logs FOR VALUES IN (9);
				BEGIN; INSERT INTO logs VALUES (9, 1); INSERT INTO a VALUES (9, 'z'); COMMIT; DROP TABLE logs_9`)
			tr.produce()
			tr.expect(at, "insert a 9 z")

			cfg := tr.consumerConfig()
			cfg.Tables = []string{"a", "logs"}
			c, err := consumer.Open(tr.alive, cfg)
			tr.must(err)
			defer c.Close()
			for txn, err := range c.Transactions(tr.alive) {
				if tr.must(err); txn.XID != 0 {
					require.Equal(t, []unbottle.TableName{{Schema: "public", Name: "logs_9"}}, txn.Stale)
					break
				}
			}
		})
	}
}

func TestATableThatCannotBeListedYetIsStale(t *testing.T) {
	tr, at := lagging(t, list)
	tr.source.Exec(t, "CREATE TABLE b (id int PRIMARY KEY); BEGIN; INSERT INTO b VALUES (9); INSERT INTO a VALUES (9, 'z'); COMMIT")
	vacuum := tr.source.Connect(t).PgConn()
	tr.must(vacuum.Exec(t.Context(), "BEGIN; LOCK b IN SHARE UPDATE EXCLUSIVE MODE").Close())
	tr.produce()
	c, err := consumer.Open(tr.alive, tr.consumerConfig())
	tr.must(err)
	defer c.Close()
	for txn, err := range c.Follow(tr.alive, at) {
		if tr.must(err); txn.Idle {
			continue
		}
		if len(txn.Stale) != 1 || txn.Stale[0].Name != "b" {
			t.Fatalf("%s has the stale tables %v", tr.describe(txn), txn.Stale)
		}
		break
	}
	tr.must(vacuum.Exec(t.Context(), "ROLLBACK").Close())
	tr.expect(at, "insert a 9 z", "snapshot; truncate b; insert b 9")
}

func TestADetachedPartitionsRowsAreNoLongerItsTables(t *testing.T) {
	tr, at := lagging(t, func(cfg *producer.Config) { cfg.OnRewrite = producer.RewriteWarn })
	tr.source.Exec(t, "ALTER TABLE logs DETACH PARTITION logs_1; INSERT INTO logs_1 VALUES (7, 7)")
	tr.produce()
	tr.expect(at, "snapshot; truncate logs_1; insert logs_1 7 7")
}

func TestGrantsOnColumns(t *testing.T) {
	tr := newTrip(t, "")
	tr.needsPostgres(15)
	role := "narrow_" + tr.source.Name
	tr.source.Exec(t, strings.ReplaceAll(lagSchema+`
		CREATE TABLE big (id int PRIMARY KEY, secret text) WITH (fillfactor = 10);
		INSERT INTO big SELECT i, repeat('x', 700) FROM generate_series(1, 4500) i;
		CREATE ROLE {role} LOGIN REPLICATION;
		GRANT SELECT (id) ON big TO {role};
		GRANT SELECT (day, id) ON logs TO {role};
		CREATE PUBLICATION chosen FOR TABLE big (id), logs`, "{role}", role))
	tr.cfg.Source, tr.cfg.Publication = asRole(tr.source.URL, role), "chosen"
	_ = tr.refusal("GRANT SELECT ON public.logs")
	tr.source.Exec(t, "GRANT SELECT ON logs TO "+role)
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertQuery(tr.target, "SELECT count(*) FROM big", "4500")
}

// A keyless table's rows are found by all their values, so also by a column that is about to go.
func TestADroppedColumnsTypeMayHaveBeenAltered(t *testing.T) {
	const write = "; UPDATE keyless SET n = 2; "
	for name, c := range map[string]struct {
		history string
		copied  bool
	}{
		"composite":      {"ALTER TYPE span ADD ATTRIBUTE y int" + write + "DROP TYPE span CASCADE", true},
		"enum":           {"ALTER TYPE size RENAME VALUE 's' TO 'small'" + write + "ALTER TABLE keyless DROP size", true},
		"unaltered enum": {write + "ALTER TABLE keyless DROP size", false},
		"no write":       {"DROP TYPE span CASCADE" + write, false},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.source.Exec(t, `CREATE TYPE span AS (x int); CREATE TYPE size AS ENUM ('s'); CREATE TABLE keyless (n int, span span, size size);
				ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1, '(1)', 's')`)
			tr.produce()()
			tr.source.Exec(t, c.history)
			tr.produce()
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertQuery(tr.target, "SELECT n FROM keyless", "2")
			require.Equal(t, c.copied, strings.Contains(tr.log.String(), "a table is stale"))
		})
	}
}
