// Package keep copies a small transaction into memory, so that it outlives its turn in a loop.
package keep

import (
	"iter"
	"unsafe"

	"github.com/unbottle/unbottle"
)

// Kept is a transaction that may be read at any time, by any goroutine.
type Kept struct {
	Txn     *unbottle.Transaction
	Changes int64
	Bytes   int64 // about what it takes of memory
}

// Transaction returns a copy of txn, or false if that would exceed limit bytes or its changes
// end in an error.
func Transaction(txn *unbottle.Transaction, limit int64) (Kept, bool) {
	var changes []unbottle.Change
	size := int64(unsafe.Sizeof(*txn)) + int64(len(txn.Sequences))*int64(unsafe.Sizeof(unbottle.Sequence{}))
	if !txn.Idle {
		for change, err := range txn.Changes() {
			if size += sizeOf(&change); err != nil || size > limit {
				return Kept{}, false
			}
			changes = append(changes, change)
		}
	}
	copied := *txn
	copied.Changes = func() iter.Seq2[unbottle.Change, error] {
		return func(yield func(unbottle.Change, error) bool) {
			for _, change := range changes {
				if !yield(change, nil) {
					return
				}
			}
		}
	}
	return Kept{&copied, int64(len(changes)), size}, true
}

func sizeOf(change *unbottle.Change) int64 {
	size := int(unsafe.Sizeof(*change))
	for _, row := range [...]unbottle.Row{change.Before, change.After} {
		for _, value := range row.Values() {
			size += int(unsafe.Sizeof(value)) + len(value.Text)
		}
	}
	return int64(size)
}
