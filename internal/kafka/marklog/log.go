// Package marklog reads and extends a namespace's chain of marks.
//
// A mark counts only if it landed at the offset that its writer expected. That
// is a property of the record alone, so a reader can start anywhere, and it is
// the only fencing that safety rests on.
package marklog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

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
		err = l.scan(ctx, from, end, func(m *wire.Mark) bool {
			head.Mark = m
			return true
		})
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
	if mark.State != nil {
		return mark.State, nil
	}
	stated, err := l.At(ctx, mark.StateAt)
	if err != nil {
		return nil, err
	}
	if stated.State == nil || stated.Namespace != mark.Namespace {
		return nil, retry.Permanent(l.partition.Loss(mark.StateAt, "the mark does not hold the namespace's state"))
	}
	return stated.State, nil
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

// first returns the first counted mark in [from, to), or nil.
func (l *Log) first(ctx context.Context, from, to int64) (found *wire.Mark, err error) {
	err = l.scan(ctx, from, to, func(m *wire.Mark) bool {
		found = m
		return false
	})
	return found, err
}

func (l *Log) scan(ctx context.Context, from, to int64, visit func(*wire.Mark) (more bool)) error {
	for record, err := range l.client.Scan(ctx, l.partition.Topic, from, to) {
		if err != nil {
			return err
		}
		if mark, err := l.parse(record); err != nil || mark != nil && !visit(mark) {
			return err
		}
	}
	return nil
}

func (l *Log) parse(record *kgo.Record) (*wire.Mark, error) {
	mark, err := wire.ParseMark(record.Value, record.Offset)
	if errors.Is(err, wire.ErrMalformed) {
		err = l.partition.Loss(record.Offset, "the mark is damaged (%v)", err)
	}
	return mark, retry.Permanent(err)
}

// Follower reads the chain forwards, checking that it has no gap.
type Follower struct {
	log  *Log
	last *wire.Mark
	next int64
}

// Follow reads the marks after one that counts.
func (l *Log) Follow(after *wire.Mark) *Follower { return &Follower{l, after, after.At + 1} }

// Next returns the next marks, or none if none came within wait. After an
// error it may be called again, and goes on from the same place.
func (f *Follower) Next(ctx context.Context, wait time.Duration) ([]*wire.Mark, error) {
	records, next, err := f.log.client.Read(ctx, f.log.partition.Topic, f.next, wait)
	if err != nil {
		return nil, err
	}
	var marks []*wire.Mark
	for _, record := range records {
		mark, err := f.link(record)
		if err != nil && len(marks) > 0 {
			f.next = record.Offset // hand over what is sound first
			return marks, nil
		}
		if err != nil {
			return nil, err
		}
		if mark != nil {
			marks, f.last = append(marks, mark), mark
		}
	}
	f.next = next
	return marks, nil
}

func (f *Follower) link(record *kgo.Record) (*wire.Mark, error) {
	mark, err := f.log.parse(record)
	if mark == nil {
		return nil, err
	}
	if err := mark.Follows(f.last); err != nil {
		return nil, retry.Permanent(f.log.partition.Loss(f.last.At+1, "%v", err))
	}
	return mark, nil
}

// ErrFenced means that a mark did not count, because something else was
// appended first. Its writer must start over from a new scan.
var ErrFenced = errors.New("another producer has written to the log")

// Writer extends the chain. After any error it must not be used again.
type Writer struct {
	log  *Log
	last *wire.Mark
}

// Open starts an epoch with a mark at the end of the scan that gave head. id is
// used only if the log has no marks yet.
func (l *Log) Open(ctx context.Context, head Head, id wire.NamespaceID, state *wire.State) (*Writer, error) {
	previous := head.Mark
	if previous == nil {
		previous = &wire.Mark{At: wire.None, BaseAt: wire.None, Namespace: id}
	}
	open := &wire.Mark{
		Kind: wire.KindOpen, At: head.End, Epoch: head.End, To: previous.To, Last: previous.Last,
		Stale: previous.Stale, State: state,
	}
	w := &Writer{l, previous}
	return w, w.append(ctx, open)
}

// Last returns the last mark that counted.
func (w *Writer) Last() *wire.Mark { return w.last }

// Append links a mark to the chain and returns once it counts. The caller sets
// Kind, To, Last and the content; Append sets the rest.
func (w *Writer) Append(ctx context.Context, mark *wire.Mark) error {
	mark.At, mark.Epoch = w.last.At+1, w.last.Epoch
	return w.append(ctx, mark)
}

func (w *Writer) append(ctx context.Context, mark *wire.Mark) error {
	mark.Version, mark.Time = wire.Version, time.Now().UTC().Truncate(time.Microsecond)
	mark.Previous, mark.From, mark.Namespace = w.last.At, w.last.To, w.last.Namespace
	mark.StateAt, mark.BaseAt = w.last.StateAt, w.last.BaseAt
	if mark.State != nil {
		mark.StateAt = mark.At
	}
	if mark.Snapshot != nil && len(mark.Snapshot.Tables) == len(mark.State.Tables) {
		mark.BaseAt = mark.At
	}
	value, err := mark.Encode()
	if err != nil {
		return retry.Permanent(err)
	}
	offset, err := w.log.client.Append(ctx, w.log.partition.Topic, nil, value)
	if err != nil {
		return err
	}
	if offset != mark.At {
		return fmt.Errorf("a mark meant for offset %d landed at %d: %w", mark.At, offset, ErrFenced)
	}
	w.last = mark
	return nil
}
