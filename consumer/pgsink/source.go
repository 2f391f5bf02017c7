package pgsink

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/internal/describe"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// checkedSource refuses transactions whose positions would not lead past them after a
// restart, and notes the rest in a backlog.
type checkedSource struct {
	source  Source
	backlog *backlog
}

func (s checkedSource) Follow(ctx context.Context, from unbottle.Position) transactions {
	return func(yield func(*unbottle.Transaction, error) bool) {
		s.backlog.clear()
		last := from
		for txn, err := range s.source.Follow(ctx, from) {
			if err == nil && txn.Idle && (txn.Position.IsZero() || sinkstate.SameNamespace(txn.Position, last) && txn.Position.Compare(last) < 0) {
				continue // it is no progress
			}
			if err == nil {
				err = checkPosition(txn, last)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			last = txn.Position
			s.backlog.read(txn)
			if !yield(txn, nil) {
				return
			}
		}
	}
}

func checkPosition(txn *unbottle.Transaction, last unbottle.Position) error {
	const remedy = "a Source must yield only what follows the position that it is given, each transaction with the Position that the consumer gave it"
	snapshot := txn.XID == 0 && len(txn.Replaces)+len(txn.Removes)+len(txn.SchemaChanges) > 0 // it may follow a log that was rewritten
	switch {
	case txn.Position.IsZero():
		return retry.Permanentf("%s has no position, so the target would get it again at each start: %s", describe.Transaction(txn), remedy)
	case !txn.Idle && !snapshot && sinkstate.SameNamespace(txn.Position, last) && txn.Position.Compare(last) <= 0:
		return retry.Permanentf("the position of %s is not after %s, so the target could get it twice: %s", describe.Transaction(txn), last.LSN(), remedy)
	}
	return nil
}

// describeStream asks a source that is a consumer, or embeds one, what it delivers.
func describeStream(ctx context.Context, source Source) (stream mirror.Stream) {
	var status consumer.Status
	if c, ok := source.(interface {
		Status(context.Context) (consumer.Status, error)
	}); ok {
		status, _ = c.Status(ctx) // only the head is missing after an error
	}
	stream.Namespace, stream.SchemaChanges = status.Namespace, status.SchemaChanges
	stream.Slot, stream.Upstream = status.Slot, status.Upstream
	stream.Tables = slices.Clone(status.Stale)
	for _, t := range status.Tables {
		stream.Tables = append(stream.Tables, t.Table)
	}
	return stream
}

// backlog knows how old the transactions are that have been read and not committed.
// It does no I/O, and is safe for concurrent use.
type backlog struct {
	mu sync.Mutex
	// seconds has an entry for each second of the source's time.
	seconds []backlogSecond
}

type backlogSecond struct {
	first time.Time
	last  unbottle.Position
}

func (b *backlog) read(txn *unbottle.Transaction) {
	if txn.Idle {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.seconds); n > 0 && txn.Time.Sub(b.seconds[n-1].first) < time.Second {
		b.seconds[n-1].last = txn.Position
	} else {
		b.seconds = append(b.seconds, backlogSecond{txn.Time, txn.Position})
	}
}

func (b *backlog) committed(upTo unbottle.Position) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, second := range slices.Backward(b.seconds) {
		if sinkstate.SameNamespace(second.last, upTo) && second.last.Compare(upTo) <= 0 {
			b.seconds = b.seconds[i+1:]
			return
		}
	}
}

func (b *backlog) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seconds = nil
}

func (b *backlog) oldest() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.seconds) == 0 {
		return time.Time{}
	}
	return b.seconds[0].first
}
