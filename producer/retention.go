package producer

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
)

// enforceRetention gives the topics that already exist their retention, and trims
// _marks to match. Kafka must not expire marks by itself: it would take the state
// with them while the producer is stopped.
func (s *session) enforceRetention(ctx context.Context) error {
	set := map[string]bool{}
	for _, table := range s.open.State.Tables {
		if set[table.Topic] {
			continue
		}
		set[table.Topic] = true
		err := s.control.SetTopicConfig(ctx, table.Topic, "retention.ms", strconv.FormatInt(s.cfg.Retention.Milliseconds(), 10))
		if err != nil && ctx.Err() == nil {
			s.log.Warn("could not set a topic's retention", "error", err)
		}
	}
	return every(ctx, min(s.cfg.Retention/4, time.Hour), func() error {
		if err := s.trimMarks(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("could not trim the marks", "error", err)
		}
		s.out.restate.Store(true)
		return nil
	})
}

func (s *session) trimMarks(ctx context.Context) error {
	horizon := time.Now().Add(-s.cfg.Retention)
	oldest, err := s.marks.Search(ctx, func(m *wire.Mark) bool { return m.Time.After(horizon) })
	if err != nil || oldest == nil {
		return err
	}
	// A consumer that is at the mark before it has lost nothing, so that mark
	// stays, and the one that holds its state.
	if oldest.Previous == wire.None {
		return nil
	}
	previous, err := s.marks.At(ctx, oldest.Previous)
	if errors.Is(err, unbottle.ErrPositionExpired) {
		return nil
	} else if err != nil {
		return err
	}
	topic := wire.MarksTopic(s.cfg.Namespace)
	if start, _, err := s.control.Bounds(ctx, kafkaio.Partition{Topic: topic}); err != nil || start >= previous.StateAt {
		return err
	}
	return s.control.DeleteRecords(ctx, topic, previous.StateAt)
}
