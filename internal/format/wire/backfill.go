package wire

import (
	"slices"
	"time"

	"github.com/unbottle/unbottle"
)

// Backfill is a table whose rows are being written in chunks, beside its changes.
// Its content at a later mark is the fold of its records since BegunAt.
type Backfill struct {
	Table unbottle.TableName `json:"table"`
	Topic string             `json:"topic"`
	// Prefix names a schema with the columns that all those records have, and their key if it has one.
	Prefix []byte `json:"prefix"`
	// Restated is set while only consumers that start at its snapshot need it.
	Restated bool `json:"restated,omitempty"`
	// BegunAt is the last mark before the fold, and BegunLSN and BegunTime are its own.
	BegunAt   int64        `json:"begun_at"`
	BegunLSN  unbottle.LSN `json:"begun_lsn"`
	BegunTime time.Time    `json:"begun_time"`
	Progress  Progress     `json:"progress,omitzero"`
}

// Progress is how far a backfill has come, and where a producer goes on.
type Progress struct {
	// Files is a digest of the relfilenodes that Pages counts. It is empty until
	// the table has been measured.
	Files string `json:"files,omitempty"`
	// The pages before NextPage have been written.
	NextPage int64 `json:"next_page,omitempty"`
	Pages    int64 `json:"pages,omitempty"`
	// Rows counts those written so far, and EstimatedRows is the planner's guess at all.
	Rows          int64 `json:"rows,omitempty"`
	EstimatedRows int64 `json:"estimated_rows,omitempty"`
}

// Done reports whether every page has been written.
func (p Progress) Done() bool { return p.Files != "" && p.NextPage >= p.Pages }

// Chunk is one table's share of a chunk mark.
type Chunk struct {
	Table unbottle.TableName `json:"table"`
	// Rows counts its records in the mark's runs.
	Rows int64 `json:"rows"`
	// Empties makes the fold forget the table's records in all earlier marks.
	Empties  bool     `json:"empties,omitempty"`
	Progress Progress `json:"progress,omitzero"`
}

// StalledTable is one whose backfill cannot begin or end.
type StalledTable struct {
	Table unbottle.TableName `json:"table"`
	// Reason is a sentence with the remedy.
	Reason string `json:"reason"`
}

// Patterns are those by which the user chose the tables.
type Patterns struct {
	Tables  []string `json:"tables,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
}

// WithProgress returns the state with the progress that later chunks report.
func (s *State) WithProgress(chunks map[unbottle.TableName]Progress) *State {
	current := *s
	current.Backfills = slices.Clone(s.Backfills)
	for i, backfill := range current.Backfills {
		if progress, found := chunks[backfill.Table]; found {
			current.Backfills[i].Progress = progress
		}
	}
	return &current
}

// OldestMark returns the first mark that a reader of this snapshot mark needs.
func (m *Mark) OldestMark() int64 {
	oldest := m.At
	for _, table := range m.Snapshot.Tables {
		if table.BegunAt != nil {
			oldest = min(oldest, *table.BegunAt)
		}
	}
	return oldest
}
