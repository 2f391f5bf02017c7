package relay

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle/internal/relay/state"
)

const (
	// batchBytes is about the most that waits for the next Kafka transaction.
	batchBytes = 8 << 20
	// recordOverhead is what a record takes in memory besides its key and value.
	recordOverhead = 256
)

// batch is what one Kafka transaction holds.
type batch struct {
	records      []*kgo.Record
	checkpoint   state.Checkpoint
	transactions int64     // of the source, which end in it
	since        time.Time // of the oldest, which may also begin in it
	memory       int
}

// queue gathers a batch while the one before it commits. So a backlog has large
// batches, and a quiet stream waits for nothing.
type queue struct {
	mu      sync.Mutex
	changed sync.Cond
	next    *batch
	busy    bool // with the one before
	closed  bool
}

func newQueue() *queue {
	q := &queue{}
	q.changed.L = &q.mu
	return q
}

// await is called with the lock held.
func (q *queue) await(ctx context.Context, ready func() bool) error {
	if ready() {
		return nil
	}
	defer context.AfterFunc(ctx, func() { q.change(func() {}) })()
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		q.changed.Wait()
	}
	return nil
}

func (q *queue) change(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f()
	q.changed.Broadcast()
}

// add waits for room, and appends to the next batch.
func (q *queue) add(ctx context.Context, more batch) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.await(ctx, func() bool { return q.next == nil || q.next.memory < batchBytes }); err != nil {
		return err
	}
	if q.next == nil {
		q.next = &batch{}
		q.changed.Broadcast()
	}
	b := q.next
	b.records, b.checkpoint = append(b.records, more.records...), more.checkpoint
	b.transactions, b.memory = b.transactions+more.transactions, b.memory+more.memory
	if b.since.IsZero() {
		b.since = more.since
	}
	if more.memory > batchBytes { // memory has room for only one such record at a time
		return q.await(ctx, q.idle)
	}
	return nil
}

// take says that the last batch is committed, and waits for another. It is nil after the last.
func (q *queue) take() (b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.busy = false
	q.changed.Broadcast()
	for q.next == nil && !q.closed {
		q.changed.Wait()
	}
	b, q.next, q.busy = q.next, nil, q.next != nil
	q.changed.Broadcast()
	return b
}

// drain waits until all is committed.
func (q *queue) drain(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.await(ctx, q.idle)
}

func (q *queue) idle() bool { return q.next == nil && !q.busy }

func (q *queue) close() { q.change(func() { q.closed = true }) }
