package tables

// The open backfills, and which of them a snapshot mark ends.

import (
	"cmp"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// Requested is the sum of the requests before an offset of _requests.
type Requested struct {
	// Tables are to be replaced for every consumer.
	Tables []unbottle.TableName
	// All asks for a snapshot that new consumers can start at.
	All  bool
	Next int64
}

// Request takes up requests. The state says from now on what is owed.
func (t *Tables) Request(requested Requested) {
	for _, name := range requested.Tables {
		if _, live := t.live[name]; live || t.joining.has(name) {
			t.requested.add(name)
			t.await(name, "a new snapshot of it was asked for")
		}
	}
	if requested.All {
		t.Restate()
	}
	t.state.NextRequest = requested.Next
	t.stateChanged = true
}

// Restate has a snapshot of all tables taken, for new consumers to start at.
func (t *Tables) Restate() {
	t.stateChanged = t.stateChanged || !t.state.Restating
	t.state.Restating = true
	t.restate()
}

// restate lets any backfill that is open serve that snapshot too.
func (t *Tables) restate() {
	for name := range t.live {
		if t.state.Restating && !t.hasBackfill(name) {
			t.await(name, "")
		}
	}
}

// Busy reports whether any snapshot is to come.
func (t *Tables) Busy() bool {
	return t.seeding || t.state.Restating || len(t.awaited)+len(t.backfills)+len(t.closed)+len(t.state.Stalled)+len(t.state.Gaps) > 0
}

// Unannounced reports whether a table has come or gone that no mark would speak of yet.
func (t *Tables) Unannounced() bool {
	for name, a := range t.awaited {
		if (a.empty || a.source == nil) && !t.owed(name) {
			return true
		}
	}
	return false
}

func (t *Tables) hasBackfill(name unbottle.TableName) bool {
	_, open := t.backfills[name]
	return open
}

// owed reports whether running consumers need a table's next snapshot.
func (t *Tables) owed(name unbottle.TableName) bool {
	return t.stale.has(name) || t.joining.has(name) || t.requested.has(name)
}

// OnlyRestated reports whether no running consumer needs a table's backfill.
func (t *Tables) OnlyRestated(name unbottle.TableName) bool { return !t.owed(name) }

// Rank is lowest for the tables that mirrors wait for, and highest for those that
// are only restated.
func (t *Tables) Rank(name unbottle.TableName) int {
	switch {
	case t.stale.has(name), t.seeding:
		return 0
	case t.owed(name):
		return 1
	}
	return 2
}

// Backfilling lists the tables that have a backfill.
func (t *Tables) Backfilling() []unbottle.TableName { return sortedNames(t.backfills) }

// Backfill returns an open one, and its table.
func (t *Tables) Backfill(name unbottle.TableName) (wire.Backfill, Described) {
	return t.backfills[name], Described{t.seen.byName[name], t.live[name]}
}

// BackfillOf returns the backfill that has the changes of a commit to a relation, if
// one has, and the names of its table's key.
func (t *Tables) BackfillOf(oid uint32, commit unbottle.LSN) (name unbottle.TableName, key []string, found bool) {
	name = t.liveByOID[oid]
	backfill, open := t.backfills[name]
	if !open || commit < backfill.BegunLSN {
		return name, nil, false
	}
	return name, t.seen.byName[name].Key, true
}

func (t *Tables) close(name unbottle.TableName) {
	delete(t.backfills, name)
	t.closed = append(t.closed, name)
	t.stateChanged = true
}

// TakeClosed returns the tables whose backfills have ended or been abandoned since
// the last call.
func (t *Tables) TakeClosed() []unbottle.TableName {
	closed := t.closed
	t.closed = nil
	return closed
}

// Ending is what a snapshot mark could do now.
type Ending struct {
	// Tables get their content: from their backfills, or none if they are new and empty.
	Tables []Described
	gone   []unbottle.TableName
	// all is set if those are all the tables that consumers will have.
	all bool
	// gaps is set if there is one to report, whatever else ends.
	gaps bool
	// WantsSchema is set if they could be, given a schema that holds at the mark.
	WantsSchema bool
	schema      *Schema
}

// Schema is the source's, and the state of the triggers that would have told of a change to it.
type Schema struct {
	Changes wire.Packed
	Capture wire.Capture
}

// Due reports whether there is anything to end.
func (e Ending) Due() bool { return e.all || e.gaps || len(e.Tables)+len(e.gone) > 0 }

// Ending says what may end, now that the stream has passed every commit before
// reached. Stale tables end together, and so do those of a snapshot of all tables.
// schema is nil unless there is one that holds at reached.
func (t *Tables) Ending(reached unbottle.LSN, complete func(unbottle.TableName) bool, schema *Schema) (e Ending) {
	e.gaps = slices.ContainsFunc(t.state.Gaps, t.closedGap)
	leaves := map[unbottle.TableName]bool{}
	for name, a := range t.awaited {
		switch {
		case !t.passed(name, reached):
		case a.source == nil:
			leaves[name] = true
			e.gone = append(e.gone, name)
		case a.empty && t.wholeInStream(a.source):
			e.Tables = append(e.Tables, t.asAwaited(name))
		case a.empty:
			t.goStale(name, reasonJoins)
		}
	}
	done := func(name unbottle.TableName) bool { return leaves[name] || t.hasBackfill(name) && complete(name) }
	staleDone := allOf(t.stale.members, done)
	ends := func(name unbottle.TableName) bool { return done(name) && (staleDone || !t.stale.has(name)) }
	if t.seeding {
		e.all = t.seen.firstWAL <= reached && allOf(t.joining.members, func(name unbottle.TableName) bool { return t.stale.has(name) || done(name) })
	} else {
		e.all = t.state.Restating && allOf(t.live, func(name unbottle.TableName) bool { return t.joining.has(name) || leaves[name] || ends(name) })
	}
	if t.options.DDL && e.all {
		// Telling starts from tables that are all as the stream has them.
		e.WantsSchema = staleDone && (t.Told() || allOf(t.joining.members, done))
		if e.all = e.WantsSchema && schema != nil && (t.Told() || t.seen.wal <= reached); e.all {
			e.schema = schema
		}
	}
	if t.seeding && !e.all {
		return e
	}
	for name := range t.backfills {
		if (e.all || t.owed(name)) && ends(name) {
			e.Tables = append(e.Tables, Described{t.seen.byName[name], t.live[name]})
		}
	}
	sortByName(e.Tables)
	return e
}

func allOf[V any](byName map[unbottle.TableName]V, holds func(unbottle.TableName) bool) bool {
	for name := range byName {
		if !holds(name) {
			return false
		}
	}
	return true
}

// EndSnapshot carries out an Ending whose tables have their topics, and schemas with
// these prefixes. It returns the part that says so.
func (t *Tables) EndSnapshot(e Ending, prefixes [][]byte, at unbottle.LSN, last wire.Commit) *batch.Part {
	before := t.known()
	snapshot := &wire.Snapshot{Tables: []wire.CopiedTable{}, Accounted: true}
	t.accountAtEnd(e)
	if e.schema != nil {
		snapshot.Schema = &wire.Schema{Changes: e.schema.Changes, Restated: t.Told()}
		t.state.Capture = cmp.Or(t.state.Capture, &e.schema.Capture)
	}
	if e.all {
		t.seeding, t.state.Restating = false, false
		clear(t.former)
	}
	for i, table := range e.Tables {
		snapshot.Tables = append(snapshot.Tables, t.replace(table.Table, prefixes[i]))
	}
	for _, name := range e.gone {
		t.drop(name)
		t.settle(name)
	}
	for _, table := range before {
		if _, stays := t.live[table.Table]; !t.seeding && (!stays || t.joining.has(table.Table)) {
			snapshot.Removed = append(snapshot.Removed, table.Table)
			t.events = append(t.events, Event{Kind: Removed, Table: table.Table})
		}
	}
	t.afterSnapshot()
	snapshot.Gaps = t.takeGaps()

	part := &batch.Part{Alone: true}
	ended := e.all || len(snapshot.Tables)+len(snapshot.Removed)+len(snapshot.Gaps) > 0
	t.stateChanged = t.stateChanged || ended
	t.End(part, at, last)
	if ended {
		part.End.Kind, part.End.Snapshot = wire.KindSnapshot, snapshot
	}
	return part
}

// replace gives consumers a table. Its backfill stays open if others are being restated.
func (t *Tables) replace(table wire.LiveTable, prefix []byte) wire.CopiedTable {
	name := table.Table
	copied := wire.CopiedTable{Table: name, Topic: table.Topic, Prefix: prefix}
	if backfill, open := t.backfills[name]; open {
		copied.BegunAt, copied.Restated = &backfill.BegunAt, !t.owed(name)
		copied.Rows = backfill.Progress.Rows
		if !t.state.Restating {
			t.close(name)
		}
	} else {
		t.put(table)
	}
	t.settle(name)
	return copied
}

func (t *Tables) settle(name unbottle.TableName) {
	delete(t.awaited, name)
	delete(t.setbacks, name)
	t.stale.remove(name)
	t.joining.remove(name)
	t.requested.remove(name)
}

func (t *Tables) afterSnapshot() {
	if t.stale.empty() {
		t.incomplete = nameSet{changed: !t.incomplete.empty()}
	}
	for _, name := range slices.Clone(t.requested.list()) {
		if !t.seeding && t.awaited[name] == nil && !t.hasBackfill(name) { // it did not outlive a reseeding
			t.requested.remove(name)
		}
	}
	t.restate()
	if !t.seeding && len(t.awaited) == 0 && t.joining.empty() && t.state.Everything != t.seen.everything {
		t.state.Everything = t.seen.everything
		t.stateChanged = true
	}
	t.seen.number++ // relations are routed anew
}
