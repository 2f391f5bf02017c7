package pgsink

import (
	"iter"

	"github.com/unbottle/unbottle"
)

// messages watches a transaction's messages as changes does its changes. source may be nil.
func (w *watchedChanges) messages(source func() iter.Seq2[unbottle.Message, error]) func() iter.Seq2[unbottle.Message, error] {
	return func() iter.Seq2[unbottle.Message, error] {
		return func(yield func(unbottle.Message, error) bool) {
			if source == nil {
				return
			}
			for message, err := range source() {
				if err != nil {
					w.failure = err
				}
				w.session.Touch()
				if !yield(message, err) {
					return
				}
			}
		}
	}
}
