package tables

// Finding the hidden columns among those that the stream sends. It gives their names at
// that time and not their numbers, so each is hidden as every column that it may be is.
// If those differ, the change is discarded and its table is replaced.

import (
	"reflect"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

const reasonDoubt = "a migration has left it unclear which columns of its changes are hidden"

// markHidden comes before anything is read from a new catalog.
func (t *Tables) markHidden(catalog *pgcatalog.Catalog) {
	memory := t.options.Hidden
	if memory == nil {
		return
	}
	memory.Mark(catalog)
	memory.Forget(func(oid uint32) bool {
		_, live := t.liveByOID[oid]
		return !live && catalog.Relation(oid) == nil
	})
	t.storeHidden()
}

func (t *Tables) storeHidden() {
	was := t.state.Hidden
	if t.state.Hidden = nil; t.options.Hidden != nil {
		t.state.Hidden = t.options.Hidden.Stored()
	}
	t.stateChanged = t.stateChanged || !reflect.DeepEqual(was, t.state.Hidden)
}

// hide returns the sent columns with their Hiding, unless that is in doubt.
func (t *Tables) hide(sent *pgsource.Relation, commit unbottle.LSN) (columns []pgcatalog.Column, sure bool) {
	memory := t.options.Hidden
	if memory == nil {
		return sent.Columns, true
	}
	name, live := t.liveByOID[sent.OID]
	names := []unbottle.TableName{sent.Name, name}
	if !live {
		names = names[:1]
	}
	relation := t.seen.Catalog.Relation(sent.OID)
	if relation == nil {
		for _, c := range sent.Columns {
			if memory.Add(sent.OID, 0, memory.Matching(c.Name, names...)) {
				t.storeHidden()
			}
		}
		// One that no look has seen may have been a partition of any table.
		return sent.Columns, live && !memory.Has(sent.OID)
	}

	// A name that matched only between two looks is known from the stream alone.
	candidates, learned := t.candidates(sent.Columns, relation, commit), false
	for i, c := range sent.Columns {
		for _, a := range candidates[i] {
			learned = memory.Add(sent.OID, a.Number, memory.Matching(c.Name, names...)) || learned
		}
	}
	if learned {
		t.Reconcile(t.seen.Look)
	}

	columns = slices.Clone(sent.Columns)
	for i, some := range candidates {
		if len(some) == 0 || slices.ContainsFunc(some, func(a *pgcatalog.Attribute) bool { return a.Hiding != some[0].Hiding }) {
			return sent.Columns, !memory.Has(sent.OID) && !slices.ContainsFunc(sent.Columns, func(c pgcatalog.Column) bool {
				return memory.Matching(c.Name, names...) != nil
			})
		}
		columns[i].Hiding = some[0].Hiding
	}
	return columns, true
}

// candidates returns, for each sent column, the attributes that it may be. They are sent
// in their order, and any may be missing: dropped, not yet added or not published.
func (t *Tables) candidates(sent []pgcatalog.Column, relation *pgcatalog.Relation, commit unbottle.LSN) [][]*pgcatalog.Attribute {
	settled, dropsSettled := t.settled(relation, commit)
	attributes := relation.Attributes
	mayBe := func(i, place int) bool {
		a := attributes[place]
		if settled[a.Name] || settled[sent[i].Name] {
			return a.Name == sent[i].Name
		}
		return !t.seen.Catalog.NeverSends(a) && (!a.Dropped || !dropsSettled)
	}
	first := make([]int, len(sent))
	for i, place := 0, 0; i < len(sent); i, place = i+1, place+1 {
		for place < len(attributes) && !mayBe(i, place) {
			place++
		}
		first[i] = place
	}
	found, end := make([][]*pgcatalog.Attribute, len(sent)), len(attributes)
	for i := range slices.Backward(sent) {
		last := 0
		for place := first[i]; place < end; place++ {
			if mayBe(i, place) {
				found[i], last = append(found[i], &attributes[place]), place
			}
		}
		end = last
	}
	return found
}

// settled returns the names that a relation's columns are sure to have had at a commit,
// and whether those that are dropped had been by then.
func (t *Tables) settled(relation *pgcatalog.Relation, commit unbottle.LSN) (names map[string]bool, drops bool) {
	names = map[string]bool{}
	for _, a := range relation.Attributes {
		names[a.Name] = !a.Dropped && a.Command == relation.CreatedBy // it was never altered
	}
	table := t.seen.byOID[relation.OID]
	if table == nil {
		return names, false
	}
	stored := t.live[t.liveByOID[table.OID]].Storage
	// A partition has its table's names for as long as it is attached.
	attached := relation == table.Root || slices.ContainsFunc(table.Leaves, func(leaf *pgcatalog.Leaf) bool {
		return slices.Contains(leaf.Path, relation) && stored.Leaves[leaf.OID].Membership == storedLeaf(leaf).Membership
	})
	if stored.OID != table.OID || !attached {
		return names, false
	}
	dropped := 0
	for _, a := range table.Root.Attributes {
		if column := stored.Columns[a.Number]; a.Dropped {
			dropped++
		} else if column.Writer == a.Transaction && commit >= column.SettledAt {
			names[a.Name] = true
		}
	}
	return names, dropped == stored.Dropped && commit >= stored.DropsSettledAt
}

// discardDoubtful makes stale the table of a relation whose changes must not be sent.
func (t *Tables) discardDoubtful(name unbottle.TableName, commit unbottle.LSN) {
	t.goStale(name, reasonDoubt)
	t.miss(name, commit, reasonDoubt)
	t.events = append(t.events, Event{Discarded, name, reasonDoubt})
}
