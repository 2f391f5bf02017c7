package pgsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

const target = "target"

type transactions = iter.Seq2[*unbottle.Transaction, error]

// sink is what Run and Mirror share: the lock, the retries, Until and Progress.
type sink struct {
	Config
	connection *pgx.ConnConfig
	// apply works until the transactions end, and returns the last idle position.
	apply func(ctx context.Context, session *sinkstate.Session, follow func(context.Context) transactions) (unbottle.Position, error)

	mu       sync.Mutex
	progress Progress
}

func newSink(cfg Config, settings pgdial.Settings) (*sink, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("sink", cfg.Name)
	connection, err := pgdial.Config(target, cfg.Target, settings)
	return &sink{Config: cfg, connection: connection}, err
}

func (s *sink) run(ctx context.Context) error {
	return retry.Loop(ctx, s.Logger, "writing to the target", func(connected func()) error {
		err := s.takeTurn(ctx, connected)
		s.report(func(p *Progress) {
			p.Active, p.Standby, p.Waiting = false, false, ""
			if err != nil && ctx.Err() == nil && retry.Transient(err) {
				p.Retries, p.Err = p.Retries+1, err
			}
		})
		return err
	})
}

// takeTurn stands by until this process is the active one, and then works.
func (s *sink) takeTurn(ctx context.Context, connected func()) error {
	turn, endTurn := context.WithCancel(ctx)
	defer endTurn()
	watching, stopWatching := context.WithCancel(turn)
	var (
		watcher sync.WaitGroup
		watched error
		settled bool // by the watcher
	)
	standBy := func() {
		connected()
		s.Logger.Info("another process is applying; standing by")
		s.report(func(p *Progress) { p.Standby, p.Err = true, nil })
		if s.Until != 0 {
			watcher.Go(func() {
				watched = s.awaitUntil(watching)
				if settled = watching.Err() == nil; settled {
					endTurn()
				}
			})
		}
	}
	err := pgdial.WithLock(turn, target, s.Target, sinkstate.ActiveLock(s.Name), standBy, func(ctx context.Context) error {
		connected()
		stopWatching()
		s.report(func(p *Progress) { p.Active, p.Standby = true, false })
		return s.work(ctx)
	})
	stopWatching()
	watcher.Wait()
	if settled {
		return watched
	}
	return err
}

// awaitUntil waits for another process to reach Until. It changes connection now
// and then, in case one is half open.
func (s *sink) awaitUntil(ctx context.Context) error {
	for {
		conn, err := pgdial.Connect(ctx, target, s.Target)
		if err != nil {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, pgdial.Lease)
		position, err := sinkstate.Wait(bounded, conn, s.Name, s.Until)
		cancel()
		pgdial.Close(conn)
		s.report(func(p *Progress) { p.Position = cmp.Or(position, p.Position) })
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

func (s *sink) work(ctx context.Context) error {
	for {
		err := s.pass(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, sinkstate.ErrMoved):
			s.Logger.Warn("someone else has moved the position; resuming from there")
		case errors.Is(err, sinkstate.ErrHeld), errors.Is(err, mirror.ErrAgain):
			s.Logger.Debug("resuming from the saved position", "reason", err)
		default:
			return err
		}
		if err := retry.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// pass applies from the saved position, in a session of its own.
func (s *sink) pass(ctx context.Context) error {
	session, err := sinkstate.Open(ctx, s.connection, s.Name, s.Logger, s.advanced)
	if err != nil {
		return err
	}
	defer session.Close()
	s.waitingFor("")
	from := session.Position()
	if s.done(from) {
		return nil
	}
	s.Logger.Debug("applying", "position", from.String(), "lsn", from.LSN())
	limit := min(cmp.Or(s.Until, session.Limit()), cmp.Or(session.Limit(), s.Until))
	idle, err := s.apply(ctx, session, func(ctx context.Context) transactions {
		return before(limit, s.Source.Follow(ctx, from))
	})
	if err == nil {
		err = session.Save(ctx, idle, true)
	}
	switch reached := session.Position(); {
	case err != nil || s.done(reached):
		return err
	case limit != 0 && sinkstate.Reached(reached, limit):
		return sinkstate.ErrHeld
	case s.Until != 0:
		return retry.Permanentf("the source ended at %s, before Until (%s)", reached.LSN(), s.Until)
	}
	return nil
}

func (s *sink) done(p unbottle.Position) bool { return s.Until != 0 && sinkstate.Reached(p, s.Until) }

func (s *sink) advanced(a sinkstate.Advance) {
	s.report(func(p *Progress) {
		p.Position, p.Transactions, p.Changes = a.Position, p.Transactions+a.Transactions, p.Changes+a.Changes
		if !a.CommitTime.IsZero() {
			p.CommitTime = a.CommitTime
		}
		p.Err = nil
	})
}

func (s *sink) waitingFor(what string) { s.report(func(p *Progress) { p.Waiting = what }) }

func (s *sink) report(change func(*Progress)) {
	if s.OnProgress == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.progress)
	s.OnProgress(s.progress)
}

func describeTransaction(txn *unbottle.Transaction) string {
	if txn.XID == 0 {
		return fmt.Sprintf("the snapshot at %s", txn.LSN)
	}
	return fmt.Sprintf("the commit at %s (xid %d)", txn.LSN, txn.XID)
}
