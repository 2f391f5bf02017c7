package producer

// The stream loop: each message of the slot is routed, encoded and, at its commit,
// handed to the publisher. It reaches the servers only through the session's parts.

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/catalogwatch"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

// heartbeatEvery is the longest time between two marks.
const heartbeatEvery = 10 * time.Second

// streamer turns the source's stream into parts for the publisher.
type streamer struct {
	session   *session
	from      *wire.Mark
	relations map[uint32]*relation
	snapshots laterSnapshots

	// The transaction that is being received.
	inTransaction bool
	commit        wire.Commit
	backlog       bool
	hadChanges    bool // even if they were discarded
	records       *encode.Transaction
	justDescribed uint32 // the last relation that was, since the last change

	last    wire.Commit  // the last transaction that had changes
	to      unbottle.LSN // where the newest part ended
	sentAt  time.Time    // and when
	idledAt time.Time    // the same for parts without a transaction
}

// newStreamer goes on from a mark that has a state.
func newStreamer(s *session, from *wire.Mark) *streamer {
	return &streamer{
		session: s, from: from, relations: map[uint32]*relation{},
		records: encode.NewTransaction(s.cfg.SpillDir, s.meter.spilled),
		last:    from.Last, to: from.To, sentAt: time.Now(),
	}
}

// run publishes until something fails. Status replies to Postgres run in group.
func (st *streamer) run(ctx context.Context, group *errgroup.Group) error {
	s := st.session
	defer st.records.Reset()
	defer st.releaseSnapshot()
	defer s.logEvents()

	stream, slotAt, err := s.holdSlot(ctx, st.from.State, st.to)
	if err != nil {
		return err
	}
	group.Go(func() error { return stream.KeepAlive(ctx) })
	m, err := st.skipPublished(stream, slotAt)
	if err != nil {
		return err
	}
	stream.Confirm(st.to)
	s.stream.Store(stream)
	s.tables.SetTimeline(stream.History.Timeline)
	if err := s.dropAbandonedSlots(ctx, st.from.State.Slot); err != nil {
		return err
	}
	if err := s.catalog.Refresh(ctx); err != nil {
		return err
	}

	s.meter.setPhase(PhaseStreaming)
	s.log.Info("streaming", "from", st.to, "tables", len(s.tables.Live()))
	for {
		if err := st.handle(ctx, m); err != nil {
			return err
		}
		s.logEvents()
		if m, err = stream.Next(); err != nil {
			return err
		}
	}
}

// skipPublished returns the first message that no mark covers.
func (st *streamer) skipPublished(stream *pgsource.Stream, slotAt unbottle.LSN) (*pgsource.Message, error) {
	replay := startup.NewReplay(slotAt, st.from)
	for {
		m, err := stream.Next()
		if err != nil {
			return nil, err
		}
		if m.Kind == pgsource.Describe {
			st.described(m.Relation)
		}
		if repeats, err := replay.Repeats(m); !repeats {
			return m, err
		}
	}
}

func (st *streamer) handle(ctx context.Context, m *pgsource.Message) error {
	switch m.Kind {
	case pgsource.Begin:
		st.inTransaction = true
		st.hadChanges = false
		st.justDescribed = 0
		st.commit = wire.Commit(m.Commit)
		st.backlog = m.Backlog
		return st.copyIfReached(ctx, m.Commit.LSN)
	case pgsource.Describe:
		st.described(m.Relation)
	case pgsource.Insert, pgsource.Update, pgsource.Delete:
		st.hadChanges = true
		return st.change(ctx, m)
	case pgsource.Truncate:
		st.hadChanges = true
		st.justDescribed = 0
		return st.truncate(ctx, m.OIDs)
	case pgsource.Commit:
		st.inTransaction = false
		return st.committed(ctx, m.End)
	case pgsource.Keepalive:
		if !st.inTransaction {
			return st.idle(ctx, m.End)
		}
	}
	return nil
}

// change adds an insert, update or delete to the transaction.
func (st *streamer) change(ctx context.Context, m *pgsource.Message) error {
	described := st.justDescribed
	st.justDescribed = 0
	r, err := st.prepareRelation(ctx, m.OID)
	if err != nil || r.route == nil {
		return err
	}
	// Before it sends a partition's change as its root's, Postgres describes both.
	if described != 0 && described != m.OID {
		st.session.tables.SentViaRoot(r.route, described, st.commit)
	}
	before, after, err := st.session.tables.Rows(r.route, m, st.commit.LSN)
	if err != nil {
		return err
	}
	err = st.records.Add(r.encoder, encode.Change{Before: before, After: after, KeyOnly: m.KeyOnly, Insert: m.Kind == pgsource.Insert})
	if _, refused := errors.AsType[*encode.RowError](err); refused {
		return startup.RowInTheWay(err)
	}
	return err
}

// truncate adds one truncation for each table that lost all its rows.
func (st *streamer) truncate(ctx context.Context, oids []uint32) error {
	truncated := map[uint32]bool{}
	for _, oid := range oids {
		truncated[oid] = true
	}
	done := map[unbottle.TableName]bool{}
	for _, oid := range oids {
		r, err := st.prepareRelation(ctx, oid)
		if err != nil {
			return err
		}
		if r.route == nil || done[r.route.Table.Table] {
			continue
		}
		done[r.route.Table.Table] = true
		if st.session.tables.Truncated(r.route.Table.Table, truncated) {
			if err := st.records.Truncate(r.encoder); err != nil {
				return err
			}
		}
	}
	return nil
}

// committed stamps the transaction's records and sends them.
func (st *streamer) committed(ctx context.Context, end unbottle.LSN) error {
	s := st.session
	defer st.records.Reset()
	if st.hadChanges {
		st.last = st.commit
	}
	// Transactions with nothing to publish share the idle marks, or a sink inside
	// the source would feed itself.
	if st.records.Empty() && !s.tables.StaleChanged() {
		return st.idle(ctx, end)
	}
	if !st.snapshots.pending() {
		if err := s.catalog.PollDDL(ctx, st.commit.XID); err != nil {
			return err
		}
	}
	part, err := st.records.Stamp(s.open.Epoch, st.commit, func(full *batch.Part) error { return s.publisher.Send(ctx, full) })
	if err != nil {
		return err
	}
	part.Backlog = st.backlog
	if err := st.send(ctx, part, end); err != nil {
		return err
	}
	if !st.snapshots.pending() && st.sentAt.Sub(s.catalog.RefreshedAt()) >= catalogwatch.RefreshEvery {
		if err := s.catalog.Refresh(ctx); err != nil {
			return err
		}
	}
	return st.snapshotIfDue(ctx)
}

// idle handles the news that there is nothing more to publish before reached.
func (st *streamer) idle(ctx context.Context, reached unbottle.LSN) error {
	s := st.session
	if err := st.copyIfReached(ctx, reached); err != nil || st.snapshots.pending() {
		return err
	}
	hasNews := reached > st.to || s.tables.Joining() || time.Since(st.sentAt) >= heartbeatEvery
	markDue := hasNews && time.Since(st.idledAt) >= catalogwatch.RefreshEvery
	// Progress is claimed only after a look at the catalog, so that whoever waits
	// for an LSN also waits for the snapshots that migrations before it call for.
	if markDue {
		if err := s.catalog.Refresh(ctx); err != nil {
			return err
		}
	}
	if err := st.snapshotIfDue(ctx); err != nil || st.snapshots.pending() || !markDue {
		return err
	}
	st.idledAt = time.Now()
	return st.send(ctx, &batch.Part{}, max(reached, st.to))
}

// send queues a part after which every commit before to has been handled.
func (st *streamer) send(ctx context.Context, part *batch.Part, to unbottle.LSN) error {
	st.to = to
	st.sentAt = time.Now()
	st.session.tables.End(part, to, st.last)
	return st.session.sendEnd(ctx, part)
}
