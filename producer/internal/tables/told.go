package tables

// From the first snapshot that has the schema, the source's triggers tell what happens to
// tables, in its place in the stream. The live tables are then as of the stream, and the
// catalog serves only to read backfills and to check that nothing went untold.

import (
	"cmp"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// Told reports whether the triggers tell what happens to tables.
func (t *Tables) Told() bool { return t.state.Capture != nil }

// Triggers is the digest that they must keep while Told.
func (t *Tables) Triggers() string { return t.state.Capture.Triggers }

// Live describes a live table as of the stream, while Told. It may lack its topic.
func (t *Tables) Live(name unbottle.TableName) Described {
	live := t.live[name]
	table := &pgcatalog.Table{Name: name, OID: live.Storage.OID, Key: live.Storage.Key, Root: &pgcatalog.Relation{}}
	if live.FullIdentity {
		table.Root.Identity = "f"
	}
	for _, number := range slices.Sorted(maps.Keys(live.Storage.Columns)) {
		if c := live.Storage.Columns[number]; !c.Dropped {
			table.Columns = append(table.Columns, pgcatalog.Column{Name: c.Name, Number: number, Type: pgcatalog.TypeRef{OID: c.Type, Modifier: c.Modifier}})
		}
	}
	return Described{table, live}
}

// WithoutTopics lists the live tables that have been made or renamed and still lack one.
func (t *Tables) WithoutTopics() (names []unbottle.TableName) {
	for name, live := range t.live {
		if live.Topic == "" {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, pgcatalog.CompareNames)
	return names
}

// SetTopic takes a table of Live that has got its topic.
func (t *Tables) SetTopic(table wire.LiveTable) { t.put(table) }

func (t *Tables) routeAsTold(sent *pgsource.Relation) *Route {
	name, known := t.liveByOID[sent.OID]
	if !known {
		return nil
	}
	if !t.options.Selection.Matches(name) {
		t.miss(name, t.sent, reasonInterrupted)
		return nil
	}
	table := t.Live(name).Source
	route := &Route{Table: t.live[name], Columns: sent.Columns, Key: sent.Key}
	if sent.OID != table.OID {
		route.arrange(table)
	}
	if len(sent.Key) == 0 {
		route.Key = table.Key
	}
	switch {
	case t.isVoid(name):
	// Postgres goes on sending a renamed schema's old name.
	case sent.OID == table.OID && sent.Name.Name != name.Name, !sameColumns(route.Columns, table.Columns):
		t.goStale(name, "it was written to under names that no DDL has told of")
	case t.hasBackfill(name) && !route.hasShapeOf(t.seen.byName[name]):
		t.await(name, reasonReshaped)
	}
	return route
}

func sameColumns(a, b []pgcatalog.Column) bool {
	return slices.EqualFunc(a, b, func(a, b pgcatalog.Column) bool { return a.Name == b.Name && a.Type.OID == b.Type.OID })
}

// lookAhead acts on the little that cannot wait until the stream has caught up with a look.
func (t *Tables) lookAhead() {
	for _, name := range t.seen.Joining {
		t.join(name, !t.chosenBefore().Matches(name))
	}
	for _, name := range t.Backfilling() {
		if table := t.seen.byName[name]; table == nil || !t.isLive(table) || reshaped(table, t.live[name].Storage) {
			t.await(name, reasonReshaped)
		}
	}
}

// Audit compares the live tables with the newest look, once the stream has passed every commit
// before reached. That look must show all the DDL so far, so the two should then be equal.
func (t *Tables) Audit(reached unbottle.LSN) {
	// The catalog no longer has a partition that is being detached, and the stream still does.
	if !t.unaudited || reached < t.seen.wal || t.seen.Catalog.Detaching {
		return
	}
	t.unaudited = false
	t.see(t.seen.Look) // which tables count depends on which are live
	chosenBefore := t.notePatterns()
	for _, live := range sortedTables(t.live) {
		switch table := t.seen.byName[live.Table]; {
		case t.isVoid(live.Table):
		case table == nil || table.OID != live.Storage.OID:
			t.goStale(live.Table, reasonLeaves)
		default:
			t.audit(table, live)
		}
	}
	for _, table := range t.seen.published {
		if !t.isLive(table) && t.awaited[table.Name] == nil {
			t.join(table.Name, !chosenBefore.Matches(table.Name))
		}
	}
}

func (t *Tables) audit(table *pgcatalog.Table, live wire.LiveTable) {
	if !sameColumns(table.Columns, t.Live(table.Name).Source.Columns) || len(table.Leaves) != len(live.Storage.Leaves) || hasRepublishedLeaf(table, live.Storage) {
		t.goStale(table.Name, "its columns, partitions or publication have changed in a way that no DDL has told of")
		return
	}
	live.Storage.Leaves, live.FullIdentity = maps.Clone(live.Storage.Leaves), table.FullIdentity()
	for _, leaf := range table.Leaves {
		stored := live.Storage.Leaves[leaf.OID]
		stored.Membership = storedLeaf(leaf).Membership
		live.Storage.Leaves[leaf.OID] = stored
	}
	t.update(live)
}

// hasRepublishedLeaf reports whether a leaf has joined the table, or the publication, since it was so described.
func hasRepublishedLeaf(table *pgcatalog.Table, was wire.Storage) bool {
	return slices.ContainsFunc(table.Leaves, func(leaf *pgcatalog.Leaf) bool {
		before, known := was.Leaves[leaf.OID]
		return !known || cmp.Or(before.Membership, storedLeaf(leaf).Membership) != storedLeaf(leaf).Membership
	})
}

// forTelling adds to a description what the effects of later DDL are worked out from.
func forTelling(table *pgcatalog.Table, storage *wire.Storage) {
	for number, column := range storage.Columns {
		attribute := table.Root.Attributes[number-1]
		column.Modifier, column.Dropped = attribute.Type.Modifier, attribute.Dropped
		storage.Columns[number] = column
	}
	for _, leaf := range table.Leaves {
		if stored := storage.Leaves[leaf.OID]; leaf.Relation != table.Root {
			stored.Name, stored.Bounds = leaf.Name, leaf.Bounds()
			storage.Leaves[leaf.OID] = stored
		}
	}
}

// TakeMigration returns what a mark must say of the DDL since the last call, apart from the DDL itself.
func (t *Tables) TakeMigration() *wire.Migration {
	m := &wire.Migration{Stops: t.stops}
	for _, name := range t.departed.list() {
		if _, back := t.live[name]; !back {
			m.Removed = append(m.Removed, name)
		}
	}
	t.stops, t.departed = nil, nameSet{}
	return m
}
