package reorder

import (
	"container/heap"
	"encoding/binary"
	"fmt"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/spool"
)

const endOfSegment = -1

// segment is a part of a spill file that is sorted by Seq. Each entry holds the
// Seq of the one after it, so a merge need not load a record, which may be
// large, before its turn.
type segment struct {
	seq      int64 // of the next entry
	from, to int64
	reader   *spool.Reader // nil until the first entry's turn
}

// spill moves the records that are in memory into a new segment.
func (t *Transaction) spill() (err error) {
	if err := t.sort(); err != nil || len(t.records) == 0 {
		return err
	}
	if t.file == nil {
		if t.file, err = spool.Create(t.buffer.config.SpillDir); err != nil {
			return err
		}
	}
	from := t.file.Size()
	defer func() { t.buffer.spilled += t.file.Size() - from }()
	var entry []byte
	for i, record := range t.records {
		following := int64(endOfSegment)
		if i+1 < len(t.records) {
			following = t.records[i+1].Seq
		}
		entry = binary.AppendVarint(entry[:0], following)
		entry = binary.AppendVarint(entry, int64(record.Origin))
		entry = binary.AppendVarint(entry, record.Offset)
		entry = append(entry, record.Body...)
		if err := t.file.Append(entry); err != nil {
			return err
		}
	}
	t.segments = append(t.segments, segment{seq: t.records[0].Seq, from: from, to: t.file.Size()})
	clear(t.records)
	t.records = t.records[:0]
	t.charge(-t.memory)
	return nil
}

func (t *Transaction) merge(yield func(Record, error) bool) {
	open := make(segmentHeap, len(t.segments))
	for i, s := range t.segments {
		open[i] = &s
	}
	heap.Init(&open)
	for previous := int64(-1); len(open) > 0; {
		record, err := open[0].next(t.file)
		if err == nil && record.Seq == previous {
			err = t.repeated(record)
		}
		if !yield(record, err) || err != nil {
			return
		}
		if previous = record.Seq; open[0].seq == endOfSegment {
			heap.Pop(&open)
		} else {
			heap.Fix(&open, 0)
		}
	}
}

func (s *segment) next(file *spool.File) (Record, error) {
	if s.reader == nil {
		s.reader = file.Reader(s.from, s.to)
	}
	entry, err := s.reader.Next()
	if err != nil {
		return Record{}, err
	}
	r := wire.NewReader(entry)
	record := Record{Seq: s.seq}
	s.seq, record.Origin, record.Offset = r.Long(), int32(r.Long()), r.Long()
	if record.Body = r.Rest(); r.Err() != nil {
		return Record{}, fmt.Errorf("read a spill file: %w; check the disk", r.Err())
	}
	return record, nil
}

type segmentHeap []*segment

func (h segmentHeap) Len() int           { return len(h) }
func (h segmentHeap) Less(i, j int) bool { return h[i].seq < h[j].seq }
func (h segmentHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *segmentHeap) Push(s any)        { *h = append(*h, s.(*segment)) }

func (h *segmentHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return s
}
