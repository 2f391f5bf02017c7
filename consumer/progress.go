package consumer

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// progress is what a stream publishes for other goroutines.
type progress struct {
	transactions, changes atomic.Int64

	mu      sync.Mutex
	shown   view
	moved   chan struct{} // made by a waiter, closed at the next change
	running bool          // a loop is ranging, if only as a standby
	failure error         // what ended the last loop
}

// view is all that Status shows of a stream. What it points to never changes.
type view struct {
	handled  assemble.Point
	report   assemble.Report   // zero unless a stream runs
	snapshot *snapshotProgress // of the one being delivered
	// replaced is the last snapshot whose delivery has begun.
	replaced *assemble.Snapshot
	state    *wire.State // the newest seen
	began    *wire.Mark  // where the last stream did
}

func (p *progress) view() view {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shown
}

func (p *progress) point() assemble.Point { return p.view().handled }

func (p *progress) beginLoop() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running {
		return retry.Permanentf("another loop is already ranging over this consumer: open one consumer for each")
	}
	p.running = true
	p.failure = nil
	return nil
}

func (p *progress) endLoop(failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = false
	p.failure = failure
	p.wake()
}

func (p *progress) beginStream(mark *wire.Mark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown.began = mark
}

func (p *progress) publish(report assemble.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown.report = report
	if report.State != nil {
		p.shown.state = report.State
	}
}

func (p *progress) beginSnapshot(snapshot *assemble.Snapshot, rows *snapshotProgress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown.replaced, p.shown.snapshot = snapshot, rows
}

func (p *progress) endSnapshot() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown.snapshot = nil
}

func (p *progress) learn(state *wire.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown.state = state
}

func (p *progress) moveTo(next assemble.Point) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown.handled = next
	p.wake()
}

// pass moves past a transaction that is handled.
func (p *progress) pass(changes int64, after assemble.Point) {
	p.transactions.Add(1)
	p.changes.Add(changes)
	p.moveTo(after)
}

func (p *progress) wake() {
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

// Position returns where to resume after all that has been handled. Unlike the
// last transaction's, it also moves while the subscribed tables are idle. It is
// zero until the first snapshot has been handled.
func (c *Consumer) Position() unbottle.Position { return c.progress.point().Position }

// Wait returns once every commit before lsn has been handled and no subscribed
// table is stale or joining. Another goroutine must be ranging over the consumer, and in a
// group it must be the active member. If an error stops that loop, Wait returns
// it. docs/consumer.md shows how to get the LSN that follows a write.
func (c *Consumer) Wait(ctx context.Context, lsn unbottle.LSN) error {
	for p := &c.progress; ; {
		p.mu.Lock()
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		at, failure, moved := p.shown.handled, p.failure, p.moved
		p.mu.Unlock()
		if at.Mark != nil && at.Position.LSN() >= lsn && len(at.Stale)+len(at.Joining) == 0 && !at.Mark.Seeding {
			return nil
		}
		if failure != nil {
			return failure
		}
		select {
		case <-moved:
		case <-c.client.Life().Done():
			return fetch.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
