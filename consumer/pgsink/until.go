package pgsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

// limit decides where a pass ends: at Config.Until or at the LSN of a
// [sinkstate.Hold], whichever comes first. Zero is no limit. It does no I/O.
type limit struct {
	until, hold unbottle.LSN
	// unsettled is set while what has been admitted ends with stale tables.
	unsettled bool
	// joining has the joining tables that it ends with, which Until waits for too.
	joining []unbottle.TableName
}

func (l *limit) lsn() unbottle.LSN {
	if len(l.joining) > 0 {
		return l.hold
	}
	return min(cmp.Or(l.until, l.hold), cmp.Or(l.hold, l.until))
}

// done reports whether a sink at this position has reached Until.
func (l *limit) done(at unbottle.Position) bool {
	return l.passed(at) && !l.unsettled && len(l.joining) == 0
}

func (l *limit) passed(at unbottle.Position) bool {
	return l.until != 0 && sinkstate.Reached(at, l.until)
}

// overdue returns the joining tables that keep a sink going after it has passed Until.
func (l *limit) overdue(at unbottle.Position) []unbottle.TableName {
	if !l.passed(at) {
		return nil
	}
	return l.joining
}

// admit returns what to apply for the next transaction, and whether the pass ends
// with it. A commit past the limit only counts as progress up to itself, unless it
// is needed to get past stale or joining tables.
func (l *limit) admit(txn *unbottle.Transaction) (admitted *unbottle.Transaction, last bool) {
	l.joining = txn.Joining
	lsn, unsettled := l.lsn(), l.unsettled
	l.unsettled = !consistent(txn)
	if lsn == 0 {
		return txn, false
	}
	if !unsettled && consistent(txn) && txn.XID != 0 && txn.LSN >= lsn {
		at := position.Reveal(position.Opaque(txn.Position))
		at.LSN = uint64(txn.LSN)
		txn = &unbottle.Transaction{Idle: true, Position: unbottle.Position(position.Hide(at))}
	}
	return txn, consistent(txn) && sinkstate.Reached(txn.Position, lsn)
}

// afterEnd says what follows a pass whose transactions ended at a position.
func (l *limit) afterEnd(at unbottle.Position) (sinkstate.Restart, error) {
	switch {
	case l.done(at):
	case l.hold != 0 && sinkstate.Reached(at, l.hold):
		return sinkstate.Held, nil
	case l.until != 0:
		return "", retry.Permanentf("the source ended at %s, before Until (%s): give a source that goes on to there, or an earlier Until", at.LSN(), l.until)
	}
	return "", nil
}

// isDone reports whether there is nothing to do at the saved position. An earlier pass
// may have gone past Until for a table, and ended before its snapshot.
func (s *sink) isDone(ctx context.Context, l *limit, at unbottle.Position) bool {
	if !l.done(at) {
		return false
	}
	stale, joining, err := preload.AwaitedAt(ctx, s.origin, at)
	// After an error, Follow says what is wrong with the position, or gets past that.
	l.unsettled, l.joining = len(stale) > 0 || err != nil, joining
	return l.done(at)
}

// limitedSource is a sink's source up to a limit.
type limitedSource struct {
	*sink
	limit *limit
}

func (s limitedSource) Follow(ctx context.Context, from unbottle.Position) transactions {
	return func(yield func(*unbottle.Transaction, error) bool) {
		var told []unbottle.TableName
		tell := func(at unbottle.Position) {
			if overdue := s.limit.overdue(at); !slices.Equal(overdue, told) {
				told = overdue
				s.tellOverdue(overdue)
			}
		}
		tell(from)
		for txn, err := range s.source.Follow(ctx, from) {
			if err != nil {
				yield(nil, err)
				return
			}
			admitted, last := s.limit.admit(txn)
			tell(admitted.Position)
			if !yield(admitted, nil) || last {
				return
			}
		}
	}
}

func (s *sink) tellOverdue(joining []unbottle.TableName) {
	var waiting sinkstate.Waiting
	if len(joining) > 0 {
		waiting = sinkstate.Waiting{For: sinkstate.ForSnapshot, Text: fmt.Sprintf("a snapshot of the joining tables %s", joining)}
		s.log.Info("waiting for "+waiting.Text+"; `unbottle status` shows their backfills", "until", s.until)
	}
	s.progress.waitFor(waiting)
}

// awaitUntil is how a standby waits for the active process to reach Until. It
// changes connection now and then, in case one is half open.
func (s *sink) awaitUntil(ctx context.Context) error {
	for {
		conn, err := pgdial.Connect(ctx, targetRole, s.url)
		if err != nil {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, pgdial.Lease)
		reached, err := sinkstate.Wait(bounded, conn, s.name, s.until)
		cancel()
		pgdial.Close(conn)
		s.progress.update(func(p *Progress) { p.Position = cmp.Or(reached, p.Position) })
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}
