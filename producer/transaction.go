package producer

import (
	"context"
	"iter"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/spool"
)

// memoryBlocks is how many full blocks of a transaction stay off the disk.
const memoryBlocks = 16

// transaction holds a source transaction back until its counts are known. It is
// reused for the next one.
type transaction struct {
	*session
	commit  wire.Commit
	backlog bool
	// received is set once it has had a change, even one that was discarded.
	received bool

	total  int64
	counts []wire.TableCount
	places map[string]int // in counts, by the table's label

	// The entries, in order: blocks in memory, blocks on disk, the open block.
	blocks  []entries
	spilled *spool.File
	block   entries

	encodedCounts wire.Counts
}

func (t *transaction) reset() {
	if t.spilled != nil {
		t.spilled.Close()
		t.meter.update(func(s *Stats) { s.SpilledBytes = 0 })
	}
	if len(t.counts) > wire.MaxCountedTables || t.places == nil {
		t.places = map[string]int{} // clearing takes as long as the map ever was
	}
	clear(t.places)
	t.received, t.total, t.counts = false, 0, t.counts[:0]
	t.blocks, t.spilled, t.block = nil, nil, t.block[:0]
}

func (t *transaction) add(sh *shape, change *rowcodec.Change) (err error) {
	if t.block, err = t.block.add(sh, change); err != nil {
		return err
	}
	place, ok := t.places[sh.label]
	if !ok {
		place, t.places[sh.label] = len(t.counts), len(t.counts)
		t.counts = append(t.counts, wire.TableCount{Table: sh.label})
	}
	t.counts[place].Records++
	t.total++
	if len(t.block) >= pieceBytes {
		return t.closeBlock()
	}
	return nil
}

func (t *transaction) closeBlock() (err error) {
	// A block that a large row has stretched goes to disk at once.
	if t.spilled == nil && len(t.blocks) < memoryBlocks && len(t.block) < 2*pieceBytes {
		t.blocks, t.block = append(t.blocks, t.block), nil
		return nil
	}
	if t.spilled == nil {
		if t.spilled, err = spool.Create(t.cfg.SpillDir); err != nil {
			return err
		}
	}
	err = t.spilled.Append(t.block)
	if t.block = t.block[:0]; cap(t.block) > 2*pieceBytes {
		t.block = nil
	}
	t.meter.update(func(s *Stats) { s.SpilledBytes = t.spilled.Size() })
	return err
}

func (t *transaction) allBlocks() iter.Seq2[entries, error] {
	return func(yield func(entries, error) bool) {
		for _, block := range t.blocks {
			if !yield(block, nil) {
				return
			}
		}
		if t.spilled != nil {
			for block, err := range t.spilled.Read(0, t.spilled.Size()) {
				if !yield(block, err) {
					return
				}
			}
		}
		yield(t.block, nil)
	}
}

// publish stamps the records and hands them to the publisher, ending at end.
func (t *transaction) publish(ctx context.Context, end boundary) error {
	stamp := wire.Stamp{Epoch: t.open.Epoch, XID: t.commit.XID, CommitLSN: t.commit.LSN, CommitTime: t.commit.Time, Total: t.total}
	wide := len(t.counts) > wire.MaxCountedTables
	if !wide {
		t.encodedCounts = wire.AppendCounts(t.encodedCounts[:0], t.counts...)
	}
	records := int(min(t.total, pieceRecords))
	p := newPiece(records, min(len(t.block)+len(t.blocks)*pieceBytes+records*(maxStampBytes+len(t.encodedCounts)), pieceRoom))
	for block, err := range t.allBlocks() {
		if err != nil {
			return err
		}
		for e := range block.all() {
			if p.full() {
				p.alone, end.alone = true, true
				if err := t.out.send(ctx, p); err != nil {
					return err
				}
				p = newPiece(len(p.records), pieceRoom)
			}
			sh := t.shapes[e.shape]
			if wide {
				t.encodedCounts = wire.AppendCounts(t.encodedCounts[:0], t.counts[t.places[sh.label]])
			}
			stamp.Counts = t.encodedCounts
			p.stamp(sh, e, &stamp)
			stamp.Seq++
		}
	}
	if p.boundary, p.backlog = end, t.backlog; t.total > 0 {
		p.transactions = 1
	}
	return t.out.send(ctx, p)
}
