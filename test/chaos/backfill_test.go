//go:build chaos

package chaos

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestKillBetweenASlotAndItsMark(t *testing.T) {
	w := scenarioWithOwnSource(t)
	// An open transaction holds up the making of any slot.
	writer := w.source.Connect(t)
	_, err := writer.Exec(t.Context(), "BEGIN; UPDATE pulse SET beat = 0")
	require.NoError(t, err)
	producer := w.produce()
	producer.awaitLog("opened an epoch")
	fault := w.refuse(kmsg.Produce, "_marks", nil)
	require.NoError(t, writer.Close(t.Context()))
	w.awaitRefusal(fault)
	producer.kill()
	w.kafka.Cut()
	fault.Remove()

	w.produce().awaitLog("dropped an abandoned slot")
	w.apply()
	w.tail()
	w.check()
	require.Equal(t, "1", w.source.Query(t, "SELECT count(*)"+ourSlot), "slots that are left")
}

// written is records for any broker. It is zero while Kafka does not say.
func (w *world) written(name string) (count int64) {
	ends, err := w.kadm().ListEndOffsets(w.t.Context(), w.topic(name))
	if err == nil && ends.Error() == nil {
		ends.Each(func(end kadm.ListedOffset) { count += end.Offset })
	}
	return count
}

// ridesOut strikes while a table with a key and one without are both partly written.
func (w *world) ridesOut(strike func()) {
	rows := map[string]int64{"documents": 6000, keyless: 70000}
	w.source.Query(w.t, addDocuments(6000)+";"+addTallies(70000))
	producer := w.produce("--copy-rate", "768KiB")
	w.await("rows of both tables", func() bool { return w.written("documents") > 0 && w.written(keyless) > 0 })
	for table, all := range rows {
		require.Less(w.t, w.written(table), all, "the fault comes too late for %s", table)
	}
	strike()
	producer.awaitLog(logEnded)
	w.apply()
	w.tail()
	w.check()
	require.Equal(w.t, 1, strings.Count(producer.log(), "opened an epoch"), "epochs")
	for table, all := range rows {
		require.Equal(w.t, all, w.written(table), "records of %s", table)
	}
}

func TestCutKafkaConnectionsStartNoBackfillOver(t *testing.T) {
	w := scenario(t)
	w.ridesOut(func() {
		// Kafka takes the next records, and the producer does not hear of it.
		for _, conn := range w.kafka.Conns() {
			conn.LoseReplies()
		}
		for range 3 {
			time.Sleep(time.Second)
			w.kafka.Cut()
		}
	})
}

func TestAKilledBrokerStartsNoBackfillOver(t *testing.T) {
	w := newWorld(t, newDatabase(t, testenv.Database(t), nil), newDatabase(t, testenv.TargetDatabase(t), nil))
	brokers, kafka := newBrokers(t, 3)
	w.useKafka(kafka, "kafka://"+strings.Join(kafka.Addrs(), ","))
	w.ridesOut(func() {
		// It leads the marks, and one of each table's three partitions.
		cluster, err := w.kadm().Metadata(t.Context(), w.topic("_marks"))
		require.NoError(t, err)
		for _, broker := range cluster.Brokers {
			for node, addr := range kafka.Addrs() {
				if broker.NodeID == cluster.Topics[w.topic("_marks")].Partitions[0].Leader && addr == fmt.Sprint(broker.Host, ":", broker.Port) {
					brokers.Kill(node)
					return
				}
			}
		}
		t.Fatal("the marks have no leader")
	})
}

func TestADeletedChunkIsDataLoss(t *testing.T) {
	t.Parallel()
	for _, table := range []string{"documents", keyless} {
		for _, occasion := range []string{"first snapshot", "repair"} {
			t.Run(table+", "+occasion, func(t *testing.T) {
				w := scenario(t)
				w.source.Query(t, addDocuments(1000)+";"+addTallies(1000))
				w.produce().awaitLog(logEnded)
				if occasion == "repair" {
					applier, consumer := w.apply(), w.tail()
					w.catchUp()
					applier.kill()
					consumer.kill()
					w.start("snapshot", "--tables", table).exits(0)
				}
				before, delivered := w.sight(), len(w.output.read())
				for _, p := range w.fake.PartitionInfos(w.topic(table)) {
					if p.HighWatermark > 0 { // a few rows stay there, and all of the other partitions'
						require.NoError(t, w.fake.DeleteRecords(w.topic(table), p.Partition, p.HighWatermark-10))
						break
					}
				}

				for _, reader := range []*process{w.apply(), w.tail()} {
					reader.exits(exitBroken, "data loss in topic "+w.topic(table), "unbottle snapshot")
				}
				if w.sight().digest != before.digest || len(w.output.read()) != delivered {
					t.Fatal("part of the table was released")
				}

				w.start("snapshot").exits(0)
				w.apply("--resnapshot")
				w.output = transcript{t: t}
				w.tail()
				w.check()
			})
		}
	}
}

// Two rows move from pages that are yet to be read to pages that have been, without
// their blobs. Only the producer's queue and the slot know that they must be read again.
func TestKillWithQueuedKeys(t *testing.T) {
	w := scenarioWithOwnSource(t)
	w.source.Query(t, addFiles("files", 1, 1000))
	w.source.Exec(t, "DELETE FROM files WHERE id <= 20; VACUUM files")
	producer := w.produce("--copy-rate", "256KiB", "--copy-workers", "1")
	w.apply()
	w.tail()
	nextPage := func() int64 {
		_, state := w.head()
		for _, backfill := range state.Backfills {
			if backfill.Table.Name == "files" {
				return backfill.Progress.NextPage
			}
		}
		return 0
	}
	w.await("the first pages", func() bool { return nextPage() > 0 })

	// The lock is granted with the update's commit, and keeps every read away.
	writer, gate := w.source.Connect(t), w.source.Connect(t)
	_, err := writer.Exec(t.Context(), "BEGIN; UPDATE files SET version = 1 WHERE id = 995; UPDATE files SET id = -id WHERE id = 990")
	require.NoError(t, err)
	var page int64
	var updated string
	require.NoError(t, writer.QueryRow(t.Context(),
		"SELECT max((ctid::text::point)[0])::int8, pg_current_wal_insert_lsn()::text FROM files WHERE id IN (995, -990)").Scan(&page, &updated))
	require.Less(t, page, nextPage(), "the rows did not move behind the read")
	locking := gate.PgConn().Exec(t.Context(), "BEGIN; LOCK files")
	w.await("the lock to be asked for", func() bool {
		return ask[bool](w.source, "SELECT true FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND NOT granted")
	})
	_, err = writer.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	require.NoError(t, locking.Close())

	// The second producer has the keys only from the slot, and must not let go of them either.
	for range 2 {
		before := w.records("pulse")
		w.beat()
		w.await("a later commit to be written", func() bool { return w.records("pulse") > before })
		producer.awaitLog("a read of a table will be made again")
		w.await("the producer to confirm all that it will", func() bool {
			return ask[bool](w.source, fmt.Sprintf("SELECT confirmed_flush_lsn >= '%s'", updated)+ourSlot)
		})
		require.Less(t, nextPage(), int64(190), "the rows' old pages have been read")
		w.stopProducer(producer)
		producer = w.produce()
	}
	require.NoError(t, gate.Close(t.Context()))
	w.check()
}

func TestANewConsumerStartsAfterTheFirstSnapshotHasExpired(t *testing.T) {
	w := scenario(t)
	w.source.Query(t, addFiles("files", 1, busyRows)+";"+addTallies(1000))
	w.produce("--retention", "16s").awaitLog(logEnded)
	first, _ := w.head()
	stop := w.load(1)
	w.await("the first snapshot's records and mark to go", func() bool {
		w.fake.ApplyRetention()
		expired := w.fake.PartitionInfo(w.topic("_marks"), 0).LogStartOffset > first.BaseAt
		for _, p := range w.fake.PartitionInfos(w.topic("documents")) {
			expired = expired && p.LogStartOffset > 0
		}
		return expired
	})

	w.apply()
	w.tail()
	w.catchUp()
	w.check(stop()...)
}
