// Package extsort sorts byte strings in bounded memory, through a [spool.File].
package extsort

import (
	"bytes"
	"container/heap"
	"errors"
	"io"
	"slices"

	"github.com/unbottle/unbottle/internal/spool"
)

const (
	spanBytes   = 16
	readerBytes = 32 << 10
)

// Sorter takes entries, and then yields them in the order of their bytes. It makes
// no file while they fit its memory. It is not safe for concurrent use.
type Sorter struct {
	memory int
	dir    string

	arena []byte
	spans []span
	file  *spool.File
	runs  []run
}

type span struct{ from, to int }

// run is a sorted stretch of the file.
type run struct {
	from, to int64
	longest  int
}

// New returns a Sorter that spills to dir past about that many bytes.
func New(memoryBytes int64, dir string) *Sorter { return &Sorter{memory: int(memoryBytes), dir: dir} }

// Close gives back the memory and the disk space.
func (s *Sorter) Close() {
	if s.file != nil {
		s.file.Close()
	}
	*s = Sorter{}
}

// Add copies an entry.
func (s *Sorter) Add(entry []byte) error {
	s.spans = append(s.spans, span{len(s.arena), len(s.arena) + len(entry)})
	s.arena = append(s.arena, entry...)
	if len(s.arena)+len(s.spans)*spanBytes < s.memory {
		return nil
	}
	return s.spill()
}

func (s *Sorter) spill() (err error) {
	if s.file == nil {
		if s.file, err = spool.Create(s.dir); err != nil {
			return err
		}
	}
	err = s.writeRun(s.eachInMemory)
	s.arena, s.spans = s.arena[:0], s.spans[:0]
	return err
}

func (s *Sorter) writeRun(each func(func([]byte) error) error) error {
	written := run{from: s.file.Size()}
	err := each(func(entry []byte) error {
		written.longest = max(written.longest, len(entry))
		return s.file.Append(entry)
	})
	written.to = s.file.Size()
	s.runs = append(s.runs, written)
	return err
}

func (s *Sorter) eachInMemory(visit func([]byte) error) error {
	arena := s.arena
	slices.SortFunc(s.spans, func(a, b span) int { return bytes.Compare(arena[a.from:a.to], arena[b.from:b.to]) })
	for _, span := range s.spans {
		if err := visit(arena[span.from:span.to]); err != nil {
			return err
		}
	}
	return nil
}

// Each visits the entries in order, each valid until the next. No more may be added.
func (s *Sorter) Each(visit func([]byte) error) error {
	if s.file == nil {
		return s.eachInMemory(visit)
	}
	err := s.spill()
	s.arena, s.spans = nil, nil
	for err == nil {
		count := s.mergeable()
		if count == len(s.runs) {
			return s.merge(s.runs, visit)
		}
		first := s.runs[:count]
		s.runs = s.runs[count:]
		err = s.writeRun(func(write func([]byte) error) error { return s.merge(first, write) })
	}
	return err
}

// mergeable counts the first runs that can be read side by side in the memory.
func (s *Sorter) mergeable() int {
	needed := 0
	for i, run := range s.runs {
		if needed += max(readerBytes, run.longest); needed > s.memory && i >= 2 {
			return i
		}
	}
	return len(s.runs)
}

func (s *Sorter) merge(runs []run, visit func([]byte) error) error {
	var open heads
	for _, run := range runs {
		reader := s.file.Reader(run.from, run.to)
		if entry, err := reader.Next(); err == nil {
			open = append(open, head{entry, reader})
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	heap.Init(&open)
	for len(open) > 0 {
		err := visit(open[0].entry)
		if err != nil {
			return err
		}
		switch open[0].entry, err = open[0].reader.Next(); {
		case err == nil:
			heap.Fix(&open, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(&open)
		default:
			return err
		}
	}
	return nil
}

type head struct {
	entry  []byte
	reader *spool.Reader
}

type heads []head

func (h heads) Len() int           { return len(h) }
func (h heads) Less(i, j int) bool { return bytes.Compare(h[i].entry, h[j].entry) < 0 }
func (h heads) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *heads) Push(x any)        { *h = append(*h, x.(head)) }

func (h *heads) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
