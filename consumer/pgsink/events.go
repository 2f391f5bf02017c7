package pgsink

// What sinks must do about a consumer of events.

import (
	"context"
	"iter"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/retry"
)

// checkHasSnapshots refuses a source of which no mirror can be made.
func checkHasSnapshots(ctx context.Context, source Source) error {
	c, ok := source.(interface {
		Status(context.Context) (consumer.Status, error)
	})
	if !ok {
		return nil
	}
	ended, cancel := context.WithCancel(ctx) // which spares asking Kafka for the head
	cancel()
	if status, _ := c.Status(ended); status.ChangesOnly {
		return retry.Permanentf("a mirror needs snapshots, and its source has none: unset consumer.Config.ChangesOnly and MessagesOnly")
	}
	return nil
}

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
