package admin

import (
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// rateWindow is how far back from the last mark a rate is measured.
const rateWindow = 20 * time.Second

// Progress is how far some backfills have come.
type Progress struct {
	Rows int64 `json:"rows"`
	// RowsLeft is an estimate, and 0 where there is none.
	RowsLeft      int64   `json:"rows_left"`
	RowsPerSecond float64 `json:"rows_per_second"`
	// SecondsLeft is nil without both an estimate and a rate.
	SecondsLeft *float64 `json:"seconds_left"`
}

// BackfillStatus is a table that is being read for a snapshot.
type BackfillStatus struct {
	unbottle.TableName
	// Cause is seeding, stale, joining, requested or restated.
	Cause string    `json:"cause"`
	Since time.Time `json:"since"`
	// Read is set once all its pages are in Kafka. It may then wait for other tables.
	Read bool `json:"read"`
	Progress
}

// StalledStatus is a table whose backfill cannot begin or end.
type StalledStatus struct {
	unbottle.TableName
	Reason string `json:"reason"`
}

// describeBackfills fills in what s says of snapshots to come.
func (n *Namespace) describeBackfills(ctx context.Context, s *Status, head *wire.Mark) error {
	state, err := n.marks.StateWithProgress(ctx, head)
	if err != nil {
		return err
	}
	s.Joining, s.Stalled = joiningTables(head, state), []StalledStatus{}
	for _, t := range state.Stalled {
		s.Stalled = append(s.Stalled, StalledStatus{t.Table, t.Reason})
	}
	var rates rates
	if s.Producer != nil && len(state.Backfills) > 0 {
		if err := n.observeRecent(ctx, &rates, head); err != nil {
			return err
		}
	}
	s.Backfills, s.BackfillTotal = rates.describe(head, state)
	return nil
}

func (n *Namespace) observeRecent(ctx context.Context, rates *rates, head *wire.Mark) error {
	first, err := n.marks.Search(ctx, func(m *wire.Mark) bool { return head.Time.Sub(m.Time) <= rateWindow })
	if first == nil {
		return err
	}
	for mark, err := range n.marks.Between(ctx, first.At, head.At+1) {
		if err != nil {
			return err
		}
		rates.observe(mark)
	}
	return nil
}

// joiningTables includes those that have no topic yet, which only the mark lists.
func joiningTables(mark *wire.Mark, state *wire.State) []unbottle.TableName {
	names := append([]unbottle.TableName{}, mark.Joining...)
	if mark.Seeding {
		for _, table := range state.Joining {
			names = append(names, table.Table)
		}
	}
	return names
}

// rates measures how fast chunks come, and does no I/O.
type rates struct {
	all     meter
	byTable map[unbottle.TableName]meter
}

// meter counts from its first chunk on, since a table may have waited long for its turn.
type meter struct {
	since time.Time
	rows  int64
}

func (m meter) add(at time.Time, rows int64) meter {
	switch {
	case m.since.IsZero():
		m.since = at
	case at.After(m.since):
		m.rows += rows
	}
	return m
}

func (m meter) progress(rows, left int64, now time.Time) Progress {
	p := Progress{Rows: rows, RowsLeft: left}
	if m.rows > 0 && now.After(m.since) {
		p.RowsPerSecond = float64(m.rows) / now.Sub(m.since).Seconds()
		if left > 0 {
			p.SecondsLeft = new(float64(left) / p.RowsPerSecond)
		}
	}
	return p
}

func (r *rates) observe(mark *wire.Mark) {
	if r.byTable == nil {
		r.byTable = map[unbottle.TableName]meter{}
	}
	for _, chunk := range mark.Chunks {
		r.all = r.all.add(mark.Time, chunk.Rows)
		r.byTable[chunk.Table] = r.byTable[chunk.Table].add(mark.Time, chunk.Rows)
	}
}

// describe returns each open backfill, and their sum.
func (r *rates) describe(head *wire.Mark, state *wire.State) (each []BackfillStatus, total Progress) {
	stale, joining := setOf(head.Stale), setOf(head.Joining)
	each = []BackfillStatus{}
	var rows, left int64
	for _, b := range state.Backfills {
		status := BackfillStatus{TableName: b.Table, Cause: "requested", Since: b.BegunTime, Read: b.Progress.Done()}
		switch {
		case head.Seeding:
			status.Cause = "seeding"
		case stale[b.Table]:
			status.Cause = "stale"
		case joining[b.Table]:
			status.Cause = "joining"
		case b.Restated:
			status.Cause = "restated"
		}
		if status.Rows = b.Progress.Rows; !status.Read {
			status.Progress = r.byTable[b.Table].progress(b.Progress.Rows, rowsLeft(b.Progress), head.Time)
		}
		rows, left = rows+status.Rows, left+status.RowsLeft
		each = append(each, status)
	}
	return each, r.all.progress(rows, left, head.Time)
}

// rowsLeft goes by the pages read so far, and before that by the planner's guess.
func rowsLeft(p wire.Progress) int64 {
	if p.NextPage > 0 && p.Rows > 0 {
		return int64(float64(p.Rows) * float64(max(p.Pages-p.NextPage, 0)) / float64(p.NextPage))
	}
	return max(p.EstimatedRows-p.Rows, 0)
}

func setOf(names []unbottle.TableName) map[unbottle.TableName]bool {
	set := make(map[unbottle.TableName]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// baseStart returns the first mark that a new consumer needs. That is wire.None before
// the first snapshot, and if the snapshot's own mark is lost.
func (n *Namespace) baseStart(ctx context.Context, head *wire.Mark) (int64, error) {
	if head.BaseAt == wire.None {
		return wire.None, nil
	}
	base, err := n.marks.At(ctx, head.BaseAt)
	if err != nil || base.Snapshot == nil {
		return wire.None, unlessLost(err)
	}
	return base.OldestMark(), nil
}

func unlessLost(err error) error {
	if _, lost := errors.AsType[*unbottle.DataLossError](err); lost {
		return nil
	}
	return err
}
