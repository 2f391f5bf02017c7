package marklog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// ErrFenced means that a mark did not count, because something else was
// appended first. Its writer must start over from a new scan.
var ErrFenced = retry.Againf("another producer has written to the log, or `unbottle prune` has")

// Fence appends a record that does not count. No later mark of a Writer that is open
// now can land where it is meant to, so its producer must start over.
func (l *Log) Fence(ctx context.Context) error {
	_, err := l.client.Append(ctx, l.partition.Topic, nil, []byte(`{"fence":true}`))
	return err
}

// Writer extends the chain. After any error it must not be used again.
type Writer struct {
	log  *Log
	last *wire.Mark
}

// CheckWritable returns wire.ErrNewerFormat if going on from the last mark, which
// may be nil, would drop what a newer producer stored there or in its state.
func (l *Log) CheckWritable(ctx context.Context, last *wire.Mark) error {
	if last == nil {
		return nil
	}
	if _, err := l.stated(ctx, last); err != nil {
		return err
	}
	for _, offset := range slices.Compact([]int64{last.At, last.StateAt}) {
		for record, err := range l.client.Scan(ctx, l.partition.Topic, offset, offset+1) {
			if err == nil {
				err = l.refuse(wire.CheckCarriable(record.Value))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Open starts an epoch with a mark at the end of the scan that gave head. id is
// used only if the log has no marks yet. It writes nothing unless CheckWritable agrees.
func (l *Log) Open(ctx context.Context, head Head, id wire.NamespaceID, state *wire.State) (*Writer, error) {
	if err := l.CheckWritable(ctx, head.Mark); err != nil {
		return nil, err
	}
	previous := head.Mark
	if previous == nil {
		previous = &wire.Mark{Version: wire.Version, At: wire.None, BaseAt: wire.None, Namespace: id}
	}
	open := &wire.Mark{
		Kind: wire.KindOpen, At: head.End, Epoch: head.End, To: previous.To, Last: previous.Last,
		Seeding: previous.Seeding, Joining: previous.Joining, Stale: previous.Stale, Incomplete: previous.Incomplete, State: state,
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
	mark.Time = time.Now().UTC().Truncate(time.Microsecond)
	mark.Previous, mark.From, mark.Namespace = w.last.At, w.last.To, w.last.Namespace
	mark.StateAt, mark.BaseAt = w.last.StateAt, w.last.BaseAt
	if mark.State != nil {
		mark.StateAt = mark.At
	}
	if mark.IsBase() {
		mark.BaseAt = mark.At
	}
	// A chain that the first release began stays readable to it until a mark needs more.
	mark.Version = w.last.Version
	key, value, err := mark.Encode()
	if err != nil {
		return retry.Permanent(err)
	}
	offset, err := w.log.client.Append(ctx, w.log.partition.Topic, key, value)
	if err != nil {
		return err
	}
	if offset != mark.At {
		return fmt.Errorf("a mark meant for offset %d landed at %d: %w", mark.At, offset, ErrFenced)
	}
	w.last = mark
	return nil
}
