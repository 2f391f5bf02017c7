package roundtrip

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer"
)

func TestTheSlotMovesWhileThePublishedTablesAreIdle(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE quiet (id int PRIMARY KEY); CREATE TABLE busy (id int)")
	tr.cfg.Tables = []string{"quiet"}
	tr.produce()
	tr.source.Exec(t, "INSERT INTO busy SELECT generate_series(1, 1000)")
	passed := fmt.Sprintf("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE database = current_database()", tr.now())
	tr.eventually("the slot to move", func() bool { return tr.source.Query(t, passed) == "t" })
}

func TestALargeTableIsCopiedInRangesAndALargeTransactionSpills(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY, v text) WITH (fillfactor = 10); ALTER TABLE a ALTER v SET STORAGE PLAIN")
	tr.source.Exec(t, "INSERT INTO a SELECT i, repeat('x', 500) FROM generate_series(1, 9000) i") // a page each
	tr.assertQuery(tr.source, "SELECT pg_relation_size('a') > 64 << 20", "t")
	stop := tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()

	stop()
	tr.source.Exec(t, "UPDATE a SET v = repeat(md5(id::text), 80)")
	tr.cfg.SpillDir = t.TempDir() + "/missing"
	_ = tr.refusal(tr.cfg.SpillDir)
	tr.cfg.SpillDir = t.TempDir()
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
}

// records reads a topic as an ordinary consumer would.
func (tr *trip) records(topic string, count int) (records []*kgo.Record) {
	tr.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(tr.cfg.Brokers...), kgo.ConsumeTopics(topic))
	tr.must(err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		tr.must(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func TestRecordsAsAnOrdinaryConsumerWithASchemaRegistrySeesThem(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
	schemas := srfake.New()
	t.Cleanup(schemas.Close)
	tr.cfg.SchemaRegistry = schemas.URL()
	tr.produce()
	tr.source.Exec(t, `BEGIN; INSERT INTO a SELECT generate_series(1, 20); INSERT INTO b VALUES (1);
		ALTER TABLE a ADD v int; UPDATE a SET id = 100 WHERE id = 1; COMMIT`)
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertEqual()

	client, err := sr.NewClient(sr.URLs(schemas.URL()))
	tr.must(err)
	topic := tr.cfg.Namespace + ".public.a"
	for subject, want := range map[string]int{topic + "-key": 1, topic + "-value": 2} {
		if versions, err := client.SubjectVersions(t.Context(), subject); err != nil || len(versions) != want {
			t.Fatalf("subject %s has versions %v (%v), want %d", subject, versions, err, want)
		}
	}
	bySeq, partitions := map[int64]string{}, map[string]int32{}
	for _, record := range tr.records(topic, 22) {
		parsed, err := wire.ParseRecord(record.Value)
		tr.must(err)
		schema, err := client.SchemaByID(t.Context(), int(binary.BigEndian.Uint32(parsed.Prefix[1:])))
		tr.must(err)
		decoder, err := rowcodec.NewDecoder(schema.Schema)
		tr.must(err)
		change, err := decoder.Decode(parsed.Body)
		tr.must(err)
		if s := parsed.Stamp; s.Total != 23 || s.Counts.Of("public.a") != 22 || s.Counts.Of("public.b") != 1 || s.XID == 0 {
			t.Fatalf("stamp %+v", s)
		}
		if earlier, seen := partitions[string(record.Key)]; seen && earlier != record.Partition {
			t.Fatalf("key %x is on partitions %d and %d", record.Key, earlier, record.Partition)
		}
		partitions[string(record.Key)] = record.Partition
		bySeq[parsed.Stamp.Seq] = fmt.Sprintf("%c %t %s%s", change.Op, change.KeyChange, change.Before.Value("id").Text, change.After.Value("id").Text)
	}
	if got := []string{bySeq[0], bySeq[21], bySeq[22]}; !slices.Equal(got, []string{"c false 1", "d true 1", "c true 100"}) {
		t.Fatalf("the first and last records are %q", got)
	}
	used := map[int32]bool{}
	for _, partition := range partitions {
		used[partition] = true
	}
	if len(partitions) != 21 || len(used) != tr.cfg.Partitions {
		t.Fatalf("%d keys are on %d partitions", len(partitions), len(used))
	}
}

func TestTablesOnOneTopicHaveTheirOwnSubjects(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)")
	schemas := srfake.New()
	t.Cleanup(schemas.Close)
	tr.cfg.SchemaRegistry, tr.cfg.Layout, tr.cfg.Namespace = schemas.URL(), producer.LayoutSingle, "shop"
	tr.produce()
	tr.expect(unbottle.Position{}, "snapshot; truncate a; insert a 1")
	client, err := sr.NewClient(sr.URLs(schemas.URL()))
	tr.must(err)
	subjects, err := client.Subjects(t.Context())
	tr.must(err)
	if slices.Sort(subjects); strings.Join(subjects, " ") != "shop.all-shop.public.a.Change shop.all-shop.public.a.Key" {
		t.Fatalf("subjects %q", subjects)
	}
}
