package pgsink

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// watchEvery is longer than a quiet sink's heartbeats are apart.
const watchEvery = 1500 * time.Millisecond

// watchWaits keeps Progress and the target informed of what the active sink waits
// for, until stop is called. It connects only while there is something to ask or tell,
// since the sink's own session may be the one that waits.
func (s *sink) watchWaits(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		w := waitWatcher{name: s.name, url: s.url, progress: s.progress}
		defer s.progress.watched(sinkstate.Waiting{})
		defer w.disconnect()
		for warned := false; retry.Sleep(ctx, watchEvery) == nil; {
			err := w.look(ctx)
			if err != nil && !warned && ctx.Err() == nil {
				s.log.Warn("status and the metrics may not show what the sink waits for", "error", err)
			}
			warned = err != nil
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

type waitWatcher struct {
	name, url string
	progress  *reporter

	conn        *pgx.Conn
	signsOfLife int
	recorded    sinkstate.Waiting
}

func (w *waitWatcher) look(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, pgdial.Lease)
	defer cancel()
	waiting, signsOfLife := w.progress.state()
	stalled := signsOfLife == w.signsOfLife
	w.signsOfLife = signsOfLife
	if w.conn == nil && (stalled || waiting != w.recorded) {
		if w.conn, err = pgdial.Connect(ctx, targetRole, w.url, pgdial.Reading); err != nil {
			return err
		}
	}
	var lock sinkstate.Waiting
	if stalled {
		lock, err = sinkstate.LockWaiting(ctx, w.conn, w.name)
	}
	w.progress.watched(lock)
	if err == nil && waiting != w.recorded {
		err = sinkstate.RecordWaiting(ctx, w.conn, w.name, waiting)
		if err == nil || !retry.Transient(err) {
			w.recorded = waiting
		}
	}
	if err != nil || !stalled {
		w.disconnect()
	}
	return err
}

func (w *waitWatcher) disconnect() {
	if w.conn != nil {
		pgdial.Close(w.conn)
		w.conn = nil
	}
}
