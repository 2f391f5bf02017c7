package pgdial

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/retry"
)

// silenceLimit is how many seconds a connection may keep us waiting, with no
// byte moving, before the server is asked why.
const silenceLimit = 8

var errHalfOpen = retry.Againf("the connection is half open")

// Watched is a connection that fails once it is half open. A timeout would not
// do, since a statement may rightly run or wait for hours. So after a silence it
// asks the server, on another connection, whether it too is waiting for its peer.
type Watched struct {
	Conn *pgx.Conn

	role   string
	config *pgx.ConnConfig // for asking
	log    *slog.Logger

	waiting  atomic.Int32 // reads and writes under way
	activity atomic.Int64
	halfOpen atomic.Bool
	stop     func()
}

// ConnectWatched is ConnectConfig for a connection whose statements have no
// deadline. log hears what a long wait is for.
func ConnectWatched(ctx context.Context, role string, cfg *pgx.ConnConfig, log *slog.Logger) (*Watched, error) {
	w := &Watched{role: role, config: cfg.Copy(), log: log}
	delete(w.config.RuntimeParams, "replication")
	watched := cfg.Copy()
	watched.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := cfg.DialFunc(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedSocket{conn, w}, nil
	}
	bounded, cancel := context.WithTimeout(ctx, max(2*Lease, 4*cfg.ConnectTimeout))
	defer cancel()
	var err error
	if w.Conn, err = ConnectConfig(bounded, role, watched); err != nil {
		return nil, err
	}
	watching, end := context.WithCancel(context.WithoutCancel(ctx))
	socket, pid := w.Conn.PgConn().Conn(), SessionOf(w.Conn).PID
	var watcher sync.WaitGroup
	watcher.Go(func() { w.watch(watching, socket, pid) })
	w.stop = func() {
		end()
		watcher.Wait()
	}
	return w, nil
}

// Close ends the connection and its watching.
func (w *Watched) Close() {
	Close(w.Conn)
	w.stop()
}

// Touch says that the caller is at work, though the connection may be silent.
func (w *Watched) Touch() { w.activity.Add(1) }

type watchedSocket struct {
	net.Conn
	owner *Watched
}

func (s watchedSocket) Read(b []byte) (int, error) {
	s.owner.waiting.Add(1)
	n, err := s.Conn.Read(b)
	return n, s.owner.moved(err)
}

// Write goes in steps, so that a slow link does not look like a dead one.
func (s watchedSocket) Write(b []byte) (written int, err error) {
	for n := 0; written < len(b) && err == nil; written += n {
		s.owner.waiting.Add(1)
		n, err = s.Conn.Write(b[written:min(written+256<<10, len(b))])
		err = s.owner.moved(err)
	}
	return written, err
}

func (w *Watched) moved(err error) error {
	w.activity.Add(1)
	w.waiting.Add(-1)
	if err != nil && w.halfOpen.Load() {
		return errHalfOpen
	}
	return err
}

func (w *Watched) watch(ctx context.Context, socket net.Conn, pid uint32) {
	for last, silent := int64(0), 0; retry.Sleep(ctx, time.Second) == nil; {
		if now := w.activity.Load(); now != last || w.waiting.Load() == 0 {
			last = now
			silent = 0
			continue
		}
		silent++
		if silent%silenceLimit != 0 {
			continue
		}
		working, blockers, err := w.probe(ctx, pid)
		switch {
		case err != nil && ctx.Err() == nil:
			w.log.Warn("the "+w.role+" is silent, and cannot be asked why", "seconds", silent, "error", err)
		case len(blockers) > 0:
			w.log.Warn("waiting for a lock in the "+w.role, "seconds", silent, "blocking_pids", blockers)
		case err == nil && !working && retry.Sleep(ctx, time.Second) == nil && w.activity.Load() == last: // no answer was on its way
			w.halfOpen.Store(true)
			socket.Close()
			return
		}
	}
}

func (w *Watched) probe(ctx context.Context, pid uint32) (working bool, blockers []int32, err error) {
	ctx, cancel := context.WithTimeout(ctx, Lease)
	defer cancel()
	conn, err := ConnectConfig(ctx, w.role, w.config)
	if err != nil {
		return false, nil, err
	}
	defer Close(conn)
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_activity
			WHERE pid = $1 AND coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite')),
		pg_catalog.pg_blocking_pids($1)`, int32(pid)).Scan(&working, &blockers)
	return working, blockers, err
}
