package pgsink

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

// asideEvery is how often an aside with nothing to do looks for backfills.
const asideEvery = time.Second

var errInTheWay = errors.New("the mirror waits for a lock of that load")

// aside loads large tables that are not stale, on a connection of its own, while the
// mirror goes on. It only saves time: after a failure, the mirror does the same itself.
type aside struct {
	connect   func(context.Context) (*pipeline, error)
	backfills preload.Source
	stale     *staleSource
	progress  *reporter
	idleUntil time.Time // it preloads nothing before

	turn context.Context // it ends with that
	// seen is the mark of the last transaction that the mirror has dealt with.
	seen atomic.Int64
	// due is signalled when there is nothing more to gain by waiting to settle.
	due      chan struct{}
	added    chan struct{}
	settling chan settlement
	close    func()

	mu       sync.Mutex
	queued   []deferral
	owes     bool
	prepared bool

	// These are its goroutine's.
	pipeline  *pipeline
	deferrals []deferral
	failure   error
}

type settlement struct {
	at    unbottle.Position
	reply chan error
}

func (a *aside) start(ctx context.Context) {
	a.turn = ctx
	ctx, cancel := context.WithCancel(ctx)
	a.due, a.added, a.settling = make(chan struct{}, 1), make(chan struct{}, 1), make(chan settlement)
	var working sync.WaitGroup
	working.Go(func() { a.run(ctx) })
	a.close = func() {
		cancel()
		working.Wait()
	}
}

func (a *aside) add(deferrals ...deferral) {
	a.mu.Lock()
	a.queued, a.owes, a.prepared = append(a.queued, deferrals...), true, false
	a.mu.Unlock()
	signal(a.added)
}

func (a *aside) pass(at unbottle.Position) { a.seen.Store(position.Reveal(position.Opaque(at)).Mark) }

func (a *aside) isDue() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.prepared
}

// settle returns once what has been added is committed at the sink's position.
func (a *aside) settle(ctx context.Context, at unbottle.Position) error {
	a.mu.Lock()
	owes := a.owes
	a.owes = false
	a.mu.Unlock()
	if !owes {
		return nil
	}
	request := settlement{at, make(chan error, 1)}
	select {
	case a.settling <- request:
		return <-request.reply
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *aside) run(ctx context.Context) {
	defer a.disconnect()
	for ctx.Err() == nil {
		a.try(ctx, a.prepare)
		a.try(ctx, a.look)
		a.announce()
		pause := asideEvery
		if a.pipeline != nil {
			pause = preloadEvery
		}
		select {
		case request := <-a.settling:
			a.try(ctx, a.prepare)
			a.try(ctx, func(ctx context.Context) *stop {
				a.pipeline.session.Committed(sinkstate.Advance{Position: request.at})
				return a.pipeline.settleAt(ctx, request.at, a.deferrals)
			})
			a.mu.Lock()
			a.queued, a.deferrals, a.prepared = nil, nil, false
			a.mu.Unlock()
			request.reply <- a.failure
		case <-a.added:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// try does no more work once some has failed.
func (a *aside) try(ctx context.Context, work func(context.Context) *stop) {
	if a.failure != nil {
		return
	}
	if stopped := work(ctx); stopped != nil {
		a.failure = stopped.cause()
		a.disconnect()
	}
}

// announce tells the mirror to settle, which is also how it hears of a failure.
func (a *aside) announce() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owes = a.owes || a.failure != nil
	if a.prepared = a.failure != nil || len(a.deferrals) > 0 && len(a.queued) == 0; a.prepared {
		signal(a.due)
	}
}

func (a *aside) prepare(ctx context.Context) *stop {
	a.mu.Lock()
	queued := a.queued
	a.queued = nil
	a.mu.Unlock()
	for _, d := range queued {
		if stopped := a.ensureConnected(ctx); stopped != nil {
			return stopped
		}
		if stopped := a.pipeline.prepareDeferred(ctx, d); stopped != nil {
			return stopped
		}
		a.deferrals = append(a.deferrals, d)
	}
	return nil
}

// look preloads, unless it waits to settle: then it makes sure that the mirror can get there.
func (a *aside) look(ctx context.Context) *stop {
	if len(a.deferrals) > 0 {
		session := a.pipeline.session
		lock, err := sinkstate.LockWaiting(ctx, session.Conn, session.Name())
		if err == nil && lock.BlockingPID == int(pgdial.SessionOf(session.Conn).PID) {
			err = errInTheWay
		}
		return errorStop(err)
	}
	seen := a.seen.Load()
	if seen == 0 || time.Now().Before(a.idleUntil) {
		return nil
	}
	open, err := a.backfills.Open(ctx)
	if err != nil {
		return errorStop(err)
	}
	awaited := a.stale.awaitedTables()
	wanted := func(b *preload.Backfill) bool {
		return b.Standing != preload.Awaited && !awaited[b.Table.TableName]
	}
	for _, b := range open.Backfills {
		if wanted(b) && b.Rows >= largeRows {
			if stopped := a.ensureConnected(ctx); stopped != nil {
				return stopped
			}
		}
	}
	if a.pipeline == nil {
		return nil
	}
	if stopped := a.pipeline.preload(ctx, open, false, wanted); stopped != nil || a.hasQueued() {
		return stopped
	}
	stopped := a.pipeline.dropOutdated(ctx, open, seen)
	if len(a.pipeline.loads)+len(open.Backfills) == 0 {
		a.disconnect()
	}
	return stopped
}

func (a *aside) hasQueued() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.queued) > 0
}

func (a *aside) ensureConnected(ctx context.Context) *stop {
	var err error
	if a.pipeline == nil {
		a.pipeline, err = a.connect(ctx)
	}
	return errorStop(err)
}

func (a *aside) disconnect() {
	if a.pipeline != nil {
		a.pipeline.wait()
		a.pipeline.session.Close()
		a.progress.loading(a.pipeline, "", 0)
		a.pipeline = nil
	}
}
