package wire

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/testenv/golden"
)

var (
	migrated = unbottle.TableName{Schema: "public", Name: "orders"}
	bounds   = []unbottle.PartitionBound{{Columns: []string{"day"}, Bound: "DEFAULT"}}

	everyField = SchemaChange{
		Seq: 3, Command: "ALTER TABLE", Statement: "ALTER TABLE orders ADD n int", Role: "app",
		Effects: []unbottle.Effect{{
			Kind: unbottle.ColumnAdded, Table: migrated, Other: migrated, Column: "n", Type: "integer", From: "a", To: "b", Value: new("1"), Bounds: bounds,
		}},
		Replay: pgstored.Replay{
			Gap: "why", Skipped: "why not", SQL: []string{"SELECT"}, Settings: map[string]string{"search_path": "public"}, Roles: []string{"app"},
			Privileges: true, Disowned: []string{"app"}, Early: true, Replaced: []unbottle.TableName{migrated}, Fills: []pgstored.Fill{{Table: migrated, Column: "n", Value: new("1")}},
			Objects: []pgstored.Object{{
				Type: "table", Names: []string{"public", "orders"}, Args: []string{"x"}, Identity: "public.orders",
				Created: true, Shape: map[string]string{"column n": "integer"},
			}},
			Major: 15, Restates: []string{"default"},
		},
	}
)

// The packed changes are kept apart, since compressors do not promise the same bytes.
func TestGoldenSchemaChanges(t *testing.T) {
	stored, err := json.Marshal(everyField)
	require.NoError(t, err)
	golden.Check(t, "v3/schema-change.json", string(stored))

	var packer Packer
	require.NoError(t, packer.Add(&everyField))
	var kept Packed
	require.NoError(t, json.Unmarshal([]byte(golden.Read(t, "v3/packed.json")), &kept))
	for _, packed := range []Packed{packer.Take(), kept} {
		changes, err := packed.Unpack()
		require.NoError(t, err)
		require.Len(t, changes, 1)
		got := SchemaChange{changes[0].Seq, changes[0].Command, changes[0].Statement, changes[0].Role, changes[0].Effects, pgstored.Replay{}}
		require.NoError(t, json.Unmarshal(changes[0].Replay, &got.Replay))
		require.Equal(t, everyField, got)

		_, err = packed[:len(packed)-3].Unpack()
		require.ErrorIs(t, err, ErrMalformed)
	}
	require.True(t, packer.Empty())
	require.ErrorContains(t, (&Packer{writer: packer.writer, unpacked: MaxUnpackedBytes - 9}).Add(&SchemaChange{Statement: strings.Repeat("x", 9)}), "over 256 MB")
}

func TestGoldenMarksWithDDL(t *testing.T) {
	state := &State{Capture: &Capture{Triggers: "digest"}, Tables: []LiveTable{{Table: migrated, Topic: "shop.all", Partitions: 4, Storage: Storage{
		Leaves:  map[uint32]StoredLeaf{7: {Name: migrated, Bounds: bounds}},
		Columns: map[int16]StoredColumn{1: {Name: "n", Type: 23, Modifier: -1, Dropped: true}},
	}}}}
	for name, want := range map[string]*Mark{
		"migration": {Version: 3, Kind: KindStream, Sequences: []unbottle.Sequence{{Name: migrated, Value: 9}}, Migration: &Migration{
			Commit: Commit{LSN: 0x80, XID: 7, Time: 1}, Changes: Packed("x"), Stops: []Stop{{migrated, unbottle.TableRenamed}}, Removed: []unbottle.TableName{migrated},
		}},
		"messages": {Version: 3, Kind: KindStream, StateAt: 9, State: &State{Messages: &Messages{[]string{"actor"}}, Gaps: []Gap{{Table: migrated, Reason: "why"}}}, Runs: []Run{
			{Topic: MessagesTopic("shop"), Records: 1}, {Topic: "shop.all", Records: 1, Synthetic: true},
		}},
		"gaps": {Version: 1, Kind: KindSnapshot, StateAt: 9, State: &State{}, Snapshot: &Snapshot{
			Tables: []CopiedTable{}, Accounted: true, Gaps: []Gap{{migrated, 0x80, "why", migrated}},
		}},
		"schema": {Version: 1, Kind: KindSnapshot, StateAt: 9, State: state, Snapshot: &Snapshot{Tables: []CopiedTable{}, Schema: &Schema{Packed("x"), true}}},
	} {
		want.At, want.Previous, want.To, want.Time = 9, 8, 0x100, time.Date(2024, 5, 17, 9, 41, 7, 0, time.UTC)
		checkJSONMark(t, "v3/mark-"+name+".json", want)
	}
}

func TestOnlyASnapshotWithTheSchemaIsABaseOnceThereIsOne(t *testing.T) {
	mark := &Mark{State: &State{}, Snapshot: &Snapshot{}}
	require.True(t, mark.IsBase())
	mark.State.Capture = &Capture{}
	require.False(t, mark.IsBase())
	mark.Snapshot.Schema = &Schema{}
	require.True(t, mark.IsBase())
}
