package tables

// The account of changes that the stream may lack. A snapshot mends a table's rows, but
// not its history, so snapshot marks report these for the consumers of changes only.

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

const (
	reasonUnpublished = "rows may have been written before they were published"
	reasonDiscarded   = "they came while the producer could not tell where they belong"
	reasonInterrupted = "rows may have been written while they were not published"
	reasonLeft        = "they have left the publication, and their later changes are missing too"
	reasonTruncated   = "no change can stand for the truncation of some partitions"
	reasonRenamed     = "they were published under an earlier name"
)

func (t *Tables) gapIndex(name unbottle.TableName) int {
	return slices.IndexFunc(t.state.Gaps, func(gap wire.Gap) bool { return gap.Table == name })
}

// noteGap keeps one for each table: the first, unless that may yet prove harmless.
func (t *Tables) noteGap(gap wire.Gap) {
	if i := t.gapIndex(gap.Table); i >= 0 {
		if was := t.state.Gaps[i]; gap.Reason == reasonRenamed || gap.Reason == reasonUnpublished || was.Reason != reasonRenamed && was.Reason != reasonUnpublished {
			return
		}
		gap.From = 0
		t.state.Gaps = slices.Delete(slices.Clone(t.state.Gaps), i, i+1) // marks share it
	}
	t.state.Gaps = append(slices.Clip(t.state.Gaps), gap)
	t.stateChanged = true
}

// miss notes that changes to a table are not in the stream: from a commit on or, if that is
// zero, since some time. A joining table needs no note, since it is reported anyway.
func (t *Tables) miss(name unbottle.TableName, from unbottle.LSN, reason string) {
	if !t.joining.has(name) || t.gapIndex(name) >= 0 {
		t.noteGap(wire.Gap{Table: name, From: from, Reason: reason})
	}
}

// accountFor notes what may have been missed of a table whose backfill begins.
func (t *Tables) accountFor(table *pgcatalog.Table) {
	was, known := t.left[table.OID]
	if name, live := t.liveByOID[table.OID]; live {
		was, known = t.live[name], true
	}
	delete(t.left, table.OID)
	switch renamed := was.Table != table.Name; {
	case !known || was.Storage.OID != table.OID || renamed && t.Told():
		if _, live := t.live[table.Name]; live { // or else it now joins
			t.miss(table.Name, 0, reasonUnpublished)
		}
	case !t.publishedSince(table, was.Storage):
		t.miss(table.Name, 0, reasonInterrupted)
	case renamed && !t.seeding && !t.joining.has(was.Table) && t.gapIndex(was.Table) < 0:
		t.noteGap(wire.Gap{Table: table.Name, Reason: reasonRenamed, Under: was.Table})
	case renamed:
		t.miss(table.Name, 0, reasonInterrupted)
	}
}

// publishedSince proves that every change to a table has been sent since it was so described.
func (t *Tables) publishedSince(table *pgcatalog.Table, was wire.Storage) bool {
	if t.Told() {
		return !hasRepublishedLeaf(table, was)
	}
	was.Key, was.KeyWriter = table.Key, table.Root.KeyMadeBy // a new key loses no change
	return missedRows(t.seen.Look, table, was) == ""
}

// accountAtEnd notes the gaps of the tables that an Ending brings to consumers, or gives up.
func (t *Tables) accountAtEnd(e Ending) {
	for _, table := range e.Tables {
		name := table.Table.Table
		i := t.gapIndex(name)
		switch unwritten := t.neverWritten(table); {
		case unwritten && i >= 0 && t.state.Gaps[i].Reason == reasonUnpublished:
			t.state.Gaps = slices.Delete(slices.Clone(t.state.Gaps), i, i+1)
		case !unwritten && t.joining.has(name):
			t.noteGap(wire.Gap{Table: name, Reason: reasonUnpublished})
		}
	}
	for _, name := range e.gone {
		live, isLive := t.live[name]
		switch {
		case t.joining.has(name) || !isLive && t.stale.has(name) && !t.awaited[name].departed:
			t.noteGap(wire.Gap{Table: name, Reason: reasonUnpublished})
		case isLive && slices.ContainsFunc(t.state.LeftOut, func(out wire.LeftOutTable) bool { return out.OID == live.Storage.OID }):
			t.miss(name, 0, reasonLeft)
		case isLive && t.gapIndex(name) < 0 && t.seen.byOID[live.Storage.OID] != nil:
			t.left[live.Storage.OID] = live
		}
	}
}

// neverWritten proves that a table had no row until its backfill began. TRUNCATE and VACUUM
// give pages back, so after them the size proves nothing.
func (t *Tables) neverWritten(table Described) bool {
	progress := t.backfills[table.Table.Table].Progress
	return progress.Files != "" && progress.Pages == 0 && table.Source != nil &&
		!slices.ContainsFunc(table.Source.Leaves, func(leaf *pgcatalog.Leaf) bool { return leaf.File != leaf.OID || leaf.Rows >= 0 })
}

// closedGap reports whether the stream has all changes to the gap's table again.
func (t *Tables) closedGap(gap wire.Gap) bool {
	return !t.seeding && !t.stale.has(gap.Table) && !t.joining.has(gap.Table) && !t.incomplete.has(gap.Table)
}

// takeGaps returns those that a snapshot mark must now report.
func (t *Tables) takeGaps() (closed []wire.Gap) {
	var open []wire.Gap
	for _, gap := range t.state.Gaps {
		if t.closedGap(gap) {
			closed = append(closed, gap)
		} else {
			open = append(open, gap)
		}
	}
	t.state.Gaps = open
	return closed
}

// accountForArrivals notes a gap if a leaf that is new to a table has a past that no table had.
func (f *follower) accountForArrivals(name unbottle.TableName, leaves []*capture.Relation, had map[uint32]wire.StoredLeaf) {
	for _, leaf := range leaves {
		_, known := had[leaf.OID]
		if _, moved := f.moved[leaf.OID]; !known && !moved && !leaf.Created {
			f.miss(name, 0, reasonInterrupted)
		}
	}
}
