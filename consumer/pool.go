package consumer

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"unsafe"

	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/keep"
	"github.com/unbottle/unbottle/consumer/internal/schedule"
	"github.com/unbottle/unbottle/internal/format/wire"
)

// pool runs one stream's transactions for Parallel, and moves the position behind them. It ends
// with the stream, so no worker outlives a group's term or a skip to a later snapshot.
type pool struct {
	*parallel
	ctx        context.Context // of the handlers, which outlasts the reading
	cancel     context.CancelFunc
	endReading context.CancelFunc
	progress   *progress
	budget     int64

	// Only the stream's goroutine uses these.
	conflicts schedule.Conflicts
	lastMark  *wire.Mark

	mu      sync.Mutex
	ended   sync.Cond // signalled when a job ends
	queue   schedule.Queue[task]
	running map[*job]context.CancelFunc
	failure error
}

type task struct {
	keep.Kept
	after assemble.Point
}

type job = schedule.Job[task]

// newPool returns a pool that calls endReading when a transaction fails.
func (c *Consumer) newPool(ctx context.Context, with *parallel, endReading context.CancelFunc) *pool {
	p := &pool{
		parallel: with, endReading: endReading, progress: &c.progress, budget: c.config.MemoryBytes,
		conflicts: schedule.Conflicts{UserKeys: with.Keys}, running: map[*job]context.CancelFunc{},
	}
	p.ended.L = &p.mu
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p
}

// close finishes all that was sound before the stream's error, and returns the earliest error.
// Without one, the stream is panicking.
func (p *pool) close(err error) error {
	if err == nil {
		p.cancel()
	}
	defer p.cancel()
	return cmp.Or(p.awaitRoom(0), err)
}

// finishEarlier returns once all that the stream has delivered is handled.
func (s *stream) finishEarlier() error {
	if s.pool == nil {
		return nil
	}
	return s.pool.awaitRoom(0)
}

// take queues a delivery, or handles it at once if it must run alone.
func (p *pool) take(d *delivery, after assemble.Point) error {
	if d.txn.Idle {
		p.passIdle(after)
		return nil
	}
	if p.conflicts.Barrier(&d.txn) {
		return p.runAlone(d, after, nil)
	}
	kept, ok := keep.Transaction(&d.txn, p.budget/8)
	if !ok {
		return p.runAlone(d, after, nil)
	}
	keys, alone, err := p.conflicts.Keys(kept.Txn)
	if alone {
		return p.runAlone(d, after, err)
	}
	size := kept.Bytes + int64(unsafe.Sizeof(job{}))
	if after.Mark != p.lastMark { // which after keeps in memory
		p.lastMark = after.Mark
		size += int64(unsafe.Sizeof(wire.Mark{})) + int64(len(after.Mark.Runs))*int64(unsafe.Sizeof(wire.Run{}))
	}
	if err := p.awaitRoom(p.budget - size); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.Add(task{kept, after}, keys, size)
	p.startJobs()
	return nil
}

// passIdle moves the position, or has the last job do that.
func (p *pool) passIdle(after assemble.Point) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.queue.Last(); last != nil {
		last.Value.after = after
	} else {
		p.progress.moveTo(after)
	}
}

// runAlone handles a delivery straight from the stream, once all before it are handled.
func (p *pool) runAlone(d *delivery, after assemble.Point, keysFailure error) (err error) {
	if err := cmp.Or(p.awaitRoom(0), d.failure); err != nil {
		return err
	}
	guarded(func() error {
		if keysFailure != nil {
			return p.giveUp(p.ctx, &d.txn, fmt.Errorf("ParallelOptions.Keys: %w", keysFailure))
		}
		return p.handle(p.ctx, &d.txn, &d.failure)
	}, func(result error) { err = result })
	switch {
	case d.failure != nil: // even if the handler took no notice
		return d.failure
	case err != nil:
		return handlerError{&d.txn, err}
	}
	p.progress.pass(d.count, after)
	return nil
}

// awaitRoom returns once the queue has no more than so many bytes, or why the pool has stopped.
func (p *pool) awaitRoom(bytes int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	// With nothing running, the queue is empty or the pool has stopped.
	for len(p.running) > 0 && p.queue.Bytes() > bytes {
		p.ended.Wait()
	}
	return cmp.Or(p.failure, p.ctx.Err())
}

// startJobs gives each free worker a job. The caller holds mu.
func (p *pool) startJobs() {
	for len(p.running) < p.Workers && p.ctx.Err() == nil {
		j := p.queue.Start()
		if j == nil {
			return
		}
		ctx, cancel := context.WithCancel(p.ctx)
		p.running[j] = cancel
		go guarded(func() error { return p.handle(ctx, j.Value.Txn, new(error)) }, func(err error) { p.endJob(j, err) })
	}
}

func (p *pool) endJob(j *job, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[j]()
	delete(p.running, j)
	if err == nil {
		p.queue.Finish(j)
	} else if p.queue.Fail(j) {
		p.failure = handlerError{j.Value.Txn, err}
		p.endReading()
		for other, cancel := range p.running {
			if other.After(j) {
				cancel()
			}
		}
	}
	for passed := p.queue.Pass(); passed != nil; passed = p.queue.Pass() {
		p.progress.pass(passed.Value.Changes, passed.Value.after)
	}
	p.startJobs()
	p.ended.Signal()
}
