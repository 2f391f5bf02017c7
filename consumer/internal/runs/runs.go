// Package runs describes what marks name: which offsets are still unread, and
// the records found there. Package fetch reads what a [Queue] lacks, and package
// assemble takes it in.
package runs

import (
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/watermark"
)

// Span is a part of one of a mark's runs: the offsets from First to Last.
type Span struct {
	Mark        *wire.Mark
	Partition   watermark.Partition
	First, Last int64
	// RecordBytes is the size of a key and value, on average and rounded up.
	RecordBytes int64
	Synthetic   bool
}

func (s *Span) empty() bool { return s.First > s.Last }

// Record is an undecoded change that has been checked against its mark.
type Record struct {
	Mark      *wire.Mark
	Partition watermark.Partition
	Offset    int64
	Table     string
	// Origin stands for the partition and the schema while the record is buffered.
	Origin int32
	Stamp  wire.Stamp
	Body   []byte
	// Hidden is set if it is only to be counted. It then has no Body.
	Hidden bool
	// Size is the memory that keeping Body costs.
	Size int
}

// Loss is the error for a record or mark that is missing or damaged.
func Loss(p watermark.Partition, offset int64, format string, args ...any) error {
	return retry.Permanent(&unbottle.DataLossError{Topic: p.Topic, Partition: p.Number, Offset: offset, Reason: fmt.Sprintf(format, args...)})
}

// Queue holds the unread rest of each run. The zero Queue is empty.
type Queue struct {
	spans       []*Span // in the order of marks and their runs; the first is not empty
	byPartition map[watermark.Partition][]*Span
}

// Add appends some runs of the chain's next mark.
func (q *Queue) Add(mark *wire.Mark, runs []wire.Run) {
	if q.byPartition == nil {
		q.byPartition = map[watermark.Partition][]*Span{}
	}
	spans := make([]Span, len(runs))
	for i, run := range runs {
		p := watermark.Partition{Topic: run.Topic, Number: run.Partition}
		spans[i] = Span{mark, p, run.First, run.Last, min(run.Bytes/run.Records, 1<<30) + 1, run.Synthetic}
		q.spans = append(q.spans, &spans[i])
		q.byPartition[p] = append(q.byPartition[p], &spans[i])
	}
}

// All yields what is unread, in the order of marks and their runs.
func (q *Queue) All(yield func(Span) bool) {
	for _, span := range q.spans {
		if !span.empty() && !yield(*span) {
			return
		}
	}
}

// Oldest returns the oldest mark that has something unread, or nil.
func (q *Queue) Oldest() *wire.Mark {
	if len(q.spans) == 0 {
		return nil
	}
	return q.spans[0].Mark
}

// Partitions counts the partitions that have something unread.
func (q *Queue) Partitions() int { return len(q.byPartition) }

// Next returns a partition's first unread span.
func (q *Queue) Next(p watermark.Partition) (Span, bool) {
	if spans := q.byPartition[p]; len(spans) > 0 {
		return *spans[0], true
	}
	return Span{}, false
}

// Advance notes that the span which Next returns has been read up to and
// including an offset.
func (q *Queue) Advance(p watermark.Partition, offset int64) {
	spans := q.byPartition[p]
	spans[0].First = offset + 1
	if spans[0].empty() {
		spans[0] = nil
		q.set(p, spans[1:])
		q.trim()
	}
}

// Cut forgets the runs of a mark and of all later ones.
func (q *Queue) Cut(mark *wire.Mark) {
	cut := func(s *Span) bool { return s.Mark.At >= mark.At }
	q.spans = slices.DeleteFunc(q.spans, cut)
	for p, spans := range q.byPartition {
		q.set(p, slices.DeleteFunc(spans, cut))
	}
}

func (q *Queue) set(p watermark.Partition, spans []*Span) {
	if len(spans) == 0 {
		delete(q.byPartition, p)
	} else {
		q.byPartition[p] = spans
	}
}

func (q *Queue) trim() {
	for len(q.spans) > 0 && q.spans[0].empty() {
		q.spans[0] = nil // it would keep its mark alive
		q.spans = q.spans[1:]
	}
}
