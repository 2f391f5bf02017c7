// Package watermark knows how far each partition has been read, in terms of the
// source's LSNs, and what to read next.
//
// A partition's watermark reaches a mark's To once its runs in that mark and in
// all earlier ones have been read, so an idle partition needs no read. The
// frontier is the lowest watermark: every record of every commit below it has
// been read.
//
// A Tracker has no network, clock or goroutine, and is not safe for concurrent
// use. The caller adds marks in chain order and checks the records themselves.
package watermark

import (
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// framingBytes is the most that Kafka stores beside a record's key and value,
// when each record has a batch of its own.
const framingBytes = 80

// Partition names one partition.
type Partition struct {
	Topic  string
	Number int32
}

// Stretch is the unread rest of a run: the offsets from First to Last.
type Stretch struct {
	Mark        *wire.Mark
	Partition   Partition
	First, Last int64
	Truncates   bool
	recordBytes int64 // on average, as stored
}

func (s *Stretch) read() bool { return s.First > s.Last }

// Need says where to fetch, and how much would be of use.
type Need struct {
	Partition Partition
	Offset    int64
	Bytes     int64
}

type openMark struct {
	mark *wire.Mark
	runs []Stretch // from the first that is not read
}

// Tracker holds the marks that are known and not yet done with.
type Tracker struct {
	marks  []openMark // oldest first
	unread map[Partition][]*Stretch
	start  unbottle.LSN
	known  unbottle.LSN // where the newest mark ends
	weight int
}

// New returns a Tracker whose watermarks are all at start.
func New(start unbottle.LSN) *Tracker {
	return &Tracker{unread: map[Partition][]*Stretch{}, start: start, known: start}
}

// Add appends the chain's next mark, with those of its runs that are wanted.
func (t *Tracker) Add(mark *wire.Mark, runs []wire.Run) {
	stretches := make([]Stretch, len(runs))
	for i, run := range runs {
		p := Partition{run.Topic, run.Partition}
		average := min(run.Bytes/run.Records, 1<<30) + 1
		stretches[i] = Stretch{mark, p, run.First, run.Last, run.Truncates, average + framingBytes}
		t.unread[p] = append(t.unread[p], &stretches[i])
	}
	t.marks = append(t.marks, openMark{mark, stretches})
	t.known = mark.To
	t.weight += weigh(mark)
}

// Weight counts the marks held, and their runs and tables, as a measure of memory.
func (t *Tracker) Weight() int { return t.weight }

func weigh(mark *wire.Mark) int {
	weight := 1 + len(mark.Runs) + len(mark.Stale)
	if mark.State != nil {
		weight += len(mark.State.Tables)
	}
	return weight
}

// Next returns the first unread stretch of a partition.
func (t *Tracker) Next(p Partition) (Stretch, bool) {
	if queue := t.unread[p]; len(queue) > 0 {
		return *queue[0], true
	}
	return Stretch{}, false
}

// Advance records that the stretch which Next returns has been read up to and
// including an offset.
func (t *Tracker) Advance(p Partition, offset int64) {
	queue := t.unread[p]
	if queue[0].First = offset + 1; queue[0].read() {
		queue[0] = nil
		t.setQueue(p, queue[1:])
	}
}

func (t *Tracker) setQueue(p Partition, queue []*Stretch) {
	if len(queue) == 0 {
		delete(t.unread, p)
	} else {
		t.unread[p] = queue
	}
}

// Needs lists the partitions that hold the earliest unread records, up to about
// that many bytes, the most needed first.
func (t *Tracker) Needs(bytes int64) []Need {
	var needs []Need
	places := map[Partition]int{}
	for stretch := range t.stretches {
		place, ok := places[stretch.Partition]
		if !ok {
			place, places[stretch.Partition] = len(needs), len(needs)
			needs = append(needs, Need{Partition: stretch.Partition, Offset: stretch.First})
		}
		size := min(bytes, min(bytes, stretch.Last-stretch.First+1)*stretch.recordBytes)
		needs[place].Bytes += size
		if bytes -= size; bytes <= 0 {
			break
		}
	}
	return needs
}

// stretches yields all that is unread, in the order of marks and their runs.
func (t *Tracker) stretches(yield func(*Stretch) bool) {
	if len(t.unread) == 0 {
		return
	}
	for _, open := range t.marks {
		for i := range open.runs {
			if stretch := &open.runs[i]; !stretch.read() && !yield(stretch) {
				return
			}
		}
	}
}

// Oldest returns the oldest mark, or nil, and whether all its runs are read.
func (t *Tracker) Oldest() (mark *wire.Mark, complete bool) {
	if len(t.marks) == 0 {
		return nil, false
	}
	oldest := &t.marks[0]
	for len(oldest.runs) > 0 && oldest.runs[0].read() {
		oldest.runs = oldest.runs[1:]
	}
	return oldest.mark, len(oldest.runs) == 0
}

// Pop forgets the oldest mark, which must be complete.
func (t *Tracker) Pop() {
	t.weight -= weigh(t.marks[0].mark)
	t.marks[0] = openMark{}
	t.marks = t.marks[1:]
}

// Cut forgets a mark that can never be complete, and all later ones.
func (t *Tracker) Cut(mark *wire.Mark) {
	place := slices.IndexFunc(t.marks, func(open openMark) bool { return open.mark == mark })
	for _, open := range t.marks[place:] {
		t.weight -= weigh(open.mark)
	}
	t.marks, t.known = t.marks[:place], max(t.start, mark.From)
	for p, queue := range t.unread {
		t.setQueue(p, slices.DeleteFunc(queue, func(s *Stretch) bool { return s.Mark.At >= mark.At }))
	}
}

// Known returns the watermark of an idle partition: where the newest mark ends.
func (t *Tracker) Known() unbottle.LSN { return t.known }

// Watermark returns the LSN below which a partition has nothing unread.
func (t *Tracker) Watermark(p Partition) unbottle.LSN {
	if stretch, ok := t.Next(p); ok {
		return max(t.start, stretch.Mark.From)
	}
	return t.known
}

// Frontier returns the lowest watermark and, if anything is unread, a partition
// that holds it there.
func (t *Tracker) Frontier() (frontier unbottle.LSN, holder Partition, held bool) {
	for stretch := range t.stretches {
		return t.Watermark(stretch.Partition), stretch.Partition, true
	}
	return t.known, Partition{}, false
}
