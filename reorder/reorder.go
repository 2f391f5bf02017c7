// Package reorder turns records that arrive in any order into whole
// transactions in commit order.
//
// Records wait undecoded in a [Buffer], in a btree by commit LSN. A transaction
// leaves only when the frontier has passed it and every earlier one has left,
// and its records then come in their original order. One that is too large for
// memory overflows to a private file. Records that are missing, repeated or late
// are errors, never a reason to wait.
//
// The caller owes three things:
//
//   - Add each record once. Drop what Kafka repeats by its offset.
//   - Release with a frontier below which every record has been added. Package
//     watermark finds it.
//   - Close each transaction that is released. A Buffer forgets everything in a
//     crash, so save a position only after applying what it covers.
//
// A Buffer has no network, clock or goroutine. It and its transactions are not
// safe for concurrent use.
package reorder

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/google/btree"

	"github.com/unbottle/unbottle"
)

const defaultMemoryBytes = 32 << 20

// ErrLate means that a commit turned up after it or a later one was released:
// the frontier was too high, or a record was read twice.
var ErrLate = errors.New("record is late")

// Config says how much a Buffer may hold. The zero Config is valid.
type Config struct {
	// MemoryBytes is the budget, 32 MiB by default. Past it, a transaction that
	// holds a quarter of it moves to disk. Smaller ones never do, so watch
	// [Buffer.Size] and pause the partitions that are ahead of the frontier.
	MemoryBytes int64
	// SpillDir needs room for the largest transaction. The default is the
	// temporary directory. Files there have no name, and end with the process.
	SpillDir string
}

// Buffer holds the transactions that have not been released. Make one with
// [New]. H is the type of [Transaction.Header].
type Buffer[H any] struct {
	tree     *btree.BTreeG[unbottle.LSN] // without pointers, which would be slow to move during a collection
	byLSN    map[unbottle.LSN]*Transaction[H]
	oldest   *Transaction[H]
	earliest unbottle.LSN // that can still be released in order
	budget   budget
}

// budget is what a Buffer's transactions share.
type budget struct {
	config          Config
	memory, spilled int64
}

// New returns an empty Buffer.
func New[H any](config Config) *Buffer[H] {
	config.MemoryBytes = cmp.Or(config.MemoryBytes, defaultMemoryBytes)
	return &Buffer[H]{
		tree:   btree.NewOrderedG[unbottle.LSN](32),
		byLSN:  map[unbottle.LSN]*Transaction[H]{},
		budget: budget{config: config},
	}
}

// Hold returns the transaction that committed at lsn, to add records to, and
// begins it if it is new. The only error is [ErrLate].
func (b *Buffer[H]) Hold(lsn unbottle.LSN) (*Transaction[H], error) {
	if t := b.byLSN[lsn]; t != nil {
		return t, nil
	}
	if lsn < b.earliest {
		return nil, fmt.Errorf("%w: it is of the commit at %s, and the one at %s has been released; "+
			"add each record once, before the frontier passes it", ErrLate, lsn, b.earliest-1)
	}
	t := &Transaction[H]{records: records{lsn: lsn, budget: &b.budget}}
	t.records.charge(transactionOverhead)
	b.byLSN[lsn] = t
	b.tree.ReplaceOrInsert(lsn)
	if b.oldest == nil || lsn < b.oldest.LSN() {
		b.oldest = t
	}
	return t, nil
}

// Oldest returns the transaction that will be released next, or nil.
func (b *Buffer[H]) Oldest() *Transaction[H] { return b.oldest }

// Release removes and returns the oldest transaction if it committed below the
// frontier, and otherwise returns nil. The caller must close it.
//
// The error is a [*CountError] or a failure of the disk. The transaction then
// stays, so that nothing overtakes it.
func (b *Buffer[H]) Release(frontier unbottle.LSN) (*Transaction[H], error) {
	t := b.Oldest()
	if t == nil || t.LSN() >= frontier {
		return nil, nil
	}
	if err := t.records.seal(t.Total); err != nil {
		return nil, err
	}
	b.tree.DeleteMin()
	next, _ := b.tree.Min()
	delete(b.byLSN, t.LSN())
	b.oldest = b.byLSN[next] // nil if none is left
	b.earliest = t.LSN() + 1
	return t, nil
}

// Size returns the bytes held in memory and on disk, which include those of
// transactions that are released and not yet closed.
func (b *Buffer[H]) Size() (memory, spilled int64) { return b.budget.memory, b.budget.spilled }

// Close discards the transactions that have not been released.
func (b *Buffer[H]) Close() {
	for _, t := range b.byLSN {
		t.Close()
	}
	b.tree.Clear(false)
	b.oldest = nil
	clear(b.byLSN)
}
