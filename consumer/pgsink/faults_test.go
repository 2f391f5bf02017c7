package pgsink_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
	"github.com/unbottle/unbottle/internal/testenv"
)

// A table without a key shows a repeat that a key would refuse.
const journalSchema, allEntries = "CREATE TABLE journal (n int);", "SELECT string_agg(n::text, ' ' ORDER BY n) FROM journal"

var journal = ct.Table("journal", "n int")

func entry(n int) ct.Change { return ct.Insert(journal, ct.Row{"n": n}) }

// copyEntries is the handler that does what Mirror would.
func copyEntries(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
	for change, err := range txn.Changes() {
		if err == nil {
			_, err = tx.Exec(ctx, "INSERT INTO journal VALUES ($1)", change.After.Value("n").Text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func forBothSinks(t *testing.T, test func(l *lab, start func() (stop func()))) {
	t.Parallel()
	t.Run("Mirror", func(t *testing.T) {
		l := newLab(t, journalSchema)
		test(l, func() func() { return l.startMirror(plainly) })
	})
	t.Run("Run", func(t *testing.T) {
		l := newLab(t, journalSchema)
		test(l, func() func() { return l.startRun(copyEntries) })
	})
	t.Run("Run in batches", func(t *testing.T) {
		l := newLab(t, journalSchema)
		l.cfg.MaxBatch = 10
		test(l, func() func() { return l.startRun(copyEntries) })
	})
}

// block keeps a sink's next write waiting, until the function returned is called.
func (l *lab) block(next ct.Change) (txn *unbottle.Transaction, release func()) {
	blocker := l.db.Connect(l)
	_, err := blocker.Exec(l.Context(), "BEGIN; LOCK journal")
	require.NoError(l, err)
	txn = l.Commit(next)
	l.awaitBlocked(1)
	return txn, func() { blocker.Close(l.Context()) }
}

func TestTheSwapFencesARival(t *testing.T) {
	forBothSinks(t, func(l *lab, start func() func()) {
		start()
		first := l.Commit(entry(1))
		l.await(first)
		second, release := l.block(entry(2))
		require.NoError(l, sinkstate.Move(l.Context(), l.db.URL, "test", first.Position, second.Position)) // as a rival's commit would
		release()
		l.await(l.Commit(entry(3)))
		l.expect(allEntries, "1 3")
	})
}

func TestALostCommitReplyRepeatsNothing(t *testing.T) {
	l := newLab(t, journalSchema)
	proxy := l.useProxy()
	l.startMirror(plainly)
	l.await(l.Commit(entry(1)))
	second, release := l.block(entry(2))
	writer := proxy.Conns()[1]
	writer.LoseReplies()
	release()
	l.await(second)
	writer.Client.Close()
	l.await(l.Commit(entry(3)))
	if l.expect(allEntries, "1 2 3"); l.state().Retries != 1 {
		t.Errorf("reported %+v", l.state())
	}
}

func TestAHalfOpenConnectionIsGivenUpButALockIsWaitedFor(t *testing.T) {
	l := newLab(t, journalSchema)
	proxy := l.useProxy()
	l.startMirror(plainly)
	l.await(l.Commit(entry(1)))
	_, release := l.block(entry(2))
	proxy.Conns()[1].HalfOpen()
	if l.eventually("the warning", func() bool { return l.logged("waiting for a lock") }); l.state().Retries != 0 {
		t.Errorf("reported %+v", l.state())
	}
	release()
	l.await(l.Commit(entry(3)))
	l.expect(allEntries, "1 2 3")
}

func TestAStandbyGetsPastAFrozenPredecessor(t *testing.T) {
	l := newLab(t, "CREATE TABLE journal (n int PRIMARY KEY)")
	direct, proxy := l.cfg, l.useProxy()
	frozen := make(chan struct{})
	l.startRun(func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
		err := copyEntries(ctx, tx, txn)
		close(frozen)
		<-l.Context().Done()
		return err
	})
	first := l.Commit(entry(1))
	<-frozen
	l.cfg = direct
	l.startMirror(plainly)
	l.eventually("the standby", func() bool { return l.state().Standby })
	proxy.Conns()[0].Server.Close() // as the lease's end would
	l.await(first)
	l.expect(allEntries, "1")
}

func TestAStandbyReturnsAtUntil(t *testing.T) {
	l := newLab(t, journalSchema)
	l.startMirror(plainly)
	l.await(l.Commit(entry(1)))
	standby := l.cfg
	standby.Until, standby.Source = l.position().LSN()+1, new(ct.Source)
	ended := make(chan error, 1)
	go func() { ended <- pgsink.Mirror(t.Context(), standby, plainly) }()
	l.eventually("the standby", func() bool { return l.logged("standing by") })
	l.Commit(entry(2))
	require.NoError(l, <-ended)
	l.expect(allEntries, "1 2")
}

func TestACrashOfTheTargetLosesNothing(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, map[string]string{"wal_writer_delay": "10s"})
	l := labOn(t, testenv.DatabaseOn(t, server), journalSchema)
	crash := func() {
		server.Crash()
		require.NoError(l, server.Restart(t.Context()))
	}
	stop := l.startMirror(plainly)
	l.await(l.Commit(entry(1)))
	crash()
	l.await(l.Commit(entry(2)))
	stop()

	l.cfg.Until = l.Commit(entry(3)).Position.LSN()
	require.NoError(l, l.mirror(plainly))
	crash()
	l.expect(allEntries, "1 2 3")
}

func TestHoldStopsASinkAtAnLSN(t *testing.T) {
	forBothSinks(t, func(l *lab, start func() func()) {
		start()
		l.await(l.Commit(entry(1)))
		var third *unbottle.Transaction
		require.NoError(l, sinkstate.Hold(l.Context(), l.db.URL, "test", func() (unbottle.LSN, error) {
			l.Commit(entry(2))
			third = l.Commit(entry(3))
			time.Sleep(200 * time.Millisecond)
			l.expect(allEntries, "1")
			return third.LSN, nil
		}, func() error {
			time.Sleep(200 * time.Millisecond)
			l.expect(allEntries, "1 2")
			return nil
		}))
		l.await(third)

		hold := func(pick func() unbottle.LSN) error {
			return sinkstate.Hold(l.Context(), l.db.URL, "test", func() (unbottle.LSN, error) { return pick(), nil }, func() error { return nil })
		}
		require.NoError(l, hold(func() unbottle.LSN { return l.Add(unbottle.Transaction{Idle: true}).Position.LSN() }))
		if err := hold(func() unbottle.LSN { return third.LSN }); !errors.Is(err, sinkstate.ErrOvershot) {
			l.Errorf("holding in the past gave %v", err)
		}
		if hold(func() unbottle.LSN {
			l.db.Query(l, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND query = 'SELECT pg_advisory_lock($1)'")
			l.await(l.Commit(entry(4)))
			return 0
		}) == nil {
			l.Error("a hold whose session died succeeded")
		}
		l.expect(allEntries, "1 2 3 4")
	})
}
