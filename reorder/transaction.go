package reorder

import (
	"fmt"
	"iter"

	"github.com/unbottle/unbottle"
)

// Record is one undecoded change.
type Record struct {
	// Seq is its place in the transaction, from zero. There may be gaps.
	Seq int64
	// Origin and Offset say where it came from, such as a partition and an offset
	// in it. They are only given back.
	Origin int32
	Offset int64
	Body   []byte
}

// CountError reports a transaction that has too few records, too many, or one twice.
type CountError struct {
	LSN unbottle.LSN
	// Origin and Offset are those of the repeated record, or else of the first to arrive.
	Origin int32
	Offset int64
	// Reason says what was found, such as "has 1 of 2 changes".
	Reason string
}

func (e *CountError) Error() string { return fmt.Sprintf("the transaction at %s %s", e.LSN, e.Reason) }

// Transaction is the records of one commit. [Buffer.Hold] makes it.
type Transaction[H any] struct {
	// Header is the caller's, for what the records have in common, such as the
	// XID and the commit's time. It stays in memory.
	Header H
	// Total is how many records there must be on release. Set it whenever that
	// becomes known. While it is zero, a missing record goes unnoticed.
	Total int64

	records records
}

// LSN returns where the transaction committed.
func (t *Transaction[H]) LSN() unbottle.LSN { return t.records.lsn }

// Len returns the number of records that have been added.
func (t *Transaction[H]) Len() int64 { return t.records.count }

// Add keeps a record, and its Body without copying. size is what counts against
// the budget: len(record.Body), or more if Body keeps a larger allocation alive.
// Moving to disk may fail, or reveal a [*CountError].
func (t *Transaction[H]) Add(record Record, size int) error {
	return t.records.add(record, size)
}

// Records yields a released transaction's records by Seq. Each Body is valid
// until the next. It can be run more than once. An error ends it, and means
// that nothing of the transaction may be applied: in one that went to disk, a
// repeated record may be found only here.
func (t *Transaction[H]) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) { t.records.each(yield) }
}

// Close gives back the transaction's memory and disk space. It may be called
// more than once.
func (t *Transaction[H]) Close() { t.records.close() }
