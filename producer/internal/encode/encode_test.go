package encode_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/encode"
)

var commit = wire.Commit{LSN: 100, XID: 7, Time: 1}

func newTable(t *testing.T, name string) (*encode.Table, *rowcodec.Decoder) {
	parsed, err := unbottle.ParseTableName(name)
	require.NoError(t, err)
	table := &unbottle.Table{TableName: parsed, Columns: []unbottle.Column{
		{Name: "id", Type: "integer", OID: pgtype.Int4OID, Modifier: -1, Key: true},
		{Name: "note", Type: "text", OID: pgtype.TextOID, Modifier: -1},
	}}
	codec, err := rowcodec.NewEncoder("shop", table)
	require.NoError(t, err)
	decoder, err := rowcodec.NewDecoder(codec.ValueSchema().JSON)
	require.NoError(t, err)
	return encode.NewTable(table, codec, encode.Destination{
		Topic: name, Partitions: 8, KeyPrefix: wire.ConfluentPrefix(1), ValuePrefix: wire.ConfluentPrefix(2),
		MaxRowBytes: 200 << 10, MaxRecordBytes: 150 << 10,
	}), decoder
}

// row takes "?" for a large value that was not sent.
func row(values ...string) (cells []pgtext.Cell) {
	for _, value := range values {
		cell := pgtext.Cell{Kind: unbottle.Present, Text: []byte(value)}
		if value == "?" {
			cell = pgtext.Cell{Kind: unbottle.Absent}
		}
		cells = append(cells, cell)
	}
	return cells
}

func stamp(t *testing.T, txn *encode.Transaction) (parts []*batch.Part, records []wire.Record) {
	last, err := txn.Stamp(3, commit, func(full *batch.Part) error {
		parts = append(parts, full)
		return nil
	})
	require.NoError(t, err)
	parts = append(parts, last)
	for _, part := range parts {
		for _, raw := range part.Records {
			record, err := wire.ParseRecord(raw.Value)
			require.NoError(t, err)
			records = append(records, record)
		}
	}
	return parts, records
}

func TestEveryRecordHasItsTransactionsCounts(t *testing.T) {
	orders, decoder := newTable(t, "orders")
	altered, _ := newTable(t, "orders")
	items, _ := newTable(t, "items")
	txn := encode.NewTransaction(t.TempDir(), func(int64) {})
	require.NoError(t, txn.Add(items, encode.Change{Insert: true, After: row("9", "forgotten")}))
	txn.Reset()

	require.NoError(t, txn.Add(orders, encode.Change{Insert: true, After: row("1", "a")}))
	require.NoError(t, txn.Add(orders, encode.Change{Before: row("1", "a"), After: row("1", "?")}))
	require.NoError(t, txn.Truncate(items))
	require.NoError(t, txn.Add(altered, encode.Change{KeyOnly: true, Before: row("1", ""), After: row("2", "?")}))
	require.NoError(t, txn.Add(altered, encode.Change{KeyOnly: true, Before: row("2", "")}))
	parts, records := stamp(t, txn)

	var lines []string
	for i, record := range records {
		s := record.Stamp
		require.Equal(t, wire.Stamp{Epoch: 3, XID: 7, CommitLSN: 100, CommitTime: 1, Seq: int64(i), Total: 6, Counts: s.Counts}, s)
		require.Equal(t, [2]int64{5, 1}, [2]int64{s.Counts.Of("public.orders"), s.Counts.Of("public.items")})
		decoded, err := decoder.Decode(record.Body)
		require.NoError(t, err)
		lines = append(lines, fmt.Sprintf("%c %q key change: %t", decoded.Op, decoded.After.Value("note").Text, decoded.KeyChange))
	}
	require.Equal(t, []string{
		`c "a" key change: false`, `u "a" key change: false`, `t "" key change: false`,
		`d "" key change: true`, `c "" key change: true`, `d "" key change: false`,
	}, lines)
	raw := parts[0].Records
	require.Equal(t, []int{2}, parts[0].Truncates)
	require.Equal(t, raw[0].Partition, raw[3].Partition, "a key keeps its partition through a migration")
	require.NotEqual(t, raw[3].Key, raw[4].Key)
}

func TestAWideTransactionCountsOnlyEachRecordsTable(t *testing.T) {
	txn := encode.NewTransaction(t.TempDir(), func(int64) {})
	for i := range wire.MaxCountedTables + 1 {
		table, _ := newTable(t, fmt.Sprint("t", i))
		require.NoError(t, txn.Truncate(table))
	}
	_, records := stamp(t, txn)
	counts := records[1].Stamp.Counts
	require.Equal(t, [2]int64{0, 1}, [2]int64{counts.Of("public.t0"), counts.Of("public.t1")})
}

func TestALargeTransactionWaitsOnDiskAndKeepsItsOrder(t *testing.T) {
	table, decoder := newTable(t, "orders")
	var onDisk int64
	txn := encode.NewTransaction(t.TempDir(), func(bytes int64) { onDisk = bytes })
	for i := range 200 {
		require.NoError(t, txn.Add(table, encode.Change{Insert: true, After: row(fmt.Sprint(i), strings.Repeat("x", 100<<10))}))
	}
	require.Positive(t, onDisk)
	parts, records := stamp(t, txn)
	require.Greater(t, len(parts), 15)
	for _, part := range parts {
		require.True(t, part.Alone)
	}
	require.Len(t, records, 200)
	for i, record := range records {
		decoded, err := decoder.Decode(record.Body)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(i), decoded.After.Value("id").Text)
	}
	txn.Reset()
	require.Zero(t, onDisk)
}

func TestARowThatCannotBeCarriedIsNamed(t *testing.T) {
	table, _ := newTable(t, "orders")
	txn := encode.NewTransaction(t.TempDir(), func(int64) {})
	add := func(note string) error { return txn.Add(table, encode.Change{Insert: true, After: row("5", note)}) }
	require.ErrorContains(t, add("\xff"), `public.orders with "id" = "5"`)
	require.ErrorContains(t, add(strings.Repeat("x", 300<<10)), "Config.MaxRowBytes")
	require.ErrorAs(t, add(strings.Repeat("x", 160<<10)), new(*encode.TopicLimitError))
	require.True(t, txn.Empty())
}

func TestAWideTransactionStillCountsItsMessages(t *testing.T) {
	txn := encode.NewTransaction(t.TempDir(), func(int64) {})
	for i := range wire.MaxCountedTables + 1 {
		table, _ := newTable(t, fmt.Sprint("t", i))
		require.NoError(t, txn.Truncate(table))
	}
	messages, _ := newTable(t, wire.MessagesLabel)
	require.NoError(t, txn.Add(messages, encode.Change{Insert: true, After: row("1", "a")}))
	_, records := stamp(t, txn)
	for _, record := range records {
		require.EqualValues(t, 1, record.Stamp.Counts.Of(wire.MessagesLabel))
	}
	require.Zero(t, records[0].Stamp.Counts.Of("public.t1"))
}
