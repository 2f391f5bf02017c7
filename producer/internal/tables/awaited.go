package tables

// When a backfill may begin: once the stream has passed the look that showed the
// table as it is now, and those who wrote to it unpublished have ended.

import (
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// awaited is a name that needs a backfill, or a snapshot mark that removes it.
type awaited struct {
	// source is the published table of that name, if there is one. It has been as
	// storage describes it since after.
	source  *pgcatalog.Table
	storage wire.Storage
	after   unbottle.LSN
	// void is set if the live table's description no longer holds.
	void bool
	// empty is set for a new table that is whole in the stream, and has had no change.
	empty bool
	// departed is set if the name's table was live until DDL dropped or renamed it.
	departed bool

	// writers are those of the first poll that have not ended.
	writers  []pgcatalog.Writer
	polledAt time.Time
}

// await has a table's backfill begin, or begin again for this reason.
func (t *Tables) await(name unbottle.TableName, reason string) *awaited {
	if t.hasBackfill(name) {
		t.setBack(name, reason)
		t.close(name)
		t.events = append(t.events, Event{Abandoned, name, reason})
	}
	if t.awaited[name] == nil {
		t.awaited[name] = &awaited{}
		t.renew(name)
	}
	return t.awaited[name]
}

// BeginAgain abandons a table's backfill.
func (t *Tables) BeginAgain(name unbottle.TableName, reason string) { t.await(name, reason) }

// Expire abandons the backfills that began before a time, and returns their tables.
func (t *Tables) Expire(before time.Time) (expired []unbottle.TableName) {
	for name, backfill := range t.backfills {
		if backfill.BegunTime.Before(before) {
			expired = append(expired, name)
			t.await(name, "its first chunks would expire too soon")
		}
	}
	return expired
}

func (t *Tables) isVoid(name unbottle.TableName) bool {
	return t.awaited[name] != nil && t.awaited[name].void
}

// renew goes by the newest look alone.
func (t *Tables) renew(name unbottle.TableName) {
	a := t.awaited[name]
	*a = awaited{source: t.seen.byName[name], after: t.seen.wal, void: a.void, empty: a.empty, departed: a.departed}
	if a.source != nil {
		a.storage = t.describe(a.source, wire.Storage{}, 0)
	}
}

// follow keeps the position to wait for, unless the newest look shows another table.
func (t *Tables) follow(name unbottle.TableName, earlier view) {
	a, table := t.awaited[name], t.seen.byName[name]
	switch {
	case earlier.Catalog == nil, earlier.unlisted[name], t.seen.unlisted[name], (table == nil) != (a.source == nil):
		t.renew(name)
	case table == nil:
	case table.OID != a.source.OID, reshaped(table, a.storage), findGap(t.seen.Look, table, a.storage).reason != "":
		t.setBack(name, "it was altered or truncated before its backfill could begin")
		t.renew(name)
	default:
		a.source, a.storage = table, t.describe(table, a.storage, t.seen.wal)
	}
}

// reshaped reports whether records may have other columns or another key than before.
func reshaped(table *pgcatalog.Table, was wire.Storage) bool {
	return definition(table) != was.Definition || keyChanged(table, was)
}

// Awaited returns the position that the stream must reach for all that is awaited.
func (t *Tables) Awaited() (wal unbottle.LSN) {
	if t.seeding {
		wal = t.seen.firstWAL
	}
	if t.options.DDL {
		wal = t.seen.wal
	}
	for _, a := range t.awaited {
		wal = max(wal, a.after)
	}
	return wal
}

// mayHaveWriters reports whether a running transaction may have written rows that the
// stream will never show.
func (t *Tables) mayHaveWriters(a *awaited) bool {
	return a.source != nil && !a.empty && (a.polledAt.IsZero() || len(a.writers) > 0) &&
		(!t.isLive(a.source) || missedRows(t.seen.Look, a.source, t.live[a.source.Name].Storage) != "")
}

// WantsWriters reports whether a table waits for SawWriters.
func (t *Tables) WantsWriters() bool {
	for _, a := range t.awaited {
		if t.mayHaveWriters(a) {
			return true
		}
	}
	return false
}

// SawWriters takes the transactions that are writing to each relation, some time after
// the newest look.
func (t *Tables) SawWriters(running map[uint32][]pgcatalog.Writer, now time.Time) {
	for _, a := range t.awaited {
		if !t.mayHaveWriters(a) {
			continue
		}
		var writers []pgcatalog.Writer
		for _, leaf := range a.source.Leaves {
			writers = append(writers, running[leaf.OID]...)
		}
		if a.polledAt.IsZero() {
			a.writers, a.polledAt = writers, now
		}
		a.writers = slices.DeleteFunc(a.writers, func(first pgcatalog.Writer) bool {
			return !slices.ContainsFunc(writers, func(w pgcatalog.Writer) bool { return w.XID == first.XID })
		})
	}
}

func (t *Tables) passed(name unbottle.TableName, reached unbottle.LSN) bool {
	return t.awaited[name].after <= reached && !t.seen.unlisted[name]
}

// Beginning lists the tables whose backfills may begin, now that the stream has
// passed every commit before reached. It changes nothing.
func (t *Tables) Beginning(reached unbottle.LSN) (tables []Described) {
	for name, a := range t.awaited {
		if a.source != nil && !a.empty && t.passed(name, reached) && !t.mayHaveWriters(a) {
			tables = append(tables, t.asAwaited(name))
		}
	}
	sortByName(tables)
	return tables
}

func sortByName(tables []Described) {
	slices.SortFunc(tables, func(a, b Described) int { return pgcatalog.CompareNames(a.Table.Table, b.Table.Table) })
}

// asAwaited describes a table as it will be live. A name keeps its topic.
func (t *Tables) asAwaited(name unbottle.TableName) Described {
	a := t.awaited[name]
	table, live := t.live[name]
	if !live {
		table = t.former[name]
	}
	if a.void || !live {
		table.Table, table.Storage, table.FullIdentity = name, a.storage, a.source.FullIdentity()
	} else if t.Told() && t.isLive(a.source) { // events leave out what only a backfill goes by
		table.Storage = t.describe(a.source, table.Storage, 0)
	}
	return Described{a.source, table}
}

// Begin opens the backfill of a table from Beginning, which has got its topic. Its
// fold starts after a mark that covers every commit so far.
func (t *Tables) Begin(table Described, prefix []byte, after *wire.Mark) {
	name := table.Table.Table
	if t.isVoid(name) {
		t.accountFor(table.Source)
	}
	if _, live := t.live[name]; !live {
		t.joining.add(name)
	}
	t.put(table.Table)
	delete(t.awaited, name)
	t.backfills[name] = wire.Backfill{
		Table: name, Topic: table.Table.Topic, Prefix: prefix, BegunAt: after.At, BegunLSN: after.To, BegunTime: after.Time,
		Progress: wire.Progress{EstimatedRows: table.Source.EstimatedRows()},
	}
	t.seen.number++ // its relations are routed anew
}
