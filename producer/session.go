package producer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgdump"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/announce"
	"github.com/unbottle/unbottle/producer/internal/batch"
	"github.com/unbottle/unbottle/producer/internal/catalogwatch"
	"github.com/unbottle/unbottle/producer/internal/encode"
	"github.com/unbottle/unbottle/producer/internal/publish"
	"github.com/unbottle/unbottle/producer/internal/requests"
	"github.com/unbottle/unbottle/producer/internal/startup"
	"github.com/unbottle/unbottle/producer/internal/tables"
	"github.com/unbottle/unbottle/producer/internal/topics"
)

// session is one epoch: its connections and parts, wired together. Whatever goes
// wrong ends it, and the next one starts from the marks alone.
//
// One goroutine reads the source, and alone uses source, catalog, tables and
// schemas. The publisher has two of its own, each of a backfill's reads has one, and
// the others do housekeeping.
type session struct {
	cfg    Config
	policy pgcatalog.Policy
	hiding hidden.Rules
	meter  *meter
	log    *slog.Logger
	// bulkRest outlasts the session.
	bulkRest *pgsource.BulkRest

	// Set by connect.
	source    *pgsource.Source
	server    pgcatalog.Server
	kafka     *kafkaio.Client // for everything but rows
	marks     *marklog.Log
	topics    *topics.Topics
	schemas   *topics.Schemas
	announcer *announce.Announcer

	// Set by openEpoch.
	plan      startup.Plan
	pgDump    pgdump.Program // with DDL
	open      *wire.Mark
	requests  *requests.Inbox
	tables    *tables.Tables
	catalog   *catalogwatch.Watcher
	publisher *publish.Publisher

	slot string // the one that streams
	// baseAges is set when the last snapshot of all tables is to be replaced, and
	// chunksWait while rows wait for room in the publisher's queue.
	baseAges, chunksWait atomic.Bool
	// stream, once set, is told what Postgres may forget.
	stream atomic.Pointer[pgsource.Stream]
}

func (s *session) connect(ctx context.Context, framer *topics.Framer) (err error) {
	if s.source, err = pgsource.Connect(ctx, s.cfg.Source); err != nil {
		return err
	}
	s.source.HidesColumns = s.hiding.Any()
	if s.server, err = checkServer(ctx, s.source); err != nil {
		return err
	}
	// The slot grows while Kafka is away, which is when its figures matter most.
	if err := s.measureSlot(ctx, s.source); err != nil {
		return err
	}
	if s.kafka, err = kafkaio.Dial(ctx, s.cfg.Brokers, s.cfg.Kafka); err != nil {
		return err
	}
	s.marks = marklog.New(s.kafka, wire.MarksTopic(s.cfg.Namespace))
	s.topics = topics.New(s.cfg.topics(), s.kafka)
	s.schemas = topics.NewSchemas(s.topics, framer)
	s.announcer, err = announce.New(s.cfg.registry(), s.cfg.Namespace, s.cfg.Brokers)
	return err
}

func checkServer(ctx context.Context, source *pgsource.Source) (pgcatalog.Server, error) {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	server, err := pgcatalog.ReadServer(ctx, source.Conn)
	if err != nil {
		return server, err
	}
	if server.Standby {
		return server, retry.Againf("the source is a standby: point at the primary, or list both and add target_session_attrs=primary")
	}
	return server, retry.Permanent(errors.Join(server.Problems()...))
}

func (s *session) close() {
	if s.publisher != nil {
		s.publisher.Close()
	}
	if s.announcer != nil {
		s.announcer.Close()
	}
	if s.kafka != nil {
		s.kafka.Close()
	}
	if s.source != nil {
		s.source.Close()
	}
}

// run publishes until something fails. onSound is called once the marks are this
// source's own.
func (s *session) run(ctx context.Context, onSound func()) error {
	first := &newSlot{session: s}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return s.publisher.Run(running) })
	group.Go(func() error { return s.announcer.Maintain(running) })
	group.Go(func() error { return s.pollRequests(running) })
	group.Go(func() error { return s.watchSlot(running) })
	if s.cfg.Retention > 0 {
		group.Go(func() error { return s.enforceRetention(running) })
	}
	group.Go(func() (err error) {
		from := s.open
		if s.plan.Action == startup.Resume {
			err = s.setUpTriggers(running, false)
		} else {
			from, err = first.create(running)
		}
		if err != nil {
			return err
		}
		onSound()
		s.slot = from.State.Slot
		return newStreamer(s, from).run(running, group)
	})
	err := s.explain(ctx, group.Wait())
	if removed := first.undo(ctx, err); !removed && s.slot != "" && s.tables.Seeding() && (ctx.Err() != nil || !retry.Transient(err)) {
		s.log.Warn("the unfinished snapshot's slot stays, and keeps WAL until the producer is started again or `unbottle drop` removes it", "slot", s.slot)
	}
	return err
}

// explain says what ended the session, and cures it if it can.
func (s *session) explain(ctx context.Context, err error) error {
	if tooLarge, ok := errors.AsType[*encode.TopicLimitError](err); ok {
		return s.topics.RaiseLimit(ctx, tooLarge)
	}
	if change, ok := errors.AsType[*pgsource.EncodingError](err); ok {
		table, findErr := s.source.TableOf(ctx, s.slot, s.policy.Publication, change)
		if findErr != nil {
			return startup.RowInTheWay(fmt.Errorf("%w; its table could not be found (%v); mend the value", change, findErr)) //nolint:errorlint // only the first is the cause
		}
		return startup.RowInTheWay(fmt.Errorf("a row of %s: %w; mend the value", table, change))
	}
	if errors.Is(err, pgsource.ErrPublicationMissing) {
		err = startup.CannotResume("publication %q: %w", s.policy.Publication, err)
	}
	if !errors.Is(err, ErrCannotResume) {
		return err
	}
	// A newer producer may have moved both the slot and the marks.
	head, headErr := s.marks.Head(ctx)
	switch {
	case headErr != nil:
		return headErr
	case head.Mark != nil && head.Mark.Epoch > s.open.Epoch:
		return fmt.Errorf("the source has moved on: %w", marklog.ErrFenced)
	}
	return err
}

// onMarked hears of each mark once it counts. Only now may Postgres forget it.
func (s *session) onMarked(mark *wire.Mark, confirm unbottle.LSN, transactions int64) {
	if stream := s.stream.Load(); stream != nil {
		stream.Confirm(confirm)
		if s.chunksWait.Swap(false) {
			stream.Wake()
		}
	}
	s.meter.marked(mark, transactions)
	if !mark.Seeding && s.meter.read().Phase == PhaseCopying {
		s.announceStreaming(mark.To)
	}
}

func (s *session) announceStreaming(from unbottle.LSN) {
	s.meter.setPhase(PhaseStreaming)
	s.log.Info("streaming", "from", from)
}

// sendAndWait returns a part's mark once that counts.
func (s *session) sendAndWait(ctx context.Context, part *batch.Part) (*wire.Mark, error) {
	marked := make(chan *wire.Mark, 1)
	part.Alone, part.End.Marked = true, marked
	if err := s.publisher.Send(ctx, part); err != nil {
		return nil, err
	}
	select {
	case mark := <-marked:
		return mark, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// logEvents tells the operator what package tables has decided.
func (s *session) logEvents() {
	for _, event := range s.tables.TakeEvents() {
		switch event.Kind {
		case tables.WentLive:
			s.log.Info("a new table is live", "table", event.Table)
		case tables.WentStale:
			s.log.Info("a table is stale until the next snapshot", "table", event.Table, "reason", event.Reason)
		case tables.RewriteIgnored:
			s.log.Warn("rows have changed without being logged; change them downstream too, or run `unbottle snapshot --tables`",
				"table", event.Table, "reason", event.Reason)
		case tables.Abandoned:
			s.log.Info("a table's backfill is abandoned", "table", event.Table, "reason", event.Reason)
		case tables.Discarded:
			s.log.Warn("changes to a table are discarded, and a snapshot replaces it", "table", event.Table, "reason", event.Reason)
		case tables.LeftOut:
			s.log.Warn("a table is left out", "table", event.Table, "reason", event.Reason)
		case tables.Removed:
			s.log.Info("a table is no longer published", "table", event.Table)
		}
	}
}
