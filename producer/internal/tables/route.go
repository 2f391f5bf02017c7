package tables

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

// Route says where the changes to one relation of the stream go.
type Route struct {
	// Table is the one that consumers see. For a partition, that is its root.
	Table wire.LiveTable
	// New is set if Table is not live yet, and has no topic. The caller gives it
	// one and calls Add.
	New bool
	// Columns and Key are those of the rows that Rows returns.
	Columns []pgcatalog.Column
	Key     []string

	// order gives each column's place in the relation's rows. It is nil if they
	// agree, as they do outside partitions.
	order  []int
	cells  [2][]pgtext.Cell
	checks []valueCheck
}

// Route decides about a relation as the stream has described it for a commit, and
// returns nil if its changes are to be discarded. The newest look must show what
// that transaction did.
func (t *Tables) Route(sent *pgsource.Relation, commit unbottle.LSN) *Route {
	if t.Told() {
		return t.routeAsTold(sent)
	}
	columns, sure := t.hide(sent, commit)
	route := t.tableOf(sent, commit)
	if route == nil {
		return nil
	}
	if !sure {
		t.discardDoubtful(route.Table.Table, commit)
		return nil
	}
	route.Columns, route.Key = columns, sent.Key
	name, stored := route.Table.Table, route.Table.Storage
	table := t.seen.byOID[sent.OID]
	if t.seen.Catalog.Relation(stored.OID) == nil {
		t.goStale(name, "it was written to, and has been dropped since")
	}
	if table == nil || table.OID != stored.OID { // it has gone, and is stale for that
		return route
	}
	if table.OID != sent.OID {
		route.arrange(table)
	}
	// Under FULL, Postgres marks every column as the key.
	keyUnsent := sent.FullIdentity || len(sent.Key) == 0 && table.KeyUnsent()
	if keyUnsent {
		route.Key = table.Key
	}
	isDropped := func(c pgcatalog.Column) bool { return !slices.Contains(table.ColumnNames(), c.Name) }
	switch {
	case t.isVoid(name):
	case table.OID == sent.OID && sent.Name != name:
		t.goStale(name, fmt.Sprintf("it was written to under the name %s", sent.Name))
	case keyUnsent && len(table.Key) > 0 && commit < stored.KeySettledAt:
		t.goStale(name, "it has a new key, which rows that are still in the stream may not keep to")
	case !sentAsNamed(sent.Columns, commit, t.seen.Catalog.Relation(sent.OID), table, stored):
		t.report(name, rewrite("it was written to with columns that have since been renamed, retyped or replaced"))
	case commit < stored.LostTypesAt && slices.ContainsFunc(sent.Columns, isDropped):
		t.report(name, rewrite("it was written to with a column that has since been dropped, and whose type may have been altered"))
	default:
		route.checks = valueChecks(t.seen.Catalog, route.Columns, commit, stored)
	}
	if route.New && !route.hasShapeOf(table) { // it was altered before any look saw it
		t.noteAltered(name)
	}
	if t.hasBackfill(name) && !route.hasShapeOf(table) {
		t.await(name, reasonReshaped)
	}
	return route
}

// hasShapeOf reports whether the route's records fold with the table's rows.
func (r *Route) hasShapeOf(table *pgcatalog.Table) bool {
	sameName := func(a, b pgcatalog.Column) bool { return a.Name == b.Name }
	return slices.EqualFunc(r.Columns, table.Columns, sameName) &&
		(len(table.Key) == 0 || sameKey(r.Key, table.Key))
}

func (t *Tables) tableOf(sent *pgsource.Relation, commit unbottle.LSN) *Route {
	if name, known := t.liveByOID[sent.OID]; known {
		if !t.options.Selection.Matches(name) {
			t.miss(name, commit, reasonInterrupted)
			return nil
		}
		return &Route{Table: t.live[name]}
	}
	table := t.seen.byOID[sent.OID]
	switch {
	case table != nil && t.isLive(table):
		return &Route{Table: t.live[table.Name]}
	case t.holdIfOncePartition(sent, commit):
		return nil
	case table != nil && t.wholeInStream(table):
		storage := t.describe(table, wire.Storage{}, t.seen.Catalog.WAL)
		if keyedFromBirth(table) {
			storage.KeySettledAt = 0
		}
		return &Route{New: true, Table: wire.LiveTable{Table: table.Name, FullIdentity: table.FullIdentity(), Storage: storage}}
	case table != nil:
		t.goStale(table.Name, reasonJoins)
		t.miss(table.Name, 0, reasonDiscarded)
		return nil
	case t.seen.Catalog.Relation(sent.OID) != nil || !t.seen.Catalog.Chooses(t.options.Selection, sent.Name):
		return nil
	}
	// It was made and dropped while the stream was behind.
	admitted := t.admitsNew(sent.Name)
	t.goStale(sent.Name, "it has been dropped since")
	t.renew(sent.Name)
	if !admitted {
		t.miss(sent.Name, 0, reasonDiscarded)
		return nil
	}
	return &Route{New: true, Table: wire.LiveTable{Table: sent.Name, FullIdentity: sent.FullIdentity, Storage: wire.Storage{OID: sent.OID}}}
}

// Add makes the table of a New route live.
func (t *Tables) Add(table wire.LiveTable) {
	t.put(table)
	if !t.isVoid(table.Table) {
		delete(t.awaited, table.Table)
	}
	t.restate()
	t.events = append(t.events, Event{Kind: WentLive, Table: table.Table})
}

// Rows returns a change's rows in the order of the route's columns, valid until the
// next call. It makes the table stale if they cannot be relied on.
func (t *Tables) Rows(r *Route, m *pgsource.Message, commit unbottle.LSN) (before, after []pgtext.Cell, err error) {
	rows := [2][]pgtext.Cell{m.Old, m.New}
	for i, row := range rows {
		if row != nil && len(row) != len(r.Columns) {
			return nil, nil, startup.CannotResume("the source sent %d values for the %d columns of %s", len(row), len(r.Columns), r.Table.Table)
		}
		if row != nil && r.order != nil {
			r.cells[i] = r.cells[i][:0]
			for _, from := range r.order {
				r.cells[i] = append(r.cells[i], row[from])
			}
			rows[i] = r.cells[i]
		}
	}
	before, after = rows[0], rows[1]
	if m.Kind == pgsource.Insert && slices.ContainsFunc(after, func(c pgtext.Cell) bool { return c.Kind == unbottle.Absent }) {
		const reason = "a row came into its row filter without its large values"
		if name := r.Table.Table; t.hasBackfill(name) { // which reads that row again
			t.hold(name, reason)
		} else {
			t.goStale(name, reason)
		}
	}
	if m.Kind != pgsource.Insert && len(r.Key) == 0 && (before == nil || m.KeyOnly) {
		t.goStale(r.Table.Table, "it was changed under a key that is not published")
	}
	// Altering a type does not wait for those who are writing its values.
	if at := r.Table.Storage.ReprintedAt; m.At < at && at < commit {
		t.goStale(r.Table.Table, "it was being written to while a type within it was altered")
	}
	for _, check := range r.checks {
		if commit < check.until && (!check.passes(before) || !check.passes(after)) {
			t.report(r.Table.Table, rewrite(fmt.Sprintf("a type within column %q may have been altered since it was written", r.Columns[check.column].Name)))
			r.checks = nil
			break
		}
	}
	return before, after, nil
}

// arrange puts a partition's columns in its table's order.
func (r *Route) arrange(table *pgcatalog.Table) {
	places := map[string]int{}
	for i, c := range table.Columns {
		places[c.Name] = i - len(table.Columns) // columns that it no longer has come last
	}
	sent := r.Columns
	order := make([]int, len(sent))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(places[sent[a].Name], places[sent[b].Name]) })
	if slices.IsSorted(order) {
		return
	}
	r.order = order
	r.Columns = make([]pgcatalog.Column, len(order))
	for i, from := range order {
		r.Columns[i] = sent[from]
	}
}
