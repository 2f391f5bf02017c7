package producer

import (
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// Phase is what a producer is doing.
type Phase string

// The phases. The zero Phase is that before Run.
const (
	PhaseStarting  Phase = "starting" // connecting, at first or after an error
	PhaseStandby   Phase = "standby"  // another producer has the namespace
	PhaseCopying   Phase = "copying"  // the first snapshot, or a reseeding, has not ended
	PhaseStreaming Phase = "streaming"
	PhaseStopped   Phase = "stopped"
)

// Stats are a producer's figures at one moment.
type Stats struct {
	Phase Phase
	// Published is the point before which every commit is in Kafka and marked, and
	// LastCommit is when the source made the last of them.
	Published  unbottle.LSN
	LastCommit time.Time
	// LagBytes is the source's WAL after the slot's position, and RetainedBytes all
	// the WAL that the slot holds back. They are refreshed every few seconds.
	LagBytes, RetainedBytes int64
	// SpareBytes is how much more WAL the source can write before
	// max_slot_wal_keep_size invalidates the slot, or nil if there is no limit.
	SpareBytes *int64
	// SpilledBytes is how much of the current transaction is on disk.
	SpilledBytes int64
	// CopiedRows is how far the current or last snapshots have come, and
	// EstimatedRows is the planner's guess at their end.
	CopiedRows, EstimatedRows int64
	// Backfills counts the tables that are being read for a snapshot, and TablesStalled
	// those whose backfill cannot begin or end. The log and `unbottle status` say why.
	Backfills, TablesStalled int

	// TablesLeftOut counts the tables that the patterns seem to choose and that are
	// not published, apart from extensions'. The log and `unbottle status` name them.
	TablesLeftOut int

	// Totals since New. Bytes counts keys and values before compression, and
	// Retries the times that the producer had to start over.
	Transactions, Records, Bytes, Marks, Retries int64
	// SchemaChanges counts the DDL statements since New.
	SchemaChanges int64
}

type meter struct {
	mu    sync.Mutex
	stats Stats
}

func (m *meter) update(change func(*Stats)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.stats)
}

func (m *meter) setPhase(phase Phase) { m.update(func(s *Stats) { s.Phase = phase }) }

func (m *meter) spilled(bytes int64) { m.update(func(s *Stats) { s.SpilledBytes = bytes }) }

func (m *meter) copied(rows, estimate int64) {
	m.update(func(s *Stats) { s.CopiedRows, s.EstimatedRows = rows, estimate })
}

func (m *meter) written(records, bytes int) {
	m.update(func(s *Stats) {
		s.Records += int64(records)
		s.Bytes += int64(bytes)
	})
}

func (m *meter) opened(open *wire.Mark) {
	m.update(func(s *Stats) {
		if !open.Seeding {
			s.Published = open.To
		}
		s.noteState(open.State)
	})
}

func (s *Stats) noteState(state *wire.State) {
	s.TablesLeftOut, s.Backfills, s.TablesStalled = countLeftOut(state), len(state.Backfills), len(state.Stalled)
}

func countLeftOut(state *wire.State) (count int) {
	for _, table := range state.LeftOut {
		if table.Cause != string(pgcatalog.ExtensionTable) {
			count++
		}
	}
	return count
}

func (m *meter) marked(mark *wire.Mark, transactions int64) {
	m.update(func(s *Stats) {
		s.Marks++
		if mark.State != nil {
			s.noteState(mark.State)
		}
		if mark.Seeding { // consumers get nothing of it yet
			return
		}
		s.Published = mark.To
		s.Transactions += transactions
		if mark.Last != (wire.Commit{}) {
			s.LastCommit = time.UnixMicro(mark.Last.Time)
		}
	})
}

// sawSlots reports the slot that holds back the most.
func (m *meter) sawSlots(slots []pgsource.Slot) {
	var worst pgsource.Slot
	var lag int64
	for _, slot := range slots {
		lag = max(lag, slot.LagBytes)
		if slot.RetainedBytes >= worst.RetainedBytes {
			worst = slot
		}
	}
	m.update(func(s *Stats) {
		s.LagBytes = lag
		s.RetainedBytes = worst.RetainedBytes
		s.SpareBytes = worst.SpareBytes
	})
}

func (m *meter) read() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stats
}
