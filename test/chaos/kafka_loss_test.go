package chaos

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// read returns the records of a topic's partition.
func (w *world) read(name string, partition int32) (records []*kgo.Record) {
	w.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(w.kafka.Addrs()...),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{w.topic(name): {partition: kgo.NewOffset().AtStart()}}))
	require.NoError(w.t, err)
	defer client.Close()
	for end := w.fake.PartitionInfo(w.topic(name), partition).HighWatermark; int64(len(records)) < end; {
		fetches := client.PollFetches(w.t.Context())
		require.NoError(w.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (w *world) write(name string, partition int32, key, value []byte) {
	w.t.Helper()
	require.NoError(w.t, w.admin.ProduceSync(w.t.Context(), &kgo.Record{Topic: w.topic(name), Partition: partition, Key: key, Value: value}).FirstErr())
}

// remake deletes a topic and creates it again, with what edit makes of each
// partition's records.
func (w *world) remake(name string, edit func([]*kgo.Record) []*kgo.Record) {
	w.t.Helper()
	var kept [][]*kgo.Record
	for partition := range w.fake.PartitionInfos(w.topic(name)) {
		kept = append(kept, edit(w.read(name, int32(partition))))
	}
	require.NoError(w.t, w.fake.DeleteTopic(w.topic(name)))
	require.NoError(w.t, w.fake.CreateTopic(w.topic(name), int32(len(kept)), map[string]string{"retention.ms": "-1", "max.message.bytes": "40000000"}))
	w.admin.PurgeTopicsFromClient(w.topic(name))
	for partition, records := range kept {
		for _, record := range records {
			w.write(name, int32(partition), record.Key, record.Value)
		}
	}
}

func (w *world) configure(name, key, value string) {
	w.t.Helper()
	_, err := w.kadm().AlterTopicConfigs(w.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, w.topic(name))
	require.NoError(w.t, err)
}

func (w *world) deleteRecords(name string) {
	for _, p := range w.fake.PartitionInfos(w.topic(name)) {
		require.NoError(w.t, w.fake.DeleteRecords(w.topic(name), p.Partition, p.HighWatermark))
	}
}

// Each fault takes the accounts' part of transfers that the readers have yet to see.
func TestRowsLostInKafka(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*world){
		"retention": func(w *world) {
			w.configure("accounts", "retention.ms", "1")
			time.Sleep(5 * time.Millisecond)
			w.fake.ApplyRetention()
			w.configure("accounts", "retention.ms", "-1")
		},
		"DeleteRecords": func(w *world) { w.deleteRecords("accounts") },
		"compaction": func(w *world) {
			w.configure("accounts", "cleanup.policy", "compact")
			w.fake.Compact()
			w.configure("accounts", "cleanup.policy", "delete")
		},
		"recreated topic": func(w *world) { w.remake("accounts", func([]*kgo.Record) []*kgo.Record { return nil }) },
		"damaged record": func(w *world) {
			w.remake("accounts", func(records []*kgo.Record) []*kgo.Record {
				for _, record := range records {
					record.Value = record.Value[:len(record.Value)-3]
				}
				return records
			})
		},
		"record overwritten by another": func(w *world) {
			w.remake("accounts", func(records []*kgo.Record) []*kgo.Record {
				for i := 1; i < len(records); i++ {
					records[i] = records[i-1]
				}
				return records
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := scenario(t)
			producer, applier, consumer := w.run()
			applier.kill()
			consumer.kill()
			before, delivered := w.sight(), len(w.output.read())
			w.source.Query(t, "UPDATE accounts SET balance = balance + 1; UPDATE documents SET body = 'half'")
			w.source.Query(t, "UPDATE accounts SET balance = balance - 1")
			w.transfers(20)
			w.awaitPublished()
			producer.kill()
			lose(w)

			for _, reader := range []*process{w.apply(), w.tail()} {
				reader.exits(exitBroken, "data loss in topic "+w.topic("accounts"), "unbottle snapshot")
			}
			if w.sight().digest != before.digest || len(w.output.read()) != delivered {
				t.Fatal("something was released after the loss")
			}

			w.produce()
			w.start("snapshot").exits(0)
			w.apply("--resnapshot")
			w.output = transcript{t: t}
			w.tail()
			w.check()
		})
	}
}

func (w *world) awaitPublished() {
	w.t.Helper()
	lsn := w.source.LSN(w.t)
	w.await("the producer to confirm", func() bool { return ask[bool](w.source, "SELECT confirmed_flush_lsn >= '"+lsn+"'"+ourSlot) })
}

func TestMarksLostInKafka(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		reason string
		lose   func(w *world, sound int64)
	}{
		"emptied": {"has no marks", func(w *world, _ int64) { w.deleteRecords("_marks") }},
		"deleted": {"has no marks", func(w *world, _ int64) { require.NoError(w.t, w.fake.DeleteTopic(w.topic("_marks"))) }},
		"truncated": {"Kafka has lost marks", func(w *world, sound int64) {
			w.remake("_marks", func(records []*kgo.Record) []*kgo.Record { return records[:sound] })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := scenario(t)
			producer, applier, consumer := w.run()
			sound := w.records("_marks")
			// The registry then knows an epoch far beyond what is left.
			for range 15 {
				w.catchUp()
			}
			w.stopProducer(producer)
			producer = w.produce()
			w.catchUp()
			w.awaitPublished()
			for _, p := range []*process{producer, applier, consumer} {
				p.kill()
			}
			before := w.sight()
			fault.lose(w, sound)

			w.transfers(5)
			readers := []*process{w.apply(), w.tail()}
			for _, reader := range readers {
				reader.exits(exitBroken)
			}
			w.produce().exits(exitBroken, fault.reason, "with --reseed")
			if w.sight().digest != before.digest {
				t.Fatal("something was applied after the loss")
			}

			producer = w.produce("--reseed")
			producer.awaitLog("msg=streaming")
			if producer.said("producing failed") {
				t.Error("the remedy did not work at once")
			}
			w.apply("--resnapshot")
			w.output = transcript{t: t}
			w.tail()
			w.check()
		})
	}
}

// Copies of our own records are the strangers that are hardest to tell apart.
func TestForeignRecordsAreNeverDelivered(t *testing.T) {
	w := scenario(t)
	w.run()
	for round := range 3 {
		w.transfers(5 + round)
		w.catchUp()
		for _, name := range []string{"accounts", "_schemas", "_requests", "_marks"} {
			w.write(name, 0, []byte("key"), []byte("hello"))
			w.write(name, 0, nil, nil)
			ours := w.read(name, 0)[round]
			w.write(name, 0, ours.Key, ours.Value)
		}
	}
	w.check()
}

func TestATargetEditedBehindTheSinksBack(t *testing.T) {
	w := scenario(t)
	_, applier, _ := w.run()
	w.target.Query(t, "DELETE FROM documents WHERE id = 7")
	before := w.sight()
	w.source.Query(t, "UPDATE accounts SET tier = 9; UPDATE documents SET body = 'edited'")
	applier.exits(exitBroken, "drifted", `id="7"`, "unbottle snapshot --tables public.documents", "with --repair public.documents")
	if w.sight().digest != before.digest {
		t.Fatal("part of the transaction was applied")
	}

	w.transfers(5)
	w.start("snapshot", "--tables", "public.documents").exits(0)
	w.apply("--repair", "public.documents")
	w.check()
}

// A limit on the size of files stands in for the disk, and needs no privileges.
func TestAFullDiskWhileSpilling(t *testing.T) {
	w := scenario(t)
	w.diskBlocks = 512
	producer, applier, consumer := w.run()
	before, delivered := w.sight(), len(w.output.read())
	w.source.Query(t, "INSERT INTO documents SELECT n, repeat(md5(n::text), 50) FROM generate_series(101, 13000) n")
	producer.exits(exitFailed, "spill file", "free some space")
	w.diskBlocks = 0
	w.produce()
	applier.exits(exitFailed, "spill file", "free some space")
	consumer.exits(exitFailed, "spill file", "free some space")
	if w.sight().digest != before.digest || len(w.output.read()) != delivered {
		t.Fatal("part of the transaction was released")
	}

	w.apply()
	w.tail()
	w.check()
}
