package pgsink_test

import (
	"context"
	"iter"
	"log/slog"
	"math/rand/v2"
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
)

// BenchmarkLargeTransactions inserts a million rows in one transaction and updates
// them in another, and reports the most memory that was live.
func BenchmarkLargeTransactions(b *testing.B) {
	const rows = 1_000_000
	var (
		source ct.Source
		peak   uint64
	)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for _, op := range []unbottle.Op{unbottle.Insert, unbottle.Update} {
		source.Commit().Changes = func() iter.Seq2[unbottle.Change, error] {
			return func(yield func(unbottle.Change, error) bool) {
				for i := range rows {
					if i%1000 == 0 {
						metrics.Read(live)
						peak = max(peak, live[0].Value.Uint64())
					}
					row := unbottle.NewRow(items, []unbottle.Value{
						{Kind: unbottle.Present, Text: strconv.Itoa(i)}, {Kind: unbottle.Present, Text: strings.Repeat("x", 190)}})
					change := unbottle.Change{Table: items, Op: op, After: row}
					if op == unbottle.Update {
						change.Before = row
					}
					if !yield(change, nil) {
						return
					}
				}
			}
		}
	}
	source.Close()
	for b.Loop() {
		db := testenv.Database(b)
		db.Exec(b, itemsSchema)
		if err := pgsink.Mirror(b.Context(), pgsink.Config{Target: db.URL, Name: "bench", Source: &source}, plainly); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(peak>>20), "MB-live")
}

// BenchmarkLatency times one small transaction from the source to its commit.
func BenchmarkLatency(b *testing.B) {
	db := testenv.Database(b)
	db.Exec(b, journalSchema)
	var source ct.Source
	committed, ended := make(chan struct{}, 1), make(chan error, 1)
	var seen int64
	cfg := pgsink.Config{Target: db.URL, Name: "bench", Source: &source, Logger: slog.New(slog.DiscardHandler),
		OnProgress: func(p pgsink.Progress) {
			if p.Transactions > seen {
				seen = p.Transactions
				committed <- struct{}{}
			}
		}}
	go func() { ended <- pgsink.Mirror(context.Background(), cfg, plainly) }()
	for b.Loop() {
		source.Commit(entry(1))
		select {
		case <-committed:
		case err := <-ended:
			b.Fatal(err)
		}
	}
	source.Close()
	if err := <-ended; err != nil {
		b.Fatal(err)
	}
}

// BenchmarkBacklog applies 50,000 transactions like pgbench's.
func BenchmarkBacklog(b *testing.B) {
	const transactions = 50_000
	accounts, tellers := ct.Table("accounts", "id int key", "balance int", "filler character(84)"), ct.Table("tellers", "id int key", "balance int")
	branches, history := ct.Table("branches", "id int key", "balance int"), ct.Table("history", "account int", "delta int", "at timestamp")
	dice, source := rand.New(rand.NewPCG(1, 1)), new(ct.Source)
	for i := range transactions {
		source.Commit(
			ct.Update(accounts, nil, ct.Row{"id": dice.IntN(1e6), "balance": i, "filler": strings.Repeat(" ", 84)}),
			ct.Update(tellers, nil, ct.Row{"id": dice.IntN(100), "balance": i}),
			ct.Update(branches, nil, ct.Row{"id": dice.IntN(10), "balance": i}),
			ct.Insert(history, ct.Row{"account": i, "delta": i, "at": "2020-01-01 00:00:00"}))
	}
	db := testenv.DatabaseOn(b, testenv.Postgres(b, map[string]string{"shared_buffers": "1GB"}))
	db.Exec(b, `CREATE TABLE accounts AS SELECT generate_series(0, 999999) id, 0 balance, ''::char(84) filler;
		CREATE TABLE tellers AS SELECT generate_series(0, 99) id, 0 balance;
		CREATE TABLE branches AS SELECT generate_series(0, 9) id, 0 balance;
		ALTER TABLE accounts ADD PRIMARY KEY (id); ALTER TABLE tellers ADD PRIMARY KEY (id); ALTER TABLE branches ADD PRIMARY KEY (id);
		CREATE TABLE history (account int, delta int, at timestamp)`)
	source.Close()
	b.ReportAllocs()
	for b.Loop() {
		db.Exec(b, "DROP SCHEMA IF EXISTS unbottle CASCADE")
		require.NoError(b, pgsink.Mirror(b.Context(), pgsink.Config{Target: db.URL, Name: "bench", Source: source}, plainly))
	}
	b.ReportMetric(float64(b.N*transactions)/b.Elapsed().Seconds(), "txn/s")
}
