package mirror

import (
	"cmp"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
)

// fold reduces a table's changes to the net change of each key.
//
// Under any unique or exclusion index, a row that goes sooner or comes later than it
// did in the source can only collide with fewer. So deletes may go first and inserts
// last. In between, one row may take a value that another gives up, and a change does not
// say which it gives up. So an ordered binding keeps the source's order of updates, and
// does not merge one that may change a contested value into an earlier one.
type fold struct {
	binding *Binding
	byKey   map[string]int // places in rows
	rows    []netRow
	updates []netUpdate
	key     []byte
}

// netRow is what happened under one key.
type netRow struct {
	first *unbottle.Change
	// inserted is the row as it ends, if it is not the one that was there before.
	inserted *unbottle.Change
	// deleted is set once the row that was there before is gone.
	deleted bool
	updated int // the place in updates of that row's last, or -1
}

func (r *netRow) existed() bool { return r.first.Op != unbottle.Insert }
func (r *netRow) exists() bool  { return r.inserted != nil || r.existed() && !r.deleted }

// netUpdate is one or more updates of a row that was there before.
type netUpdate struct {
	change *unbottle.Change
	row    int // its place in rows
	after  int // the place in updates of the row's previous, or -1
}

// net lists a fold's work in an order in which rows cannot collide.
type net struct {
	deletes []*unbottle.Change
	// vacant are the keys of rows that came and went. The target must not have them.
	vacant []*unbottle.Change
	// updates has rounds, in each of which the keys are distinct.
	updates [][]*unbottle.Change
	inserts []*unbottle.Change
}

func newFold(b *Binding, changes int) *fold {
	return &fold{binding: b, byKey: make(map[string]int, changes), rows: make([]netRow, 0, changes)}
}

// add takes in a change, unless it has to be applied by itself: it changes a
// key, or contradicts an earlier one, which is for the target to report.
func (f *fold) add(change *unbottle.Change) bool {
	key, ok := f.keyOf(change)
	if !ok {
		return false
	}
	at, seen := f.byKey[key]
	if !seen {
		at, f.rows = len(f.rows), append(f.rows, netRow{first: change, updated: -1})
		f.byKey[key] = at
	}
	switch row := &f.rows[at]; {
	case row.exists() == (change.Op == unbottle.Insert):
		return false
	case change.Op == unbottle.Insert:
		row.inserted = change
	case change.Op == unbottle.Delete:
		row.inserted, row.deleted = nil, row.existed()
	case row.inserted != nil:
		row.inserted = merge(row.inserted, change)
	case row.updated < 0 || f.binding.ordered && f.binding.contests(f.updates[row.updated].change.After, change.After):
		f.updates = append(f.updates, netUpdate{change: change, row: at, after: row.updated})
		row.updated = len(f.updates) - 1
	default:
		last := &f.updates[row.updated]
		last.change = merge(last.change, change)
	}
	return true
}

// keyOf fails if the key has a NULL, or is changed.
func (f *fold) keyOf(change *unbottle.Change) (key string, ok bool) {
	before, after := change.Before.Values(), change.After.Values()
	keyed := before
	if change.Op == unbottle.Insert {
		keyed = after
	}
	f.key = f.key[:0]
	for _, place := range f.binding.identity {
		if keyed[place].Kind != unbottle.Present ||
			change.Op == unbottle.Update && after[place].Kind != unbottle.Absent && after[place] != before[place] {
			return "", false
		}
		if len(f.binding.identity) == 1 { // needs no copy
			return keyed[place].Text, true
		}
		f.key = append(append(f.key, keyed[place].Text...), 0) // no text holds a zero
	}
	return string(f.key), true
}

// merge returns one change with the effect of an insert or update and then an update.
func merge(earlier, update *unbottle.Change) *unbottle.Change {
	if earlier.Op == unbottle.Update && !update.Table.FullIdentity && !slices.Contains(update.After.Values(), unbottle.Value{}) {
		return update // its old row is only the key, and so the same
	}
	merged := *earlier
	merged.After = overlay(earlier.After, update)
	return &merged
}

// overlay returns what an update makes of a row.
func overlay(row unbottle.Row, update *unbottle.Change) unbottle.Row {
	after := update.After.Values()
	if !slices.Contains(after, unbottle.Value{}) {
		return update.After
	}
	after = slices.Clone(after)
	for place, value := range row.Values() {
		if after[place].Kind == unbottle.Absent {
			after[place] = value
		}
	}
	return unbottle.NewRow(update.Table, after)
}

// take returns the net changes and empties the fold.
func (f *fold) take() (n net) {
	for _, row := range f.rows {
		switch {
		case row.deleted:
			n.deletes = append(n.deletes, row.first)
		case !row.existed() && !row.exists():
			n.vacant = append(n.vacant, &unbottle.Change{Before: row.first.After})
		}
		if row.inserted != nil {
			n.inserts = append(n.inserts, row.inserted)
		}
	}
	n.updates = f.rounds()
	if len(f.rows) > 0 { // clearing would cost as much as the map once held
		f.byKey, f.rows, f.updates = map[string]int{}, f.rows[:0], f.updates[:0]
	}
	return n
}

// rounds cuts the updates of the rows that stay wherever a row comes again.
func (f *fold) rounds() (rounds [][]*unbottle.Change) {
	begun := 0
	for at, update := range f.updates {
		if f.rows[update.row].deleted {
			continue
		}
		if len(rounds) == 0 || update.after >= begun {
			rounds, begun = append(rounds, nil), at
		}
		rounds[len(rounds)-1] = append(rounds[len(rounds)-1], update.change)
	}
	return rounds
}

// sortByKey brings together changes that share pages of the index, and often of the table.
// A rough order will do, so it goes by the first column, and takes shorter for smaller.
func (b *Binding) sortByKey(changes []*unbottle.Change) {
	type keyed struct {
		key    string
		change *unbottle.Change
	}
	sorted := make([]keyed, len(changes))
	for i, change := range changes {
		sorted[i] = keyed{change.Before.Values()[b.lookup[0].place].Text, change}
	}
	slices.SortFunc(sorted, func(x, y keyed) int {
		if len(x.key) != len(y.key) {
			return cmp.Compare(len(x.key), len(y.key))
		}
		return strings.Compare(x.key, y.key)
	})
	for i := range sorted {
		changes[i] = sorted[i].change
	}
}
