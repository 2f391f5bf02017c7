package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/assemble"
	"github.com/unbottle/unbottle/consumer/internal/fetch"
	"github.com/unbottle/unbottle/consumer/internal/runs"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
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
	fromFreshSnapshot
	fromSchema
)

// FromSnapshot starts with the newest snapshot of all tables, so that what is
// delivered adds up to the source's whole content. With Config.ChangesOnly it starts
// at the namespace's beginning.
func FromSnapshot() Start { return Start{} }

// FromFreshSnapshot asks the producer for a new snapshot of all tables and starts
// with that, so the consumer never meets the schemas that the tables had before. The
// loop asks when it begins with no position, and logs its wait. That makes the
// producer read every table, and needs the Write permission on <namespace>._requests.
// If the namespace's first snapshot ends after Open is called, it serves instead.
func FromFreshSnapshot() Start { return Start{kind: fromFreshSnapshot} }

// FromSchema is FromSnapshot, once the newest snapshot of all tables has the schema. The
// producer takes one when it is first started with DDL. Until then the loop waits, and logs that.
func FromSchema() Start { return Start{kind: fromSchema} }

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

func fieldsOf(p unbottle.Position) position.Fields { return position.Reveal(position.Opaque(p)) }

// startPoint is the configured start, as far as it is known without reading.
func (c *Consumer) startPoint() assemble.Point {
	if c.config.Start.kind == fromNow {
		return assemble.PointAt(c.opened, c.opened.To, c.subscription)
	}
	return assemble.Point{Position: c.config.Start.position}
}

// locate finds a position among the marks, or the configured start if it is zero.
func (c *Consumer) locate(ctx context.Context, from unbottle.Position) (start assemble.Start, err error) {
	if from.IsZero() && c.config.Start.kind == fromFreshSnapshot {
		if err := c.awaitFreshSnapshot(ctx); err != nil {
			return start, err
		}
	}
	if from.IsZero() && c.config.Start.kind == fromSchema {
		if err := c.awaitSchema(ctx); err != nil {
			return start, err
		}
	}
	err = c.client.Retry(ctx, "finding the start", func() (err error) {
		start, err = c.locateOnce(ctx, c.client.Conn(), from)
		return err
	})
	return start, err
}

func (c *Consumer) locateOnce(ctx context.Context, conn *fetch.Conn, from unbottle.Position) (assemble.Start, error) {
	if from.IsZero() {
		from = c.startPoint().Position
	}
	head, err := c.client.ReadHead(ctx, conn)
	switch {
	case err != nil:
		return assemble.Start{}, err
	case !from.IsZero():
		return c.locatePosition(ctx, conn, from)
	case c.config.Start.kind == fromTime:
		return c.locateTime(ctx, conn, head)
	case c.config.ChangesOnly:
		return c.locateBeginning(ctx, conn, head)
	}
	return c.locateSnapshot(ctx, conn, head)
}

var errOtherSubscription = retry.Permanentf("%w: it was saved with other tables, another shard or ChangesOnly, and would skip changes; "+
	"subscribe as before, or start again from the snapshot", unbottle.ErrPositionMismatch)

func (c *Consumer) locatePosition(ctx context.Context, conn *fetch.Conn, p unbottle.Position) (assemble.Start, error) {
	at := fieldsOf(p)
	if !c.subscription.Admits(at.Subscription) {
		return assemble.Start{}, errOtherSubscription
	}
	if id := wire.NamespaceID(at.Namespace); id != conn.Namespace {
		return assemble.Start{}, retry.Permanentf("%w: it belongs to a namespace with the id %s, but %s has the id %s; "+
			"check the namespace, or if it was made anew, start again from its snapshot",
			unbottle.ErrPositionMismatch, id, c.config.Namespace, conn.Namespace)
	}
	mark, err := conn.Marks.At(ctx, at.Mark)
	if err != nil {
		return assemble.Start{}, fmt.Errorf("resume at %s: %w", p.LSN(), err)
	}
	if mark.Digest != at.MarkDigest || p.LSN() > mark.To || p.LSN() < min(mark.From, mark.To) {
		return assemble.Start{}, retry.Permanentf("%w: topic %s has been rewritten at offset %d since it was saved; "+
			"start again from the snapshot", unbottle.ErrPositionMismatch, c.client.Address.MarksTopic, at.Mark)
	}
	return assemble.Start{Mark: mark, LSN: p.LSN(), Resumed: true}, nil
}

// pointAt reads what a position's mark says about it.
func (c *Consumer) pointAt(ctx context.Context, p unbottle.Position) (point assemble.Point, err error) {
	err = c.client.Retry(ctx, "reading a position's mark", func() error {
		start, err := c.locatePosition(ctx, c.client.Conn(), p)
		if err == nil {
			point = assemble.PointAt(start.Mark, start.LSN, c.subscription)
		}
		return err
	})
	return point, err
}

func (c *Consumer) locateSnapshot(ctx context.Context, conn *fetch.Conn, head *wire.Mark) (assemble.Start, error) {
	if head.BaseAt == wire.None {
		return assemble.Start{}, retry.Permanentf("namespace %s has no snapshot yet: let the producer finish its first", c.config.Namespace)
	}
	mark, err := conn.Marks.At(ctx, head.BaseAt)
	if err == nil && mark.Kind != wire.KindSnapshot {
		err = runs.Loss(c.client.MarksPartition(), mark.At, "the mark is not the snapshot that later ones name")
	}
	if err != nil {
		return assemble.Start{}, fmt.Errorf("find the newest snapshot: %w", err)
	}
	return assemble.Start{Mark: mark, AllTables: true}, nil
}

func (c *Consumer) locateTime(ctx context.Context, conn *fetch.Conn, head *wire.Mark) (assemble.Start, error) {
	t := c.config.Start.time
	// Marks bear the producer's clock and commits the source's; either may be ahead.
	mark, err := conn.Marks.Search(ctx, func(m *wire.Mark) bool { return !m.Time.Before(t) || m.Last.Time >= t.UnixMicro() })
	if err != nil || mark == nil {
		return assemble.Start{Mark: head, LSN: head.To, Resumed: true, NotBefore: t}, err
	}
	// Only the mark before it can show that nothing since t has been trimmed.
	if mark.Previous != wire.None {
		if _, err := conn.Marks.At(ctx, mark.Previous); err != nil {
			return assemble.Start{}, fmt.Errorf("start from %s: %w", t.Format(time.RFC3339), err)
		}
	}
	return assemble.Start{Mark: mark, LSN: mark.From, NotBefore: t}, nil
}

func curedBySnapshot(err error) bool {
	if _, refused := errors.AsType[refusedGap](err); refused {
		return false
	}
	if _, ofHandler := errors.AsType[handlerError](err); ofHandler {
		return false
	}
	_, lost := errors.AsType[*unbottle.DataLossError](err)
	_, migrated := errors.AsType[*unbottle.SchemaChangeError](err)
	return lost || migrated || errors.Is(err, unbottle.ErrStale) || errors.Is(err, unbottle.ErrNamespaceGone) ||
		errors.Is(err, unbottle.ErrPositionMismatch) && !errors.Is(err, errOtherSubscription)
}

// locateSnapshotAfter finds the newest snapshot of all tables, if it lies after
// the given mark or in a new life of the namespace.
func (c *Consumer) locateSnapshotAfter(ctx context.Context, reached position.Fields) (start assemble.Start, found bool) {
	err := c.client.Retry(ctx, "finding the newest snapshot", func() error {
		return c.client.Connect(ctx, func(conn *fetch.Conn, head marklog.Head) (err error) {
			if head.Mark == nil {
				return retry.Permanent(c.client.Emptied(head))
			}
			start, err = c.locateSnapshot(ctx, conn, head.Mark)
			// A topic that was cut short uses its offsets again, and a restored source its LSNs.
			if err == nil && uint64(conn.Namespace) == reached.Namespace && start.Mark.At <= reached.Mark && uint64(start.Mark.To) <= reached.LSN {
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
