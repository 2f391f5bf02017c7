package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// queryPatience bounds short queries to the source, which may be half-open.
const queryPatience = time.Minute

// session is one epoch. Whatever goes wrong ends it, and the next one starts
// from the marks alone.
//
// One goroutine reads the source and owns most of this. It hands records to the
// publisher's goroutines; the others in run do housekeeping.
type session struct {
	*Producer
	source  *pgsource.Source
	server  pgcatalog.Server
	control *kafkaio.Client // for everything but rows
	marks   *marklog.Log
	open    *wire.Mark

	registrar *registrar
	topics    *topics
	schemas   *kafkaio.SchemaLog
	requests  *requests
	out       *publisher
	live      *liveTables
	types     pgcatalog.Types
	shapes    []*shape
	seeded    seedTraces
}

func (p *Producer) runSession(ctx context.Context, connected func()) (err error) {
	s := &session{Producer: p, types: pgcatalog.Types{}}
	if s.source, err = pgsource.Connect(ctx, p.cfg.Source); err != nil {
		return err
	}
	defer s.source.Close()
	if err := s.checkServer(ctx); err != nil {
		return err
	}
	// The slot grows while Kafka is away, which is when its figures matter most.
	if err := s.measureSlot(ctx, s.source); err != nil {
		return err
	}
	if s.control, err = kafkaio.Dial(ctx, p.cfg.Brokers, p.cfg.Kafka); err != nil {
		return err
	}
	defer s.control.Close()
	if s.registrar, err = newRegistrar(p.cfg); err != nil {
		return err
	}
	defer s.registrar.close()
	s.marks = marklog.New(s.control, wire.MarksTopic(p.cfg.Namespace))
	s.schemas = s.control.SchemaLog(wire.SchemasTopic(p.cfg.Namespace))
	s.topics = newTopics(p.cfg, s.control)

	writer, err := s.openEpoch(ctx)
	if err != nil {
		return err
	}
	if s.out, err = newPublisher(ctx, p, writer, s.topics); err != nil {
		return err
	}
	defer s.out.close()
	connected()

	err = s.run(ctx)
	s.undoSeed(ctx)
	if small, ok := errors.AsType[*topicTooSmall](err); ok {
		return s.raiseTopicLimit(ctx, small)
	}
	if errors.Is(err, pgsource.ErrPublicationMissing) {
		err = cannotResume("publication %q: %w", s.policy.Publication, err)
	}
	if errors.Is(err, ErrCannotResume) {
		// A newer producer may have moved both the slot and the marks.
		if head, headErr := s.marks.Head(ctx); headErr != nil {
			return headErr
		} else if head.Mark != nil && head.Mark.Epoch > s.open.Epoch {
			return fmt.Errorf("the source has moved on: %w", marklog.ErrFenced)
		}
	}
	return err
}

func (s *session) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.out.produce(ctx) })
	group.Go(func() error { return s.out.mark(ctx) })
	group.Go(func() error { return s.requests.follow(ctx) })
	group.Go(func() error { return s.registrar.maintain(ctx) })
	group.Go(func() error { return s.watchSlot(ctx) })
	if s.cfg.Retention > 0 {
		group.Go(func() error { return s.enforceRetention(ctx) })
	}
	group.Go(func() error {
		from := s.open
		if s.mustSeed() {
			var err error
			if from, err = s.seed(ctx); err != nil {
				return err
			}
		}
		return s.stream(ctx, group, from)
	})
	return group.Wait()
}

func (s *session) mustSeed() bool { return s.live.state.Slot == "" || s.reseeding }

// watchSlot keeps the slot's figures fresh, also while the stream waits.
func (s *session) watchSlot(ctx context.Context) error {
	source, err := pgsource.Connect(ctx, s.cfg.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	return every(ctx, 2*time.Second, func() error { return s.measureSlot(ctx, source) })
}

func (s *session) measureSlot(ctx context.Context, source *pgsource.Source) error {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	slots, err := source.Slots(ctx, s.cfg.Namespace)
	if err != nil {
		return err
	}
	s.meter.update(func(stats *Stats) {
		stats.LagBytes, stats.RetainedBytes, stats.SpareBytes = 0, 0, nil
		for _, slot := range slots {
			stats.LagBytes = max(stats.LagBytes, slot.LagBytes)
			if slot.RetainedBytes >= stats.RetainedBytes {
				stats.RetainedBytes, stats.SpareBytes = slot.RetainedBytes, slot.SpareBytes
			}
		}
	})
	return nil
}

// every runs a task now and then at intervals, until it fails or ctx ends.
func every(ctx context.Context, interval time.Duration, task func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		if err := task(); err != nil {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
