package producer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// liveTables is the namespace's state as the next mark will have it.
type liveTables struct {
	state     wire.State // without Tables
	selection pgcatalog.Selection
	byName    map[unbottle.TableName]wire.LiveTable
	// byRelation has the OIDs of the tables and of their partitions.
	byRelation map[uint32]unbottle.TableName
	// stale is replaced and never modified, since marks share it.
	stale []unbottle.TableName

	stateChanged, staleChanged bool
}

func newLiveTables(state *wire.State, selection pgcatalog.Selection) *liveTables {
	l := &liveTables{state: *state, selection: selection}
	l.replace(state.Tables)
	l.state.Tables, l.stateChanged = nil, false
	return l
}

// replace makes these the only live tables, and none of them stale.
func (l *liveTables) replace(tables []wire.LiveTable) {
	l.byName, l.byRelation = map[unbottle.TableName]wire.LiveTable{}, map[uint32]unbottle.TableName{}
	for _, table := range tables {
		l.put(table)
	}
	l.stale, l.stateChanged = nil, true
}

func (l *liveTables) put(table wire.LiveTable) {
	for oid := range l.byName[table.Table].Storage.Leaves {
		delete(l.byRelation, oid)
	}
	l.byName[table.Table], l.byRelation[table.Storage.OID] = table, table.Table
	for oid := range table.Storage.Leaves {
		l.byRelation[oid] = table.Table
	}
	l.stateChanged = true
}

// holds reports whether a table of the catalog is live under its present name.
func (l *liveTables) holds(t *pgcatalog.Table) bool { return l.byName[t.Name].Storage.OID == t.OID }

func (l *liveTables) list() []wire.LiveTable {
	return slices.SortedFunc(maps.Values(l.byName), func(a, b wire.LiveTable) int { return compareNames(a.Table, b.Table) })
}

func compareNames(a, b unbottle.TableName) int {
	return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
}

func (l *liveTables) isStale(name unbottle.TableName) bool {
	_, found := slices.BinarySearchFunc(l.stale, name, compareNames)
	return found
}

func (l *liveTables) markStale(names ...unbottle.TableName) {
	for _, name := range names {
		if at, found := slices.BinarySearchFunc(l.stale, name, compareNames); !found {
			l.stale, l.staleChanged = slices.Insert(slices.Clip(l.stale), at, name), true
		}
	}
}

// admitsBirth reports whether a table that was made after the slot may go live
// with its first change. While others are stale it may be one of them, renamed.
func (l *liveTables) admitsBirth(name unbottle.TableName) bool {
	_, taken := l.byName[name]
	return l.state.Everything && !taken && len(l.stale) == 0 && l.selection.Matches(name)
}

// boundary ends a piece of the stream, with whatever has changed since the last.
func (l *liveTables) boundary(to unbottle.LSN, last wire.Commit) boundary {
	b := boundary{kind: wire.KindStream, to: to, last: last, stale: l.stale, alone: l.staleChanged}
	if l.stateChanged {
		b.state = new(l.state)
		b.state.Tables = l.list()
	}
	l.stateChanged, l.staleChanged = false, false
	return b
}
