// Package tables decides which tables are live, stale or new, whether rows may have
// changed without being logged, and when backfills begin and end. It does no I/O: the
// caller shows it catalogs and the stream's relations, and acts on what it returns.
//
// The catalog is ahead of the stream, by a little or by hours, so a difference
// cannot be placed in the stream. It need not be: the table is stale at once. Its
// backfill begins when the stream has caught up with that look at the catalog, and a
// snapshot mark replaces the table when the backfill is complete.
package tables

import (
	"maps"
	"reflect"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// Options say what the producer was asked to do.
type Options struct {
	Selection pgcatalog.Selection
	// Patterns are those of the Selection.
	Patterns wire.Patterns
	// Role is the producer's, for the remedies of its problems.
	Role string
	// IgnoreRewrites only reports rows that a migration has changed in place.
	IgnoreRewrites bool
	// DDL has each snapshot of all tables wait for the schema, and the tables be Told from the
	// first. CopyRewrites then still has such rows copied.
	DDL, CopyRewrites bool
	// Hidden is nil unless columns are excluded or hashed.
	Hidden *hidden.Memory
}

// Tables is the namespace's state as the next mark will have it, beside the
// newest catalog. It is not safe for concurrent use.
type Tables struct {
	options Options
	state   wire.State // without its lists of tables
	// live has the tables whose changes are written. Consumers have those that are not joining.
	live map[unbottle.TableName]wire.LiveTable
	// liveByOID has the OIDs of the live tables and of their partitions.
	liveByOID                             map[uint32]unbottle.TableName
	stale, incomplete, joining, requested nameSet

	// A table that needs a snapshot is first awaited, and then has a backfill.
	awaited   map[unbottle.TableName]*awaited
	backfills map[unbottle.TableName]wire.Backfill
	setbacks  map[unbottle.TableName]setbacks
	// While seeding, every table is joining, and consumers still have the former ones.
	seeding bool
	former  map[unbottle.TableName]wire.LiveTable

	// left has, by OID, the tables that have lost their names and may go on under others.
	left map[uint32]wire.LiveTable

	// sent is where the last part ended.
	sent     unbottle.LSN
	seen     view
	reported map[unbottle.TableName]wire.LeftOutTable

	stateChanged    bool
	events          []Event
	altered, closed []unbottle.TableName

	// These are for while it is Told. The last two concern the transaction under way.
	unaudited bool
	stops     []wire.Stop
	departed  nameSet
}

// Event is a decision that the operator should hear of.
type Event struct {
	Kind   EventKind
	Table  unbottle.TableName
	Reason string
}

// EventKind says what happened to a table.
type EventKind string

// The kinds of event.
const (
	WentLive       EventKind = "live"
	WentStale      EventKind = "stale"
	RewriteIgnored EventKind = "rewritten"
	Abandoned      EventKind = "abandoned"
	Discarded      EventKind = "discarded"
	Removed        EventKind = "removed"
	LeftOut        EventKind = "left out"
)

// New goes on from a mark that has a state.
func New(from *wire.Mark, options Options) *Tables {
	state := from.State
	t := &Tables{options: options, state: *state, seeding: from.Seeding, sent: from.To}
	t.forgetTables()
	t.stale, t.incomplete = setOf(from.Stale), setOf(from.Incomplete)
	t.joining, t.requested = setOf(from.Joining), setOf(state.Requested)
	for _, table := range state.Tables {
		if t.seeding {
			t.former[table.Table] = table
		} else {
			t.put(table)
		}
	}
	for _, table := range state.Joining {
		t.put(table)
		t.joining.add(table.Table)
	}
	for _, backfill := range state.Backfills {
		t.backfills[backfill.Table] = backfill
	}
	for _, name := range slices.Concat(t.stale.list(), t.joining.list(), t.requested.list()) {
		if !t.hasBackfill(name) {
			t.await(name, "").void = t.stale.has(name) || t.joining.has(name)
		}
	}
	t.state.Restating = t.state.Restating || options.DDL && !t.Told() && !t.seeding
	t.restate()
	t.stateChanged, t.joining.changed = t.state.Restating != state.Restating, false
	t.storeHidden()
	return t
}

func (t *Tables) forgetTables() {
	t.live, t.former = map[unbottle.TableName]wire.LiveTable{}, map[unbottle.TableName]wire.LiveTable{}
	t.liveByOID, t.left = map[uint32]unbottle.TableName{}, map[uint32]wire.LiveTable{}
	t.awaited, t.backfills = map[unbottle.TableName]*awaited{}, map[unbottle.TableName]wire.Backfill{}
	t.setbacks = map[unbottle.TableName]setbacks{}
	t.stale, t.incomplete, t.joining = nameSet{}, nameSet{}, nameSet{}
}

// Origin is where a stream starts.
type Origin struct {
	Source          wire.Source
	Timeline        uint32
	Slot            string
	Publication     string
	OwnsPublication bool
}

// Seed starts over at a new slot. Every table that the first look shows will be in
// one snapshot, which replaces all that consumers have.
func (t *Tables) Seed(origin Origin) {
	former := t.known()
	t.forgetTables()
	for _, table := range former {
		t.former[table.Table] = table
	}
	t.seeding = true
	t.state.Source, t.state.Timeline, t.state.Slot = origin.Source, origin.Timeline, origin.Slot
	t.state.Publication, t.state.OwnsPublication = origin.Publication, origin.OwnsPublication
	t.state.Everything, t.state.Capture = false, nil
	t.stateChanged = true
}

// Seeding reports whether that snapshot is yet to end.
func (t *Tables) Seeding() bool { return t.seeding }

func (t *Tables) put(table wire.LiveTable) {
	t.drop(table.Table)
	t.live[table.Table] = table
	t.liveByOID[table.Storage.OID] = table.Table
	for oid := range table.Storage.Leaves {
		t.liveByOID[oid] = table.Table
	}
	t.stateChanged = true
}

// update is put, unless that would only cost a state.
func (t *Tables) update(table wire.LiveTable) {
	if !reflect.DeepEqual(table, t.live[table.Table]) {
		t.put(table)
	}
}

func (t *Tables) drop(name unbottle.TableName) {
	was, live := t.live[name]
	if !live {
		return
	}
	for _, oid := range append(slices.Collect(maps.Keys(was.Storage.Leaves)), was.Storage.OID) {
		if t.liveByOID[oid] == name {
			delete(t.liveByOID, oid)
		}
	}
	delete(t.live, name)
	t.stateChanged = true
}

// isLive reports whether a table of the catalog is live under its present name.
func (t *Tables) isLive(table *pgcatalog.Table) bool {
	return t.live[table.Name].Storage.OID == table.OID
}

// WithTopics lists by name the tables that have a topic.
func (t *Tables) WithTopics() []wire.LiveTable {
	all := maps.Clone(t.former)
	maps.Copy(all, t.live)
	return sortedTables(all)
}

// Count is the number of live tables.
func (t *Tables) Count() int { return len(t.live) }

// known lists the tables that consumers have.
func (t *Tables) known() []wire.LiveTable {
	if t.seeding {
		return sortedTables(t.former)
	}
	return slices.DeleteFunc(sortedTables(t.live), func(table wire.LiveTable) bool { return t.joining.has(table.Table) })
}

func sortedTables(byName map[unbottle.TableName]wire.LiveTable) []wire.LiveTable {
	return slices.SortedFunc(maps.Values(byName), func(a, b wire.LiveTable) int { return pgcatalog.CompareNames(a.Table, b.Table) })
}

// goStale says that the stream no longer adds up to a table's rows.
func (t *Tables) goStale(name unbottle.TableName, reason string) {
	t.hold(name, reason)
	a := t.await(name, reason)
	a.void, a.empty = true, false
}

// hold makes mirrors wait for a table's snapshot, unless they do not miss the table.
func (t *Tables) hold(name unbottle.TableName, reason string) {
	if !t.joining.has(name) && t.stale.add(name) {
		t.events = append(t.events, Event{WentStale, name, reason})
		t.stateChanged = t.stateChanged || t.hasBackfill(name)
	}
}

func (t *Tables) noteAltered(name unbottle.TableName) {
	if !slices.Contains(t.altered, name) {
		t.altered = append(t.altered, name)
	}
}

// TakeAltered returns the tables that have gained or lost columns since the last
// call, and that need no snapshot.
func (t *Tables) TakeAltered() (altered []Described) {
	for _, name := range t.altered {
		live, isLive := t.live[name]
		switch table := t.seen.byOID[live.Storage.OID]; {
		case !isLive || t.stale.has(name) || t.joining.has(name):
		case t.Told():
			altered = append(altered, t.Live(name))
		case table != nil:
			altered = append(altered, Described{table, live})
		}
	}
	t.altered = nil
	return altered
}

// Described is a table as the newest look has it, and as it is or will be live. It
// lacks its topic if it is new.
type Described struct {
	Source *pgcatalog.Table
	Table  wire.LiveTable
}

// TakeEvents returns the events since the last call.
func (t *Tables) TakeEvents() []Event {
	events := t.events
	t.events = nil
	return events
}
