// Package watermark tracks how far each partition of a change stream has been
// read, in the source's LSNs.
//
// A partition's watermark is an LSN below which it has no unread commit. The
// frontier is the lowest watermark, so every transaction below it has been read
// whole, however many partitions it was spread over. That is when package
// reorder may release it. Neither a watermark nor the frontier ever moves back.
//
// The caller owes three things:
//
//   - Name every partition before the frontier passes a commit that it holds.
//   - Advance a partition to an LSN only once all its records of earlier commits
//     have been taken in. If a partition is in commit order, each record's commit
//     LSN will do.
//   - Keep quiet partitions moving, or they hold the frontier back. Advance them
//     on heartbeats. Or, if one partition announces what the others hold, track
//     that one always, and each other one only while it has something unread.
//
// A [Tracker] has no I/O, clock or goroutine, and is not safe for concurrent use.
package watermark

import (
	"cmp"
	"maps"

	"github.com/google/btree"

	"github.com/unbottle/unbottle"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

// Tracker holds the watermarks of some partitions. Make one with [New].
type Tracker struct {
	watermarks map[Partition]unbottle.LSN
	order      *btree.BTreeG[entry] // the same, lowest first
	frontier   unbottle.LSN
}

type entry struct {
	watermark unbottle.LSN
	partition Partition
}

func lower(a, b entry) bool {
	if a.watermark != b.watermark {
		return a.watermark < b.watermark
	}
	return cmp.Or(cmp.Compare(a.partition.Topic, b.partition.Topic), cmp.Compare(a.partition.Number, b.partition.Number)) < 0
}

// New returns a Tracker whose frontier, and the watermark of each partition, is start.
func New(start unbottle.LSN, partitions ...Partition) *Tracker {
	t := &Tracker{watermarks: map[Partition]unbottle.LSN{}, order: btree.NewG(8, lower), frontier: start}
	for _, p := range partitions {
		t.Advance(p, start)
	}
	return t
}

// Advance raises a partition's watermark to lsn, unless it is higher already. A
// partition that is not tracked joins at lsn, or at the frontier if that is higher.
func (t *Tracker) Advance(p Partition, lsn unbottle.LSN) {
	old, tracked := t.watermarks[p]
	if tracked && lsn <= old {
		return
	}
	if tracked {
		t.order.Delete(entry{old, p})
	}
	lsn = max(lsn, t.frontier)
	t.watermarks[p] = lsn
	t.order.ReplaceOrInsert(entry{lsn, p})
	t.moveFrontier()
}

// Remove stops tracking a partition, which then no longer holds the frontier
// back. With no partition left, the frontier stays where it is.
func (t *Tracker) Remove(p Partition) {
	if old, tracked := t.watermarks[p]; tracked {
		delete(t.watermarks, p)
		t.order.Delete(entry{old, p})
		t.moveFrontier()
	}
}

func (t *Tracker) moveFrontier() {
	if lowest, ok := t.order.Min(); ok {
		t.frontier = lowest.watermark
	}
}

// Frontier returns the lowest watermark.
func (t *Tracker) Frontier() unbottle.LSN { return t.frontier }

// Slowest returns the partition whose watermark is the frontier, or false if
// none is tracked. Of several it returns the first by topic and number.
func (t *Tracker) Slowest() (Partition, bool) {
	lowest, ok := t.order.Min()
	return lowest.partition, ok
}

// Watermarks returns a copy of the tracked partitions' watermarks.
func (t *Tracker) Watermarks() map[Partition]unbottle.LSN { return maps.Clone(t.watermarks) }
