package producer

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// signOfLifeEvery is the longest time between two marks.
const signOfLifeEvery = 10 * time.Second

// streamer turns the source's stream into pieces.
type streamer struct {
	*surveyor
	relations map[uint32]*relation
	txn       transaction
	inTxn     bool

	// to is where the newest boundary ended, and marked is when; idled is the same
	// for boundaries without a transaction.
	to            unbottle.LSN
	marked, idled time.Time
	last          wire.Commit // the last transaction received

	resync
}

// stream publishes what follows a mark, until something fails.
func (s *session) stream(ctx context.Context, group *errgroup.Group, from *wire.Mark) error {
	st := &streamer{
		surveyor: &surveyor{session: s}, relations: map[uint32]*relation{}, txn: transaction{session: s},
		to: from.To, last: from.Last, marked: time.Now(),
	}
	st.txn.reset()
	defer st.txn.reset()
	defer st.abandonSnapshot()

	source, m, err := st.resume(ctx, group)
	if err != nil {
		return err
	}
	if err := st.survey(ctx); err != nil {
		return err
	}
	s.meter.setPhase(PhaseStreaming)
	s.log.Info("streaming", "from", st.to, "tables", len(s.live.byName))
	for err == nil {
		if err = st.handle(ctx, m); err == nil {
			m, err = source.Next()
		}
	}
	return err
}

func (s *streamer) handle(ctx context.Context, m *pgsource.Message) error {
	switch m.Kind {
	case pgsource.Begin:
		s.inTxn, s.txn.commit, s.txn.backlog = true, m.Commit, m.Backlog
		return s.copyIfReached(ctx, m.Commit.LSN)
	case pgsource.Describe:
		s.relations[m.Relation.OID] = &relation{Relation: m.Relation}
	case pgsource.Insert, pgsource.Update, pgsource.Delete:
		s.txn.received = true
		return s.change(ctx, m)
	case pgsource.Truncate:
		s.txn.received = true
		return s.truncate(ctx, m.OIDs)
	case pgsource.Commit:
		s.inTxn = false
		return s.commit(ctx, m.End)
	case pgsource.Keepalive:
		if !s.inTxn {
			return s.idle(ctx, m.End)
		}
	}
	return nil
}

func (s *streamer) commit(ctx context.Context, end unbottle.LSN) error {
	defer s.txn.reset()
	if s.txn.received {
		s.last = s.txn.commit
	}
	// Transactions with nothing to publish share the idle marks, or a sink inside
	// the source would feed itself.
	if s.txn.total == 0 && !s.live.staleChanged {
		return s.idle(ctx, end)
	}
	if s.pending == nil {
		if err := s.glanceAfter(ctx, s.txn.commit.XID); err != nil {
			return err
		}
	}
	if err := s.txn.publish(ctx, s.boundary(end)); err != nil {
		return err
	}
	if s.pending == nil && s.marked.Sub(s.surveyed) >= surveyEvery {
		if err := s.survey(ctx); err != nil {
			return err
		}
	}
	return s.snapshotIfDue(ctx)
}

// idle handles the news that there is nothing more to publish before reached.
func (s *streamer) idle(ctx context.Context, reached unbottle.LSN) error {
	if err := s.copyIfReached(ctx, reached); err != nil || s.pending != nil {
		return err
	}
	// Progress is claimed only after a look at the catalog, so that whoever waits
	// for an LSN also waits for the copies that migrations before it call for.
	claim := time.Since(s.idled) >= surveyEvery && (reached > s.to || len(s.joining) > 0 || time.Since(s.marked) >= signOfLifeEvery)
	if claim {
		if err := s.survey(ctx); err != nil {
			return err
		}
	}
	if err := s.snapshotIfDue(ctx); err != nil || s.pending != nil || !claim {
		return err
	}
	s.idled = time.Now()
	return s.out.send(ctx, &piece{boundary: s.boundary(max(reached, s.to))})
}

func (s *streamer) boundary(to unbottle.LSN) boundary {
	s.to, s.marked = to, time.Now()
	return s.live.boundary(to, s.last)
}
