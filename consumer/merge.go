package consumer

import (
	"container/heap"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/watermark"
)

// cursor reads one partition's part of a snapshot.
type cursor struct {
	tracker    *watermark.Tracker
	fetchBytes int64
	fetched    []piece

	piece    piece
	unpacked unpacked
	records  []kgo.Record // the rest of the piece, from the current row on
	row      wire.Record

	fetchedSize, unpackedSize int64
}

func (c *cursor) size() int64 { return c.fetchedSize + c.unpackedSize }

// merge visits a topic's rows in the order in which they were copied. That is
// largely the source's own, so a target's indexes fill from left to right, where
// one partition after another would split every page.
func (p *pendingSnapshot) merge(runs []wire.Run, visit func(*cursor) error) error {
	byPartition := map[int32][]wire.Run{}
	for _, run := range runs {
		byPartition[run.Partition] = append(byPartition[run.Partition], run)
	}
	var open cursors // with no row yet, each comes first
	for _, runs := range byPartition {
		c := &cursor{tracker: watermark.New(0), fetchBytes: p.fetchBytes()/int64(len(byPartition)) + 1}
		c.tracker.Add(p.copy, runs)
		open = append(open, c)
	}
	for held := int64(0); len(open) > 0; {
		c := open[0]
		if len(c.records) > 0 {
			if err := visit(c); err != nil {
				return err
			}
			c.records = c.records[1:]
		}
		held -= c.size()
		more, err := p.advance(c)
		if err != nil {
			return err
		}
		if !more {
			heap.Pop(&open)
		} else if held += c.size(); held <= p.config.MemoryBytes {
			// Past the budget, as with large rows, the order gives way: this cursor goes on.
			heap.Fix(&open, 0)
		}
	}
	return nil
}

// advance parses the cursor's next row, if it has one.
func (p *pendingSnapshot) advance(c *cursor) (more bool, err error) {
	for len(c.records) == 0 && len(c.fetched) == 0 {
		if more, err := p.refill(c); !more || err != nil {
			return false, err
		}
	}
	if len(c.records) == 0 {
		c.piece, c.fetched = c.fetched[0], c.fetched[1:]
		if c.records, _, err = c.unpacked.of(c.piece); err != nil {
			return false, err
		}
		c.unpackedSize = 0
		for i := range c.records {
			c.unpackedSize += int64(len(c.records[i].Key) + len(c.records[i].Value))
		}
		p.progress.bytes.Add(c.unpackedSize)
		p.progress.snapshotRows.Add(int64(len(c.records)))
	}
	c.row, err = c.piece.parse(&c.records[0])
	return err == nil, err
}

// refill fetches the cursor's next pieces, unless it has read them all.
func (p *pendingSnapshot) refill(c *cursor) (more bool, err error) {
	f := p.startFetch(p.ctx, c.tracker, c.fetchBytes)
	if f == nil {
		return false, nil
	}
	if f.wait(); f.err != nil {
		return false, f.err
	}
	c.fetched, c.fetchedSize = nil, 0
	return true, eachPiece(f.answers, c.tracker, func(part piece) (bool, error) {
		c.fetched, c.fetchedSize = append(c.fetched, part), c.fetchedSize+int64(part.batch.Size())
		c.tracker.Advance(part.Partition, part.Last)
		return true, nil
	})
}

// cursors is a heap by the current rows' seq.
type cursors []*cursor

func (h cursors) Len() int           { return len(h) }
func (h cursors) Less(i, j int) bool { return h[i].row.Stamp.Seq < h[j].row.Stamp.Seq }
func (h cursors) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)        { *h = append(*h, c.(*cursor)) }

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h)) // which lets go of its rows
	return last
}
