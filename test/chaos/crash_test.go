package chaos

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// promisedTakeover is how soon a standby works after a crash.
const promisedTakeover = 10 * time.Second

// refuse makes the embedded broker fail one kind of request on a topic, in a way
// that clients retry.
func (w *world) refuse(key kmsg.Key, topic string, when func(kmsg.Request) bool) *kfake.FaultHandle {
	err := kerr.KafkaStorageError
	if key == kmsg.Produce {
		err = kerr.NotEnoughReplicas
	}
	return w.fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: w.topic(topic), Err: err, Count: -1, When: when})
}

func (w *world) awaitRefusal(fault *kfake.FaultHandle) {
	w.t.Helper()
	w.await("Kafka to refuse a request", func() bool { return fault.Hits() > 0 })
}

// strandRows commits a transaction whose rows reach Kafka and whose mark does not.
func (w *world) strandRows() *kfake.FaultHandle {
	w.t.Helper()
	// A mark that only reports progress may be on its way, and must pass.
	var written atomic.Bool
	documents := w.fake.TopicInfo(w.topic("documents")).TopicID
	w.fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ProduceRequest).Topics[0].TopicID == documents {
			written.Store(true)
		}
		return nil, nil, false
	})
	fault := w.refuse(kmsg.Produce, "_marks", func(kmsg.Request) bool { return written.Load() })
	before := w.records("documents")
	w.source.Query(w.t, "UPDATE documents SET body = 'stranded' WHERE id <= 10")
	w.await("the rows to be written", func() bool { return w.records("documents") == before+10 })
	w.awaitRefusal(fault)
	return fault
}

func TestKillBetweenRowsAndTheirMark(t *testing.T) {
	w := scenario(t)
	producer, _, _ := w.run()
	before := w.records("documents")
	fault := w.strandRows()
	producer.kill()
	w.kafka.Cut()
	fault.Remove()

	w.produce()
	w.check()
	if got := w.records("documents") - before; got != 20 {
		t.Errorf("Kafka got %d rows, want the 10 and their 10 repeats", got)
	}
}

func TestKillBetweenAMarkAndItsConfirmation(t *testing.T) {
	w := scenario(t)
	producer, _, _ := w.run()
	w.source.connsWhere("backend_type = 'walsender'")[0].LoseRequests()
	unconfirmed := w.source.LSN(t)
	w.transfers(10)
	w.catchUp()
	producer.kill()
	w.source.Cut()
	if !ask[bool](w.source, fmt.Sprintf("SELECT confirmed_flush_lsn <= '%s'", unconfirmed)+ourSlot) {
		t.Fatal("the slot moved, though no confirmation got through")
	}

	before := w.records("accounts")
	w.produce()
	w.check()
	if got := w.records("accounts") - before; got != 0 {
		t.Errorf("%d marked rows were published again", got)
	}
}

func TestAKilledProducerResumesItsBackfill(t *testing.T) {
	const rows, chunk = 6000, 500
	w := scenario(t)
	w.source.Query(t, addDocuments(rows))
	producer := w.produce("--copy-rate", "512KiB", "--copy-workers", "1") // a chunk is half a second's worth
	w.apply()
	w.tail()
	w.await("a third of the rows", func() bool { return w.records("documents") >= rows/3 })
	producer.kill()
	require.Less(t, w.records("documents"), int64(rows), "the kill came too late")
	w.transfers(10)

	w.produce()
	w.check()
	if resent := w.records("documents") - rows; resent > 2*chunk {
		t.Errorf("%d rows were sent again, where a chunk has %d", resent, chunk)
	}
}

// holdFirstSnapshot keeps one table's rows out of Kafka.
func (w *world) holdFirstSnapshot() *kfake.FaultHandle {
	require.NoError(w.t, w.fake.CreateTopic(w.topic("documents"), 3, map[string]string{"max.message.bytes": "40000000"}))
	return w.refuse(kmsg.Produce, "documents", nil)
}

func TestKillReadersMidSnapshot(t *testing.T) {
	w := scenario(t)
	w.source.Query(t, "INSERT INTO accounts SELECT n, 0, 0 FROM generate_series(100, 5000) n")
	w.produce().awaitLog(logEnded)
	fault := w.refuse(kmsg.Fetch, "documents", nil)
	applier, consumer := w.apply(), w.tail()
	applier.awaitLog("reading records failed")
	consumer.awaitLog("reading records failed")
	applier.kill()
	consumer.kill()
	fault.Remove()
	if seen := w.sight(); seen.digest != 0 || len(w.output.read()) > 0 {
		t.Fatal("part of the snapshot was released")
	}

	w.apply()
	w.tail()
	w.check()
}

// The commit is held up until its sender is dead, and then succeeds.
func TestKillDuringTheTargetsCommit(t *testing.T) {
	w := scenario(t)
	_, applier, _ := w.run()
	w.target.Exec(t, `
		CREATE FUNCTION unbottle.linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER linger AFTER UPDATE ON unbottle.positions INITIALLY DEFERRED
			FOR EACH ROW WHEN (OLD.commit_lsn <> NEW.commit_lsn) EXECUTE FUNCTION unbottle.linger();
		ALTER TABLE unbottle.positions ENABLE ALWAYS TRIGGER linger;`)
	gate := w.target.Connect(t)
	_, err := gate.Exec(t.Context(), "SELECT pg_advisory_lock(7)")
	require.NoError(t, err)
	w.source.Query(t, "INSERT INTO documents VALUES (0, 'once')")
	w.await("the commit to begin", func() bool { return len(w.target.connsWhere("wait_event = 'advisory'")) > 0 })
	applier.kill()
	require.NoError(t, gate.Close(t.Context()))
	w.await("the commit to end", func() bool { return ask[bool](w.target, "SELECT true FROM documents WHERE id = 0") })

	w.apply()
	w.check()
}

func TestRivalsStartedTogetherAndTakeoverAfterACrash(t *testing.T) {
	w := scenario(t)
	stop := w.load(1)
	producers, appliers := []*process{w.produce(), w.produce()}, []*process{w.apply(), w.apply()}
	w.tail()
	w.catchUp()
	for _, pair := range []struct {
		db     *database
		rivals []*process
	}{{w.source, producers}, {w.target, appliers}} {
		active, standby := holder(pair.db, pair.rivals...), pair.rivals[0]
		if standby == active {
			standby = pair.rivals[1]
		}
		standby.awaitLog("standing by")
		if standby.said("opened an epoch") || standby.said("msg=applying") {
			t.Fatalf("%s worked beside %s", standby.name, active.name)
		}
		active.kill()
		w.takesOver(pair.db, standby, active, promisedTakeover)
	}
	w.check(stop()...)
}

// takesOver bounds the wait for the lock, which timeouts decide, and logs the
// time until commits flow again, which also depends on the machine.
func (w *world) takesOver(db *database, standby, from *process, limit time.Duration) {
	w.t.Helper()
	locked := w.await(standby.name+" to take over", func() bool { return holder(db, from, standby) == standby })
	flowing := locked + w.catchUp()
	w.t.Logf("%s took over after %.1f s, and commits flowed after %.1f s", standby.name, locked.Seconds(), flowing.Seconds())
	if locked > limit {
		w.t.Errorf("that is over the promised %v", limit)
	}
}

// The old producer's mark is held up in the network, and lands in its successor's
// epoch. Cutting its connections does at once what its lease would in 15 seconds.
func TestADeposedProducersMarkDoesNotCount(t *testing.T) {
	w := scenario(t)
	old, _, _ := w.run()
	var late *kmsg.ProduceRequest
	caught, marks := make(chan struct{}), w.fake.TopicInfo(w.topic("_marks")).TopicID
	w.fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if produce := request.(*kmsg.ProduceRequest); produce.Topics[0].TopicID == marks {
			late = produce
			old.freeze()
			close(caught)
			return nil, nil, true // no answer
		}
		return nil, nil, false
	})
	w.transfers(3)
	<-caught
	w.source.Cut()
	successor := w.produce()
	w.catchUp()

	before := w.records("_marks")
	answer, err := late.RequestWith(t.Context(), w.admin)
	require.NoError(t, err)
	if p := answer.Topics[0].Partitions[0]; p.ErrorCode != 0 || p.BaseOffset < before {
		t.Fatalf("the late mark did not land: %+v", p)
	}
	old.wake()
	w.transfers(5)
	w.check()
	if !successor.said("another producer has written to the log") {
		t.Error("the successor did not notice the late mark")
	}
}

// A producer that loses its lock in its first snapshot must not clean up what its
// successor has begun to use.
func TestADeposedProducerLeavesThePublicationToItsSuccessor(t *testing.T) {
	w := scenarioWithOwnSource(t)
	// An open transaction holds up the making of any slot.
	writer := w.source.Connect(t)
	_, err := writer.Exec(t.Context(), "BEGIN; UPDATE pulse SET beat = 0")
	require.NoError(t, err)
	old := w.produce()
	w.await("the slot to be begun", func() bool { return ask[bool](w.source, "SELECT true"+ourSlot) })
	old.freeze()
	w.source.Query(t, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = '"+old.name+"'")
	successor := w.produce()
	successor.awaitLog("opened an epoch")
	successor.freeze()
	w.source.Query(t, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE backend_type = 'walsender'")
	old.wake()
	old.awaitLog("standing by")
	if w.source.Query(t, "SELECT count(*) FROM pg_publication") != "1" {
		t.Fatal("the deposed producer dropped the publication")
	}
	successor.wake()
	_, err = writer.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	w.apply()
	w.tail()
	w.check()
}

func TestFastShutdownOfTheSourceEndsInSeconds(t *testing.T) {
	w := scenarioWithOwnSource(t)
	w.run()
	// Postgres waits for its clients to confirm all, which this one cannot.
	fault := w.refuse(kmsg.Produce, "accounts", nil)
	w.transfers(5)
	w.awaitRefusal(fault)
	begun := time.Now()
	require.NoError(t, w.source.server.Shutdown())
	if took := time.Since(begun); took > 10*time.Second {
		t.Errorf("the shutdown took %v", took)
	} else {
		t.Logf("the shutdown took %v", took.Round(10*time.Millisecond))
	}
	fault.Remove()
	require.NoError(t, w.source.server.Restart(t.Context()))
	w.check()
}

func TestTimeoutsOnTheRoleDoNotKillASnapshot(t *testing.T) {
	const timeout = 200 * time.Millisecond
	w := scenario(t)
	// More than the producer queues, so that its COPY has to wait.
	w.source.Query(t, "INSERT INTO documents SELECT n, repeat(md5(n::text), 50) FROM generate_series(101, 12000) n")
	for _, db := range []*database{w.source, w.target} {
		db.role = "hasty_" + db.Name
		db.Query(t, fmt.Sprintf(`CREATE ROLE %[1]s LOGIN SUPERUSER;
			ALTER ROLE %[1]s SET statement_timeout = %[2]d; ALTER ROLE %[1]s SET idle_session_timeout = %[2]d;
			ALTER ROLE %[1]s SET idle_in_transaction_session_timeout = %[2]d`, db.role, timeout.Milliseconds()))
	}
	writes, reads := w.holdFirstSnapshot(), w.refuse(kmsg.Fetch, "documents", nil)
	producer, applier := w.produce(), w.apply()
	for _, fault := range []*kfake.FaultHandle{writes, reads} {
		w.awaitRefusal(fault)
		time.Sleep(5 * timeout)
		fault.Remove()
	}
	w.awaitApplied()
	if w.source.Query(t, w.digestQuery()) != w.target.Query(t, w.digestQuery()) {
		t.Error("the target differs from the source")
	}
	if producer.said("producing failed") || applier.said("writing to the target failed") {
		t.Error("the snapshot had to start again")
	}
}

func TestAKeyStaysOnItsPartitionWhenMoreAreAdded(t *testing.T) {
	w := scenario(t)
	producer, _, _ := w.run()
	added, err := w.kadm().CreatePartitions(t.Context(), 4, w.topic("accounts"))
	require.NoError(t, err)
	require.NoError(t, added.Error())
	w.transfers(20)
	w.catchUp()
	producer.kill()
	w.produce()
	w.transfers(21)
	w.check()
	for _, p := range w.fake.PartitionInfos(w.topic("accounts")) {
		if p.Partition >= 3 && p.HighWatermark > 0 {
			t.Errorf("keys moved to partition %d", p.Partition)
		}
	}
}
