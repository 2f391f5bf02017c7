package producer

// Snapshots while the stream runs, by which tables join, are repaired and leave:
// take one ahead of the stream, stream up to it, copy, go on. It touches the
// source through a temporary slot.

import (
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/tables"
)

// firstTimeout is how long the stream first waits for a snapshot to begin, which
// takes as long as the writing transactions that are running then.
const firstTimeout = 2 * time.Second

type laterSnapshots struct {
	// ahead is a snapshot that the stream has yet to reach.
	ahead     *pgsource.Snapshot
	requested tables.Requested
	// After a failed attempt, the stream gets a turn before the next, longer one.
	timeout   time.Duration
	notBefore time.Time
}

func (l *laterSnapshots) pending() bool { return l.ahead != nil }

// snapshotIfDue takes a snapshot if one is called for. The stream must not be
// read meanwhile, or it could pass the snapshot's point.
func (st *streamer) snapshotIfDue(ctx context.Context) error {
	s, l := st.session, &st.snapshots
	due := s.tables.SnapshotDue() || s.requests.Waiting()
	if !due || l.pending() || s.tables.Joining() || time.Now().Before(l.notBefore) {
		return nil
	}
	s.logEvents()
	l.requested = s.requests.Pending()
	snapshot, err := s.source.TakeSnapshot(ctx, max(l.timeout, firstTimeout))
	if code := pgdial.Code(err); code == "55P03" || code == "53400" || code == "53300" {
		st.postponeSnapshot("could not take a snapshot, as when a long transaction is running or slots run out", err)
		return nil
	} else if err != nil {
		return err
	}
	l.ahead = snapshot
	return s.catalog.ReconcileAt(ctx, snapshot)
}

func (st *streamer) postponeSnapshot(why string, err error) {
	l := &st.snapshots
	l.timeout = 2 * max(l.timeout, firstTimeout/2)
	pause := min(l.timeout, time.Minute)
	if !st.session.tables.AnyStale() { // otherwise mirrors wait for it, and it must succeed in the end
		l.timeout = pause
	}
	l.notBefore = time.Now().Add(pause)
	st.session.log.Warn(why+"; streaming on and trying again", "in", pause, "error", err)
}

// copyIfReached publishes the pending snapshot, if every commit before its point
// has been handled, as those before reached have.
func (st *streamer) copyIfReached(ctx context.Context, reached unbottle.LSN) error {
	s, snapshot := st.session, st.snapshots.ahead
	if snapshot == nil || reached < snapshot.LSN {
		return nil
	}
	defer st.releaseSnapshot()
	// This tells consumers what is being waited for. With nothing stale they would
	// take it to mean that they have all there is up to that point.
	if s.tables.AnyStale() {
		if err := st.send(ctx, &batch.Part{}, snapshot.LSN); err != nil {
			return err
		}
	}
	s.meter.setPhase(PhaseCopying)
	defer s.meter.setPhase(PhaseStreaming)
	end, err := s.copyTables(ctx, snapshot, s.tables.PlanSnapshot(st.snapshots.requested), st.last)
	if errors.Is(err, pgsource.ErrSnapshotOutrun) {
		st.postponeSnapshot("gave up a snapshot", err)
		return nil
	} else if err != nil {
		return err
	}
	st.snapshots.timeout = 0
	st.to = snapshot.LSN
	return s.sendEnd(ctx, end)
}

func (st *streamer) releaseSnapshot() {
	if st.snapshots.pending() {
		st.snapshots.ahead.Close()
		st.snapshots.ahead = nil
	}
	// Relations were routed by the snapshot's catalog, which is now behind.
	for _, r := range st.relations {
		r.look = 0
	}
}
