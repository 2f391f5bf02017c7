package transactions

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/testenv/golden"
)

type row = consumertest.Row

var (
	orders = consumertest.Table("orders", "id int key", "note", "total bigint", "paid boolean", "ratio float8", "sizes int[]", "doc jsonb")
	log    = consumertest.Table(`"My Log"`, "line")
)

func encode(t *testing.T, limit int, txn *unbottle.Transaction, resume string) (parts []Part) {
	require.NoError(t, NewEncoder(limit).Encode(txn, resume, func(part Part) error {
		require.True(t, json.Valid(part.JSON), "%s", part.JSON)
		parts = append(parts, part)
		return nil
	}))
	return parts
}

func TestGoldenRecords(t *testing.T) {
	var source consumertest.Source
	migration := source.Add(unbottle.Transaction{Removes: []unbottle.TableName{log.TableName}, Stale: []unbottle.TableName{orders.TableName}},
		consumertest.Insert(consumertest.Table("orders", "id bigint key"), row{"id": 1}), consumertest.Truncate(orders))
	migration.SchemaChanges = []unbottle.SchemaChange{{Command: "ALTER TABLE", Statement: "ALTER TABLE ...", Role: "ann", Effects: []unbottle.Effect{
		{Kind: unbottle.ColumnAdded, Table: orders.TableName, Column: "c", Type: "text", Value: new("")},
		{Kind: unbottle.LabelRenamed, Table: orders.TableName, Column: "mood", To: "ok"},
		{Kind: unbottle.PartitionDetached, Table: orders.TableName, Other: log.TableName, Bounds: []unbottle.PartitionBound{{Columns: []string{"id"}, Bound: "DEFAULT"}}},
	}}}
	var all strings.Builder
	for _, txn := range []*unbottle.Transaction{
		migration,
		source.Snapshot([]*unbottle.Table{orders}, consumertest.Insert(orders, row{
			"id": 1, "note": "\"\\\n\x1fé", "total": int64(1) << 62, "paid": true, "ratio": "-Infinity", "sizes": "{{1,NULL},{3,4}}", "doc": "null",
		})),
		source.Add(unbottle.Transaction{Idle: true}),
		source.Commit(consumertest.Update(orders, row{"id": 1}, row{"id": 2, "ratio": 1.5, "sizes": "[0:0]={1}", "doc": nil}), consumertest.Delete(log, row{"line": "x"})),
	} {
		for _, part := range encode(t, 1<<20, txn, "") {
			all.WriteString(string(part.JSON) + "\n")
		}
	}
	golden.Check(t, "v1.jsonl", all.String())
}

func TestPartsFitAndResumeAnywhere(t *testing.T) {
	const limit = 1500
	var changes []consumertest.Change
	for i := range 30 {
		changes = append(changes, consumertest.Insert(orders, row{"id": i}), consumertest.Insert(log, row{"line": strings.Repeat("x", i*i*2)}))
	}
	txn := new(consumertest.Source).Commit(changes...)
	parts, events := encode(t, limit, txn, ""), 0
	for i, part := range parts {
		var got struct {
			Part           int
			Last           bool
			Tables, Events []struct {
				Table string
				Shape int
			}
		}
		require.NoError(t, json.Unmarshal(part.JSON, &got))
		require.Equal(t, []any{i + 1, i == len(parts)-1}, []any{got.Part, got.Last})
		require.True(t, len(part.JSON) <= limit || len(got.Events) == 1, "%s", part.JSON)
		for _, event := range got.Events {
			require.Equal(t, event.Table, got.Tables[event.Shape].Table)
			events++
		}
		if !got.Last {
			require.Equal(t, parts[i+1:], encode(t, limit, txn, part.Cursor))
		}
	}
	require.Equal(t, len(changes), events)
	golden.Check(t, "cursor-v1.txt", parts[1].Cursor+"\n")
	for _, cursor := range []string{`1 2 99 ""`, `1 99 0 ""`} {
		require.ErrorIs(t, NewEncoder(limit).Encode(txn, cursor, nil), errOtherEvents)
	}
}

func TestAFailedTransactionHasNoLastPart(t *testing.T) {
	txn := new(consumertest.Source).Commit(consumertest.Insert(orders, row{"id": 1}), consumertest.Fail(unbottle.ErrPositionExpired))
	require.ErrorIs(t, NewEncoder(1<<20).Encode(txn, "", func(Part) error { return errors.New("a part came") }), unbottle.ErrPositionExpired)
}
