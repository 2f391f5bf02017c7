package producer

// What runs beside the stream at intervals. It touches Kafka, and the source on a
// connection of its own, but never the tables.

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
)

// pollRequests rides out an outage, which would otherwise cost a backfill its reads.
func (s *session) pollRequests(ctx context.Context) error {
	var warned time.Time
	return every(ctx, 250*time.Millisecond, func() error {
		switch err := s.requests.Poll(ctx); {
		case err == nil, errors.Is(err, wire.ErrNewerFormat), ctx.Err() != nil:
			return err
		case !retry.Outage(err) || errors.Is(err, kerr.UnknownTopicOrPartition):
			return retry.Againf("%s", err.Error()) // the next session makes a lost topic again
		case time.Since(warned) > 10*time.Second:
			s.log.Warn("reading the requests failed; trying again", "error", err)
			warned = time.Now()
		}
		return nil
	})
}

// watchSlot keeps the slot's figures fresh, also while the stream waits.
func (s *session) watchSlot(ctx context.Context) error {
	return retry.Forever(ctx, s.log, "measuring the slot", func() error {
		source, err := pgsource.Connect(ctx, s.cfg.Source)
		if err != nil {
			return err
		}
		defer source.Close()
		return every(ctx, 2*time.Second, func() error { return s.measureSlot(ctx, source) })
	})
}

func (s *session) measureSlot(ctx context.Context, source *pgsource.Source) error {
	slots, err := source.Slots(ctx, s.cfg.Namespace)
	if err == nil {
		s.meter.sawSlots(slots)
	}
	return err
}

func (s *session) enforceRetention(ctx context.Context) error {
	if err := s.topics.SetRetention(ctx, append(s.open.State.WithTopics(), s.messagesTopic()...)); err != nil && ctx.Err() == nil {
		s.log.Warn("could not set a topic's retention", "error", err)
	}
	return every(ctx, min(s.cfg.Retention/16, 15*time.Minute), func() error {
		ages, err := s.topics.BaseAges(ctx, s.marks)
		if ages {
			s.baseAges.Store(true)
		}
		if err = errors.Join(err, s.topics.TrimMarks(ctx, s.marks)); err != nil && ctx.Err() == nil {
			s.log.Warn("could not see to the marks' retention", "error", err)
		}
		return nil
	})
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
