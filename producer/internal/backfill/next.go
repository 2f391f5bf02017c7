package backfill

// Which read to make next.

import (
	"slices"
	"time"

	"github.com/unbottle/unbottle"
)

const (
	// maxReads bounds those that wait for the stream, however small they are.
	maxReads = 512
	// manyLeaves is where a table gets one read at a time, since each locks all its
	// leaves and their indexes, in the lock table that the application needs too.
	manyLeaves = 100
)

// Next returns a read to start now, or nil. Keys and pages take turns: queued keys hold
// back the slot, and updates go on queuing them until the last page has been read.
func (b *Backfills) Next(now time.Time, rank func(unbottle.TableName) int) (*Read, error) {
	var running, whole int
	var waiting int64
	for _, r := range b.reads {
		waiting += r.bytes
		if !r.fetched {
			running++
			if r.Whole() {
				whole++
			}
		}
	}
	if waiting >= b.limits.WaitingBytes || len(b.reads) >= maxReads {
		return nil, nil
	}
	// Whole reads may take hours, so they leave a reader to others, and keys always get one.
	var forKeys, forPages *table
	if running < max(b.limits.Readers, whole+1) {
		forKeys = b.oldestQueue(now)
	}
	if running < b.limits.Readers && (forKeys == nil || b.keysWentLast) {
		forPages = b.mostUrgent(now, rank, whole < max(1, b.limits.Readers-1))
	}
	switch {
	case forPages != nil:
		b.busy = append(without(b.busy, forPages), forPages)
		return b.add(forPages.readPages()), nil
	case forKeys != nil:
		r, err := forKeys.readKeys()
		if err != nil {
			return nil, err
		}
		return b.add(r), nil
	}
	return nil, nil
}

func (b *Backfills) add(r *Read) *Read {
	b.reads, r.table.reads = append(b.reads, r), append(r.table.reads, r)
	b.keysWentLast = r.byKeys()
	return r
}

// oldestQueue picks, whatever its rank, the table whose keys hold the slot furthest back.
func (b *Backfills) oldestQueue(now time.Time) (next *table) {
	for t := range b.queuing {
		if t.mayRead(now) && t.wantsKeys() && (next == nil || t.queue.since() < next.queue.since()) {
			next = t
		}
	}
	return next
}

// mostUrgent picks a table to read pages of. Those of the lowest rank take turns.
func (b *Backfills) mostUrgent(now time.Time, rank func(unbottle.TableName) int, mayReadWhole bool) (next *table) {
	var nextRank int
	for _, t := range b.busy {
		if !t.mayRead(now) || !t.wantsPages(mayReadWhole) {
			continue
		}
		if r := rank(t.Name); next == nil || r < nextRank {
			next, nextRank = t, r
		}
		if nextRank == 0 {
			break
		}
	}
	return next
}

func (t *table) mayRead(now time.Time) bool {
	isRunning := func(r *Read) bool { return !r.fetched }
	return !now.Before(t.trouble.notBefore) && (t.Leaves < manyLeaves || !slices.ContainsFunc(t.reads, isRunning))
}

// wantsKeys lets a few keys gather while others are being read.
func (t *table) wantsKeys() bool {
	return t.queue.backlogged() || !t.queue.empty() && !slices.ContainsFunc(t.reads, (*Read).byKeys)
}

func (t *table) wantsPages(mayReadWhole bool) bool {
	idle := t.firstOfPages() == nil
	switch {
	case t.Progress.Done():
		return false
	case !t.byPages():
		return idle && mayReadWhole
	}
	return idle || t.sized && t.nextPage < t.measured.Pages
}

func (t *table) firstOfPages() *Read {
	for _, r := range t.reads {
		if !r.byKeys() {
			return r
		}
	}
	return nil
}

// byPages is false without a key, since a row that moves would be counted twice.
func (t *table) byPages() bool { return t.ByPages && len(t.Key) > 0 }

func (t *table) readKeys() (r *Read, err error) {
	r = &Read{Table: t.Name, table: t}
	if r.batch, err = t.queue.take(int(t.keysPerRead)); err != nil {
		return nil, err
	}
	for _, key := range r.batch.keys {
		r.Keys = append(r.Keys, unpack(key))
	}
	r.window = newMergeWindow(t, r.batch.keys)
	return r, nil
}

func (t *table) readPages() *Read {
	r := &Read{Table: t.Name, table: t, window: &skipWindow{table: t, since: t.touched.changes}}
	if t.byPages() {
		r.First, r.End = t.nextPage, t.nextPage+t.pagesPerRead
		t.nextPage = r.End
		return r
	}
	t.Progress.Rows = 0
	if len(t.Key) == 0 {
		r.Empties, r.window = true, &countWindow{}
	}
	return r
}
