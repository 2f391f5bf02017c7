package topics

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
)

// SetRetention gives the tables' existing topics the configured retention. It
// tries them all, and returns every failure.
func (t *Topics) SetRetention(ctx context.Context, tables []wire.LiveTable) (err error) {
	done := map[string]bool{}
	for _, table := range tables {
		if !done[table.Topic] {
			done[table.Topic] = true
			failure := t.client.SetTopicConfig(ctx, table.Topic, "retention.ms", strconv.FormatInt(t.cfg.Retention.Milliseconds(), 10))
			if !errors.Is(failure, kerr.UnknownTopicOrPartition) { // one that is yet to be made gets it then
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

// BaseAges reports whether the last snapshot of all tables has had half its time,
// which began with its first chunk, and no other is being taken.
func (t *Topics) BaseAges(ctx context.Context, marks *marklog.Log) (bool, error) {
	head, err := marks.Head(ctx)
	if err != nil || head.Mark == nil || head.Mark.Seeding || head.Mark.BaseAt == wire.None {
		return false, err
	}
	if state, err := marks.State(ctx, head.Mark); err != nil || state.Restating {
		return false, err
	}
	oldest, err := marks.At(ctx, head.Mark.BaseAt)
	if err == nil && oldest.Snapshot != nil {
		oldest, err = marks.At(ctx, oldest.OldestMark())
	}
	if errors.Is(err, unbottle.ErrPositionExpired) {
		return true, nil
	}
	return err == nil && time.Since(oldest.Time) > t.cfg.Retention/2, err
}

// TrimMarks deletes the marks whose records have expired. Kafka must not do that
// by itself: it would take the state with them while the producer is stopped.
func (t *Topics) TrimMarks(ctx context.Context, marks *marklog.Log) error {
	horizon := time.Now().Add(-t.cfg.Retention)
	oldest, err := marks.Search(ctx, func(m *wire.Mark) bool { return m.Time.After(horizon) })
	if err != nil || oldest == nil || oldest.Previous == wire.None {
		return err
	}
	// A consumer that is at the mark before it has lost nothing, so that mark
	// stays, and the one that holds its state.
	previous, err := marks.At(ctx, oldest.Previous)
	if errors.Is(err, unbottle.ErrPositionExpired) {
		return nil
	} else if err != nil {
		return err
	}
	topic := wire.MarksTopic(t.cfg.Namespace)
	if start, _, err := t.client.Bounds(ctx, kafkaio.Partition{Topic: topic}); err != nil || start >= previous.StateAt {
		return err
	}
	return t.client.DeleteRecords(ctx, topic, previous.StateAt)
}
