package producer

// What runs beside the stream at intervals. It touches Kafka, and the source on a
// connection of its own, but never the tables.

import (
	"context"
	"time"

	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

func (s *session) pollRequests(ctx context.Context) error {
	return every(ctx, 250*time.Millisecond, func() error { return s.requests.Poll(ctx) })
}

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
	slots, err := source.Slots(ctx, s.cfg.Namespace)
	if err == nil {
		s.meter.sawSlots(slots)
	}
	return err
}

func (s *session) enforceRetention(ctx context.Context) error {
	if err := s.topics.SetRetention(ctx, s.open.State.Tables); err != nil && ctx.Err() == nil {
		s.log.Warn("could not set a topic's retention", "error", err)
	}
	return every(ctx, min(s.cfg.Retention/4, time.Hour), func() error {
		if err := s.topics.TrimMarks(ctx, s.marks); err != nil && ctx.Err() == nil {
			s.log.Warn("could not trim the marks", "error", err)
		}
		s.publisher.RepeatState()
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
