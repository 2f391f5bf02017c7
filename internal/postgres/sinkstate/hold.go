package sinkstate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

var (
	// ErrOvershot means that a held sink could not stop at the LSN, because a
	// table was being copied again. Another Hold may succeed.
	ErrOvershot = errors.New("the sink has applied something at or after the chosen LSN")
	// ErrNotRunning means that nothing would bring a held sink to the LSN.
	ErrNotRunning = errors.New("the sink is not running")
)

// holdLimit selects the LSN of the Hold on the gate $1: zero while it has none,
// and no row if there is no Hold. The holder shows it as the two keys of a second
// lock, which unlike a table's row cannot outlive the holder.
const holdLimit = `SELECT COALESCE(shown.classid::int8 << 32 | shown.objid::int8, 0) AS lsn
	FROM (` + ownerOf + `) holder
	LEFT JOIN pg_catalog.pg_locks shown ON shown.pid = holder.pid AND shown.locktype = 'advisory' AND shown.objsubid = 2`

const (
	holdPoll = 20 * time.Millisecond
	// absenceLimit is long enough for a running sink to connect again.
	absenceLimit = 5 * time.Second
)

// Hold stops a sink at an exact point of the source's history. It stalls the
// sink between two transactions, calls pick for an LSN at or after the sink's
// position, lets the sink apply exactly the commits before that LSN, calls
// whileHeld, and lets go. If the caller dies the sink goes on at once, and if it
// freezes, within pgdial.Lease.
//
// The stalled sink has no open transaction, so pick may create a replication
// slot on the same server.
func Hold(ctx context.Context, url, name string, pick func() (unbottle.LSN, error), whileHeld func() error) error {
	lease := pgdial.Settings{"idle_session_timeout": strconv.FormatInt(pgdial.Lease.Milliseconds(), 10)}
	conn, err := pgdial.Connect(ctx, target, url, pgdial.Reading, lease)
	if err != nil {
		return err
	}
	defer pgdial.Close(conn)
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", gateKey(name)); err != nil {
		return fmt.Errorf("hold sink %q: %w", name, err)
	}
	var lsn unbottle.LSN
	if err := keepingAlive(ctx, conn, func() (err error) { lsn, err = pick(); return err }); err != nil {
		return err
	}
	if err := advanceTo(ctx, conn, name, lsn); err != nil {
		return fmt.Errorf("hold sink %q at %s: %w", name, lsn, err)
	}
	return keepingAlive(ctx, conn, whileHeld)
}

func advanceTo(ctx context.Context, conn *pgx.Conn, name string, lsn unbottle.LSN) error {
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock_shared($1::int4, $2::int4)", int32(lsn>>32), int32(lsn)); err != nil {
		return err
	}
	for seen := time.Now(); ; {
		sink, err := Read(ctx, conn, name)
		switch {
		case err != nil:
			return err
		case !sink.Position.IsZero() && sink.CommitLSN >= lsn:
			return fmt.Errorf("%w, namely at %s: try again", ErrOvershot, sink.CommitLSN)
		case Reached(sink.Position, lsn):
			return nil
		}
		switch active, err := running(ctx, conn, name); {
		case err != nil:
			return err
		case active:
			seen = time.Now()
		case time.Since(seen) > absenceLimit:
			return fmt.Errorf("%w: check its name, and start it with `unbottle apply`", ErrNotRunning)
		}
		if err := retry.Sleep(ctx, holdPoll); err != nil {
			return err
		}
	}
}

// keepingAlive renews the session's lease during work, and fails if the session,
// and so the hold, did not last throughout.
func keepingAlive(ctx context.Context, conn *pgx.Conn, work func() error) error {
	ping := func() error {
		bounded, cancel := context.WithTimeout(ctx, pgdial.Lease)
		defer cancel()
		return conn.Ping(bounded)
	}
	working, done := context.WithCancel(ctx)
	var renewal sync.WaitGroup
	renewal.Go(func() {
		for retry.Sleep(working, time.Second) == nil && ping() == nil {
			continue
		}
	})
	err := func() error {
		defer renewal.Wait()
		defer done()
		return work()
	}()
	if err != nil {
		return err
	}
	if err := ping(); err != nil {
		return fmt.Errorf("the hold on the sink was lost early: %w", err)
	}
	return nil
}

// awaitTurn waits while a Hold leaves the sink nothing to do, and then reads its
// position and the Hold's limit.
func (s *Session) awaitTurn(ctx context.Context) error {
	for {
		var limit int64
		err := s.Conn.QueryRow(ctx, holdLimit, gateKey(s.name)).Scan(&limit)
		held := err == nil
		if !held && !errors.Is(err, pgx.ErrNoRows) {
			return fmt.Errorf("look for a hold on the sink: %w", err)
		}
		sink, err := Read(ctx, s.Conn, s.name)
		if err != nil {
			return err
		}
		s.limit = unbottle.LSN(limit)
		if !held || s.limit != 0 && !Reached(sink.Position, s.limit) {
			s.Committed(Advance{Position: sink.Position, CommitLSN: sink.CommitLSN, CommitTime: sink.CommitTime})
			return nil
		}
		if err := retry.Sleep(ctx, holdPoll); err != nil {
			return err
		}
	}
}
