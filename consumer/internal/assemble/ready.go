package assemble

import (
	"fmt"
	"slices"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/subscription"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/reorder"
)

// Action is what the caller must do next.
type Action uint8

const (
	// AwaitMark means that nothing can happen before AddMark or EndMarks.
	AwaitMark Action = iota + 1
	// FetchRecords means that the oldest mark has unread runs.
	FetchRecords
	// DeliverTransaction hands over Ready.Transaction, which the caller closes.
	DeliverTransaction
	// DeliverMigration hands over the migration of Ready.After.Mark, which has no record to deliver.
	DeliverMigration
	// DeliverSnapshot hands over Ready.Snapshot, whose rows the caller fetches.
	DeliverSnapshot
	// DeliverIdle moves the position with nothing to deliver.
	DeliverIdle
)

// Transaction is one commit's records, counted and in order.
type Transaction = reorder.Transaction[Commit]

// Ready is the outcome of one step.
type Ready struct {
	Action      Action
	Transaction *Transaction
	Snapshot    *Snapshot
	// After is where the stream stands once the delivery has been handled.
	After Point
}

// Point is a position and what its mark says about it.
type Point struct {
	Position unbottle.Position
	Mark     *wire.Mark // nil until the position has been found among the marks
	// These are as in [unbottle.Transaction].
	Stale, Joining []unbottle.TableName
}

// PointAt returns the point in a mark from which lsn is the first commit to deliver.
func PointAt(mark *wire.Mark, lsn unbottle.LSN, subscription *subscription.Subscription) Point {
	stale := subscription.Filter(mark.Stale)
	if slices.ContainsFunc(mark.Incomplete, subscription.Has) {
		stale = mark.Stale // one of them may have been a partition of a subscribed table
	}
	return Point{positionAt(mark, lsn, subscription), mark, stale, subscription.Filter(mark.Joining)}
}

func positionAt(mark *wire.Mark, lsn unbottle.LSN, subscription *subscription.Subscription) unbottle.Position {
	return unbottle.Position(position.Hide(position.Fields{
		Namespace: uint64(mark.Namespace), Mark: mark.At, LSN: uint64(lsn), MarkDigest: mark.Digest, Subscription: subscription.Digest(),
	}))
}

// pointAt filters a mark's lists, which may be long, once for all its transactions.
func (a *Assembler) pointAt(mark *wire.Mark, lsn unbottle.LSN) Point {
	if a.point.Mark != mark {
		a.point = PointAt(mark, lsn, a.subscription)
	}
	a.point.Position = positionAt(mark, lsn, a.subscription)
	return a.point
}

// Current returns the last mark whose delivery has begun, or else the start's.
func (a *Assembler) Current() *wire.Mark { return a.current }

// Next says what to do, given that the last delivery has been handled. A resumed
// stream begins with DeliverIdle at its start. An error ends the stream, and may
// be a [*reorder.CountError].
func (a *Assembler) Next() (Ready, error) {
	if a.resuming {
		a.resuming = false
		return a.idle(a.start.LSN), nil
	}
	if a.restarting {
		a.restarting = false
		a.beginAt(a.current.To)
	}
	switch {
	case len(a.marks) > 0:
		return a.nextOfMark(a.marks[0])
	case a.snapshot != nil:
		return a.nextSnapshot(), nil
	case a.ending != nil:
		return Ready{}, a.ending
	}
	return Ready{Action: AwaitMark}, nil
}

// nextOfMark delivers the oldest mark's next transaction, or else its end.
func (a *Assembler) nextOfMark(mark *wire.Mark) (Ready, error) {
	frontier := a.watermarks.Frontier()
	for a.buffersCommitOf(mark) {
		txn, err := a.release(frontier)
		if txn == nil && err == nil {
			break
		}
		a.current = mark
		if err != nil {
			return Ready{}, err
		}
		if !txn.Header.visible || a.tooEarly(txn.Header.Time()) {
			txn.Close()
			continue
		}
		after := txn.LSN() + 1
		if !a.buffersCommitOf(mark) {
			after = mark.To
			a.finish(mark)
		}
		return Ready{Action: DeliverTransaction, Transaction: txn, After: a.pointAt(mark, after)}, nil
	}
	if a.NeedsRecords() {
		return Ready{Action: FetchRecords}, nil
	}
	if frontier < mark.To {
		return Ready{}, fmt.Errorf("the frontier stays at %s though all before %s has been read: please report this bug", frontier, mark.To)
	}
	a.finish(mark)
	if m := mark.Migration; m != nil && (mark != a.start.Mark || m.Commit.LSN >= a.start.LSN) && !a.tooEarly(TimeOf(m.Commit)) {
		return Ready{Action: DeliverMigration, After: a.pointAt(mark, mark.To)}, nil
	}
	return a.idle(mark.To), nil
}

func (a *Assembler) buffersCommitOf(mark *wire.Mark) bool {
	oldest := a.buffer.Oldest()
	return oldest != nil && oldest.LSN() < mark.To
}

// release takes the oldest transaction from the buffer, if it lies below the frontier.
func (a *Assembler) release(frontier unbottle.LSN) (*Transaction, error) {
	oldest := a.buffer.Oldest()
	txn, err := a.buffer.Release(frontier)
	if txn == nil && err == nil {
		return nil, nil
	}
	// This error is preferred to the buffer's, since it names the table.
	if err := oldest.Header.check(oldest.LSN(), a.subscription.Sharded()); err != nil {
		oldest.Close()
		return nil, err
	}
	return txn, err
}

// finish forgets the oldest mark, of which nothing is left to deliver.
func (a *Assembler) finish(mark *wire.Mark) {
	a.current = mark
	delete(a.joining, mark)
	a.marks[0] = nil
	a.marks = a.marks[1:]
	a.addWeight(-weigh(mark))
}

func (a *Assembler) idle(lsn unbottle.LSN) Ready {
	return Ready{Action: DeliverIdle, After: a.pointAt(a.current, lsn)}
}

// tooEarly reports whether Start.NotBefore still skips something of this time.
func (a *Assembler) tooEarly(t time.Time) bool {
	if !t.Before(a.start.NotBefore) {
		a.start.NotBefore = time.Time{} // commit times can step back, and none may be skipped then
	}
	return !a.start.NotBefore.IsZero()
}
