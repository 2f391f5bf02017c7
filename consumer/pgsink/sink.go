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
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/retry"
)

const targetRole = "target"

type transactions = iter.Seq2[*unbottle.Transaction, error]

// applier is where Mirror and Run differ.
type applier interface {
	// catchUp does what is owed at the session's position. If the pass has no limit,
	// it may leave that to apply. What must wait for a snapshot unsettles the limit.
	catchUp(ctx context.Context, session *sinkstate.Session, limit *limit) (sinkstate.Restart, error)
	// apply follows the source from the session's position, until the source ends
	// or the session cannot go on.
	apply(ctx context.Context, session *sinkstate.Session, source Source) (passEnd, error)
}

// passEnd says how one session's work ended.
type passEnd struct {
	// restart is empty if the source has ended.
	restart sinkstate.Restart
	// idle is then the last progress without changes, which may not be saved yet.
	idle unbottle.Position
}

// sink is what Mirror and Run share: the lock, the sessions and the retries.
type sink struct {
	name, url  string
	connConfig *pgx.ConnConfig
	source     Source
	origin     Source // as the caller gave it
	until      unbottle.LSN
	log        *slog.Logger
	progress   *reporter
	// wasWritable is set once this process or the active one has had a session.
	wasWritable bool
}

func newSink(cfg Config, settings pgdial.Settings) (*sink, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	connConfig, err := pgdial.Config(targetRole, cfg.Target, settings)
	progress := &reporter{onProgress: cfg.OnProgress}
	return &sink{
		name: cfg.Name, url: cfg.Target, connConfig: connConfig, source: checkedSource{cfg.Source, &progress.backlog}, origin: cfg.Source, until: cfg.Until,
		log: cmp.Or(cfg.Logger, slog.Default()).With("sink", cfg.Name), progress: progress,
	}, err
}

func (s *sink) run(ctx context.Context, a applier) error {
	begun := time.Now()
	return retry.Loop(ctx, s.log, "writing to the target", func(connected func()) error {
		err := s.rideOutReadOnly(s.takeTurn(ctx, a, connected), begun)
		s.progress.update(func(p *Progress) { p.Active, p.Standby = false, false })
		s.progress.waitFor(sinkstate.Waiting{})
		if err != nil && ctx.Err() == nil && retry.Transient(err) {
			s.progress.retrying(err)
		}
		return err
	})
}

// rideOutReadOnly has a sink wait for a target that is read-only, as in a failover.
// One that has never been writable is taken for the wrong server.
func (s *sink) rideOutReadOnly(err error, begun time.Time) error {
	const readOnlyTransaction = "25006"
	if _, ofHandler := errors.AsType[handlerError](err); ofHandler || pgdial.Code(err) != readOnlyTransaction {
		return err
	}
	refusal, _ := errors.AsType[*pgconn.PgError](err)
	text := fmt.Sprintf("the target %s:%d is read-only (%s): name the primary, or all servers with target_session_attrs=read-write, "+
		"and turn default_transaction_read_only off", s.connConfig.Host, s.connConfig.Port, refusal.Message)
	if !s.wasWritable && time.Since(begun) > retry.StartupGrace {
		return retry.Permanentf("%s", text)
	}
	return retry.Againf("%s", text)
}

// takeTurn stands by until this process is the active one, and then works.
func (s *sink) takeTurn(ctx context.Context, a applier, connected func()) error {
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
		s.wasWritable = true
		s.log.Info("another process is applying; standing by")
		s.progress.update(func(p *Progress) {
			p.Standby = true
			p.Err = nil
		})
		if s.until != 0 {
			watcher.Go(func() {
				watched = s.awaitUntil(watching)
				settled = watching.Err() == nil
				if settled {
					endTurn()
				}
			})
		}
	}
	err := pgdial.WithLock(turn, targetRole, s.url, sinkstate.ActiveLock(s.name), standBy, func(ctx context.Context) error {
		connected()
		stopWatching()
		s.progress.update(func(p *Progress) { p.Active, p.Standby = true, false })
		return s.work(ctx, a)
	})
	stopWatching()
	watcher.Wait()
	if settled {
		return watched
	}
	return err
}

// work makes passes until one does not ask for another.
func (s *sink) work(ctx context.Context, a applier) error {
	defer s.watchWaits(ctx)()
	for {
		restart, err := s.pass(ctx, a)
		switch {
		case restart == "" && err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return err
		case restart == sinkstate.Moved:
			s.log.Warn(string(restart) + "; resuming from there")
		default:
			s.log.Debug("resuming from the saved position", "reason", restart)
		}
		if err := retry.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// pass applies from the saved position, in a session of its own.
func (s *sink) pass(ctx context.Context, a applier) (sinkstate.Restart, error) {
	session, err := sinkstate.Open(ctx, s.connConfig, s.name, s.log)
	if err != nil {
		return "", err
	}
	defer session.Close()
	s.wasWritable = true
	s.progress.opened(session)
	limit := limit{until: s.until, hold: session.Limit()}
	if restart, err := a.catchUp(ctx, session, &limit); restart != "" || err != nil {
		return restart, err
	}
	if s.isDone(ctx, &limit, session.Position()) {
		return "", nil
	}
	s.log.Debug("applying", "position", session.Position().String(), "lsn", session.Position().LSN())
	end, err := a.apply(ctx, session, limitedSource{s, &limit})
	if end.restart != "" || err != nil {
		return end.restart, err
	}
	if restart, err := session.Save(ctx, end.idle); restart != "" || err != nil {
		return restart, err
	}
	s.progress.saved(session)
	return limit.afterEnd(session.Position())
}
