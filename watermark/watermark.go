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
	"container/heap"
	"iter"
	"slices"

	"github.com/unbottle/unbottle"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

// Tracker holds the watermarks of some partitions. Make one with [New].
type Tracker struct {
	entries  map[Partition]*entry
	order    lowestFirst
	frontier unbottle.LSN
}

// New returns a Tracker whose frontier, and the watermark of each partition, is start.
func New(start unbottle.LSN, partitions ...Partition) *Tracker {
	t := &Tracker{entries: map[Partition]*entry{}, frontier: start}
	for _, p := range partitions {
		t.Advance(p, start)
	}
	return t
}

// Advance raises a partition's watermark to lsn, unless it is higher already. A
// partition that is not tracked joins at lsn, or at the frontier if that is higher.
func (t *Tracker) Advance(p Partition, lsn unbottle.LSN) {
	switch e := t.entries[p]; {
	case e == nil:
		e = &entry{partition: p, watermark: max(lsn, t.frontier)}
		t.entries[p] = e
		heap.Push(&t.order, e)
	case lsn > e.watermark:
		e.watermark = lsn
		heap.Fix(&t.order, e.place)
	}
	t.moveFrontier()
}

// Remove stops tracking a partition, which then no longer holds the frontier
// back. With no partition left, the frontier stays where it is.
func (t *Tracker) Remove(p Partition) {
	if e := t.entries[p]; e != nil {
		delete(t.entries, p)
		heap.Remove(&t.order, e.place)
		t.moveFrontier()
	}
}

func (t *Tracker) moveFrontier() {
	if len(t.order) > 0 {
		t.frontier = t.order[0].watermark
	}
}

// Frontier returns the lowest watermark.
func (t *Tracker) Frontier() unbottle.LSN { return t.frontier }

// Slowest returns the partition whose watermark is the frontier, or false if
// none is tracked. Of several it returns the first by topic and number.
func (t *Tracker) Slowest() (Partition, bool) {
	if len(t.order) == 0 {
		return Partition{}, false
	}
	return t.order[0].partition, true
}

// All yields each tracked partition and its watermark, in no particular order.
// The Tracker must not be changed meanwhile.
func (t *Tracker) All() iter.Seq2[Partition, unbottle.LSN] {
	return func(yield func(Partition, unbottle.LSN) bool) {
		for _, e := range t.order {
			if !yield(e.partition, e.watermark) {
				return
			}
		}
	}
}

type entry struct {
	partition Partition
	watermark unbottle.LSN
	place     int // in the heap
}

// lowestFirst is a heap by watermark.
type lowestFirst []*entry

func (h lowestFirst) Len() int { return len(h) }

func (h lowestFirst) Less(i, j int) bool {
	switch a, b := h[i], h[j]; {
	case a.watermark != b.watermark:
		return a.watermark < b.watermark
	case a.partition.Topic != b.partition.Topic:
		return a.partition.Topic < b.partition.Topic
	default:
		return a.partition.Number < b.partition.Number
	}
}

func (h lowestFirst) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *lowestFirst) Push(x any) {
	e := x.(*entry)
	e.place = len(*h)
	*h = append(*h, e)
}

func (h *lowestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}
