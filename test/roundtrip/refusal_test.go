package roundtrip

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/daemon"
	"github.com/unbottle/unbottle/producer"
)

const traces = `SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()),
	(SELECT count(*) FROM pg_publication WHERE pubname LIKE 'unbottle%')`

func TestBadInputIsExplainedAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	withRole := func(attributes, grants string) func(*trip) {
		return func(tr *trip) {
			role := "role_" + tr.source.Name
			tr.source.Exec(tr.t, strings.NewReplacer("{role}", role, "{db}", tr.source.Name).Replace("CREATE ROLE {role} LOGIN "+attributes+";"+grants))
			tr.cfg.Source = asRole(tr.source.URL, role)
		}
	}
	withSQL := func(script string) func(*trip) { return func(tr *trip) { tr.source.Exec(tr.t, script) } }
	for name, c := range map[string]struct {
		spoil func(*trip)
		words []string
	}{
		"malformed URL":  {func(tr *trip) { tr.cfg.Source = "postgres://u:hunter2@x:y/z" }, []string{"not valid", "postgres://USER"}},
		"wrong database": {func(tr *trip) { tr.cfg.Source = strings.Replace(tr.cfg.Source, "/test_", "/none_", 1) }, []string{"does not exist", "check the database's name"}},
		"no source":      {func(tr *trip) { tr.cfg.Source = "postgres://u:hunter2@" + closedPort(tr.t) + "/db" }, []string{"connect to the source", "check the host"}},
		"no Kafka":       {func(tr *trip) { tr.cfg.Brokers = []string{closedPort(tr.t)} }, []string{"reach Kafka", "check the addresses"}},
		"no ZooKeeper":   {func(tr *trip) { tr.cfg.Registry = "zk://" + closedPort(tr.t) }, []string{"ZooKeeper"}},
		"no schema registry": {
			func(tr *trip) { tr.cfg.SchemaRegistry = "http://u:hunter2@" + closedPort(tr.t) }, []string{"schema registry", "check its URL"},
		},
		"bad namespace":       {func(tr *trip) { tr.cfg.Namespace = "My Shop" }, []string{"lower-case"}},
		"mistyped exclusion":  {func(tr *trip) { tr.cfg.Exclude = []string{"ordres"} }, []string{`did you mean "public.orders"`}},
		"no such publication": {func(tr *trip) { tr.cfg.Publication = "none" }, []string{`no publication "none"`}},
		"partial publication": {func(tr *trip) {
			tr.source.Exec(tr.t, "CREATE PUBLICATION few FOR TABLE orders WITH (publish = 'insert')")
			tr.cfg.Publication = "few"
		}, []string{"ALTER PUBLICATION"}},
		"no key":         {withSQL("CREATE TABLE b (id int); CREATE TABLE c (id int)"), []string{"public.b, public.c", "Config.Keyless full"}},
		"deferrable key": {withSQL("CREATE TABLE b (id int PRIMARY KEY DEFERRABLE)"), []string{"public.b", "replica identity"}},
		"no REPLICATION": {withRole("", ""), []string{"ALTER ROLE", "REPLICATION"}},
		"no SELECT":      {withRole("REPLICATION", ""), []string{"GRANT SELECT ON public.orders"}},
		"not the owner":  {withRole("REPLICATION", "GRANT SELECT ON orders TO {role}"), []string{"must own public.orders", "GRANT CREATE ON DATABASE"}},
		"row too large": {func(tr *trip) {
			tr.source.Exec(tr.t, "INSERT INTO orders VALUES (7, repeat('x', 2000))")
			tr.cfg.MaxRowBytes = 1000
		}, []string{`public.orders with "id" = "7"`, "2001 bytes", "Config.MaxRowBytes"}},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "CREATE TABLE orders (id int PRIMARY KEY, note text)")
			c.spoil(tr)
			if err := tr.refusal(c.words...); strings.Contains(err.Error()+tr.log.String(), "hunter2") {
				t.Fatalf("the password is shown: %v", err)
			}
			tr.assertQuery(tr.source, traces, "0|0")
		})
	}
}

func TestAFirstSnapshotThatWasRefusedCanBeTakenAgain(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY, note text)")
	tr.source.Exec(t, "INSERT INTO a VALUES (7, repeat('x', 2000))")
	tr.cfg.MaxRowBytes = 1000
	_ = tr.refusal("Config.MaxRowBytes")
	tr.cfg.MaxRowBytes = 0
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
}

func closedPort(t *testing.T) string {
	port, err := daemon.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return daemon.Addr(port)
}

func TestUnfitServerSettings(t *testing.T) {
	t.Parallel()
	tr := tripBetween(t, testenv.DatabaseOn(t, testenv.Postgres(t, map[string]string{
		"wal_level": "replica", "synchronous_standby_names": "ANY 1 (*)", "synchronous_commit": "local",
	})), nil)
	_ = tr.refusal(`wal_level is "replica"`, "ALTER SYSTEM SET wal_level = logical", "synchronous_standby_names")
	tr.assertQuery(tr.source, traces, "0|0")
}

func TestTwoDatabasesNeverMix(t *testing.T) {
	first := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	second := tripBetween(t, testenv.Database(t), nil)
	second.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY)")
	first.onRealKafka()
	first.produce()

	// The registry refuses it even for another Kafka cluster, and the marks even
	// with another registry.
	own := second.cfg
	second.cfg.Namespace, second.cfg.Registry = first.cfg.Namespace, first.cfg.Registry
	_ = second.refusal(first.source.Name, "choose another namespace")
	second.cfg.Registry, second.cfg.Brokers, second.cfg.Reseed = own.Registry, first.cfg.Brokers, true
	_ = second.refusal(first.source.Name, "choose another namespace")
	second.assertQuery(second.source, traces, "0|0")

	second.cfg.Namespace, second.cfg.Registry = own.Namespace, first.cfg.Registry
	second.produce()
	first.source.Exec(t, "INSERT INTO a VALUES (1)")
	second.source.Exec(t, "INSERT INTO a VALUES (2)")
	first.expect(unbottle.Position{}, "snapshot; truncate a", "insert a 1")
	second.expect(unbottle.Position{}, "snapshot; truncate a", "insert a 2")
}

func TestRowsPassUpToTheLimitAndRaisingItLosesNothing(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY, v text); ALTER TABLE a REPLICA IDENTITY FULL")
	tr.cfg.MaxRowBytes = 1000
	tr.produce()()
	tr.source.Exec(t, `INSERT INTO a VALUES (1, repeat('x', 999)); UPDATE a SET v = repeat('y', 999);
		INSERT INTO a VALUES (2, repeat('z', (16 << 20) - 1))`)
	_ = tr.refusal(`public.a with "id" = "2"`, "16777216 bytes", "Config.MaxRowBytes")
	tr.cfg.MaxRowBytes = 0
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
}

func TestEncodings(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	encoded := func(encoding string) *trip {
		name := strings.ToLower(encoding)
		(&testenv.DB{URL: server.URL("postgres")}).Exec(t, "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING "+encoding)
		tr := tripBetween(t, &testenv.DB{URL: server.URL(name), Name: name}, nil)
		tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY, v text)")
		return tr
	}
	const insertE9 = `INSERT INTO a VALUES (1, convert_from('\xe9', current_setting('server_encoding')))`

	tr := encoded("LATIN1")
	tr.source.Exec(t, insertE9)
	tr.produce()
	tr.source.Exec(t, "UPDATE a SET v = v || v")
	tr.expect(unbottle.Position{}, "snapshot; truncate a; insert a 1 é", "update a 1 éé")

	tr = encoded("SQL_ASCII")
	tr.source.Exec(t, insertE9)
	_ = tr.refusal(`public.a with "id" = "1"`, `"v"`, "UTF-8")
	tr.source.Exec(t, "DELETE FROM a")
	tr.produce()()
	tr.source.Exec(t, insertE9)
	_ = tr.refusal(`public.a with "id" = "1"`, `"v"`, "UTF-8")
}

func TestALayoutCannotChange(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	tr.produce()()
	tr.cfg.Layout = producer.LayoutSingle
	_ = tr.refusal("a layout cannot change")
}

func TestReseedingGetsPastARowThatCannotBeCarried(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	for encoding, value := range map[string]string{
		"WIN1252": `convert_from('\x81', 'WIN1252')`, "SQL_ASCII": `convert_from('\xe9', 'SQL_ASCII')`, "UTF8": "repeat('x', 2000)",
	} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			name := strings.ToLower(encoding)
			(&testenv.DB{URL: server.URL("postgres")}).Exec(t, "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING "+encoding)
			tr := tripBetween(t, &testenv.DB{URL: server.URL(name), Name: name}, testenv.TargetDatabase(t))
			tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL)")
			tr.cfg.MaxRowBytes = 1000
			tr.produce()()
			tr.source.Exec(t, "BEGIN; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); INSERT INTO a VALUES (2, "+value+"); COMMIT")
			err := tr.refusal("public.a", "Config.Reseed")
			require.NotErrorIs(t, err, producer.ErrCannotResume, "which has an exit code of its own")

			// While the row is there no snapshot can pass either.
			tr.cfg.Reseed = true
			_ = tr.refusal("public.a", "Config.Exclude")

			tr.source.Exec(t, "UPDATE a SET v = 'mended'")
			tr.produce()
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertEqual()
			tr.assertQuery(tr.source, traces, "1|1")
		})
	}
}

func TestARestartAfterOnlyDiscardedChanges(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE discarded (id int PRIMARY KEY)")
	tr.cfg.AllTables, tr.cfg.Exclude = true, []string{"discarded"}
	var at unbottle.Position
	want := []string{"snapshot; truncate a"}
	for i := range 3 {
		stop := tr.produce()
		tr.source.Exec(t, fmt.Sprintf("INSERT INTO discarded VALUES (%d)", i))
		at = tr.expect(at, want...)
		want = nil
		stop()
	}
}
