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

// Transaction returns a copy of txn, or false if that would exceed limit bytes or it cannot be
// read to its end.
func Transaction(txn *unbottle.Transaction, limit int64) (Kept, bool) {
	var (
		changes  []unbottle.Change
		messages []unbottle.Message
	)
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
	copied.Changes = each(changes)
	if !txn.Idle && txn.Messages != nil {
		for message, err := range txn.Messages() {
			if size += int64(int(unsafe.Sizeof(message)) + len(message.Prefix) + len(message.Content)); err != nil || size > limit {
				return Kept{}, false
			}
			messages = append(messages, message)
		}
		copied.Messages = each(messages)
	}
	return Kept{&copied, int64(len(changes)), size}, true
}

func each[T any](values []T) func() iter.Seq2[T, error] {
	return func() iter.Seq2[T, error] {
		return func(yield func(T, error) bool) {
			for _, value := range values {
				if !yield(value, nil) {
					return
				}
			}
		}
	}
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
