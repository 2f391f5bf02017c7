package fetch

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/watermark"
)

const topic = "shop.public.a"

// fixture is a broker with one table's topic of two partitions, and a Reader.
type fixture struct {
	t       *testing.T
	ctx     context.Context
	cluster *kfake.Cluster
	writer  *kgo.Client
	prefix  []byte
	client  *Client
	reader  *Reader
	unread  runs.Queue
}

func newFixture(t *testing.T) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	address := Address{MarksTopic: wire.MarksTopic("shop"), SchemasTopic: wire.SchemasTopic("shop")}
	f := &fixture{t: t, ctx: ctx}
	f.cluster = testenv.FakeKafka(t, kfake.SeedTopics(1, address.MarksTopic, address.SchemasTopic), kfake.SeedTopics(2, topic))
	address.Brokers = f.cluster.ListenAddrs()

	all, err := subscription.New(nil, nil, subscription.Shard{})
	require.NoError(t, err)
	f.client = NewClient(Config{Namespace: "shop", Subscription: all, MemoryBytes: 1 << 20, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	t.Cleanup(f.client.Close)
	f.client.Address = address
	require.NoError(t, f.client.Connect(ctx, func(*Conn, marklog.Head) error { return nil }))
	f.reader = f.client.NewReader()

	encoder, err := rowcodec.NewEncoder("shop", &unbottle.Table{
		TableName: unbottle.TableName{Schema: "public", Name: "a"},
		Columns:   []unbottle.Column{{Name: "id", Type: "bigint", OID: pgtype.Int8OID, Modifier: -1, Key: true}},
	})
	require.NoError(t, err)
	f.prefix = wire.SingleObjectPrefix(encoder.ValueSchema().Fingerprint)
	_, err = f.client.Conn().kafka.SchemaLog(address.SchemasTopic).Publish(ctx, f.prefix, encoder.ValueSchema().JSON)
	require.NoError(t, err)

	f.writer, err = kgo.NewClient(kgo.SeedBrokers(address.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())
	require.NoError(t, err)
	t.Cleanup(f.writer.Close)
	return f
}

// record makes a value whose stamp has the LSN and Seq.
func (f *fixture) record(lsn unbottle.LSN, seq int64) []byte {
	stamp := wire.Stamp{CommitLSN: lsn, Seq: seq}
	return stamp.Append(slices.Clone(f.prefix))
}

func (f *fixture) writeBatch(partition int32, values ...[]byte) {
	var written kgo.FirstErrPromise
	for _, value := range values {
		f.writer.Produce(f.ctx, &kgo.Record{Topic: topic, Partition: partition, Value: value}, written.Promise())
	}
	require.NoError(f.t, f.writer.Flush(f.ctx))
	require.NoError(f.t, written.Err())
}

func run(partition int32, first, last int64) wire.Run {
	return wire.Run{Topic: topic, Partition: partition, First: first, Last: last, Records: last - first + 1, Bytes: 19 * (last - first + 1)}
}

func (f *fixture) mark(from, to unbottle.LSN, named ...wire.Run) *wire.Mark {
	mark := &wire.Mark{Kind: wire.KindStream, From: from, To: to, Runs: named}
	f.unread.Add(mark, named)
	return mark
}

// take reads the parts of the marks before one, and returns "partition@offset" for each record.
func (f *fixture) take(request *Request, before *wire.Mark) (got []string, err error) {
	err = request.EachPart(&f.unread, func(part Part) (bool, error) {
		if part.Mark == before {
			return false, nil
		}
		err := f.reader.EachRecord(f.ctx, part, func(record *runs.Record) error {
			require.Equal(f.t, "public.a", record.Table)
			require.Equal(f.t, part.Partition, f.reader.Origin(record.Origin).Partition)
			got = append(got, fmt.Sprintf("%d@%d", record.Partition.Number, record.Offset))
			return nil
		})
		f.unread.Advance(part.Partition, part.Last)
		return true, err
	})
	return got, err
}

func (f *fixture) takeAll() (got []string, err error) {
	for err == nil && f.unread.Oldest() != nil {
		var more []string
		more, err = f.take(f.reader.Request(f.ctx, &f.unread), nil)
		got = append(got, more...)
	}
	return got, err
}

func TestOnlyWhatMarksNameIsRead(t *testing.T) {
	f := newFixture(t)
	require.Nil(t, f.reader.Request(f.ctx, &f.unread))
	junk := []byte("a stranger's")
	f.writeBatch(0, junk, f.record(10, 0), junk, f.record(10, 1))
	f.writeBatch(0, f.record(10, 2))
	f.writeBatch(0, junk, junk)
	f.writeBatch(0, f.record(20, 0), junk)
	f.writeBatch(1, junk)
	f.mark(10, 20, run(0, 1, 1), run(0, 3, 4))
	f.mark(20, 30, run(0, 7, 7))
	got, err := f.takeAll()
	require.NoError(t, err)
	require.Equal(t, []string{"0@1", "0@3", "0@4", "0@7"}, got)
	require.EqualValues(t, 4*len(f.record(10, 0)), f.client.Bytes.Load())
}

func TestAnAnswerThatWasLeftGoesOnWithoutKafka(t *testing.T) {
	f := newFixture(t)
	f.writeBatch(0, f.record(10, 0), f.record(20, 0))
	f.writeBatch(1, f.record(10, 1))
	f.mark(10, 20, run(0, 0, 0), run(1, 0, 0))
	later := f.mark(20, 30, run(0, 1, 1))
	request := f.reader.Request(f.ctx, &f.unread)
	got, err := f.take(request, later)
	require.NoError(t, err)
	require.Equal(t, []string{"0@0", "1@0"}, got)

	f.client.Close()
	got, err = f.take(request, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"0@1"}, got)
}

func TestLoss(t *testing.T) {
	for _, test := range []struct {
		want   string
		offset int64
		fault  func(*fixture)
	}{
		{"the partition ends at offset 1", 1, func(*fixture) {}},
		{"malformed", 1, func(f *fixture) { f.writeBatch(1, []byte("hello")) }},
		{"but its mark is of epoch 0 and covers", 1, func(f *fixture) { f.writeBatch(1, f.record(20, 0)) }},
		{"is missing", 1, func(f *fixture) {
			f.prefix = wire.SingleObjectPrefix(1)
			f.writeBatch(1, f.record(10, 1))
		}},
		{"removed the records", 0, func(f *fixture) {
			var offsets kadm.Offsets
			offsets.AddOffset(topic, 1, 1, -1)
			_, err := kadm.NewClient(f.writer).DeleteRecords(f.ctx, offsets)
			require.NoError(f.t, err)
		}},
	} {
		t.Run(test.want, func(t *testing.T) {
			f := newFixture(t)
			f.writeBatch(1, f.record(10, 0))
			test.fault(f)
			f.mark(10, 20, run(1, 0, 1))
			_, err := f.takeAll()
			var loss *unbottle.DataLossError
			require.ErrorAs(t, err, &loss)
			require.Contains(t, loss.Reason, test.want)
			require.Equal(t, watermark.Partition{Topic: topic, Number: 1}, watermark.Partition{Topic: loss.Topic, Number: loss.Partition})
			require.Equal(t, test.offset, loss.Offset)
		})
	}
}

func TestAFailedFetchIsTriedAgain(t *testing.T) {
	f := newFixture(t)
	f.writeBatch(0, f.record(10, 0))
	f.mark(10, 20, run(0, 0, 0))
	f.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: topic, Err: kerr.KafkaStorageError, Count: 1})
	got, err := f.takeAll()
	require.NoError(t, err)
	require.Equal(t, []string{"0@0"}, got)
}

func TestASnapshotsPartitionsAreMergedBySeq(t *testing.T) {
	f := newFixture(t)
	f.writeBatch(0, f.record(10, 1), f.record(10, 2))
	f.writeBatch(0, f.record(10, 4))
	f.writeBatch(1, f.record(10, 0), f.record(10, 3), f.record(10, 5))
	var seqs []int64
	mark := &wire.Mark{Kind: wire.KindSnapshot, To: 10}
	require.NoError(t, f.reader.EachRow(f.ctx, mark, []wire.Run{run(0, 0, 2), run(1, 0, 2)}, func(row *Row) error {
		seqs = append(seqs, row.Seq)
		return nil
	}))
	require.Equal(t, []int64{0, 1, 2, 3, 4, 5}, seqs)
}

func TestPlanAsksForTheOldestRunsWithinTheBound(t *testing.T) {
	var unread runs.Queue // each record may take 100 bytes as stored
	unread.Add(&wire.Mark{}, []wire.Run{run(1, 5, 6), run(0, 0, 0)})
	unread.Add(&wire.Mark{}, []wire.Run{run(1, 9, 1<<40)})
	want := func(partition int32, offset int64, bytes int32) kafkaio.Want {
		return kafkaio.Want{Partition: kafkaio.Partition{Topic: topic, Number: partition}, Offset: offset, Bytes: bytes}
	}
	require.Equal(t, []kafkaio.Want{want(1, 5, 150)}, plan(&unread, 150))
	require.Equal(t, []kafkaio.Want{want(1, 5, 900), want(0, 0, 100)}, plan(&unread, 1000))
	unread.Advance(watermark.Partition{Topic: topic, Number: 1}, 6)
	require.Equal(t, []kafkaio.Want{want(0, 0, 100), want(1, 9, 900)}, plan(&unread, 1000))
}
