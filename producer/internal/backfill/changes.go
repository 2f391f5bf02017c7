package backfill

// What the stream's changes mean for the reads.

import (
	"errors"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

// Change is a published insert, update or delete. Its rows are borrowed.
type Change struct {
	XID    uint32
	Commit unbottle.LSN
	// Before is nil for an insert, and for an update that keeps its key and comes
	// without its old row. After is nil for a delete.
	Before, After Row
	Insert        bool
}

// ErrUncountable means that a table with no key was changed without its whole old
// row, so its backfill must begin again.
var ErrUncountable = errors.New("it has no key, and was changed without REPLICA IDENTITY FULL")

// keyChange is what a change does to one key.
type keyChange struct {
	key string
	// row is nil if the key is gone, and fresh is set if it had no row before.
	row   Row
	fresh bool
}

func hasGap(row Row) bool {
	return slices.ContainsFunc(row, func(c pgtext.Cell) bool { return c.Kind == unbottle.Absent })
}

func (t *table) keyChanges(c Change) []keyChange {
	if c.After == nil {
		return []keyChange{{key: packKey(c.Before, t.Key)}}
	}
	key := packKey(c.After, t.Key)
	if c.Before != nil {
		if old := packKey(c.Before, t.Key); old != key {
			return []keyChange{{key: old}, {key, c.After, true}}
		}
	}
	return []keyChange{{key, c.After, c.Insert}}
}

// Changed takes note of a change, unless its table has no backfill.
func (b *Backfills) Changed(name unbottle.TableName, c Change, now func() time.Time) error {
	t := b.tables[name]
	switch {
	case t == nil:
		return nil
	case len(t.Key) == 0 && (hasGap(c.Before) || hasGap(c.After) || c.Before == nil && !c.Insert):
		return ErrUncountable
	case t.unread(), len(t.reads) == 0 && !hasGap(c.After):
		return nil
	}
	var keys []keyChange
	if len(t.Key) > 0 {
		keys = t.keyChanges(c)
		t.noteTouched(keys)
	}
	for _, r := range t.reads {
		if r.window.note(c, keys) > b.limits.WindowBytes {
			b.Failed(r, reasonWindow, now())
			break
		}
	}
	for _, k := range keys {
		// An updated row may have moved to a page that has been read, and its earlier
		// values are then in no record. Nor are those of a key that is new.
		if hasGap(k.row) && (k.fresh || !t.Progress.Done() && !t.queue.whole[k.key]) {
			if err := b.enqueue(t, k.key, c.Commit); err != nil {
				return err
			}
		}
	}
	return nil
}

// Repeated queues again what a change queued before a crash, or may have. Its row
// had a gap, and has this key.
func (b *Backfills) Repeated(name unbottle.TableName, commit unbottle.LSN, key Row) error {
	if t := b.tables[name]; t != nil && len(t.Key) > 0 && !t.unread() {
		return b.enqueue(t, pack(key), commit)
	}
	return nil
}

func (b *Backfills) enqueue(t *table, key string, commit unbottle.LSN) error {
	err := t.queue.add(key, commit, b.limits.BatchKeys, b.shelf)
	b.review(t)
	return err
}
