package tables

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// Requested is the sum of the requests before an offset of _requests.
type Requested struct {
	// Tables are to be replaced for every consumer.
	Tables map[unbottle.TableName]bool
	// All asks for a snapshot that new consumers can start at.
	All  bool
	Next int64
}

// SnapshotPlan says what a snapshot at the newest look must hold.
type SnapshotPlan struct {
	Copies []Copy
	// Kept are the live tables that it leaves as they are.
	Kept      []wire.LiveTable
	Requested Requested
}

// Copy is a table to be read.
type Copy struct {
	Source *pgcatalog.Table
	// Table is how it will be live. It lacks its topic if it is new.
	Table wire.LiveTable
	// Restated is set if running consumers already have exactly these rows.
	Restated bool
}

// Tables lists all that will be live after the snapshot.
func (p SnapshotPlan) Tables() []wire.LiveTable {
	all := slices.Clone(p.Kept)
	for _, c := range p.Copies {
		all = append(all, c.Table)
	}
	return all
}

// SnapshotDue reports whether tables await a snapshot.
func (t *Tables) SnapshotDue() bool { return t.AnyStale() || t.seen.arrivals }

// PlanSnapshot chooses the tables to copy. It changes nothing.
func (t *Tables) PlanSnapshot(requested Requested) SnapshotPlan {
	return t.planSnapshot(requested, func(table *pgcatalog.Table) bool {
		return !t.isLive(table) || t.isStale(table.Name) || requested.Tables[table.Name]
	})
}

// Origin is where a stream starts.
type Origin struct {
	Source          wire.Source
	Timeline        uint32
	Slot            string
	Publication     string
	OwnsPublication bool
}

// PlanFirstSnapshot starts over at a new slot, with a look at the catalog as it was there.
// Every table is replaced.
func (t *Tables) PlanFirstSnapshot(origin Origin, look Look, requested Requested) SnapshotPlan {
	t.state.Source = origin.Source
	t.state.Timeline = origin.Timeline
	t.state.Slot = origin.Slot
	t.state.Publication = origin.Publication
	t.state.OwnsPublication = origin.OwnsPublication
	t.see(look)
	return t.planSnapshot(requested, func(*pgcatalog.Table) bool { return true })
}

func (t *Tables) planSnapshot(requested Requested, mustReplace func(*pgcatalog.Table) bool) SnapshotPlan {
	plan := SnapshotPlan{Requested: requested}
	for _, table := range t.seen.published {
		live, replace := t.live[table.Name], mustReplace(table)
		if !replace && !requested.All {
			plan.Kept = append(plan.Kept, live)
			continue
		}
		if replace {
			live.Storage = wire.Storage{}
		}
		live.Table = table.Name
		live.Storage = t.describe(table, live.Storage, 0)
		live.FullIdentity = table.FullIdentity()
		plan.Copies = append(plan.Copies, Copy{Source: table, Table: live, Restated: !replace})
	}
	return plan
}

// EndSnapshot makes a plan's tables the live ones, once all are copied and have
// their topics. after is the catalog as read after the last row. It returns the part
// that ends the snapshot.
func (t *Tables) EndSnapshot(plan SnapshotPlan, copied []wire.CopiedTable, after *pgcatalog.Catalog, at unbottle.LSN, last wire.Commit) *batch.Part {
	before := t.Live()
	t.replace(plan.Tables())
	snapshot := &wire.Snapshot{Tables: copied}
	for _, table := range before {
		if _, stays := t.live[table.Table]; !stays {
			snapshot.Removed = append(snapshot.Removed, table.Table)
			t.events = append(t.events, Event{Kind: Removed, Table: table.Table})
		}
	}
	for _, name := range t.seen.Joining {
		t.addTo(&t.stale, name)
	}
	// Postgres prints a value by its type's newest definition, whatever the snapshot
	// sees, and no lock keeps ALTER TYPE away.
	for _, c := range plan.Copies {
		t.report(c.Table.Table, rewrite(changedType(after, c.Source, c.Table.Storage)))
	}
	t.seen.arrivals = false
	t.state.NextRequest = plan.Requested.Next
	t.state.Everything = t.seen.everything

	part := &batch.Part{Alone: true}
	t.End(part, at, last)
	part.End.Kind = wire.KindSnapshot
	part.End.Snapshot = snapshot
	return part
}
