package pgsink_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

type handler = func(context.Context, pgx.Tx, *unbottle.Transaction) error

func (l *lab) startRun(h handler) (stop func()) {
	cfg := l.cfg
	return l.start(func(ctx context.Context) error { return pgsink.Run(ctx, cfg, h) })
}

func (l *lab) run(h handler) error {
	l.Close()
	ctx, cancel := context.WithTimeout(l.Context(), timeout)
	defer cancel()
	return pgsink.Run(ctx, l.cfg, h)
}

func TestRunCommitsNothingOfAFaultyHandler(t *testing.T) {
	ignoring := func(statements ...string) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, tx pgx.Tx) error {
			for _, sql := range statements {
				_, _ = tx.Exec(ctx, sql)
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		fault func(context.Context, pgx.Tx) error
		want  string
	}{
		"error":    {func(context.Context, pgx.Tx) error { return errors.New("poison") }, "poison"},
		"Commit":   {func(ctx context.Context, tx pgx.Tx) error { _ = tx.Commit(ctx); return nil }, "commit or roll back"},
		"Rollback": {func(ctx context.Context, tx pgx.Tx) error { _ = tx.Rollback(ctx); return nil }, "commit or roll back"},
		"COMMIT":   {ignoring("COMMIT", "BEGIN READ WRITE"), "commit or roll back"},
		"ROLLBACK": {ignoring("ROLLBACK", "INSERT INTO journal VALUES (9)"), "commit or roll back"},
		"ignored":  {ignoring("SELECT 1/0"), "return its error"},
		"open rows": {func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Query(ctx, "SELECT 1")
			return err
		}, "close its rows"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, journalSchema)
			good, bad := l.Commit(entry(1)), l.Commit(entry(2))
			err := l.run(func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
				if err := copyEntries(ctx, tx, txn); err != nil || txn.LSN != bad.LSN {
					return err
				}
				return c.fault(ctx, tx)
			})
			l.expectError(err, c.want, bad.LSN.String(), fmt.Sprint(bad.XID))
			if l.expect(allEntries, "1"); l.position() != good.Position {
				t.Errorf("stopped at %s", l.position().LSN())
			}
		})
	}
}

func TestRunNoticesAnIgnoredIteratorError(t *testing.T) {
	l := newLab(t, journalSchema)
	lost := &unbottle.DataLossError{}
	l.Commit(entry(1), ct.Fail(lost))
	err := l.run(func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
		_ = copyEntries(ctx, tx, txn)
		return nil
	})
	if l.expect(allEntries, ""); !errors.Is(err, lost) || !l.position().IsZero() {
		t.Errorf("got %v at %s", err, l.position().LSN())
	}
}

func TestRunRetriesWhatMayPass(t *testing.T) {
	l := newLab(t, journalSchema)
	l.editTarget(func(u *url.URL) { u.RawQuery = "sslmode=disable&default_transaction_isolation=serializable" })
	l.Commit(entry(1))
	idle := l.Add(unbottle.Transaction{Idle: true})
	faults := []string{
		"DO 'BEGIN RAISE serialization_failure; END'",
		"DO 'BEGIN RAISE deadlock_detected; END'",
		"SELECT pg_terminate_backend(pg_backend_pid())",
		"SAVEPOINT s; SELECT 1 / (current_setting('transaction_isolation') = 'serializable' AND current_setting('synchronous_commit') = 'on')::int; ROLLBACK TO s",
	}
	l.db.Exec(t, "ALTER DATABASE "+l.db.Name+" SET synchronous_commit = on")
	require.NoError(l, l.run(func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
		if err := copyEntries(ctx, tx, txn); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, faults[0])
		faults = faults[1:]
		return err
	}))
	l.expect(allEntries, "1")
	if p := l.state(); p.Retries != 3 || p.Err != nil || p.Transactions != 1 || p.Changes != 1 || l.position() != idle.Position {
		t.Errorf("reported %+v", p)
	}
}

func TestRunSavesAwaitedProgress(t *testing.T) {
	l := newLab(t, journalSchema)
	l.startRun(copyEntries)
	l.Commit(entry(1))
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	require.NoError(l, pgsink.Wait(ctx, l.db.Connect(t), "test", l.Add(unbottle.Transaction{Idle: true}).Position.LSN()))
	l.expect(allEntries, "1")
}
