package backfill

// A read's rows are older than the stream by the time that they are written. Its
// window opens before its snapshot is taken, and makes up for that.

import (
	"maps"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// entryBytes is roughly what it costs to remember a change, beside its values.
const entryBytes = 64

type window interface {
	// note takes a change and what it does to keys, and returns the window's size.
	note(Change, []keyChange) (bytes int)
	// place returns what to write for a row that was read, or nil.
	place(Row, *View) Row
	// rest returns the rows to write beside those.
	rest(*View) []Row
}

// skipWindow is for pages. A key that has changed has a newer record already, and if
// that lacks values, the key is queued.
type skipWindow struct {
	table *table
	since int64
}

// touchedKeys is shared by a table's skipWindows.
type touchedKeys struct {
	changes int64
	last    map[string]int64 // each key's, by its number
	bytes   int
}

func (t *table) oldestSkipWindow() *skipWindow {
	for _, r := range t.reads {
		if w, ok := r.window.(*skipWindow); ok {
			return w
		}
	}
	return nil
}

func (t *table) noteTouched(keys []keyChange) {
	if t.oldestSkipWindow() == nil {
		return
	}
	if t.touched.last == nil {
		t.touched.last = map[string]int64{}
	}
	t.touched.changes++
	for _, k := range keys {
		if t.touched.last[k.key] == 0 {
			t.touched.bytes += len(k.key) + entryBytes
		}
		t.touched.last[k.key] = t.touched.changes
	}
}

// forgetTouched lets go of the keys that no open window has.
func (t *table) forgetTouched() {
	oldest := t.oldestSkipWindow()
	if oldest == nil {
		t.touched = touchedKeys{}
		return
	}
	maps.DeleteFunc(t.touched.last, func(key string, change int64) bool {
		if change <= oldest.since {
			t.touched.bytes -= len(key) + entryBytes
		}
		return change <= oldest.since
	})
}

func (w *skipWindow) note(Change, []keyChange) int { return w.table.touched.bytes }

func (w *skipWindow) place(row Row, _ *View) Row {
	if last := w.table.touched.last; len(last) > 0 && last[packKey(row, w.table.Key)] > w.since {
		return nil
	}
	return row
}

func (*skipWindow) rest(*View) []Row { return nil }

// mergeWindow is for queued keys. It applies their updates to their rows, so that a
// row which is updated all the time is written nevertheless.
type mergeWindow struct {
	table *table
	// newer has, for each key, the values that updates have given it. A key that was
	// deleted or inserted is taken out: the stream has it, or has queued it anew.
	newer map[string]Row
	bytes int
}

func newMergeWindow(t *table, keys []string) *mergeWindow {
	w := &mergeWindow{table: t, newer: make(map[string]Row, len(keys))}
	for _, key := range keys {
		w.newer[key] = nil
	}
	return w
}

func (w *mergeWindow) note(_ Change, keys []keyChange) int {
	for _, k := range keys {
		newer, wanted := w.newer[k.key]
		if !wanted || k.row == nil || k.fresh {
			delete(w.newer, k.key)
			continue
		}
		if newer == nil {
			newer = make(Row, len(k.row))
			w.newer[k.key] = newer
		}
		for i, cell := range k.row {
			if cell.Kind != unbottle.Absent {
				w.bytes += len(cell.Text) - len(newer[i].Text)
				newer[i] = pgtext.Cell{Kind: cell.Kind, Text: slices.Clone(cell.Text)}
			}
		}
	}
	return w.bytes
}

func (w *mergeWindow) place(row Row, _ *View) Row {
	key := packKey(row, w.table.Key)
	newer, wanted := w.newer[key]
	if !wanted {
		return nil
	}
	for i, cell := range newer {
		if cell.Kind != unbottle.Absent {
			row[i] = cell
		}
	}
	w.table.queue.noteWhole(key)
	return row
}

func (*mergeWindow) rest(*View) []Row { return nil }

// countWindow is for a table with no key, whose readers count equal rows. They count
// every change of the window, so it undoes those that the snapshot has too.
type countWindow struct {
	changes []countedRow
	bytes   int
	// surplus has, once rows are placed, how many of each the snapshot has too many.
	surplus map[string]int
}

type countedRow struct {
	xid   uint32
	row   string
	count int
}

func (w *countWindow) note(c Change, _ []keyChange) int {
	if w.surplus != nil { // the stream is past all that the snapshot sees
		return 0
	}
	for i, row := range [...]Row{c.Before, c.After} {
		if row != nil {
			w.changes = append(w.changes, countedRow{c.XID, pack(row), 2*i - 1})
			w.bytes += len(w.changes[len(w.changes)-1].row) + entryBytes
		}
	}
	return w.bytes
}

func (w *countWindow) close(view *View) {
	if w.surplus != nil {
		return
	}
	w.surplus = map[string]int{}
	for _, c := range w.changes {
		if view.Sees(c.xid) {
			w.surplus[c.row] += c.count
		}
	}
	w.changes = nil
}

func (w *countWindow) place(row Row, view *View) Row {
	if w.close(view); len(w.surplus) == 0 {
		return row
	}
	if packed := pack(row); w.surplus[packed] > 0 {
		w.surplus[packed]--
		return nil
	}
	return row
}

func (w *countWindow) rest(view *View) (rows []Row) {
	w.close(view)
	for _, packed := range slices.Sorted(maps.Keys(w.surplus)) {
		for range -w.surplus[packed] {
			rows = append(rows, unpack(packed))
		}
	}
	return rows
}
