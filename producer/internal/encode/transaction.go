package encode

import (
	"iter"

	"github.com/unbottle/unbottle/internal/format/rowcodec"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/spool"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

const (
	// memoryBlocks is how many full blocks of a transaction stay off the disk.
	memoryBlocks = 16
	// partRoom lets a part take the record that fills it without growing.
	partRoom = batch.FullBytes + batch.FullBytes/16
)

// Transaction holds a source transaction's records back until its counts are
// known. Reset readies it for the next.
type Transaction struct {
	spillDir string
	onSpill  func(bytes int64)

	total  int64
	counts []wire.TableCount
	tables []usedTable
	places map[string]int // in counts, by label, which a table's versions share

	// The entries, in order: blocks in memory, blocks on disk, the open block.
	blocks  []block
	spilled *spool.File
	open    block

	synthetic     []seqRange
	encodedCounts wire.Counts
}

type usedTable struct {
	*Table
	place int // in counts
}

// NewTransaction returns an empty one. onSpill hears how much of it is on disk.
func NewTransaction(spillDir string, onSpill func(bytes int64)) *Transaction {
	return &Transaction{spillDir: spillDir, onSpill: onSpill, places: map[string]int{}}
}

// Empty reports whether it has no record.
func (t *Transaction) Empty() bool { return t.total == 0 }

// Len is the number of its records, and so the next one's Seq.
func (t *Transaction) Len() int64 { return t.total }

// Reset forgets the records, and removes the file if there is one.
func (t *Transaction) Reset() {
	if t.spilled != nil {
		t.spilled.Close()
		t.spilled = nil
		t.onSpill(0)
	}
	if len(t.tables) > wire.MaxCountedTables { // clearing takes as long as a map ever was
		t.places = map[string]int{}
	}
	clear(t.places)
	t.total = 0
	t.counts = t.counts[:0]
	t.tables = t.tables[:0]
	t.blocks = nil
	t.synthetic = nil
	t.open = t.open[:0]
}

func (t *Transaction) add(table *Table, change *rowcodec.Change) (err error) {
	number := t.numberOf(table)
	t.open, err = t.open.add(table, number, change)
	if err != nil {
		return err
	}
	t.counts[t.tables[number].place].Records++
	t.total++
	if len(t.open) >= batch.FullBytes {
		return t.closeBlock()
	}
	return nil
}

func (t *Transaction) numberOf(table *Table) int {
	if table.number < len(t.tables) && t.tables[table.number].Table == table {
		return table.number
	}
	place, counted := t.places[table.label]
	if !counted {
		place = len(t.counts)
		t.places[table.label] = place
		t.counts = append(t.counts, wire.TableCount{Table: table.label})
	}
	table.number = len(t.tables)
	t.tables = append(t.tables, usedTable{table, place})
	return len(t.tables) - 1
}

func (t *Transaction) closeBlock() (err error) {
	// A block that a large row has stretched goes to disk at once.
	if t.spilled == nil && len(t.blocks) < memoryBlocks && len(t.open) < 2*batch.FullBytes {
		t.blocks = append(t.blocks, t.open)
		t.open = nil
		return nil
	}
	if t.spilled == nil {
		if t.spilled, err = spool.Create(t.spillDir); err != nil {
			return err
		}
	}
	err = t.spilled.Append(t.open)
	t.onSpill(t.spilled.Size())
	t.open = t.open[:0]
	if cap(t.open) > 2*batch.FullBytes {
		t.open = nil
	}
	return err
}

func (t *Transaction) allBlocks() iter.Seq2[block, error] {
	return func(yield func(block, error) bool) {
		for _, b := range t.blocks {
			if !yield(b, nil) {
				return
			}
		}
		if t.spilled != nil {
			for b, err := range t.spilled.Read(0, t.spilled.Size()) {
				if !yield(b, err) {
					return
				}
			}
		}
		yield(t.open, nil)
	}
}

// Stamp gives each record its commit and the counts. A large transaction's full
// parts go to send. The last part is returned, for the caller to give it its End.
func (t *Transaction) Stamp(epoch int64, commit wire.Commit, send func(*batch.Part) error) (*batch.Part, error) {
	stamp := wire.Stamp{Epoch: epoch, XID: commit.XID, CommitLSN: commit.LSN, CommitTime: commit.Time, Total: t.total}
	wide := len(t.counts) > wire.MaxCountedTables
	if !wide {
		t.encodedCounts = wire.AppendCounts(t.encodedCounts[:0], t.counts...)
	}
	records := int(min(t.total, batch.FullRecords))
	bytes := len(t.open) + len(t.blocks)*batch.FullBytes + records*(maxStampBytes+len(t.encodedCounts))
	part := batch.NewPart(records, min(bytes, partRoom))
	for b, err := range t.allBlocks() {
		if err != nil {
			return nil, err
		}
		for e := range b.entries() {
			if part.Full() {
				part.Alone = true
				if err := send(part); err != nil {
					return nil, err
				}
				part = batch.NewPart(len(part.Records), partRoom)
				part.Alone = true
			}
			table := t.tables[e.table]
			if wide {
				t.encodedCounts = wire.AppendCounts(t.encodedCounts[:0], t.counts[table.place])
				// Those who do not read messages must know how many to do without.
				if place, has := t.places[wire.MessagesLabel]; has && place != table.place {
					t.encodedCounts = wire.AppendCounts(t.encodedCounts[:0], t.counts[table.place], t.counts[place])
				}
			}
			stamp.Counts = t.encodedCounts
			if t.takeSynthetic(stamp.Seq) {
				part.Synthetic = append(part.Synthetic, len(part.Records))
			}
			e.stampInto(part, table.Table, &stamp)
			stamp.Seq++
		}
	}
	return part, nil
}
