package fetch

import (
	"context"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kway"
	"github.com/unbottle/unbottle/watermark"
)

// Row is an undecoded record of a snapshot or a backfill. It is reused for the next.
type Row struct {
	Origin      *Origin
	LSN         unbottle.LSN
	Offset, Seq int64
	Body        []byte
}

// EachRow visits the rows in some runs of a mark, in the order in
// which the producer read them. That is largely the source's own, so a target's
// indexes fill from left to right, where one partition after another would split
// every page.
func (r *Reader) EachRow(ctx context.Context, mark *wire.Mark, wanted []wire.Run, visit func(*Row) error) error {
	return r.merge(ctx, r.cursors(mark, wanted), visit)
}

func (r *Reader) merge(ctx context.Context, cursors []*cursor, visit func(*Row) error) error {
	row := &Row{}
	merge := kway.New(slices.Repeat([]int64{-1}, len(cursors))) // with no row yet, each comes first
	var held int64
	for i, ok := merge.Next(); ok; i, ok = merge.Next() {
		c := cursors[i]
		if len(c.records) > 0 {
			offset := c.records[0].Offset
			origin, err := r.fetchOrigin(ctx, c.part.Partition, offset, c.row.Prefix)
			if err != nil {
				return err
			}
			*row = Row{origin, c.row.Stamp.CommitLSN, offset, c.row.Stamp.Seq, c.row.Body}
			if err := visit(row); err != nil {
				return err
			}
			c.records = c.records[1:]
		}
		held -= c.size()
		more, err := r.advance(ctx, c)
		if err != nil {
			return err
		}
		if !more {
			cursors[i] = nil // which lets go of its rows
			r.recycle(c)
			merge.End()
			continue
		}
		held += c.size()
		// Past the budget, as with large rows, the order gives way: this cursor goes on.
		if held <= r.client.config.MemoryBytes {
			merge.Advance(c.row.Stamp.Seq)
		}
	}
	return nil
}

// cursor reads one partition's share of a snapshot.
type cursor struct {
	unread       runs.Queue
	requestBytes int64
	fetched      []Part

	part     Part
	unpacker unpacker
	records  []kafkaio.Record // the rest of the part, from the current row on
	row      wire.Record

	fetchedSize, unpackedSize int64
}

func (c *cursor) size() int64 { return c.fetchedSize + c.unpackedSize }

// maxSpareUnpackers bounds the room that is kept for the next chunk's cursors.
const maxSpareUnpackers = 16

func (r *Reader) newCursor() *cursor {
	c := &cursor{}
	if last := len(r.spare) - 1; last >= 0 {
		c.unpacker, r.spare = r.spare[last], r.spare[:last]
	}
	return c
}

func (r *Reader) recycle(c *cursor) {
	if len(r.spare) < maxSpareUnpackers {
		clear(c.unpacker)
		r.spare = append(r.spare, c.unpacker[:0])
	}
}

func (r *Reader) cursors(mark *wire.Mark, wanted []wire.Run) (cursors []*cursor) {
	byPartition := map[watermark.Partition][]wire.Run{}
	for _, run := range wanted {
		p := watermark.Partition{Topic: run.Topic, Number: run.Partition}
		byPartition[p] = append(byPartition[p], run)
	}
	for _, partitionRuns := range byPartition {
		c := r.newCursor()
		c.requestBytes = r.requestBytes()/int64(len(byPartition)) + 1
		c.unread.Add(mark, partitionRuns)
		cursors = append(cursors, c)
	}
	return cursors
}

// advance parses the cursor's next row, if it has one.
func (r *Reader) advance(ctx context.Context, c *cursor) (more bool, err error) {
	for len(c.records) == 0 && len(c.fetched) == 0 {
		if more, err := r.refill(ctx, c); !more || err != nil {
			return false, err
		}
	}
	if len(c.records) == 0 {
		c.part, c.fetched = c.fetched[0], c.fetched[1:]
		c.records, _, err = c.unpacker.unpack(c.part)
		if err != nil {
			return false, err
		}
		c.unpackedSize = 0
		for i := range c.records {
			c.unpackedSize += int64(len(c.records[i].Key) + len(c.records[i].Value))
		}
		r.client.Bytes.Add(c.unpackedSize)
	}
	err = c.part.parse(&c.records[0], &c.row)
	return err == nil, err
}

// refill fetches the cursor's next parts, unless it has read them all.
func (r *Reader) refill(ctx context.Context, c *cursor) (more bool, err error) {
	request := r.request(ctx, &c.unread, c.requestBytes)
	if request == nil {
		return false, nil
	}
	c.fetched = nil
	c.fetchedSize = 0
	return true, request.EachPart(&c.unread, func(part Part) (bool, error) {
		c.fetched = append(c.fetched, part)
		c.fetchedSize += int64(part.batch.Size())
		c.unread.Advance(part.Partition, part.Last)
		return true, nil
	})
}
