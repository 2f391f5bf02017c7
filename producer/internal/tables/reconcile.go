package tables

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

const reasonJoins = "it joins the stream, perhaps with rows in it"

// Look is what the source showed at one moment.
type Look struct {
	// Catalog has a publication.
	Catalog *pgcatalog.Catalog
	// Joining are tables that belong in the publication's list and are not yet in it.
	Joining []unbottle.TableName
	LeftOut []pgcatalog.LeftOut
	// Empty says which of the catalog's NewPartitions had no page, a moment later.
	Empty map[uint32]bool
}

// view is the newest look, and what follows from it.
type view struct {
	Look
	// published has the tables that can be published, and byOID the same under
	// their own and their partitions' OIDs.
	published []*pgcatalog.Table
	byOID     map[uint32]*pgcatalog.Table
	// firstSeen has, for each relation, the position of the first look that saw it.
	firstSeen map[uint32]unbottle.LSN
	// everything is set if every table that the source makes is among them.
	everything bool
	// arrivals is set if some of them are not live.
	arrivals bool
	number   int
}

// Looks counts the looks so far. A Route holds until that changes.
func (t *Tables) Looks() int { return t.seen.number }

// Joining reports whether a table waits to be listed in the publication.
func (t *Tables) Joining() bool { return len(t.seen.Joining) > 0 }

func (t *Tables) see(look Look) {
	earlier := t.seen
	t.seen = view{
		Look: look, byOID: map[uint32]*pgcatalog.Table{}, firstSeen: map[uint32]unbottle.LSN{}, number: earlier.number + 1,
		everything: look.Catalog.Publication.AllTables && t.options.Selection.IsAll(),
	}
	for oid := range look.Catalog.OIDs() {
		t.seen.firstSeen[oid] = cmp.Or(earlier.firstSeen[oid], look.Catalog.WAL)
	}
	partial := map[unbottle.TableName]bool{}
	for _, out := range look.LeftOut {
		partial[out.Table] = out.Partial
	}
	for _, table := range look.Catalog.Published(t.options.Selection) {
		if partial[table.Name] || !t.isLive(table) && len(table.Problems(t.options.Role)) > 0 {
			t.seen.everything = false
			continue
		}
		t.seen.published = append(t.seen.published, table)
		for _, oid := range table.Relations() {
			t.seen.byOID[oid] = table
		}
	}
	t.noteLeftOut()
}

// Reconcile takes a look as the newest, and makes stale whatever it shows to
// need a snapshot.
func (t *Tables) Reconcile(look Look) {
	t.see(look)
	if t.state.Everything && !t.seen.everything {
		t.state.Everything = false
		t.stateChanged = true
	}
	for _, name := range look.Joining {
		t.goStale(name, reasonJoins)
	}
	for _, live := range t.Live() {
		table := t.seen.byOID[live.Storage.OID]
		if table == nil || table.OID != live.Storage.OID || table.Name != live.Table {
			// Nothing is known of what happened to it before it went.
			t.goStale(live.Table, "it was dropped, renamed or is no longer published")
		} else if !t.isStale(live.Table) {
			t.compare(table, live)
		}
	}
	for _, table := range t.seen.published {
		if t.isLive(table) {
			continue
		}
		t.seen.arrivals = true
		if !t.wholeInStream(table) {
			t.goStale(table.Name, reasonJoins)
		}
	}
}

// compare either makes a live table stale or brings its description up to date.
func (t *Tables) compare(table *pgcatalog.Table, live wire.LiveTable) {
	for oid := range live.Storage.Leaves {
		if detached := t.seen.byOID[oid]; detached != nil && detached != table {
			t.goStale(detached.Name, reasonJoins)
		}
	}
	t.report(table.Name, findGap(t.seen.Look, table, live.Storage))
	if t.isStale(table.Name) {
		return
	}
	now := live
	now.Storage = t.describe(table, live.Storage, t.seen.Catalog.WAL)
	now.FullIdentity = table.FullIdentity()
	dropped := now.Storage.DropsSettledAt != live.Storage.DropsSettledAt
	if (dropped || len(now.Storage.Columns) > len(live.Storage.Columns)) && !slices.Contains(t.altered, table.Name) {
		t.altered = append(t.altered, table.Name)
	}
	if !reflect.DeepEqual(now, live) {
		t.put(now)
	}
	// A stale table may have held one of them before it was attached, still empty.
	for _, leaf := range table.Leaves {
		t.liveByOID[leaf.OID] = table.Name
	}
}

func (t *Tables) report(name unbottle.TableName, found gap) {
	switch {
	case found.rewrite && t.options.IgnoreRewrites:
		t.events = append(t.events, Event{RewriteIgnored, name, found.reason})
	case found.reason != "":
		t.goStale(name, found.reason)
	}
}

// wholeInStream reports whether all of a table that is not live is still to come
// in the stream, so that it may go live with its first change.
func (t *Tables) wholeInStream(table *pgcatalog.Table) bool {
	for _, oid := range table.Relations() {
		if _, known := t.liveByOID[oid]; known {
			return false
		}
	}
	return t.admitsNew(table.Name) && pristine(table)
}

// admitsNew reports whether a table that was made after the slot may go live
// without a snapshot. While others are stale it may be one of them, renamed.
func (t *Tables) admitsNew(name unbottle.TableName) bool {
	_, taken := t.live[name]
	return t.state.Everything && !taken && !t.AnyStale() && t.options.Selection.Matches(name)
}
