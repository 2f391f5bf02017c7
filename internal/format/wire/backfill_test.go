package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

// backfillMarks has a mark for each part of backfills that version 1 lacks.
func backfillMarks() map[string]*Mark {
	orders := unbottle.TableName{Schema: "public", Name: "orders"}
	written := time.Date(2024, 5, 17, 9, 41, 7, 0, time.UTC)
	progress := Progress{Files: "f", NextPage: 512, Pages: 2000, Rows: 31000, EstimatedRows: 120000}
	live := []LiveTable{{Table: orders, Topic: "shop.all", Partitions: 4}}
	stating := func(state State) *Mark {
		state.Patterns = &Patterns{Tables: []string{"public.*"}, Exclude: []string{"log"}}
		return &Mark{Kind: KindStream, StateAt: 9, State: &state}
	}
	marks := map[string]*Mark{
		"seeding": {Kind: KindStream, Seeding: true, From: 0x900},
		"joining": {Kind: KindStream, Joining: []unbottle.TableName{orders}},
		"backfills": stating(State{
			Joining: live, Stalled: []StalledTable{{orders, "why"}},
			Backfills: []Backfill{{
				Table: orders, Topic: "shop.all", Prefix: SingleObjectPrefix(1), Restated: true,
				BegunAt: 4, BegunLSN: 0x80, BegunTime: written, Progress: progress,
			}},
		}),
		"requested": stating(State{Tables: live, Requested: []unbottle.TableName{orders}}),
		"restating": stating(State{Tables: live, Restating: true}),
		"chunk": {
			Kind: KindChunk, Chunks: []Chunk{{Table: orders, Rows: 10, Empties: true, Progress: progress}},
			Runs: []Run{{Topic: "shop.all", Partition: 3, Last: 9, Records: 10, Bytes: 800}},
		},
		"snapshot": {
			Kind: KindSnapshot, StateAt: 9, State: &State{Tables: live},
			Snapshot: &Snapshot{Tables: []CopiedTable{{Table: orders, Topic: "shop.all", Prefix: SingleObjectPrefix(1), BegunAt: new(int64(4))}}},
		},
	}
	for _, m := range marks {
		m.Version, m.At, m.Previous, m.Namespace, m.To, m.Time, m.BaseAt = 2, 9, 8, 0xfedcba9876543210, 0x100, written, None
	}
	return marks
}

func TestGoldenBackfillMarks(t *testing.T) {
	for name, want := range backfillMarks() {
		checkJSONMark(t, "v2/mark-"+name+".json", want)
	}
}

func TestDamagedBackfillMarks(t *testing.T) {
	for name, damage := range map[string]func(*Mark){
		"seeding":  func(m *Mark) { m.Seeding, m.Joining = false, []unbottle.TableName{{}} },
		"chunk":    func(m *Mark) { m.Chunks = nil },
		"snapshot": func(m *Mark) { *m.Snapshot.Tables[0].BegunAt = m.At },
	} {
		m := backfillMarks()[name]
		damage(m)
		_, err := reread(t, m)
		require.ErrorIs(t, err, ErrMalformed, name)
	}
}
