package roundtrip

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/postgres/verify"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
)

func TestPatternsChooseTablesAndCanChange(t *testing.T) {
	tr := newTrip(t, `
		CREATE SCHEMA billing;
		CREATE TABLE orders (id int PRIMARY KEY);
		CREATE TABLE keyless (id int);
		CREATE TABLE billing.bills (id int PRIMARY KEY);
		CREATE TABLE billing.cards (id int PRIMARY KEY);
		INSERT INTO billing.cards VALUES (1)`)
	tr.cfg.Tables, tr.cfg.Exclude = []string{"Orders", "billing.*"}, []string{"billing.cards"}
	stop := tr.produce()
	tr.source.Exec(t, `BEGIN; INSERT INTO orders VALUES (1); INSERT INTO keyless VALUES (1); UPDATE keyless SET id = 2;
		UPDATE billing.cards SET id = 2; COMMIT`)
	at := tr.expect(unbottle.Position{}, "snapshot; truncate bills; truncate orders", "insert orders 1")

	stop()
	tr.source.Exec(t, "INSERT INTO orders VALUES (2); UPDATE billing.cards SET id = 3")
	tr.cfg.Tables, tr.cfg.Exclude = []string{"billing.?????"}, nil
	tr.produce()
	tr.expect(at, "snapshot; remove orders", "snapshot; truncate cards; insert cards 3")
	tr.assertQuery(tr.source, "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables", "bills cards")
}

func TestColumnListsAndRowFiltersHold(t *testing.T) {
	tr := newTrip(t, "")
	tr.needsPostgres(15)
	tr.source.Exec(t, `
		CREATE TABLE people (id int PRIMARY KEY, secret text, bio text);
		ALTER TABLE people ALTER bio SET STORAGE EXTERNAL;
		CREATE TABLE logs (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
		CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
		CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2);
		CREATE TABLE hidden (id int);
		INSERT INTO people SELECT i, 'hush', repeat('b', 3000) FROM generate_series(1, 20) i;
		INSERT INTO logs SELECT d, i FROM generate_series(1, 2) d, generate_series(1, 4) i;
		CREATE PUBLICATION chosen FOR TABLE people (id, bio) WHERE (id > 10), logs WHERE (id % 2 = 0)
			WITH (publish_via_partition_root)`)
	tr.cfg.Publication = "chosen"
	tr.produce()
	check := func(people, logs string) {
		t.Helper()
		tr.catchUp(pgsink.MirrorOptions{Evolve: true})
		tr.assertQuery(tr.target, "SELECT count(*), sum(length(bio)) FROM people", people)
		tr.assertQuery(tr.target, "SELECT count(*) FROM logs", logs)
		report, err := verify.Run(t.Context(), verify.Options{Source: tr.source.URL, Target: tr.target.URL, Publication: "chosen", Logger: tr.cfg.Logger})
		if tr.must(err); !report.Equal {
			t.Fatal(report.Text())
		}
	}
	check("10|30000", "4")
	tr.assertQuery(tr.target, `SELECT string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, ordinal_position)
		FROM information_schema.columns WHERE table_schema = 'public'`, "logs.day logs.id people.id people.bio")

	// Postgres sends neither the large value of a row that enters the filter, nor
	// the truncation of a partition that is published via its root.
	tr.source.Exec(t, "UPDATE people SET id = 0 WHERE id = 11; UPDATE people SET id = id + 100 WHERE id IN (1, 2); TRUNCATE logs_1")
	check("11|33000", "2")
	tr.source.Exec(t, "ALTER PUBLICATION chosen SET TABLE people (id, bio) WHERE (id > 5), logs")
	check("16|48000", "4")
}

func TestANewKeylessTableIsLeftOutAloud(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	tr.cfg.Tables = []string{"*"}
	tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a")
	tr.source.Exec(t, "CREATE TABLE b (id int); INSERT INTO b VALUES (1)")
	tr.awaitLog("no usable replica identity on public.b")
	tr.source.Exec(t, "UPDATE b SET id = 2; ALTER TABLE b ADD PRIMARY KEY (id)")
	tr.expect(at, "snapshot; truncate b; insert b 2")
}

func TestRowLevelSecurityNeverThinsASnapshot(t *testing.T) {
	tr := newTrip(t, "")
	role := "reader_" + tr.source.Name
	tr.source.Exec(t, strings.ReplaceAll(`
		CREATE ROLE {role} LOGIN REPLICATION;
		CREATE TABLE a (id int PRIMARY KEY);
		INSERT INTO a VALUES (1);
		ALTER TABLE a ENABLE ROW LEVEL SECURITY;
		GRANT SELECT ON a TO {role};
		CREATE PUBLICATION chosen FOR TABLE a`, "{role}", role))
	tr.cfg.Source, tr.cfg.Publication = asRole(tr.source.URL, role), "chosen"
	_ = tr.refusal("public.a", "row-level security", "BYPASSRLS")
	tr.source.Exec(t, "ALTER ROLE "+role+" BYPASSRLS")
	tr.produce()
	tr.expect(unbottle.Position{}, "snapshot; truncate a; insert a 1")
}

func asRole(url, role string) string { return strings.Replace(url, "//postgres@", "//"+role+"@", 1) }

func TestTablesThatLeaveAPublicationAndComeBackMissNoWrite(t *testing.T) {
	for name, c := range map[string]struct{ publication, history string }{
		"by schema": {"FOR TABLES IN SCHEMA public", `CREATE SCHEMA aside; ALTER TABLE a SET SCHEMA aside; UPDATE aside.a SET v = 'q';
			ALTER TABLE aside.a SET SCHEMA public`},
		"by list": {"FOR TABLE a, logs, twins", `ALTER PUBLICATION p DROP TABLE a; UPDATE a SET v = 'q'; ALTER PUBLICATION p ADD TABLE a`},
		"by its options": {"FOR ALL TABLES", `ALTER PUBLICATION p SET (publish = 'insert'); UPDATE a SET v = 'q';
			ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')`},
		"as a partition": {"FOR ALL TABLES WITH (publish_via_partition_root)", `ALTER TABLE whole ATTACH PARTITION a DEFAULT;
			INSERT INTO whole VALUES (3, 'z'); ALTER TABLE whole DETACH PARTITION a`},
		"for good, as a partition": {"FOR TABLE a, logs WITH (publish_via_partition_root)", `CREATE TABLE logs_9 PARTITION OF logs DEFAULT;
			INSERT INTO logs VALUES (9, 9); DROP TABLE logs_9`},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.needsPostgres(15)
			tr.source.Exec(t, lagSchema+"CREATE TABLE whole (LIKE a INCLUDING ALL) PARTITION BY LIST (id); CREATE PUBLICATION p "+c.publication)
			tr.cfg.Publication = "p"
			tr.produce()()
			tr.source.Exec(t, c.history)
			tr.produce()
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			report, err := verify.Run(t.Context(), verify.Options{Source: tr.source.URL, Target: tr.target.URL, Publication: "p", Logger: tr.cfg.Logger})
			tr.must(err)
			require.True(t, report.Equal, report.Text())
		})
	}
}

// Each of these partitions looks as if it had never been touched.
func TestANewPartitionIsCopiedUnlessTheStreamHasAllItsPast(t *testing.T) {
	const schema = `CREATE SCHEMA aside;
		CREATE TABLE logs (day int PRIMARY KEY) PARTITION BY LIST (day); CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
		CREATE TABLE aside.logs (day int PRIMARY KEY) PARTITION BY LIST (day); CREATE TABLE other_1 PARTITION OF aside.logs FOR VALUES IN (1);
		CREATE TABLE bare (day int PRIMARY KEY) PARTITION BY LIST (day);`
	for name, c := range map[string]struct{ publication, history, table, want string }{
		"its parent is listed": {"FOR TABLE logs_1", `CREATE TABLE logs_2 PARTITION OF logs DEFAULT PARTITION BY LIST (day);
			CREATE TABLE logs_21 PARTITION OF logs_2 DEFAULT; INSERT INTO logs VALUES (2); ALTER PUBLICATION p ADD TABLE logs_2`, "logs", "2"},
		"it moves to a published schema": {"FOR TABLES IN SCHEMA public", `CREATE TABLE aside.other_2 PARTITION OF aside.logs DEFAULT;
			INSERT INTO aside.logs VALUES (2); ALTER TABLE aside.other_2 SET SCHEMA public`, "aside.logs", "2"},
		"its table left while it had no other": {"FOR TABLE bare", `ALTER PUBLICATION p DROP TABLE bare;
			CREATE TABLE bare_1 PARTITION OF bare DEFAULT; INSERT INTO bare VALUES (2); ALTER PUBLICATION p ADD TABLE bare`, "bare", "2"},
		"it is truncated as it is made": {"FOR TABLE logs WITH (publish_via_partition_root)", `BEGIN; SAVEPOINT s;
			CREATE TABLE logs_2 PARTITION OF logs DEFAULT; INSERT INTO logs VALUES (3); TRUNCATE logs_2; INSERT INTO logs VALUES (2); COMMIT`, "logs", "2"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.needsPostgres(15)
			tr.source.Exec(t, schema+"CREATE PUBLICATION p "+c.publication)
			tr.cfg.Publication = "p"
			tr.produce()()
			tr.source.Exec(t, c.history)
			tr.produce()
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertQuery(tr.target, "TABLE "+c.table, c.want)
		})
	}
}

func TestAPartitionMadeInPlaceCausesNoCopy(t *testing.T) {
	for _, options := range []string{"", " WITH (publish_via_partition_root)"} {
		t.Run(options, func(t *testing.T) {
			tr, at := lagging(t, func(cfg *producer.Config) {
				cfg.Publication = "p"
				(&testenv.DB{URL: cfg.Source}).Exec(t, "CREATE PUBLICATION p FOR TABLE logs"+options)
			})
			tr.source.Exec(t, "CREATE TABLE logs_2 PARTITION OF logs DEFAULT; INSERT INTO logs VALUES (2, 1)")
			tr.produce()
			tr.expect(at, "insert logs 2 1")
		})
	}
}

func TestALiveTableThatCanNoLongerBeReadNamesItsRemedy(t *testing.T) {
	for spoil, remedy := range map[string]string{
		"REVOKE SELECT ON a FROM {role}":          `GRANT SELECT ON public.a TO "{role}"`,
		"ALTER TABLE a ENABLE ROW LEVEL SECURITY": `ALTER ROLE "{role}" BYPASSRLS`,
	} {
		t.Run(spoil, func(t *testing.T) {
			tr := newTrip(t, "")
			role := "reader_" + tr.source.Name
			named := strings.NewReplacer("{role}", role).Replace
			tr.source.Exec(t, named(`CREATE ROLE {role} LOGIN REPLICATION; CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
				GRANT SELECT ON a TO {role}; CREATE PUBLICATION p FOR TABLE a`))
			tr.cfg.Source, tr.cfg.Publication = asRole(tr.source.URL, role), "p"
			tr.produce()()
			tr.source.Exec(t, named(spoil)+"; ALTER TABLE a ADD n int DEFAULT 7")
			_ = tr.refusal(named(remedy))
			tr.source.Exec(t, named(remedy))
			tr.produce()
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertEqual()
		})
	}
}

func TestATableThatLeavesThePublicationIsShownUntilItIsBack(t *testing.T) {
	tr := newTrip(t, "")
	tr.needsPostgres(15)
	tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE PUBLICATION p FOR TABLE a (id, v)")
	tr.cfg.Publication = "p"
	stop := tr.produce()
	tr.source.Exec(t, "ALTER TABLE a DROP v CASCADE; INSERT INTO a VALUES (1)")
	require.Equal(t, "a left", tr.leftOut())
	require.Contains(t, tr.log.String(), `level=WARN msg="a table is left out"`)
	stop()
	tr.produce()
	require.Equal(t, "a left", tr.leftOut())
	tr.source.Exec(t, "ALTER PUBLICATION p ADD TABLE a")
	require.Empty(t, tr.leftOut())
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertEqual()
}

func TestTablesThatSeemChosenAndAreNotAreShown(t *testing.T) {
	tr := newTrip(t, "")
	tr.source.Exec(t, `
		CREATE TABLE parent (id int PRIMARY KEY);
		CREATE SCHEMA chunks;
		CREATE TABLE chunks.child (PRIMARY KEY (id)) INHERITS (parent);
		CREATE TABLE chunks.grandchild () INHERITS (chunks.child);
		CREATE UNLOGGED TABLE cache (id int);
		CREATE TABLE reference (id int);
		CREATE TABLE settings (id int PRIMARY KEY);
		ALTER EXTENSION plpgsql ADD TABLE reference;
		ALTER EXTENSION plpgsql ADD TABLE settings;
		INSERT INTO pg_extension (oid, extname, extowner, extnamespace, extrelocatable, extversion) VALUES (4000000000, 'pg_repack', 10, 2200, false, '1');
		CREATE SCHEMA repack;
		CREATE TABLE repack.log_1 (id int PRIMARY KEY)`)
	tr.cfg.Tables = []string{"*", "repack.*", "settings"}
	stop := tr.produce()
	tr.expect(unbottle.Position{}, "snapshot; truncate parent; truncate settings")
	require.Equal(t, "child child, grandchild child, cache unlogged, reference extension, log_1 extension", tr.leftOut())
	require.Contains(t, tr.doctor(admin.Warning), "chunks.child is left out: it inherits from public.parent")

	stop()
	tr.cfg.Tables, tr.cfg.Exclude = append(tr.cfg.Tables, "chunks.child"), []string{"cache", "chunks.grandchild"}
	tr.produce()
	require.Equal(t, "reference extension, log_1 extension", tr.leftOut())
}

func TestFunctionsInAnIndexMayRelyOnTheSearchPath(t *testing.T) {
	tr := newTrip(t, "")
	tr.source.Exec(t, `
		CREATE FUNCTION inner_one(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1';
		CREATE FUNCTION outer_one(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT inner_one($1)' ;
		CREATE TABLE a (id int PRIMARY KEY, r regclass);
		ALTER FUNCTION outer_one SET search_path = public;
		CREATE INDEX ON a (outer_one(id));
		INSERT INTO a VALUES (1, 'a');
		ALTER FUNCTION outer_one RESET search_path`)
	tr.produce()
	tr.expect(unbottle.Position{}, "snapshot; truncate a; insert a 1 public.a")
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	report, err := verify.Run(t.Context(), verify.Options{Source: tr.source.URL, Target: tr.target.URL, Logger: tr.cfg.Logger})
	tr.must(err)
	require.Equal(t, 1, len(report.Tables), report.Text())
}
