package fetch

import (
	"context"
	"slices"

	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/watermark"
)

// maxWindowRuns bounds the marks that a window holds.
const maxWindowRuns = 4096

// window reads the records of one mark after another. It gathers marks, so that
// one request serves many small ones, and fetches ahead of its caller.
type window struct {
	reader *Reader
	ctx    context.Context
	// begin and end are called around each mark's records, of which a chunk's come in
	// the order in which they were read.
	begin, end func(*wire.Mark) error
	visit      func(*Row) error

	marks   []*wire.Mark
	runs    int
	bytes   int64 // that marks name
	unread  runs.Queue
	request *Request
	parts   map[*wire.Mark][]Part
	held    int64 // in parts
}

// add takes a mark and some of its runs, and reads earlier marks if there are enough.
// Marks of one topic may step back, if each has no other topic.
func (w *window) add(mark *wire.Mark, wanted []wire.Run) error {
	// A request reads each partition forwards.
	if len(wanted) > 0 && w.stepsBack(mark, wanted[0].Topic) {
		if err := w.flush(); err != nil {
			return err
		}
	}
	w.marks = append(w.marks, mark)
	w.unread.Add(mark, wanted)
	w.weigh(mark, 1)
	for len(w.marks) > 2 && (w.runs > maxWindowRuns || w.bytes > 8*w.reader.requestBytes()) {
		if err := w.readOldest(); err != nil {
			return err
		}
	}
	return nil
}

func (w *window) stepsBack(mark *wire.Mark, topic string) bool {
	for _, last := range slices.Backward(w.marks) {
		if len(last.Runs) > 0 {
			return last.At > mark.At && last.Runs[0].Topic == topic
		}
	}
	return false
}

func (w *window) weigh(mark *wire.Mark, sign int) {
	w.runs += sign * (1 + len(mark.Runs) + len(mark.Chunks))
	for _, run := range mark.Runs {
		w.bytes += int64(sign) * run.Bytes
	}
}

// flush reads all the marks that were added.
func (w *window) flush() error {
	for len(w.marks) > 0 {
		if err := w.readOldest(); err != nil {
			return err
		}
	}
	return nil
}

// wait returns once no request is left, as is soon so after ctx has ended.
func (w *window) wait() {
	if w.request != nil {
		w.request.Wait()
	}
}

func (w *window) readOldest() error {
	mark, budget := w.marks[0], w.reader.client.config.MemoryBytes/2
	if err := w.begin(mark); err != nil {
		return err
	}
	for more := true; more; more = w.unread.Oldest() == mark {
		// Past the budget a mark is merged piece by piece, and the order gives way.
		for w.unread.Oldest() == mark && (w.held < budget || len(w.parts[mark]) == 0) {
			if err := w.takeAnswer(); err != nil {
				return err
			}
		}
		if w.request == nil && w.held < budget {
			w.request = w.reader.Request(w.ctx, &w.unread)
		}
		if err := w.reader.merge(w.ctx, w.takeCursors(mark), w.visit); err != nil {
			return err
		}
	}
	w.marks[0] = nil
	w.marks = w.marks[1:]
	w.weigh(mark, -1)
	return w.end(mark)
}

func (w *window) takeAnswer() error {
	request := w.request
	if request == nil {
		request = w.reader.Request(w.ctx, &w.unread)
	}
	w.request = nil
	if w.parts == nil {
		w.parts = map[*wire.Mark][]Part{}
	}
	return request.EachPart(&w.unread, func(part Part) (bool, error) {
		w.parts[part.Mark] = append(w.parts[part.Mark], part)
		w.held += int64(part.batch.Size())
		w.unread.Advance(part.Partition, part.Last)
		return true, nil
	})
}

// takeCursors returns a cursor on what has been fetched of each of a mark's partitions.
func (w *window) takeCursors(mark *wire.Mark) (cursors []*cursor) {
	byPartition := map[watermark.Partition]*cursor{}
	for _, part := range w.parts[mark] {
		c := byPartition[part.Partition]
		if c == nil {
			c = w.reader.newCursor()
			byPartition[part.Partition] = c
			cursors = append(cursors, c)
		}
		c.fetched = append(c.fetched, part)
		w.held -= int64(part.batch.Size())
	}
	delete(w.parts, mark)
	return cursors
}
