package consumer

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/watermark"
)

// point is a position and what its mark says about it.
type point struct {
	position unbottle.Position
	mark     *wire.Mark // nil until the position has been found in the log
	stale    []unbottle.TableName
}

func (c *Consumer) pointAt(mark *wire.Mark, lsn unbottle.LSN) point {
	return point{mark: mark, stale: c.subscription.filter(mark.Stale), position: unbottle.Position(position.Hide(position.Fields{
		Namespace: uint64(mark.Namespace), Mark: mark.At, LSN: uint64(lsn),
		MarkDigest: mark.Digest, Subscription: c.subscription.digest,
	}))}
}

// progress is what the stream shares with other goroutines.
type progress struct {
	transactions, changes, bytes, retries atomic.Int64
	buffered, spilled, snapshotRows       atomic.Int64

	mu      sync.Mutex
	handled point
	moved   chan struct{} // made by a waiter, closed at the next change
	running bool          // a loop is ranging, if only as a standby
	failure error         // what ended the last loop
	// tracker is nil unless a stream runs. That stream changes it under mu, and
	// may read it without.
	tracker  *watermark.Tracker
	snapshot *pendingSnapshot // the one being delivered
	state    *wire.State      // the newest seen
	head     *wire.Mark       // the newest seen
	began    *wire.Mark       // where the last stream did
}

func (p *progress) locked(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *progress) begin() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running {
		return retry.Permanentf("another loop is already ranging over this consumer: open one consumer for each")
	}
	p.running, p.failure = true, nil
	return nil
}

func (p *progress) end(failure error) {
	p.locked(func() {
		p.running, p.failure = false, failure
		p.wake()
	})
}

func (p *progress) moveTo(next point) {
	p.locked(func() {
		p.handled = next
		p.wake()
	})
}

func (p *progress) wake() {
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

func (p *progress) point() point {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.handled
}

// sawMark notes a mark that may be newer than any seen so far.
func (p *progress) sawMark(mark *wire.Mark) {
	p.locked(func() {
		if p.head == nil || p.head.At < mark.At || p.head.Namespace != mark.Namespace {
			p.head = mark
		}
	})
}

// Position returns where to resume after all that has been handled. Unlike the
// last transaction's, it also moves while the subscribed tables are idle. It is
// zero until the first snapshot has been handled.
func (c *Consumer) Position() unbottle.Position { return c.progress.point().position }

// Wait returns once every commit before lsn has been handled and no subscribed
// table is stale. Another goroutine must be ranging over the consumer, and in a
// group it must be the active member. If an error stops that loop, Wait returns
// it. docs/consumer.md shows how to get the LSN that follows a write.
func (c *Consumer) Wait(ctx context.Context, lsn unbottle.LSN) error {
	for p := &c.progress; ; {
		p.mu.Lock()
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		at, failure, moved := p.handled, p.failure, p.moved
		p.mu.Unlock()
		if at.mark != nil && at.position.LSN() >= lsn && len(at.stale) == 0 {
			return nil
		}
		if failure != nil {
			return failure
		}
		select {
		case <-moved:
		case <-c.life.Done():
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
