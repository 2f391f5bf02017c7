//go:build chaos

package chaos

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// promisedThaw is how soon a standby works after a freeze.
const promisedThaw = pgdial.Lease + 5*time.Second

func TestAFrozenProducerIsReplacedAndThenWoken(t *testing.T) {
	w := scenario(t)
	old, _, _ := w.run()
	standby := w.produce()
	standby.awaitLog("standing by")
	fault := w.strandRows()
	old.freeze()
	fault.Remove()
	stop := w.load(1)
	w.takesOver(w.source, standby, old, promisedThaw)

	old.wake()
	old.awaitLog("producing failed")
	w.catchUp()
	holder(w.source, old, standby).kill()
	w.check(stop()...)
}

func TestAFrozenApplierIsReplacedAndThenWoken(t *testing.T) {
	w := scenario(t)
	_, old, _ := w.run()
	standby := w.apply()
	standby.awaitLog("standing by")
	// It freezes in a transaction, with row locks that its successor needs.
	gate := w.target.Connect(t)
	_, err := gate.Exec(t.Context(), "BEGIN; SELECT FROM documents WHERE id = 50 FOR UPDATE")
	require.NoError(t, err)
	w.source.Query(t, "UPDATE accounts SET tier = 1; UPDATE documents SET body = 'frozen'")
	w.await("the applier to wait", func() bool { return len(w.target.connsWhere("wait_event_type = 'Lock'")) > 0 })
	old.freeze()
	require.NoError(t, gate.Close(t.Context()))
	stop := w.load(1)
	w.takesOver(w.target, standby, old, promisedThaw)

	old.wake()
	old.awaitLog("standing by")
	standby.kill()
	w.check(stop()...)
}

func TestKafkaAwayForLongerThanWALSenderTimeout(t *testing.T) {
	w := scenario(t)
	w.run()
	w.kafka.SetAway(true)
	// More than the producer queues, so that it stops reading.
	w.source.Query(t, "INSERT INTO documents SELECT n, repeat(md5(n::text), 50) FROM generate_series(101, 13000) n")
	w.transfers(20)
	time.Sleep(pgdial.Lease + 3*time.Second)
	w.kafka.SetAway(false)
	w.check()
}

// While Kafka takes no rows, status replies must keep the source from hanging up.
func TestBackPressureForLongerThanWALSenderTimeout(t *testing.T) {
	w := scenario(t)
	producer, _, _ := w.run()
	fault := w.refuse(kmsg.Produce, "documents", nil)
	w.source.Query(t, "INSERT INTO documents SELECT n, repeat(md5(n::text), 50) FROM generate_series(101, 13000) n")
	w.transfers(20)
	w.awaitRefusal(fault)
	time.Sleep(pgdial.Lease + 3*time.Second)
	fault.Remove()
	w.check()
	if producer.said("producing failed") {
		t.Error("the producer lost its stream")
	}
}

// The lock's connection stays sound, so nothing else ends the session.
func TestOneHalfOpenConnectionToTheSource(t *testing.T) {
	t.Parallel()
	t.Run("stream", func(t *testing.T) {
		w := scenario(t)
		w.run()
		w.source.connsWhere("backend_type = 'walsender'")[0].HalfOpen()
		w.check()
	})
	t.Run("copy", func(t *testing.T) {
		w := scenario(t)
		// Only a table without a key is read in one statement that lasts.
		w.source.Query(t, "INSERT INTO tallies SELECT n, 0, repeat(md5(n::text), 50) FROM generate_series(1, 19000) n")
		producer := w.produce("--copy-rate", "8MB")
		w.loseLinks("query LIKE '%COPY%tallies%' AND wait_event = 'ClientWrite'")
		producer.awaitLog("a read of a table will be made again")
		w.apply()
		w.tail()
		w.check()
	})
	t.Run("slot", func(t *testing.T) {
		w := scenarioWithOwnSource(t)
		writer := w.source.Connect(t)
		_, err := writer.Exec(t.Context(), "BEGIN; UPDATE pulse SET beat = 0")
		require.NoError(t, err)
		w.produce()
		w.loseLinks("backend_type = 'walsender' AND wait_event_type = 'Lock'")
		require.NoError(t, writer.Close(t.Context()))
		w.apply()
		w.tail()
		w.check()
	})
	t.Run("catalog", func(t *testing.T) {
		w := scenario(t)
		producer, _, _ := w.run()
		w.loseLinks("backend_type = 'client backend' AND application_name LIKE 'produce%' AND " +
			"pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')")
		w.transfers(5)
		producer.awaitLog("the connection is half open")
		w.check()
	})
}

func (w *world) loseLinks(condition string) {
	w.t.Helper()
	w.await("a connection where "+condition, func() bool {
		links := w.source.connsWhere(condition)
		for _, l := range links {
			l.HalfOpen()
		}
		return len(links) > 0
	})
}

// withFailoverSlot runs a pipeline on Postgres 17 or later, and returns once a
// standby has the producer's slot.
func withFailoverSlot(t *testing.T) (w *world, producer *process, standby *pgserver.Server, link *faultproxy.Proxy) {
	t.Parallel()
	binDir := os.Getenv("PG17_BIN")
	w = scenarioOn(t, ownDatabase(t, startServer(t, pgserver.Options{BinDir: binDir})))
	if ask[int](w.source, "SELECT current_setting('server_version_num')::int") < 170000 {
		t.Fatal("failover slots need Postgres 17 or later: set PG17_BIN to its bin folder, as `make chaos` does")
	}
	standby, link = w.standbyOf(binDir, map[string]string{"hot_standby_feedback": "on"})
	producer, _, _ = w.run()
	// Postgres keeps the copy only once the slot needs nothing older than the standby has.
	follower := (&testenv.DB{URL: standby.URL(w.source.Name)}).Connect(t)
	w.await("the standby to have the slot", func() bool {
		w.source.Query(t, "SELECT pg_log_standby_snapshot()")
		_, err := follower.Exec(t.Context(), "SELECT pg_sync_replication_slots()")
		require.NoError(t, err)
		synced, err := follower.Exec(t.Context(), "SELECT"+ourSlot)
		require.NoError(t, err)
		return synced.RowsAffected() == 1
	})
	return w, producer, standby, link
}

func TestAPromotedStandbyCarriesOn(t *testing.T) {
	w, producer, standby, _ := withFailoverSlot(t)
	// As the manual asks: nothing is published before the standby has it.
	w.source.Exec(t, "ALTER SYSTEM SET synchronized_standby_slots = 'standby'; SELECT pg_reload_conf()")
	w.transfers(20)
	w.catchUp()
	w.source.SetAway(true)
	w.transfers(21) // which only the promoted standby can publish
	w.earlier = w.history()
	written := w.source.LSN(t)
	w.await("the standby to catch up", func() bool {
		return ask[bool](w.source, fmt.Sprintf("SELECT flush_lsn >= '%s' FROM pg_stat_replication WHERE application_name NOT LIKE 'produce%%'", written))
	})

	w.failOver(standby, w.recordHistory)
	w.transfers(22)
	w.check()
	producer.kill() // its successor must accept the new timeline too
	w.produce()
	w.check()
	for _, line := range w.output.read()[1:] {
		if line.xid == 0 {
			t.Error("the tables were copied again")
		}
	}
}

func TestAFailoverThatLostCommits(t *testing.T) {
	w, producer, standby, link := withFailoverSlot(t)
	link.SetAway(true)
	w.transfers(20)
	w.catchUp()
	w.failOver(standby, func() {
		w.restartHistory()
		w.source.Query(t, "SELECT pg_switch_wal()") // past the marks, so that only the fork can tell
	})
	w.refusesThenReseeds(producer, "a failover or restore lost them")
}
