// Package tables decides which tables are live, stale or new, and whether rows
// may have changed without being logged. It does no I/O: the caller shows it
// catalogs and the stream's relations, and acts on what it returns.
//
// The catalog is ahead of the stream, by a little or by hours, so a difference
// cannot be placed in the stream. It need not be: the table is stale at once, and
// stays so until a snapshot replaces it at a point that the stream has yet to reach.
package tables

import (
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// Options say what the producer was asked to do.
type Options struct {
	Selection pgcatalog.Selection
	// Role is the producer's, for the remedies of its problems.
	Role string
	// IgnoreRewrites only reports rows that a migration has changed in place.
	IgnoreRewrites bool
}

// Tables is the namespace's state as the next mark will have it, beside the
// newest catalog. It is not safe for concurrent use.
type Tables struct {
	options Options
	state   wire.State // without its tables
	live    map[unbottle.TableName]wire.LiveTable
	// liveByOID has the OIDs of the live tables and of their partitions.
	liveByOID map[uint32]unbottle.TableName
	// These are sorted. They are replaced and never modified, since marks share them.
	stale, incomplete []unbottle.TableName
	// sent is where the last part ended.
	sent     unbottle.LSN
	seen     view
	reported map[unbottle.TableName]wire.LeftOutTable

	stateChanged, staleChanged bool
	events                     []Event
	altered                    []unbottle.TableName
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
	Removed        EventKind = "removed"
	LeftOut        EventKind = "left out"
)

// New goes on from a mark that has a state.
func New(from *wire.Mark, options Options) *Tables {
	t := &Tables{options: options, state: *from.State, sent: from.To}
	t.state.Tables = nil
	t.replace(from.State.Tables)
	for _, name := range from.Stale {
		t.addTo(&t.stale, name)
	}
	t.incomplete = from.Incomplete
	t.stateChanged = false
	return t
}

// replace makes these the only live tables, and none of them stale.
func (t *Tables) replace(tables []wire.LiveTable) {
	t.live = map[unbottle.TableName]wire.LiveTable{}
	t.liveByOID = map[uint32]unbottle.TableName{}
	for _, table := range tables {
		t.put(table)
	}
	t.stale = nil
	t.incomplete = nil
	t.stateChanged = true
}

func (t *Tables) put(table wire.LiveTable) {
	for oid := range t.live[table.Table].Storage.Leaves {
		if t.liveByOID[oid] == table.Table {
			delete(t.liveByOID, oid)
		}
	}
	t.live[table.Table] = table
	t.liveByOID[table.Storage.OID] = table.Table
	for oid := range table.Storage.Leaves {
		t.liveByOID[oid] = table.Table
	}
	t.stateChanged = true
}

// isLive reports whether a table of the catalog is live under its present name.
func (t *Tables) isLive(table *pgcatalog.Table) bool {
	return t.live[table.Name].Storage.OID == table.OID
}

// Live lists the live tables by name.
func (t *Tables) Live() []wire.LiveTable {
	return slices.SortedFunc(maps.Values(t.live), func(a, b wire.LiveTable) int { return pgcatalog.CompareNames(a.Table, b.Table) })
}

// AnyStale reports whether some table awaits a snapshot.
func (t *Tables) AnyStale() bool { return len(t.stale) > 0 }

// StaleChanged reports whether a table has gone stale since the last Boundary.
func (t *Tables) StaleChanged() bool { return t.staleChanged }

func (t *Tables) isStale(name unbottle.TableName) bool {
	_, found := slices.BinarySearchFunc(t.stale, name, pgcatalog.CompareNames)
	return found
}

// addTo adds a name to the stale or the incomplete tables.
func (t *Tables) addTo(list *[]unbottle.TableName, name unbottle.TableName) (added bool) {
	at, found := slices.BinarySearchFunc(*list, name, pgcatalog.CompareNames)
	if !found {
		*list = slices.Insert(slices.Clip(*list), at, name)
		t.staleChanged = true
	}
	return !found
}

func (t *Tables) goStale(name unbottle.TableName, reason string) {
	if t.addTo(&t.stale, name) {
		t.events = append(t.events, Event{WentStale, name, reason})
	}
}

// SetTimeline notes the timeline that the stream now follows.
func (t *Tables) SetTimeline(timeline uint32) {
	if t.state.Timeline != timeline {
		t.state.Timeline = timeline
		t.stateChanged = true
	}
}

// TakeAltered returns the live tables that have gained or lost columns since the
// last call, and that need no copy.
func (t *Tables) TakeAltered() (altered []Altered) {
	for _, name := range t.altered {
		if table := t.seen.byOID[t.live[name].Storage.OID]; table != nil && !t.isStale(name) {
			altered = append(altered, Altered{table, t.live[name]})
		}
	}
	t.altered = nil
	return altered
}

// Altered is a live table as the newest look has it.
type Altered struct {
	Source *pgcatalog.Table
	Table  wire.LiveTable
}

// SetUpstream notes where the rows of mirrored tables come from.
func (t *Tables) SetUpstream(upstream map[string][]unbottle.TableName) {
	if !maps.EqualFunc(t.state.Upstream, upstream, slices.Equal) {
		t.state.Upstream = upstream
		t.stateChanged = true
	}
}

// TakeEvents returns the events since the last call.
func (t *Tables) TakeEvents() []Event {
	events := t.events
	t.events = nil
	return events
}

// End ends a part of the stream at a boundary, which says whatever has changed
// since the last. A mark's stale tables hold for all its transactions, so the
// part at which they change shares no mark.
func (t *Tables) End(part *batch.Part, to unbottle.LSN, last wire.Commit) {
	part.End = batch.Boundary{Kind: wire.KindStream, To: to, Last: last, Stale: t.stale, Incomplete: t.incomplete}
	t.sent = to
	part.Alone = part.Alone || t.staleChanged
	if t.stateChanged {
		part.End.State = new(t.state)
		part.End.State.Tables = t.Live()
	}
	t.stateChanged = false
	t.staleChanged = false
}
