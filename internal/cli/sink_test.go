package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/testenv"
)

// beside returns another namespace, of another source, with the same broker and target.
func (p *pipeline) beside(schema string) *pipeline {
	other := *p
	other.source, other.name = testenv.Database(p.t), testenv.Namespace(p.t)
	other.where = " --registry kafka://" + p.brokers + " --namespace " + other.name + " "
	other.source.Exec(p.t, schema)
	return &other
}

func TestAReleasedSinkComesToOwnItsTablesAndHandsOneOver(t *testing.T) {
	p := newPipeline(t)
	p.stream("")
	p.applyAll("").Exits(exitOK)
	p.target.Exec(t, "DROP TABLE unbottle.sinks, unbottle.tables") // as the first release leaves it
	p.source.Exec(t, "INSERT INTO items VALUES (1)")
	p.applyAll("").Exits(exitOK).Omits("loading a snapshot")
	p.run("position TARGET").Exits(exitOK, "public.items,public.orders")

	other := p.beside("CREATE TABLE notes (id int PRIMARY KEY)")
	other.stream("")
	other.applyAll("").Exits(exitOK)
	other.source.Exec(t, "CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders VALUES (7, 'other')")
	remedy := "unbottle position --sink " + p.name + " --release public.orders"
	other.run("apply TARGET --evolve --replace").Exits(exitFailed, remedy)
	other.run("doctor SOURCE TARGET --evolve").Exits(exitFound, remedy)
	other.run("doctor SOURCE TARGET --evolve --sink "+p.name).Exits(exitFound, "mirrors the namespace")
	other.run("apply TARGET --evolve --resnapshot --sink "+p.name).Exits(exitFailed, "mirrors the namespace")
	p.awaitMirror()

	release := strings.TrimPrefix(remedy, "unbottle ") + " --target " + p.target.URL
	running := p.run("apply TARGET")
	p.eventually("the sink to run", func() bool { return p.status("TARGET").Consumers[0].Running })
	start(t, release).Exits(exitFailed, "is running")
	running.Stop().Exits(exitOK)
	start(t, release+" --release notes").Exits(exitFailed, "does not own public.notes")
	start(t, release).Exits(exitOK)
	other.applyAll("").Exits(exitOK)
	other.awaitMirror()

	// The former owner is now the one that is refused, until it leaves the table out.
	p.source.Exec(t, "INSERT INTO orders VALUES (2); INSERT INTO items VALUES (2)")
	p.applyAll("").Exits(exitFailed, "leave public.orders out")
	p.applyAll("--tables items").Exits(exitOK)
	equal(t, "the items", p.target.Query(t, "SELECT count(*) FROM items"), "2")
	other.awaitMirror()

	// Its name serves another namespace only after a reset.
	third := p.beside("CREATE TABLE items (id int PRIMARY KEY)")
	third.stream("")
	p.run("position TARGET --reset").Exits(exitOK)
	third.applyAll("--replace --sink " + p.name).Exits(exitOK)
}

func TestDoctorPassesOnlyIfApplyWouldStart(t *testing.T) {
	p := newPipeline(t)
	p.target.Exec(t, "CREATE TABLE orders (id int PRIMARY KEY, note varchar(5), email text); CREATE TABLE items (id int); INSERT INTO items VALUES (9)")
	p.stream("")
	p.run("doctor SOURCE TARGET --replace").Exits(exitFound, `ALTER COLUMN "note" TYPE text;`, "--accept-loss public.orders.note")
	p.run("doctor SOURCE TARGET --accept-loss orders.note").Exits(exitFound, "would delete the rows that the target has in public.items")
	const flags = " --replace --accept-loss public.orders.note"
	p.run("doctor SOURCE TARGET"+flags).Exits(exitOK, `DROP COLUMN "email";`)
	p.run("apply TARGET --until " + p.source.LSN(t) + flags).Exits(exitOK)

	verify := "verify --source " + p.source.URL + " --target " + p.target.URL
	_, ddl, _ := strings.Cut(start(t, verify).Exits(exitOK, "only the target has the column email").Stdout(), "run: ")
	p.target.Exec(t, ddl[:strings.Index(ddl, "\n")])
	start(t, verify).Exits(exitOK).Omits("email")
}

func TestColumnNames(t *testing.T) {
	columns, err := list{"Orders.Total", `"a.b"."c.d"."e.F"`, "public.orders.at"}.columnNames()
	require.NoError(t, err)
	require.Equal(t, map[unbottle.TableName][]string{{Schema: "public", Name: "orders"}: {"total", "at"}, {Schema: "a.b", Name: "c.d"}: {"e.F"}}, columns)
	for _, bad := range []string{"total", "a.b.c.d", "orders."} {
		_, err := list{bad}.columnNames()
		require.Error(t, err, bad)
	}
}

func TestStatusAndMetricsSayWhatASinkWaitsFor(t *testing.T) {
	p := newPipeline(t)
	p.stream("")
	p.applyAll("").Exits(exitOK)
	address := freeAddress(t)
	waitsFor := func(cause string) (sink admin.ConsumerStatus) {
		t.Helper()
		p.eventually("status to show the wait for "+cause, func() bool {
			sink = p.status("TARGET").Consumers[0]
			return sink.WaitingFor == cause && (sink.LagSeconds > 0) == (cause != "")
		})
		p.eventually("the metrics to show it", func() bool {
			if cause == "" {
				return metric(address, "sink_waiting") == 0 && metric(address, "sink_lag_seconds") == 0
			}
			return metric(address, `sink_waiting_for\{cause="`+cause+`"`) == 1 && metric(address, "sink_waiting") == 1 && metric(address, "sink_lag_seconds") > 1
		})
		return sink
	}
	p.source.Exec(t, "INSERT INTO orders VALUES (2)")
	p.run("apply TARGET --repair items --listen " + address)
	require.Equal(t, "a snapshot of [public.items]", waitsFor("snapshot").Waiting)
	p.run("snapshot --tables items").Exits(exitOK)
	waitsFor("")

	blocker := p.target.Connect(t)
	_, err := blocker.Exec(t.Context(), "BEGIN; LOCK orders IN SHARE MODE")
	require.NoError(t, err)
	p.source.Exec(t, "INSERT INTO orders VALUES (3)")
	pid := int(blocker.PgConn().PID())
	require.Equal(t, pid, waitsFor("lock").BlockingPID)
	require.EqualValues(t, pid, metric(address, "sink_blocking_pid"))
	p.run("status TARGET").Exits(exitOK, fmt.Sprintf("WAITS for a lock on public.orders, held by process %d", pid))
	require.NoError(t, blocker.Close(t.Context()))
	p.awaitMirror()

	p.source.Exec(t, "ALTER TABLE orders ADD extra int; INSERT INTO orders VALUES (4)")
	p.target.Exec(t, regexp.MustCompile("ALTER TABLE .*").FindString(waitsFor("ddl").Waiting))
	waitsFor("")
	p.awaitMirror()
}

// onward returns a namespace that publishes the target, for a mirror in next.
func (p *pipeline) onward(next *testenv.DB) *pipeline {
	other := *p
	other.source, other.target, other.name = p.target, next, testenv.Namespace(p.t)
	other.where = " --registry kafka://" + p.brokers + " --namespace " + other.name + " "
	return &other
}

func TestRowsGoDownAChainButNotRound(t *testing.T) {
	ab := newPipeline(t)
	a := ab.source
	ab.stream("")
	first := ab.run("apply TARGET --evolve --tables orders")
	ab.awaitMirror()
	ab.run("apply --sink self --replace --target "+a.URL).Exits(exitFailed, "the target is the source itself")

	bc := ab.onward(testenv.TargetDatabase(t))
	bc.source.Exec(t, "CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)")
	bc.stream("")
	const refusal = "the source mirrors public.orders from this very target"
	back := "apply --evolve --replace --target " + a.URL
	bc.run(back).Exits(exitFailed, refusal)
	bc.run("doctor SOURCE --evolve --replace --target "+a.URL).Exits(exitFound, refusal)
	bc.run(back + " --tables notes --sink notes --until 0/1").Exits(exitOK)
	bc.run("apply TARGET --evolve")
	a.Exec(t, "INSERT INTO orders VALUES (2)")
	ab.awaitMirror()
	bc.awaitMirror()

	ca := bc.onward(a)
	ca.stream("--tables orders")
	ca.run(back).Exits(exitFailed, refusal)

	// The direction is reversed.
	first.Stop().Exits(exitOK)
	ab.run("position TARGET --release orders").Exits(exitOK)
	bc.source.Exec(t, "INSERT INTO orders VALUES (3)")
	bc.run("tail --until " + bc.source.LSN(t)).Exits(exitOK)
	bc.run(back + " --tables orders --until " + bc.source.LSN(t)).Exits(exitOK)
	equal(t, "the orders", a.Query(t, "SELECT count(*) FROM orders"), "3")
}

func TestANewTableDoesNotComeBack(t *testing.T) {
	ab := newPipeline(t)
	ab.source.Exec(t, "DROP TABLE orders, items")
	ba := ab.onward(ab.source)
	ab.stream("")
	ba.stream("--keyless full")
	for _, p := range []*pipeline{ab, ba} {
		p.applyAll("").Exits(exitOK)
	}
	ab.run("apply TARGET --evolve")
	back := ba.run("apply TARGET --evolve")
	ab.source.Exec(t, "BEGIN; CREATE TABLE log (line text); ALTER TABLE log REPLICA IDENTITY FULL; INSERT INTO log VALUES ('once'); COMMIT")
	written := ab.source.Query(t, "SELECT xmin, line FROM log")
	back.Exits(exitFailed, "the source mirrors public.log from this very target")
	equal(t, "the log", ab.source.Query(t, "SELECT xmin, line FROM log"), written)
}
