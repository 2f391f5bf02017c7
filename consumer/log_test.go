package consumer_test

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/registry/regwriter"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/registry"
)

const (
	namespace = "shop"
	timeout   = 30 * time.Second
)

var epoch0 = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)

// testLog writes a namespace as a producer would, and as a broken one might.
// Every table has the columns id and v, and a row lives on partition id % partitions.
type testLog struct {
	t          testing.TB
	cluster    *kfake.Cluster
	partitions int32
	single     bool
	full       bool // REPLICA IDENTITY FULL, for tables made from now on
	keyless    bool // likewise
	stale      []unbottle.TableName
	joining    []unbottle.TableName
	seeding    bool

	client   *kafkaio.Client
	schemas  *kafkaio.SchemaLog
	writer   *marklog.Writer
	encoders map[string]*rowcodec.Encoder
	state    wire.State
	restate  bool // the state has changed since the last mark
	lsn      unbottle.LSN
	last     wire.Commit
	chunkSeq int64
	pending  []*kgo.Record
	truncs   map[*kgo.Record]bool
}

// row is one record. Its op is a rowcodec.Op, or D and C for a key change's halves.
type row struct {
	op    byte
	table string
	id    int
	v     string
}

// unchanged stands for a large value that an update left alone.
const unchanged = "(unchanged)"

func ins(table string, id int) row { return row{'c', table, id, "x"} }

func name(table string) unbottle.TableName { return unbottle.TableName{Schema: "public", Name: table} }

func newCluster(t testing.TB, opts ...kfake.Opt) *testLog {
	return &testLog{t: t, cluster: testenv.FakeKafka(t, opts...), partitions: 3}
}

// newLog returns a namespace whose first snapshot has row 1 of a, and none of b.
func newLog(t testing.TB) *testLog {
	l := newCluster(t)
	l.create(1)
	l.snapshot([]string{"a", "b"}, nil, ins("a", 1))
	return l
}

func (l *testLog) registry() string { return "kafka://" + strings.Join(l.cluster.ListenAddrs(), ",") }

func (l *testLog) create(id wire.NamespaceID) {
	var err error
	l.client, err = kafkaio.Dial(l.t.Context(), l.cluster.ListenAddrs(), nil, kgo.ProducerBatchMaxBytes(256<<10))
	require.NoError(l.t, err)
	l.t.Cleanup(l.client.Close)
	l.schemas, l.encoders, l.state, l.lsn = l.client.SchemaLog(wire.SchemasTopic(namespace)), map[string]*rowcodec.Encoder{}, wire.State{}, 0x100
	l.truncs = map[*kgo.Record]bool{}
	l.topic(wire.MarksTopic(namespace), 1)
	l.topic(wire.SchemasTopic(namespace), 1)
	l.topic(wire.RequestsTopic(namespace), 1)
	l.open(id)
	dir, err := regwriter.Open(l.t.Context(), registry.Config{Address: l.registry()})
	require.NoError(l.t, err)
	defer dir.Close()
	require.NoError(l.t, dir.Publish(l.t.Context(), registry.Namespace{
		Name: namespace, ID: id.String(), Source: registry.Source{SystemID: "1", Database: "shop"}, Brokers: l.cluster.ListenAddrs(),
		MarksTopic: wire.MarksTopic(namespace), SchemasTopic: wire.SchemasTopic(namespace), RequestsTopic: wire.RequestsTopic(namespace),
	}, false))
}

func (l *testLog) drop() {
	topics := []string{wire.MarksTopic(namespace), wire.SchemasTopic(namespace)}
	for _, live := range l.state.Tables {
		topics = append(topics, live.Topic)
	}
	require.NoError(l.t, l.client.DeleteTopics(l.t.Context(), topics...))
}

func (l *testLog) topic(topic string, partitions int32) {
	_, err := l.client.EnsureTopic(l.t.Context(), topic, kafkaio.TopicSpec{Partitions: partitions, MaxBatchBytes: 1 << 20})
	require.NoError(l.t, err)
}

// open starts an epoch.
func (l *testLog) open(id wire.NamespaceID) {
	log := marklog.New(l.client, wire.MarksTopic(namespace))
	head, err := log.Head(l.t.Context())
	require.NoError(l.t, err)
	l.writer, err = log.Open(l.t.Context(), head, id, new(l.state))
	require.NoError(l.t, err)
}

func (l *testLog) topicOf(table string) string {
	if l.single {
		return wire.SingleTopic(namespace)
	}
	return wire.TableTopic(namespace, name(table))
}

func (l *testLog) table(table string) (encoder *rowcodec.Encoder, prefix []byte) {
	if encoder = l.encoders[table]; encoder == nil {
		var err error
		encoder, err = rowcodec.NewEncoder(namespace, &unbottle.Table{TableName: name(table), FullIdentity: l.full, Columns: []unbottle.Column{
			{Name: "id", Type: "bigint", OID: pgtype.Int8OID, Modifier: -1, Key: !l.keyless},
			{Name: "v", Type: "text", OID: pgtype.TextOID, Modifier: -1},
		}})
		require.NoError(l.t, err)
		schema := encoder.ValueSchema()
		_, err = l.schemas.Publish(l.t.Context(), wire.SingleObjectPrefix(schema.Fingerprint), schema.JSON)
		require.NoError(l.t, err)
		l.topic(l.topicOf(table), l.partitions)
		l.forget(table)
		l.encoders[table] = encoder
		l.state.Tables = append(l.state.Tables, wire.LiveTable{Table: name(table), Topic: l.topicOf(table), Partitions: l.partitions, FullIdentity: l.full})
	}
	return encoder, wire.SingleObjectPrefix(encoder.ValueSchema().Fingerprint)
}

// forget takes a table out of the state.
func (l *testLog) forget(table string) {
	delete(l.encoders, table)
	l.restate = true
	l.state.Tables = slices.DeleteFunc(slices.Clone(l.state.Tables), func(live wire.LiveTable) bool { return live.Table == name(table) })
}

func (l *testLog) add(stamp wire.Stamp, r row) {
	encoder, prefix := l.table(r.table)
	cells := []pgtext.Cell{{Kind: unbottle.Present, Text: fmt.Append(nil, r.id)}, {Kind: unbottle.Present, Text: []byte(r.v)}}
	if r.v == unchanged {
		cells[1] = pgtext.Cell{}
	}
	change := rowcodec.Change{Op: rowcodec.Op(r.op | 0x20), KeyChange: r.op < 'a'}
	switch change.Op {
	case rowcodec.Delete:
		change.Before, change.KeyOnly = cells, !slices.ContainsFunc(l.state.Tables, func(live wire.LiveTable) bool {
			return live.Table == name(r.table) && live.FullIdentity
		})
	case rowcodec.Create, rowcodec.Update, rowcodec.Read:
		change.After = cells
	}
	stamp.Epoch, stamp.CommitLSN = l.writer.Last().Epoch, l.lsn
	value, err := encoder.AppendBody(stamp.Append(prefix), &change)
	require.NoError(l.t, err)
	record := &kgo.Record{Topic: l.topicOf(r.table), Partition: int32(r.id) % l.partitions, Value: value}
	if l.pending = append(l.pending, record); r.op == 't' {
		l.truncs[record] = true
	}
}

// commit queues a transaction's records. Its time is epoch0 plus LSN seconds.
func (l *testLog) commit(rows ...row) *testLog {
	counts := map[string]int64{}
	for _, r := range rows {
		counts[name(r.table).String()]++
	}
	var entries []wire.TableCount
	for table, n := range counts {
		entries = append(entries, wire.TableCount{Table: table, Records: n})
	}
	l.last = wire.Commit{LSN: l.lsn, XID: uint32(l.lsn), Time: epoch0.Add(time.Duration(l.lsn) * time.Second).UnixMicro()}
	stamp := wire.Stamp{XID: l.last.XID, CommitTime: l.last.Time, Total: int64(len(rows)), Counts: wire.AppendCounts(nil, entries...)}
	for seq, r := range rows {
		stamp.Seq = int64(seq)
		l.add(stamp, r)
	}
	l.lsn += 0x10
	return l
}

// flush writes the queued records, and returns their runs.
func (l *testLog) flush() (runs []wire.Run) {
	require.NoError(l.t, l.client.ProduceSync(l.t.Context(), l.pending...).FirstErr())
	places := map[kafkaio.Partition]int{}
	for _, record := range l.pending {
		p := kafkaio.Partition{Topic: record.Topic, Number: record.Partition}
		if _, ok := places[p]; !ok {
			places[p], runs = len(runs), append(runs, wire.Run{Topic: p.Topic, Partition: p.Number, First: record.Offset})
		}
		run := &runs[places[p]]
		run.Last, run.Records, run.Bytes = record.Offset, run.Records+1, run.Bytes+int64(len(record.Value))
		run.Truncates = run.Truncates || l.truncs[record]
	}
	l.pending = nil
	return runs
}

func (l *testLog) append(mark *wire.Mark) *wire.Mark {
	mark.To, mark.Last, mark.Stale = l.lsn, l.last, l.stale
	mark.Joining, mark.Seeding = l.joining, l.seeding
	if l.restate || mark.Snapshot != nil {
		mark.State, l.restate = new(l.state), false
	}
	require.NoError(l.t, l.writer.Append(l.t.Context(), mark))
	return mark
}

func (l *testLog) mark() *wire.Mark {
	return l.append(&wire.Mark{Kind: wire.KindStream, Runs: l.flush()})
}

// idle moves the log on with no changes.
func (l *testLog) idle() *wire.Mark {
	l.lsn += 0x10
	return l.mark()
}

// snapshot copies tables. edit, unless nil, may change the mark first.
func (l *testLog) snapshot(tables []string, edit func(*wire.Snapshot), rows ...row) *wire.Mark {
	snapshot := &wire.Snapshot{}
	for _, table := range tables {
		_, prefix := l.table(table)
		snapshot.Tables = append(snapshot.Tables, wire.CopiedTable{Table: name(table), Topic: l.topicOf(table), Prefix: prefix})
	}
	for seq, r := range rows {
		r.op = 'r'
		l.add(wire.Stamp{Seq: int64(seq)}, r)
		snapshot.Tables[slices.Index(tables, r.table)].Rows++
	}
	if edit != nil {
		edit(snapshot)
	}
	return l.append(&wire.Mark{Kind: wire.KindSnapshot, Runs: l.flush(), Snapshot: snapshot})
}

// begin opens a backfill of each table, and returns its BegunAt.
func (l *testLog) begin(tables ...string) int64 {
	begunAt := l.writer.Last().At + 1
	l.state.Backfills = slices.Clone(l.state.Backfills)
	for _, table := range tables {
		_, prefix := l.table(table)
		l.state.Backfills = append(l.state.Backfills, wire.Backfill{Table: name(table), Topic: l.topicOf(table), Prefix: prefix, BegunAt: begunAt})
	}
	l.restate = true
	return l.mark().At
}

// chunk writes rows of backfills, and a chunk for each table that it empties.
func (l *testLog) chunk(empties []string, rows ...row) *wire.Mark {
	var chunks []wire.Chunk
	for _, table := range empties {
		chunks = append(chunks, wire.Chunk{Table: name(table), Empties: true})
	}
	for _, r := range rows {
		r.op = 'r'
		l.chunkSeq++
		l.add(wire.Stamp{Seq: l.chunkSeq}, r)
		i := slices.IndexFunc(chunks, func(c wire.Chunk) bool { return c.Table == name(r.table) })
		if i < 0 {
			i, chunks = len(chunks), append(chunks, wire.Chunk{Table: name(r.table)})
		}
		chunks[i].Rows++
	}
	return l.append(&wire.Mark{Kind: wire.KindChunk, Runs: l.flush(), Chunks: chunks})
}

// end writes the snapshot that ends all open backfills.
func (l *testLog) end(edit func(*wire.Snapshot)) *wire.Mark {
	snapshot := &wire.Snapshot{}
	for _, b := range l.state.Backfills {
		snapshot.Tables = append(snapshot.Tables, wire.CopiedTable{Table: b.Table, Topic: b.Topic, Prefix: b.Prefix, BegunAt: &b.BegunAt})
	}
	if edit != nil {
		edit(snapshot)
	}
	l.state.Backfills, l.joining, l.seeding = nil, nil, false
	return l.append(&wire.Mark{Kind: wire.KindSnapshot, Snapshot: snapshot})
}

func restated(s *wire.Snapshot) {
	for i := range s.Tables {
		s.Tables[i].Restated = true
	}
}

func (l *testLog) config(config consumer.Config) consumer.Config {
	config.Registry, config.Namespace = l.registry(), namespace
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(l.t.Output(), nil))
	}
	return config
}

func (l *testLog) consumer(config consumer.Config) *consumer.Consumer {
	l.t.Helper()
	c, err := consumer.Open(bounded(l.t), l.config(config))
	require.NoError(l.t, err)
	l.t.Cleanup(c.Close)
	return c
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// describe prints a transaction in short: "110 +a1 ~a1>2 -b3 !a" is the commit
// at LSN 110 of an insert, an update of a key, a delete and a truncation.
func describe(txn *unbottle.Transaction) (string, error) {
	words := []string{fmt.Sprintf("%X", uint64(txn.LSN))}
	if txn.Idle {
		words = []string{fmt.Sprintf("idle %X", uint64(txn.Position.LSN()))}
	}
	for _, table := range txn.Replaces {
		words = append(words, "replaces:"+table.Name)
	}
	for _, table := range txn.Removes {
		words = append(words, "removes:"+table.Name)
	}
	for _, table := range txn.Stale {
		words = append(words, "stale:"+table.Name)
	}
	for _, table := range txn.Joining {
		words = append(words, "joining:"+table.Name)
	}
	for c, err := range txn.Changes() {
		if err != nil {
			return "", err
		}
		ids := []string{c.Before.Value("id").Text, c.After.Value("id").Text}
		words = append(words, string(" +~-!"[c.Op])+c.Table.Name+strings.Trim(strings.Join(ids, ">"), ">"))
	}
	return strings.Join(words, " "), nil
}

// reader pulls from a consumer's loop.
type reader struct {
	t    testing.TB
	next func() (*unbottle.Transaction, error, bool)
	stop func()
}

func read(t testing.TB, transactions iter.Seq2[*unbottle.Transaction, error]) *reader {
	next, stop := iter.Pull2(transactions)
	t.Cleanup(stop)
	return &reader{t, next, stop}
}

func (l *testLog) read(config consumer.Config) *reader {
	l.t.Helper()
	return read(l.t, l.consumer(config).Transactions(bounded(l.t)))
}

// expect reads the described transactions, and returns the last.
func (r *reader) expect(want ...string) (txn *unbottle.Transaction) {
	r.t.Helper()
	for _, want := range want {
		var err error
		txn, err, _ = r.next()
		require.NoError(r.t, err)
		if got, err := describe(txn); err != nil || got != want {
			r.t.Fatalf("got %.300q and %v, want %.300q", got, err, want)
		}
	}
	return txn
}

// fails returns the error that must come next, and that must end the loop.
func (r *reader) fails(want string) error {
	r.t.Helper()
	txn, err, _ := r.next()
	if err == nil || !strings.Contains(err.Error(), want) {
		r.t.Fatalf("got %+v and %v, want an error with %q", txn, err, want)
	}
	if _, _, more := r.next(); more {
		r.t.Fatal("the loop went on after an error")
	}
	return err
}

const firstSnapshot = "100 replaces:a replaces:b !a !b +a1"
