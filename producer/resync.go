package producer

import (
	"context"
	"errors"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// firstHold is how long the stream first waits for a snapshot to begin, which
// takes as long as the writing transactions that are running then.
const firstHold = 2 * time.Second

// resync is the way by which tables are added, repaired and removed while the
// stream runs: take a snapshot ahead of the stream, stream up to it, copy, go on.
type resync struct {
	pending *pgsource.Snapshot
	serving requested
	// After a failed attempt, the stream gets a turn before the next, longer hold.
	hold      time.Duration
	notBefore time.Time
}

// snapshotIfDue takes a snapshot if one is called for. The stream must not be
// read meanwhile, or it could pass the snapshot's point.
func (s *streamer) snapshotIfDue(ctx context.Context) error {
	due := s.differs || len(s.live.stale) > 0 || s.requests.waiting.Load()
	if !due || s.pending != nil || len(s.joining) > 0 || time.Now().Before(s.notBefore) {
		return nil
	}
	s.serving = s.requests.pending()
	snapshot, err := s.source.TakeSnapshot(ctx, max(s.hold, firstHold))
	if code := pgdial.Code(err); code == "55P03" || code == "53400" || code == "53300" {
		s.postpone("could not take a snapshot, as when a long transaction is running or slots run out", err)
		return nil
	} else if err != nil {
		return err
	}
	s.pending = snapshot
	catalog, err := pgcatalog.Read(ctx, snapshot.Conn, s.policy.Publication)
	if err != nil {
		return err
	}
	return s.adopt(ctx, catalog)
}

func (s *streamer) postpone(why string, err error) {
	s.hold = 2 * max(s.hold, firstHold/2)
	pause := min(s.hold, time.Minute)
	if len(s.live.stale) == 0 { // otherwise mirrors wait for it, and it must succeed in the end
		s.hold = pause
	}
	s.notBefore = time.Now().Add(pause)
	s.log.Warn(why+"; streaming on and trying again", "in", pause, "error", err)
}

// copyIfReached makes the pending copy, if there is no commit before reached
// that has not been handled.
func (s *streamer) copyIfReached(ctx context.Context, reached unbottle.LSN) error {
	if s.pending == nil || reached < s.pending.LSN {
		return nil
	}
	defer s.abandonSnapshot()
	// This tells consumers what is being waited for. With nothing stale they would
	// take it to mean that they have all there is up to that point.
	if len(s.live.stale) > 0 {
		if err := s.out.send(ctx, &piece{boundary: s.boundary(s.pending.LSN)}); err != nil {
			return err
		}
	}
	s.meter.setPhase(PhaseCopying)
	defer s.meter.setPhase(PhaseStreaming)
	end, err := s.copy(ctx, s.pending, s.serving, false)
	if errors.Is(err, pgsource.ErrSnapshotOutrun) {
		s.postpone("gave up a snapshot", err)
		return nil
	} else if err != nil {
		return err
	}
	s.hold, s.differs, s.to, end.last = 0, false, end.to, s.last
	return s.out.send(ctx, &piece{boundary: end})
}

func (s *streamer) abandonSnapshot() {
	if s.pending != nil {
		s.pending.Close()
	}
	// Relations were resolved by the snapshot's catalog, which is now behind.
	for _, r := range s.relations {
		r.generation = 0
	}
	s.pending = nil
}
