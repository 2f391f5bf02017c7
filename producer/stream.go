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
	"github.com/unbottle/unbottle/producer/internal/backfill"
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
	out       *outlet
	backfills *backfills

	messages        *encode.Table
	warnedOfMessage bool

	// The transaction that is being received.
	inTransaction bool
	commit        wire.Commit
	backlog       bool
	hadChanges    bool // even if they were discarded
	records       *encode.Transaction
	migration     migration
	justDescribed uint32 // the last relation that was, since the last change

	idledAt time.Time // when the last part without a transaction was due
}

// newStreamer goes on from a mark that has a state.
func newStreamer(s *session, from *wire.Mark) *streamer {
	return &streamer{session: s, from: from, relations: map[uint32]*relation{}, records: encode.NewTransaction(s.cfg.SpillDir, s.meter.spilled)}
}

// run publishes until something fails. Status replies to Postgres, and the reads of
// backfills, run in group.
func (st *streamer) run(ctx context.Context, group *errgroup.Group) error {
	s := st.session
	defer st.records.Reset()
	defer s.logEvents()

	if err := st.prepareMessages(ctx); err != nil {
		return err
	}
	stream, slotAt, err := s.holdSlot(ctx, st.from.State, st.from.To)
	if err != nil {
		return err
	}
	group.Go(func() error { return stream.KeepAlive(ctx) })
	st.backfills = newBackfills(s, st.from, stream)
	defer st.backfills.close()
	defer st.backfills.schema.outdate()
	st.out = st.backfills.out
	group.Go(func() error { return st.backfills.readers.Run(ctx) })
	m, err := st.resume(ctx, stream, slotAt)
	if err != nil {
		return err
	}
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

func (st *streamer) handle(ctx context.Context, m *pgsource.Message) error {
	switch m.Kind {
	case pgsource.Begin:
		st.inTransaction = true
		st.hadChanges = false
		st.justDescribed = 0
		st.commit = wire.Commit(m.Commit)
		st.backlog = m.Backlog
	case pgsource.Describe:
		st.described(m.Relation)
	case pgsource.Insert, pgsource.Update, pgsource.Delete:
		st.hadChanges = true
		return st.change(ctx, m)
	case pgsource.Truncate:
		st.hadChanges = true
		st.justDescribed = 0
		return st.truncate(ctx, m.OIDs)
	case pgsource.Logical:
		return st.message(m)
	case pgsource.Commit:
		st.inTransaction = false
		if err := st.committed(ctx, m.End); err != nil {
			return err
		}
		return st.backfills.turn(ctx, m.End)
	case pgsource.Keepalive:
		if st.inTransaction {
			return nil
		}
		if err := st.idle(ctx, m.End); err != nil {
			return err
		}
		return st.backfills.turn(ctx, m.End)
	}
	return nil
}

// change adds an insert, update or delete to the transaction.
func (st *streamer) change(ctx context.Context, m *pgsource.Message) error {
	described := st.justDescribed
	st.justDescribed = 0
	r, err := st.prepareRelation(ctx, m.OID)
	if err == nil && r.events {
		return st.event(ctx, m)
	}
	if err != nil || r.route == nil {
		return err
	}
	// Before it sends a partition's change as its root's, Postgres describes both.
	if described != 0 && described != m.OID && !st.session.tables.Told() {
		st.session.tables.SentViaRoot(r.route, described, st.commit)
	}
	before, after, err := st.session.tables.Rows(r.route, m, st.commit.LSN)
	if err != nil {
		return err
	}
	err = st.records.Add(r.encoder, encode.Change{Before: before, After: after, KeyOnly: m.KeyOnly, Insert: m.Kind == pgsource.Insert})
	if _, refused := errors.AsType[*encode.RowError](err); refused {
		return startup.RowInTheWay(err)
	} else if err != nil {
		return err
	}
	return st.backfills.changed(r.route.Table.Table, backfill.Change{
		XID: st.commit.XID, Commit: st.commit.LSN, Before: before, After: after, Insert: m.Kind == pgsource.Insert,
	})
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
			st.backfills.rules.Truncated(r.route.Table.Table)
			err = st.records.Truncate(r.encoder)
		} else if st.session.tables.Told() {
			err = st.truncatePartitions(r.route.Table, oids)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// committed stamps the transaction's records and sends them.
func (st *streamer) committed(ctx context.Context, end unbottle.LSN) error {
	s := st.session
	defer st.records.Reset()
	part, err := st.writeAhead(ctx)
	if err != nil {
		return err
	}
	// This also waits until the commit is visible, so that a backfill's reads see all
	// that the stream has passed.
	if st.hadChanges {
		st.out.last = st.commit
		if err := s.catalog.PollDDL(ctx, st.commit.XID); err != nil {
			return err
		}
	}
	migration, err := st.endMigration(ctx)
	if err != nil {
		return err
	}
	// Transactions with nothing to publish share the idle marks, or a sink inside
	// the source would feed itself.
	if st.records.Empty() && migration == nil {
		return st.idle(ctx, end)
	}
	if part == nil {
		if part, err = st.stamp(ctx); err != nil {
			return err
		}
	}
	part.Backlog = st.backlog
	if err := st.out.advanceOver(ctx, part, end, migration); err != nil || st.out.advancedAt.Sub(s.catalog.RefreshedAt()) < catalogwatch.RefreshEvery {
		return err
	}
	return s.catalog.Refresh(ctx)
}

// writeAhead lets an idle Kafka take the records while the source is asked about DDL. It
// returns the part that is left to send, or nil if that is all of them.
func (st *streamer) writeAhead(ctx context.Context) (*batch.Part, error) {
	s := st.session
	if st.records.Empty() || !st.migration.changes.Empty() || s.publisher.QueuedBytes() > 0 || !s.catalog.PollOnlyDelays(st.commit.XID) {
		return nil, nil
	}
	part, err := st.stamp(ctx)
	if err != nil {
		return nil, err
	}
	rest := &batch.Part{Closes: true, Alone: part.Alone}
	return rest, s.publisher.Send(ctx, part)
}

// stamp sends all of the transaction but its last part.
func (st *streamer) stamp(ctx context.Context) (*batch.Part, error) {
	s := st.session
	return st.records.Stamp(s.open.Epoch, st.commit, func(full *batch.Part) error { return s.publisher.Send(ctx, full) })
}

// idle handles the news that there is nothing more to publish before reached.
func (st *streamer) idle(ctx context.Context, reached unbottle.LSN) error {
	s := st.session
	hasNews := reached > st.out.to || s.tables.AwaitsListing() || s.tables.StateChanged() || st.out.sequences.owed || time.Since(st.out.advancedAt) >= heartbeatEvery
	if !s.tables.ListsChanged() && (!hasNews || time.Since(st.idledAt) < catalogwatch.RefreshEvery) {
		return nil
	}
	st.idledAt = time.Now()
	// Progress is claimed only after a look at the catalog, so that whoever waits
	// for an LSN also waits for the snapshots that migrations before it call for.
	if err := s.catalog.Refresh(ctx); err != nil || s.tables.Unannounced() && !s.tables.ListsChanged() {
		return err
	}
	return st.out.advance(ctx, &batch.Part{}, reached)
}
