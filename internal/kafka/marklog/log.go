// Package marklog reads and extends a namespace's chain of marks.
//
// A mark counts only if it landed at the offset that its writer expected. That
// is a property of the record alone, so a reader can start anywhere, and it is
// the only fencing that safety rests on.
package marklog

import (
	"context"
	"errors"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/retry"
)

// Log is a _marks topic. It does not own its client.
type Log struct {
	client    *kafkaio.Client
	partition kafkaio.Partition
}

// New returns the log in a topic that is expected to exist.
func New(client *kafkaio.Client, topic string) *Log {
	return &Log{client, kafkaio.Partition{Topic: topic}}
}

// Head is the outcome of one scan to the end of the log.
type Head struct {
	Mark       *wire.Mark // the last that counts, or nil
	Start, End int64      // the offsets that the log holds, counted or not
}

// Head finds the last counted mark, reading backwards from the end.
func (l *Log) Head(ctx context.Context) (Head, error) {
	start, end, err := l.client.Bounds(ctx, l.partition)
	head := Head{Start: start, End: end}
	for span := int64(1); err == nil && head.Mark == nil && end > start; span *= 8 {
		from := max(start, end-span)
		head.Mark, err = l.last(ctx, from, end)
		end = from
	}
	return head, err
}

// At returns the mark at an offset that another mark or a position names. If
// no mark counts there, that is an *unbottle.DataLossError.
func (l *Log) At(ctx context.Context, offset int64) (*wire.Mark, error) {
	_, end, err := l.client.Bounds(ctx, l.partition)
	if err != nil {
		return nil, err
	}
	mark, err := l.first(ctx, offset, min(offset+1, end))
	if err == nil && mark == nil {
		err = retry.Permanent(l.partition.Loss(offset, "the mark is missing or damaged, and the log ends at offset %d", end))
	}
	return mark, err
}

// State returns the namespace's state as of a mark.
func (l *Log) State(ctx context.Context, mark *wire.Mark) (*wire.State, error) {
	stated, err := l.stated(ctx, mark)
	if err != nil {
		return nil, err
	}
	return stated.State, nil
}

// StateWithProgress is State with the backfills' progress as of the mark itself.
func (l *Log) StateWithProgress(ctx context.Context, mark *wire.Mark) (*wire.State, error) {
	state, err := l.State(ctx, mark)
	if err != nil || len(state.Backfills) == 0 {
		return state, err
	}
	progress := map[unbottle.TableName]wire.Progress{}
	for later, err := range l.Between(ctx, mark.StateAt, mark.At+1) {
		if err != nil {
			return nil, err
		}
		for _, chunk := range later.Chunks {
			progress[chunk.Table] = chunk.Progress
		}
	}
	return state.WithProgress(progress), nil
}

// stated returns the mark that holds a mark's state.
func (l *Log) stated(ctx context.Context, mark *wire.Mark) (*wire.Mark, error) {
	if mark.State != nil {
		return mark, nil
	}
	stated, err := l.At(ctx, mark.StateAt)
	if err != nil {
		return nil, err
	}
	if stated.State == nil || stated.Namespace != mark.Namespace {
		return nil, retry.Permanent(l.partition.Loss(mark.StateAt, "the mark does not hold the namespace's state"))
	}
	return stated, nil
}

// Search returns the first counted mark that has been reached, or nil. Once
// reached is true for a mark, it must be for all later ones.
func (l *Log) Search(ctx context.Context, reached func(*wire.Mark) bool) (found *wire.Mark, err error) {
	low, high, err := l.client.Bounds(ctx, l.partition)
	for err == nil && low < high {
		middle := low + (high-low)/2
		var mark *wire.Mark
		switch mark, err = l.first(ctx, middle, high); {
		case mark == nil:
			high = middle
		case reached(mark):
			found, high = mark, middle
		default:
			low = mark.At + 1
		}
	}
	return found, err
}

// Between yields the counted marks in [from, to), and ends after an error.
func (l *Log) Between(ctx context.Context, from, to int64) iter.Seq2[*wire.Mark, error] {
	return func(yield func(*wire.Mark, error) bool) {
		for record, err := range l.client.Scan(ctx, l.partition.Topic, from, to) {
			var mark *wire.Mark
			if err == nil {
				mark, err = l.parse(record)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if mark != nil && !yield(mark, nil) {
				return
			}
		}
	}
}

// first returns the first counted mark in [from, to), or nil.
func (l *Log) first(ctx context.Context, from, to int64) (*wire.Mark, error) {
	for mark, err := range l.Between(ctx, from, to) {
		return mark, err
	}
	return nil, nil
}

// last returns the last counted mark in [from, to), or nil. Only that one can be
// an error: an earlier, damaged mark must not hide that it is of a newer format.
func (l *Log) last(ctx context.Context, from, to int64) (found *wire.Mark, unreadable error) {
	for record, err := range l.client.Scan(ctx, l.partition.Topic, from, to) {
		if err != nil {
			return nil, err
		}
		if mark, err := l.parse(record); mark != nil || err != nil {
			found, unreadable = mark, err
		}
	}
	return found, unreadable
}

func (l *Log) parse(record *kgo.Record) (*wire.Mark, error) {
	mark, err := wire.ParseMark(record.Key, record.Value, record.Offset)
	if errors.Is(err, wire.ErrMalformed) {
		return nil, retry.Permanent(l.partition.Loss(record.Offset, "the mark is damaged (%v)", err))
	}
	return mark, l.refuse(err)
}

// refuse makes an error about a mark final, and names the topic. It keeps nil.
func (l *Log) refuse(err error) error {
	if err == nil {
		return nil
	}
	return retry.Permanentf("topic %s: %w", l.partition.Topic, err)
}
