package mirror

import (
	"slices"

	"github.com/unbottle/unbottle"
)

// fold reduces a table's changes to the net change of each key.
type fold struct {
	binding *Binding
	byKey   map[string]int // places in rows
	rows    []netRow
	key     []byte
}

// netRow is what happened under one key.
type netRow struct {
	first *unbottle.Change
	// last is the insert or update that gives the row as it ends, or nil if it
	// ends deleted. It is an insert if the row that was there before is gone.
	last *unbottle.Change
}

// net lists a fold's work in an order in which keys cannot collide.
type net struct {
	deletes []*unbottle.Change
	// vacant are the keys of rows that came and went. The target must not have them.
	vacant           []*unbottle.Change
	updates, inserts []*unbottle.Change
}

func newFold(b *Binding, changes int) *fold {
	return &fold{binding: b, byKey: make(map[string]int, changes), rows: make([]netRow, 0, changes)}
}

// add takes in a change, unless it has to be applied by itself: it changes a
// key, or contradicts an earlier one, which is for the target to report.
func (f *fold) add(change *unbottle.Change) bool {
	before, after := change.Before.Values(), change.After.Values()
	keyed := before
	if change.Op == unbottle.Insert {
		keyed = after
	}
	f.key = f.key[:0]
	for _, place := range f.binding.identity {
		if keyed[place].Kind != unbottle.Present ||
			change.Op == unbottle.Update && after[place].Kind != unbottle.Absent && after[place] != before[place] {
			return false
		}
		f.key = append(append(f.key, keyed[place].Text...), 0) // no text holds a zero
	}

	at, seen := f.byKey[string(f.key)]
	if !seen {
		at, f.rows = len(f.rows), append(f.rows, netRow{first: change})
		f.byKey[string(f.key)] = at
	}
	row := &f.rows[at]
	switch {
	case seen && (row.last == nil) != (change.Op == unbottle.Insert):
		return false
	case change.Op == unbottle.Delete:
		row.last = nil
	case row.last == nil:
		row.last = change
	default:
		row.last = merge(row.last, change)
	}
	return true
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
		existed := row.first.Op != unbottle.Insert
		switch {
		case row.last != nil && row.last.Op == unbottle.Update:
			n.updates = append(n.updates, row.last)
			continue
		case existed:
			n.deletes = append(n.deletes, row.first)
		case row.last == nil:
			n.vacant = append(n.vacant, &unbottle.Change{Before: row.first.After})
		}
		if row.last != nil {
			n.inserts = append(n.inserts, row.last)
		}
	}
	if len(f.rows) > 0 { // clearing would cost as much as the map once held
		f.byKey, f.rows = map[string]int{}, f.rows[:0]
	}
	return n
}
