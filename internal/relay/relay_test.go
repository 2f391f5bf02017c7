package relay

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/relay/state"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/golden"
)

var orders = consumertest.Table("orders", "id int key", "note")

func TestWhereARelayResumesAndEnds(t *testing.T) {
	var source consumertest.Source
	stale := source.Add(unbottle.Transaction{Stale: []unbottle.TableName{orders.TableName}})
	idle, snapshot, commit := source.Add(unbottle.Transaction{Idle: true}), source.Snapshot([]*unbottle.Table{orders}), source.Commit()

	at := after(state.Checkpoint{}, stale)
	require.False(t, reached(at, stale.LSN) || beyond(at, commit, stale.LSN), "a table is stale")
	at.Partial = &state.Partial{Of: snapshot.Position, Cursor: "half"}
	at = after(at, idle)
	require.False(t, reached(at, stale.LSN), "a snapshot is half written")
	cursor, abandoned := resumeAt(at, snapshot)
	require.Equal(t, []any{"half", false}, []any{cursor, abandoned})
	cursor, abandoned = resumeAt(at, commit)
	require.Equal(t, []any{"", true}, []any{cursor, abandoned})

	require.True(t, reached(after(at, source.Add(unbottle.Transaction{Idle: true})), stale.LSN), "the rest of it is left out")

	at = after(at, snapshot)
	require.True(t, reached(at, stale.LSN) && beyond(at, commit, commit.LSN))
	require.False(t, reached(at, 0) || beyond(at, commit, 0) || beyond(at, commit, commit.LSN+1))
}

func TestSnapshotRowsComeInOneOrder(t *testing.T) {
	items := consumertest.Table("items", "id int key", "note")
	var rows []unbottle.Change
	for i := range 6 {
		table := []*unbottle.Table{orders, items}[i/3]
		values := []unbottle.Value{{Kind: unbottle.Present, Text: strconv.Itoa(i)}, {Kind: unbottle.Null}}
		rows = append(rows, unbottle.Change{Table: table, Op: unbottle.Insert, After: unbottle.NewRow(table, values), Seq: int64(i%3) * 200})
	}
	truncation := unbottle.Change{Table: orders, Op: unbottle.Truncate, Seq: -1}
	txn := &unbottle.Transaction{Replaces: []*unbottle.Table{orders, items}}
	txn.Changes = func() iter.Seq2[unbottle.Change, error] {
		return func(yield func(unbottle.Change, error) bool) {
			yield(truncation, nil)
			for _, row := range slices.Backward(rows) {
				yield(row, nil)
			}
		}
	}
	ordered := newOrderedRows(txn, 0, t.TempDir())
	for range 2 {
		var got []unbottle.Change
		for change, err := range ordered.changes() {
			require.NoError(t, err)
			got = append(got, change)
		}
		require.Equal(t, append([]unbottle.Change{truncation}, rows...), got)
	}
}

func TestOnlyWhatIsSealedIsCommittedAndReadBack(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	r := New(Config{Name: "r", Format: "test", Consumer: consumer.Config{
		Namespace: "shop", Brokers: testenv.FakeKafka(t).ListenAddrs(), Logger: slog.New(slog.DiscardHandler),
	}})
	require.NoError(t, r.prepare(ctx))
	txn := new(consumertest.Source).Commit()
	takeOver := func() *output {
		out, err := r.takeOver(ctx, func(error) {})
		require.NoError(t, err)
		_, err = out.Topic(ctx, "out", kafkaio.TopicSpec{Partitions: 2})
		require.NoError(t, err)
		out.txn = txn
		return out
	}
	readBack := func(out *output) (records []Record) {
		for record, err := range out.ReadBack(ctx, "out") {
			require.NoError(t, err)
			records = append(records, record)
		}
		return records
	}

	first, tombstone := takeOver(), Record{Topic: "out", Partition: 1, Key: []byte("k")}
	require.ErrorIs(t, first.Emit(Record{Topic: "out", Value: make([]byte, 2<<20)}), ErrTooLarge)
	require.NoError(t, first.Emit(tombstone))
	first.Note("kept", []byte("yes"))
	require.NoError(t, first.Progress(ctx, "1"))
	require.Equal(t, []Record{tombstone}, readBack(first))

	second := takeOver()
	require.NoError(t, first.Emit(Record{Topic: "out", Value: []byte("fenced")}))
	require.NoError(t, first.Progress(ctx, "2"))
	require.Error(t, first.close())
	require.Equal(t, map[string][]byte{"kept": []byte("yes")}, second.Notes())
	second.Note("kept", nil)
	require.NoError(t, second.Emit(Record{Topic: "out", Value: []byte("unsealed")}))
	require.NoError(t, second.close())

	third := takeOver()
	require.Equal(t, []Record{tombstone}, readBack(third))
	require.Len(t, third.Notes(), 1)
	var stored string
	for record, err := range third.client.Committed(ctx, kafkaio.Partition{Topic: r.topic}, 0, 100, false) {
		require.NoError(t, err)
		stored += record.Topic + " " + string(record.Key) + " " + string(record.Value) + "\n"
	}
	golden.Check(t, "state-v1.txt", stored)
	require.NoError(t, third.close())
}
