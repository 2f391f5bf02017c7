package tables

import (
	"fmt"
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
)

// causeLeft is that of a table that was live, is still there and still chosen.
const causeLeft = "left"

// noteLeftOut keeps the state's list of the tables that are not published, so that
// their absence is never silent.
func (t *Tables) noteLeftOut() {
	published := map[unbottle.TableName]bool{}
	for _, table := range t.seen.published {
		published[table.Name] = true
	}
	list := map[unbottle.TableName]wire.LeftOutTable{}
	left := func(oid uint32) {
		r := t.seen.Catalog.Relation(oid)
		if r != nil && r.ParentOID == 0 && !published[r.Name] && t.options.Selection.Matches(r.Name) && !slices.Contains(t.seen.Joining, r.Name) {
			list[r.Name] = wire.LeftOutTable{Table: r.Name, Cause: causeLeft, OID: oid, Reason: fmt.Sprintf(
				"it has left publication %q, as after DROP COLUMN … CASCADE on a published column, and mirrors keep its old rows: "+
					"add it there again, or name it in Config.Exclude", t.seen.Catalog.Publication.Name)}
		}
	}
	for _, live := range t.live {
		if !t.unaudited { // or DDL may be about to tell why
			left(live.Storage.OID)
		}
	}
	for _, earlier := range t.state.LeftOut {
		left(earlier.OID)
	}
	for _, out := range t.seen.LeftOut {
		if !published[out.Table] {
			list[out.Table] = wire.LeftOutTable{Table: out.Table, Cause: string(out.Cause), Reason: out.Reason, OID: list[out.Table].OID}
		}
	}

	sorted := slices.SortedFunc(maps.Values(list), func(a, b wire.LeftOutTable) int { return pgcatalog.CompareNames(a.Table, b.Table) })
	for _, out := range sorted {
		if t.reported[out.Table] != out {
			t.events = append(t.events, Event{LeftOut, out.Table, out.Reason})
		}
	}
	t.reported = list
	if !slices.Equal(sorted, t.state.LeftOut) {
		t.state.LeftOut = sorted
		t.stateChanged = true
	}
}
