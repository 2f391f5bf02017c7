// Package reorder turns records that arrive in any order into whole
// transactions in commit order. A transaction leaves a [Buffer] only when the
// frontier has passed it and its counts are right; a wrong count is then loss,
// not a reason to wait. Records stay undecoded, and a large transaction
// overflows to disk.
//
// A Buffer has no network, clock or goroutine, and is not safe for concurrent
// use. The caller adds each record once, and only records that a mark covers.
package reorder

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/btree"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/spool"
)

// What a record and a transaction cost in memory beside the records' bytes.
const (
	recordOverhead      = 80
	transactionOverhead = 320
)

// Config says how much a Buffer may hold, and which records it should expect.
type Config struct {
	// MemoryBytes is the budget. Past it, a transaction that holds a quarter of it
	// moves to disk. Smaller ones never do, so the caller must bound their sum.
	MemoryBytes int64
	SpillDir    string
	// Tables, unless nil, are the only tables whose records are added.
	Tables map[string]bool
	// Partial means that only some partitions are read, so counts are upper bounds.
	Partial bool
}

// Record is one undecoded change.
type Record struct {
	Seq int64
	// Origin and Offset tell the caller where the record came from.
	Origin int32
	Offset int64
	Body   []byte
}

// CountError reports a transaction whose records do not add up.
type CountError struct {
	// Origin and Offset are those of one of its records.
	Origin int32
	Offset int64
	Reason string
}

func (e *CountError) Error() string { return e.Reason }

// Buffer holds the transactions that have not been released.
type Buffer struct {
	config          Config
	tree            *btree.BTreeG[node]
	byLSN           map[unbottle.LSN]*Transaction // quicker than the tree, for each record
	memory, spilled int64
}

type node struct {
	lsn unbottle.LSN
	txn *Transaction
}

// Transaction is the records of one commit.
type Transaction struct {
	LSN  unbottle.LSN
	XID  uint32
	Time int64 // microseconds since 1970

	buffer  *Buffer
	count   count
	tables  []count // sorted by table
	origin  int32   // of the first record to arrive, for errors
	offset  int64
	records []Record
	memory  int64

	file     *spool.File
	segments []segment
}

type count struct {
	table     string
	got, want int64
}

// New returns an empty Buffer.
func New(config Config) *Buffer {
	earlier := func(a, b node) bool { return a.lsn < b.lsn }
	return &Buffer{config: config, tree: btree.NewG(32, earlier), byLSN: map[unbottle.LSN]*Transaction{}}
}

// Size returns the bytes held in memory and on disk, which include those of
// transactions that are released and not yet closed.
func (b *Buffer) Size() (memory, spilled int64) { return b.memory, b.spilled }

// Add holds a record of a table. It keeps record.Body, which pins size bytes.
func (b *Buffer) Add(stamp *wire.Stamp, table string, record Record, size int) error {
	t := b.transaction(stamp, record)
	if stamp.XID != t.XID || stamp.Total != t.count.want || record.Seq >= stamp.Total {
		return t.errorAt(record, "has a record whose stamp does not fit it")
	}
	t.count.got++
	t.tableCount(table, stamp.Counts).got++
	t.records = append(t.records, record)
	t.charge(int64(size) + recordOverhead)
	if b.memory > b.config.MemoryBytes && t.memory >= b.config.MemoryBytes/4 {
		return t.spill()
	}
	return nil
}

func (b *Buffer) transaction(stamp *wire.Stamp, first Record) *Transaction {
	t := b.byLSN[stamp.CommitLSN]
	if t == nil {
		t = b.begin(stamp, first)
		b.byLSN[t.LSN] = t
		b.tree.ReplaceOrInsert(node{t.LSN, t})
	}
	return t
}

func (b *Buffer) begin(stamp *wire.Stamp, first Record) *Transaction {
	t := &Transaction{
		LSN: stamp.CommitLSN, XID: stamp.XID, Time: stamp.CommitTime,
		buffer: b, count: count{want: stamp.Total}, origin: first.Origin, offset: first.Offset,
		records: make([]Record, 0, min(stamp.Total, 8)),
		tables:  make([]count, 0, min(stamp.Total, 4)),
	}
	t.charge(transactionOverhead)
	if b.config.Tables != nil {
		// The total is no help to a subset, so note the tables that must turn up.
		r := wire.NewReader(stamp.Counts)
		for n := r.Block(); n > 0; n = r.Block() {
			for range n {
				if table, _ := r.Bytes(), r.Long(); b.config.Tables[string(table)] {
					t.tableCount(string(table), stamp.Counts)
				}
			}
		}
	}
	return t
}

func (t *Transaction) tableCount(table string, stamped wire.Counts) *count {
	i, ok := slices.BinarySearchFunc(t.tables, table, func(c count, table string) int { return cmp.Compare(c.table, table) })
	if !ok {
		t.tables = slices.Insert(t.tables, i, count{table: table, want: stamped.Of(table)})
	}
	return &t.tables[i]
}

func (t *Transaction) charge(bytes int64) {
	t.memory += bytes
	t.buffer.memory += bytes
}

// Holds reports whether a transaction lies below the frontier.
func (b *Buffer) Holds(frontier unbottle.LSN) bool {
	first, ok := b.tree.Min()
	return ok && first.lsn < frontier
}

// Release removes and returns the earliest transaction if it lies below the
// frontier, or else nil. The caller must close it.
func (b *Buffer) Release(frontier unbottle.LSN) (*Transaction, error) {
	if !b.Holds(frontier) {
		return nil, nil
	}
	first, _ := b.tree.Min()
	t := first.txn
	err := t.checkCounts()
	if err == nil && t.file != nil {
		err = t.spill()
	} else if err == nil {
		err = t.sort()
	}
	if err != nil {
		return nil, err // it stays, so that nothing overtakes it
	}
	b.tree.DeleteMin()
	delete(b.byLSN, t.LSN)
	return t, nil
}

func (t *Transaction) checkCounts() error {
	config, at := &t.buffer.config, Record{Origin: t.origin, Offset: t.offset}
	for _, c := range t.tables {
		if c.got > c.want || c.got < c.want && !config.Partial {
			return t.errorAt(at, "has %d of %d changes to %s", c.got, c.want, c.table)
		}
	}
	if c := t.count; c.got != c.want && !config.Partial && config.Tables == nil {
		return t.errorAt(at, "has %d of %d changes", c.got, c.want)
	}
	return nil
}

func (t *Transaction) sort() error {
	slices.SortFunc(t.records, func(a, b Record) int { return cmp.Compare(a.Seq, b.Seq) })
	for i := 1; i < len(t.records); i++ {
		if t.records[i].Seq == t.records[i-1].Seq {
			return t.repeated(t.records[i])
		}
	}
	return nil
}

func (t *Transaction) repeated(record Record) error {
	return t.errorAt(record, "has change %d twice", record.Seq)
}

func (t *Transaction) errorAt(record Record, format string, args ...any) error {
	return &CountError{record.Origin, record.Offset, fmt.Sprintf("the transaction at %s ", t.LSN) + fmt.Sprintf(format, args...)}
}

// Records yields the records by Seq, each valid until the next. It can be run
// more than once, and an error ends it.
func (t *Transaction) Records(yield func(Record, error) bool) {
	if t.file != nil {
		t.merge(yield)
		return
	}
	for _, record := range t.records {
		if !yield(record, nil) {
			return
		}
	}
}

// Close gives back the transaction's memory and disk space. Call it once.
func (t *Transaction) Close() {
	t.charge(-t.memory)
	if t.file != nil {
		t.buffer.spilled -= t.file.Size()
		t.file.Close()
	}
}

// Close discards the transactions that have not been released.
func (b *Buffer) Close() {
	for n, ok := b.tree.DeleteMin(); ok; n, ok = b.tree.DeleteMin() {
		n.txn.Close()
	}
	clear(b.byLSN)
}
