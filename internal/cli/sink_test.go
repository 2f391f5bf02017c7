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
	producer := other.stream("")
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
	producer.Stop().Exits(exitOK)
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
