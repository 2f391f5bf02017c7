package tables

import (
	"cmp"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

const (
	reasonJoins    = "it joins the stream, perhaps with rows in it"
	reasonLeaves   = "it was dropped, renamed or is no longer published"
	reasonReshaped = "its columns or its key were altered"
)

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
	byName    map[unbottle.TableName]*pgcatalog.Table
	// unlisted has the look's Joining.
	unlisted map[unbottle.TableName]bool
	// wal is the look's position, and firstWAL that of the epoch's first.
	wal, firstWAL unbottle.LSN
	// firstSeen has, for each relation, the position of the first look that saw it.
	firstSeen map[uint32]unbottle.LSN
	// everything is set if every table that the source makes is among them.
	everything bool
	number     int
}

// Looks counts the looks so far, and the snapshots. A Route holds until that changes.
func (t *Tables) Looks() int { return t.seen.number }

// AwaitsListing reports whether a table waits to be listed in the publication.
func (t *Tables) AwaitsListing() bool { return len(t.seen.Joining) > 0 }

func (t *Tables) see(look Look) {
	t.markHidden(look.Catalog)
	earlier := t.seen
	t.seen = view{
		Look: look, byOID: map[uint32]*pgcatalog.Table{}, firstSeen: map[uint32]unbottle.LSN{}, number: earlier.number + 1,
		byName: map[unbottle.TableName]*pgcatalog.Table{}, unlisted: setOf(look.Joining).members,
		wal: look.Catalog.WAL, firstWAL: cmp.Or(earlier.firstWAL, look.Catalog.WAL),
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
		t.seen.byName[table.Name] = table
		for _, oid := range table.Relations() {
			t.seen.byOID[oid] = table
		}
	}
	t.noteLeftOut()
}

// Reconcile takes a look as the newest, and makes stale whatever it shows to
// need a snapshot.
func (t *Tables) Reconcile(look Look) {
	earlier := t.seen
	t.unaudited = t.Told()
	t.see(look)
	if t.state.Everything && !t.seen.everything {
		t.state.Everything = false
		t.stateChanged = true
	}
	for name := range t.awaited {
		t.follow(name, earlier)
	}
	if t.Told() {
		t.lookAhead()
		return
	}
	chosenBefore := t.notePatterns()
	for _, name := range look.Joining {
		t.join(name, !chosenBefore.Matches(name))
	}
	for _, live := range sortedTables(t.live) {
		table := t.seen.byName[live.Table]
		switch {
		case table == nil && look.Catalog.Relation(live.Storage.OID) == nil:
			// It is stale only if it is written to, since nothing is known of its last days.
			t.await(live.Table, "it was dropped").void = true
		case table == nil || table.OID != live.Storage.OID:
			t.goStale(live.Table, reasonLeaves)
		case !t.isVoid(live.Table):
			t.compare(table, live)
		}
	}
	for _, table := range t.seen.published {
		switch {
		case t.isLive(table):
		case t.wholeInStream(table):
			t.await(table.Name, "").empty = true
		default:
			t.join(table.Name, !t.hasLiveRelation(table) && (!chosenBefore.Matches(table.Name) || t.comesByChoice(table, earlier)))
		}
	}
}

// notePatterns puts the present patterns in the state, and returns the former ones.
func (t *Tables) notePatterns() pgcatalog.Selection {
	before := t.chosenBefore()
	if !t.samePatterns() {
		t.state.Patterns, t.stateChanged = &t.options.Patterns, true
	}
	return before
}

func (t *Tables) samePatterns() bool {
	was := t.state.Patterns
	return was != nil && slices.Equal(was.Tables, t.options.Patterns.Tables) && slices.Equal(was.Exclude, t.options.Patterns.Exclude)
}

func (t *Tables) chosenBefore() pgcatalog.Selection {
	was := t.state.Patterns
	if was == nil || t.samePatterns() {
		return t.options.Selection
	}
	selection, _ := pgcatalog.ParseSelection(was.Tables, was.Exclude) // or else the zero one, under which mirrors hold
	return selection
}

// comesByChoice reports whether a table is new to the stream and not to the source: at
// the start of a slot, or when the user has widened a publication of theirs.
func (t *Tables) comesByChoice(table *pgcatalog.Table, earlier view) bool {
	if earlier.Catalog != nil {
		was := earlier.Catalog.Relation(table.OID)
		unmigrated := was != nil && was.Logged && was.Name == table.Name
		return !t.state.OwnsPublication && !t.seen.Catalog.Publication.AllTables && unmigrated && earlier.byOID[table.OID] == nil
	}
	return t.seeding || !t.state.OwnsPublication && !t.seen.Catalog.Publication.TakesNewTables()
}

// join has a table brought in. Mirrors hold until it is, unless it comes by choice: they
// have been without it all along.
func (t *Tables) join(name unbottle.TableName, byChoice bool) {
	if _, live := t.live[name]; byChoice && !live && !t.stale.has(name) {
		t.joining.add(name)
	}
	t.goStale(name, reasonJoins)
}

// compare either makes a live table stale or brings its description up to date.
func (t *Tables) compare(table *pgcatalog.Table, live wire.LiveTable) {
	for oid := range live.Storage.Leaves {
		if detached := t.seen.byOID[oid]; detached != nil && detached != table {
			t.goStale(detached.Name, reasonJoins)
		}
	}
	t.report(table.Name, findGap(t.seen.Look, table, live.Storage))
	if t.isVoid(table.Name) {
		return
	}
	if t.hasBackfill(table.Name) && reshaped(table, live.Storage) {
		t.await(table.Name, reasonReshaped)
	}
	now := live
	now.Storage = t.describe(table, live.Storage, t.seen.Catalog.WAL)
	now.FullIdentity = table.FullIdentity()
	dropped := now.Storage.DropsSettledAt != live.Storage.DropsSettledAt
	if dropped || len(now.Storage.Columns) > len(live.Storage.Columns) {
		t.noteAltered(table.Name)
	}
	t.update(now)
	// A stale table may have held one of them before it was attached, still empty.
	for _, leaf := range table.Leaves {
		t.liveByOID[leaf.OID] = table.Name
	}
}

func (t *Tables) report(name unbottle.TableName, found gap) {
	switch {
	case found.rewrite && t.options.IgnoreRewrites:
		t.events = append(t.events, Event{RewriteIgnored, name, found.reason})
		if t.hasBackfill(name) || t.awaited[name] != nil { // or it would mix the rows from before and after
			t.await(name, found.reason)
			t.renew(name)
		}
	case found.reason != "":
		t.goStale(name, found.reason)
	}
}

// wholeInStream reports whether all of a table that is not live is still to come
// in the stream, so that it may go live with its first change.
func (t *Tables) wholeInStream(table *pgcatalog.Table) bool {
	return !t.hasLiveRelation(table) && t.admitsNew(table.Name) && pristine(table)
}

func (t *Tables) hasLiveRelation(table *pgcatalog.Table) bool {
	return slices.ContainsFunc(table.Relations(), func(oid uint32) bool {
		_, known := t.liveByOID[oid]
		return known
	})
}

// admitsNew reports whether a table that was made after the slot may go live
// without a snapshot. While others are stale it may be one of them, renamed.
func (t *Tables) admitsNew(name unbottle.TableName) bool {
	_, taken := t.live[name]
	return t.state.Everything && !taken && t.stale.empty() && !t.joining.has(name) && t.options.Selection.Matches(name)
}
