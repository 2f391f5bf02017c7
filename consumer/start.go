package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/kafka/marklog"
	"github.com/unbottle/unbottle/internal/retry"
)

// Start says where a consumer begins. The zero Start is FromSnapshot().
type Start struct {
	kind     startKind
	position unbottle.Position
	time     time.Time
}

type startKind uint8

const (
	fromSnapshot startKind = iota
	fromNow
	fromPosition
	fromTime
)

// FromSnapshot starts with the newest snapshot of all tables, so that what is
// delivered adds up to the source's whole content.
func FromSnapshot() Start { return Start{} }

// FromNow starts after all that had been published when Open returned. Commits
// that the producer had not reached by then are delivered.
func FromNow() Start { return Start{kind: fromNow} }

// FromPosition resumes at a saved position. The zero Position stands for
// FromSnapshot, so a first run needs no special case.
func FromPosition(p unbottle.Position) Start {
	if p.IsZero() {
		return FromSnapshot()
	}
	return Start{kind: fromPosition, position: p}
}

// FromTime starts with the first transaction or snapshot whose Time is t or later.
// The position moves while it waits for that, and whatever resumes from such a
// position, a second loop too, gets all that follows it.
func FromTime(t time.Time) Start { return Start{kind: fromTime, time: t} }

// origin is a Start that has been found in the log.
type origin struct {
	mark *wire.Mark
	// lsn is the first commit to deliver.
	lsn unbottle.LSN
	// resumed is set if the mark is delivered up to lsn, as a position says.
	resumed bool
	// base is set if the mark is a snapshot of which even restated tables are due.
	base bool
	// notBefore drops what comes until something is at least this new.
	notBefore time.Time
}

func resumeAt(mark *wire.Mark, lsn unbottle.LSN) origin {
	return origin{mark: mark, lsn: lsn, resumed: true}
}

func fieldsOf(p unbottle.Position) position.Fields { return position.Reveal(position.Opaque(p)) }

// startPoint is the configured start, as far as it is known without reading.
func (c *Consumer) startPoint() point {
	if c.config.Start.kind == fromNow {
		return c.pointAt(c.opened, c.opened.To)
	}
	return point{position: c.config.Start.position}
}

// locate finds a position in the log, or the configured start if it is zero.
func (c *Consumer) locate(ctx context.Context, from unbottle.Position) (start origin, err error) {
	err = c.persist(ctx, "finding the start", func() (err error) {
		start, err = c.locateOnce(ctx, c.link.Load(), from)
		return err
	})
	return start, err
}

func (c *Consumer) locateOnce(ctx context.Context, l *link, from unbottle.Position) (origin, error) {
	if from.IsZero() {
		from = c.startPoint().position
	}
	head, err := c.head(ctx, l)
	switch {
	case err != nil:
		return origin{}, err
	case !from.IsZero():
		return c.locatePosition(ctx, l, from)
	case c.config.Start.kind == fromTime:
		return c.locateTime(ctx, l, head)
	}
	return c.locateBase(ctx, l, head)
}

var errOtherSubscription = retry.Permanentf("%w: it was saved with other tables or another shard, and would skip changes; "+
	"subscribe as before, or start again from the snapshot", unbottle.ErrPositionMismatch)

func (c *Consumer) locatePosition(ctx context.Context, l *link, p unbottle.Position) (origin, error) {
	at := fieldsOf(p)
	if at.Subscription != 0 && at.Subscription != c.subscription.digest {
		return origin{}, errOtherSubscription
	}
	if id := wire.NamespaceID(at.Namespace); id != l.id {
		return origin{}, retry.Permanentf("%w: it belongs to a namespace with the id %s, but %s has the id %s; "+
			"check the namespace, or if it was made anew, start again from its snapshot",
			unbottle.ErrPositionMismatch, id, c.config.Namespace, l.id)
	}
	mark, err := l.log.At(ctx, at.Mark)
	if err != nil {
		return origin{}, fmt.Errorf("resume at %s: %w", p.LSN(), err)
	}
	if mark.Digest != at.MarkDigest || p.LSN() > mark.To || p.LSN() < min(mark.From, mark.To) {
		return origin{}, retry.Permanentf("%w: topic %s has been rewritten at offset %d since it was saved; "+
			"start again from the snapshot", unbottle.ErrPositionMismatch, c.address.marks, at.Mark)
	}
	return resumeAt(mark, p.LSN()), nil
}

func (c *Consumer) locateBase(ctx context.Context, l *link, head *wire.Mark) (origin, error) {
	if head.BaseAt == wire.None {
		return origin{}, retry.Permanentf("namespace %s has no snapshot yet: let the producer finish its first", c.config.Namespace)
	}
	mark, err := l.log.At(ctx, head.BaseAt)
	if err == nil && mark.Kind != wire.KindSnapshot {
		err = retry.Permanent(kafkaio.Partition{Topic: c.address.marks}.Loss(mark.At, "the mark is not the snapshot that later ones name"))
	}
	if err != nil {
		return origin{}, fmt.Errorf("find the newest snapshot: %w", err)
	}
	return origin{mark: mark, base: true}, nil
}

func (c *Consumer) locateTime(ctx context.Context, l *link, head *wire.Mark) (origin, error) {
	t := c.config.Start.time
	// Marks bear the producer's clock and commits the source's; either may be ahead.
	mark, err := l.log.Search(ctx, func(m *wire.Mark) bool { return !m.Time.Before(t) || m.Last.Time >= t.UnixMicro() })
	if err != nil || mark == nil {
		return origin{mark: head, lsn: head.To, resumed: true, notBefore: t}, err
	}
	// Only the mark before it can show that nothing since t has been trimmed.
	if mark.Previous != wire.None {
		if _, err := l.log.At(ctx, mark.Previous); err != nil {
			return origin{}, fmt.Errorf("start from %s: %w", t.Format(time.RFC3339), err)
		}
	}
	return origin{mark: mark, lsn: mark.From, notBefore: t}, nil
}

func curedBySnapshot(err error) bool {
	_, lost := errors.AsType[*unbottle.DataLossError](err)
	return lost || errors.Is(err, unbottle.ErrNamespaceGone) ||
		errors.Is(err, unbottle.ErrPositionMismatch) && !errors.Is(err, errOtherSubscription)
}

// locateSnapshotAfter finds the newest snapshot of all tables, if it lies after
// the given mark or in a new life of the namespace.
func (c *Consumer) locateSnapshotAfter(ctx context.Context, reached position.Fields) (start origin, found bool) {
	err := c.persist(ctx, "finding the newest snapshot", func() error {
		return c.connect(ctx, func(l *link, head marklog.Head) (err error) {
			if head.Mark == nil {
				return retry.Permanent(c.emptied(head))
			}
			start, err = c.locateBase(ctx, l, head.Mark)
			// A log that was cut short uses its offsets again, and a restored source its LSNs.
			if err == nil && uint64(l.id) == reached.Namespace && start.mark.At <= reached.Mark && uint64(start.mark.To) <= reached.LSN {
				return retry.Permanentf("there is none after the position")
			}
			return err
		})
	})
	if err != nil && ctx.Err() == nil {
		c.config.Logger.Warn("cannot start again from a snapshot", "error", err)
	}
	return start, err == nil
}
