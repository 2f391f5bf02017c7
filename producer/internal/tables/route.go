package tables

import (
	"cmp"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/retry"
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
	order []int
	cells [2][]pgtext.Cell
}

// Route decides about a relation as the stream has described it, and returns nil
// if its changes are to be discarded. The newest look must show what the current
// transaction did.
func (t *Tables) Route(relation *pgsource.Relation) *Route {
	route := t.tableOf(relation)
	if route == nil {
		return nil
	}
	t.report(route.Table.Table, compareColumns(relation.Columns, route.Table.Storage))
	route.Columns, route.Key = relation.Columns, relation.Key
	if table := t.seen.byOID[relation.OID]; table != nil {
		if table.OID != relation.OID {
			route.arrange(table)
		}
		if relation.FullIdentity {
			route.Key = table.Key
		}
	}
	return route
}

func (t *Tables) tableOf(relation *pgsource.Relation) *Route {
	if name, known := t.liveByOID[relation.OID]; known {
		if !t.options.Selection.Matches(name) {
			return nil
		}
		return &Route{Table: t.live[name]}
	}
	table := t.seen.byOID[relation.OID]
	switch {
	case table == nil && t.seen.Catalog.Has(relation.OID):
		return nil
	case table == nil:
		return t.tableOfDropped(relation)
	case t.isLive(table):
		return &Route{Table: t.live[table.Name]}
	case t.wholeInStream(table):
		return &Route{New: true, Table: wire.LiveTable{Table: table.Name, FullIdentity: table.FullIdentity(), Storage: storageOf(table, wire.Storage{})}}
	}
	t.goStale(table.Name, reasonJoins)
	return nil
}

// tableOfDropped decides about a relation that was made and dropped while the
// stream was behind.
func (t *Tables) tableOfDropped(relation *pgsource.Relation) *Route {
	mayBePartition := false
	for _, live := range t.Live() {
		if mayHaveHeld(live.Storage, relation.Columns) {
			t.goStale(live.Table, "it may have had a partition that has come and gone: "+relation.Name.String())
			mayBePartition = true
		}
	}
	if mayBePartition || !t.options.Selection.Matches(relation.Name) {
		return nil
	}
	admitted := t.admitsNew(relation.Name)
	t.goStale(relation.Name, "it has been dropped since")
	if !admitted {
		return nil
	}
	return &Route{New: true, Table: wire.LiveTable{Table: relation.Name, FullIdentity: relation.FullIdentity, Storage: wire.Storage{OID: relation.OID}}}
}

// Add makes the table of a New route live.
func (t *Tables) Add(table wire.LiveTable) {
	t.put(table)
	t.events = append(t.events, Event{Kind: WentLive, Table: table.Table})
}

// Truncated reports whether truncating these relations empties a live table. No
// record can say which rows one partition held, so otherwise it goes stale.
func (t *Tables) Truncated(name unbottle.TableName, oids map[uint32]bool) bool {
	storage := t.live[name].Storage
	for leaf := range storage.Leaves {
		if !oids[leaf] && !oids[storage.OID] {
			t.goStale(name, "some of its partitions were truncated")
			return false
		}
	}
	return true
}

// Inserted checks a new row. One that an update has brought into a row filter
// comes without its large values.
func (t *Tables) Inserted(route *Route, after []pgtext.Cell) {
	if slices.ContainsFunc(after, func(c pgtext.Cell) bool { return c.Kind == unbottle.Absent }) {
		t.goStale(route.Table.Table, "a row came into its row filter without its large values")
	}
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

// Rows returns a change's rows in the order of Columns, valid until the next call.
func (r *Route) Rows(m *pgsource.Message) (before, after []pgtext.Cell, err error) {
	rows := [2][]pgtext.Cell{m.Old, m.New}
	for i, row := range rows {
		if row != nil && len(row) != len(r.Columns) {
			return nil, nil, retry.Permanentf("the source sent %d values for the %d columns of %s", len(row), len(r.Columns), r.Table.Table)
		}
		if row != nil && r.order != nil {
			r.cells[i] = r.cells[i][:0]
			for _, from := range r.order {
				r.cells[i] = append(r.cells[i], row[from])
			}
			rows[i] = r.cells[i]
		}
	}
	return rows[0], rows[1], nil
}
