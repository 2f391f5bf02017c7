package pgsink_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
)

// readAhead is a source that counts what has been taken from it.
type readAhead struct {
	pgsink.Source
	taken atomic.Int64
}

func (r *readAhead) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		for txn, err := range r.Source.Follow(ctx, from) {
			if !yield(txn, err) {
				return
			}
			r.taken.Add(1)
		}
	}
}

// backlogOf returns a handler under which so many transactions wait before the first is handled.
func (l *lab) backlogOf(n int64, h handler) handler {
	source := &readAhead{Source: l.cfg.Source}
	l.cfg.Source = source
	return func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
		l.eventually("a backlog", func() bool { return source.taken.Load() >= n })
		return h(ctx, tx, txn)
	}
}

func TestRunBatchesWhatIsWaiting(t *testing.T) {
	l := newLab(t, "CREATE TABLE calls (lsn pg_lsn PRIMARY KEY, changes int, xid xid8 DEFAULT pg_current_xact_id())")
	for id := range 20 {
		l.Commit(insert(id))
		l.Add(unbottle.Transaction{Idle: true})
	}
	snapshot, large := l.Snapshot(tables(items)), l.Commit(bulky(100)...)
	l.Commit(insert(20))
	beyond := l.Commit(insert(21))
	l.cfg.MaxBatch, l.cfg.Until = 8, beyond.LSN
	require.NoError(t, l.run(l.backlogOf(14, func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
		changes := 0
		for _, err := range txn.Changes() {
			if err != nil {
				return err
			}
			changes++
		}
		_, err := tx.Exec(ctx, "INSERT INTO calls VALUES ($1::text::pg_lsn, $2)", txn.Position.LSN().String(), changes)
		return err
	})))
	l.expect("SELECT concat_ws(' ', count(*), sum(changes)) FROM calls", "23 1522")
	l.expect("SELECT max(n) BETWEEN 4 AND 8 FROM (SELECT count(*) n FROM calls GROUP BY xid) batches", "t")
	l.expect(fmt.Sprintf("SELECT count(*) FROM calls WHERE xid IN (SELECT xid FROM calls WHERE lsn IN ('%s', '%s'))", snapshot.Position.LSN(), large.Position.LSN()), "2")
	if p := l.state(); p.Transactions != 23 || p.Retries != 0 || l.position().LSN() != beyond.LSN {
		t.Errorf("reported %+v", p)
	}
}

func TestBatchCommitsAllBeforeTheTransactionAtFault(t *testing.T) {
	exec := func(sql string) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, sql)
			return nil
		}
	}
	for want, fault := range map[string]func(context.Context, pgx.Tx) error{
		"poison":              func(context.Context, pgx.Tx) error { return errors.New("poison") },
		"return its error":    exec("SELECT 1/0"),
		"commit or roll back": exec("COMMIT"),
		"duplicate key":       exec("INSERT INTO deferred VALUES (1), (1)"),
		"close its rows": func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Query(ctx, "SELECT 1")
			return err
		},
	} {
		t.Run(want, func(t *testing.T) {
			l := newLab(t, journalSchema+"; CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
			l.cfg.MaxBatch = 10
			var txns []*unbottle.Transaction
			for n := range 5 {
				txns = append(txns, l.Commit(entry(n+1)))
			}
			good, bad := txns[2], txns[3]
			err := l.run(l.backlogOf(5, func(ctx context.Context, tx pgx.Tx, txn *unbottle.Transaction) error {
				if err := copyEntries(ctx, tx, txn); err != nil || txn.LSN != bad.LSN {
					return err
				}
				return fault(ctx, tx)
			}))
			l.expectError(err, want, bad.LSN.String(), fmt.Sprint(bad.XID))
			if l.expect("SELECT sum(n) FROM journal", "6"); l.position() != good.Position {
				t.Errorf("stopped at %s", l.position().LSN())
			}
		})
	}
}

func BenchmarkRun(b *testing.B) {
	const commits = 3000
	for _, most := range []int{1, 1000} {
		b.Run(fmt.Sprint("MaxBatch=", most), func(b *testing.B) {
			var source ct.Source
			for n := range commits {
				source.Commit(entry(n))
			}
			source.Close()
			db := testenv.Database(b)
			db.Exec(b, journalSchema+"; ALTER DATABASE "+db.Name+" SET synchronous_commit = on")
			for i := 0; b.Loop(); i++ {
				cfg := pgsink.Config{Target: db.URL, Name: fmt.Sprint(i), Source: &source, MaxBatch: most, Logger: slog.New(slog.DiscardHandler)}
				require.NoError(b, pgsink.Run(b.Context(), cfg, copyEntries))
			}
			b.ReportMetric(float64(b.N*commits)/b.Elapsed().Seconds(), "txn/s")
		})
	}
}
