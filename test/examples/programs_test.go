package examples

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestOrderIsNeverHalfUpdated(t *testing.T) {
	p := publish(t, script(t, "orders/schema.sql"))
	documents := p.start(t, build(t, "orders"))
	const orders = 100
	var workload strings.Builder
	for id := 1; id <= orders; id++ {
		fmt.Fprintf(&workload, `
			BEGIN; INSERT INTO customers VALUES (%[1]d, 'customer %[1]d'); INSERT INTO orders VALUES (%[1]d, %[1]d, 600);
			INSERT INTO items SELECT %[1]d * 10 + g, %[1]d, g * 100 FROM generate_series(1, 3) g; COMMIT;
			BEGIN; UPDATE items SET cents = cents + 1 WHERE order_id = %[1]d; DELETE FROM items WHERE id = %[1]d * 10 + 1;
			UPDATE orders SET total_cents = 502 WHERE id = %[1]d; COMMIT;`, id)
	}
	p.Exec(t, workload.String()+"DELETE FROM orders WHERE id = 1;")

	lines := documents.await(t, `{"id":1,"deleted":true}`)
	if len(lines) != 2*orders+1 {
		t.Errorf("got %d documents, want two versions of each of %d and a deletion", len(lines), orders)
	}
	for _, line := range lines[:len(lines)-1] {
		var doc struct {
			ID       int
			Customer string
			Total    int            `json:"total_cents"`
			Items    map[string]int `json:"item_cents"`
		}
		require.NoError(t, json.Unmarshal([]byte(line), &doc))
		sum := 0
		for _, cents := range doc.Items {
			sum += cents
		}
		if sum == 0 || sum != doc.Total || doc.Customer != fmt.Sprint("customer ", doc.ID) {
			t.Errorf("a torn document: %s", line)
		}
	}
}

func TestLedgerIsExactAfterRepeatedKills(t *testing.T) {
	p := publish(t, script(t, "ledger/schema.sql")+"INSERT INTO entries (account, amount) VALUES ('opening', 100000000000000000.01);")
	target, binary := testenv.TargetDatabase(t), build(t, "ledger")
	target.Exec(t, script(t, "ledger/target.sql"))
	stop := p.keepWriting(t, `WITH
		corrected AS (UPDATE entries SET amount = amount + 0.07, account = 'corrected' WHERE id = $1::int - 3 AND id % 5 = 0),
		removed AS (DELETE FROM entries WHERE id = $1::int - 9 AND id % 7 = 0)
		INSERT INTO entries (account, amount) VALUES ('account ' || $1::int % 4, $1::int / 100.0), ('count', 1)`)
	start := func() *process { return p.start(t, binary, "-target", target.URL) }
	progress := func() string { return target.Query(t, "SELECT balance FROM balances WHERE account = 'count'") }

	// After the first round the older replica is the active one, having just taken over.
	random, replicas := rand.New(rand.NewPCG(1, 1)), []*process{start(), start()}
	for range 8 {
		before := progress()
		testenv.Eventually(t, patience, "a replica to apply", func() bool { return progress() != before })
		time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		replicas[0].kill()
		replicas = append(replicas[1:], start())
	}
	stop()
	p.Exec(t, "INSERT INTO entries (account, amount) VALUES ('last', 1)")
	testenv.Eventually(t, patience, "the last entry", func() bool {
		return target.Query(t, "SELECT 1 FROM balances WHERE account = 'last'") != ""
	})
	want := p.Query(t, "SELECT account, sum(amount) FROM entries GROUP BY 1 ORDER BY 1")
	if got := target.Query(t, "SELECT account, balance::numeric(30,2) FROM balances ORDER BY 1"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestCacheReadsItsOwnWrites(t *testing.T) {
	p := publish(t, script(t, "cache/schema.sql")+"INSERT INTO prices VALUES ('salt', 40);")
	server := p.start(t, build(t, "cache"), "-source", p.URL, "-listen", "127.0.0.1:0").await(t, "http://")[0]
	ask := func(method, path string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, server+path, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s %s: %s, %s, %v", method, path, response.Status, body, err)
		}
		return strings.TrimSpace(string(body))
	}
	if got := ask("GET", "/prices/salt"); got != "40" {
		t.Errorf("the price from the snapshot is %q", got)
	}
	for cents := range 30 {
		ask("PUT", fmt.Sprint("/prices/tea?cents=", cents))
		if got := ask("GET", "/prices/tea"); got != fmt.Sprint(cents) {
			t.Fatalf("read %s after writing %d", got, cents)
		}
	}
}

// These are the queries that docs/consumer.md gives.
func TestLSNToWaitFor(t *testing.T) {
	p := publish(t, notes+"CREATE TABLE other (id int PRIMARY KEY);")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := consumer.Open(ctx, consumer.Config{Registry: p.registry, Namespace: p.namespace, Tables: []string{"notes"}, Start: consumer.FromNow()})
	require.NoError(t, err)
	defer c.Close()
	handled := make(chan struct{}, 100)
	go func() {
		for _, err := range c.Transactions(ctx) {
			if err == nil {
				handled <- struct{}{}
			}
		}
	}()
	conn, written := p.Connect(t), 0
	for setting, query := range map[string]string{
		"on":  "SELECT pg_current_wal_flush_lsn()",
		"off": "SELECT pg_logical_emit_message(true, 'wait', '')",
	} {
		_, err := conn.Exec(ctx, "SET synchronous_commit = "+setting)
		require.NoError(t, err)
		for i, table := range []string{"notes", "notes", "other"} {
			if table == "notes" {
				written++
			}
			_, err = conn.Exec(ctx, "INSERT INTO "+table+" VALUES ($1)", 10*written+i)
			require.NoError(t, err)
			var text string
			require.NoError(t, conn.QueryRow(ctx, query).Scan(&text))
			lsn, err := unbottle.ParseLSN(text)
			require.NoError(t, err)
			begun := time.Now()
			require.NoError(t, c.Wait(ctx, lsn))
			t.Logf("synchronous_commit=%s, %s: waited %v", setting, table, time.Since(begun))
			if len(handled) != written {
				t.Fatalf("with synchronous_commit=%s, Wait returned after %d of %d writes", setting, len(handled), written)
			}
		}
	}
}
