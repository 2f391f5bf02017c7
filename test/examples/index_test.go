package examples

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestIndexIsExactThroughKillsACopyAndAMigration(t *testing.T) {
	p := publish(t, script(t, "index/schema.sql")+`ALTER TABLE orders ALTER notes SET STORAGE EXTERNAL;
		INSERT INTO customers VALUES (1, 'ada'), (2, 'bob');
		INSERT INTO orders VALUES (0, 1, repeat('long', 2000)); INSERT INTO items VALUES (0, 0, 'salt');`)
	binary, file := build(t, "index"), filepath.Join(t.TempDir(), "index.db")
	script(t, "index/index.sql") // which tells Go's test cache of it
	read := func(query string) string {
		out, _ := exec.Command(filepath.Join(binaries, "query"), file, query).CombinedOutput()
		return strings.TrimSpace(string(out))
	}
	// The update leaves the long notes alone, and every order has one item.
	stop := p.keepWriting(t, `WITH
		moved AS (UPDATE orders SET customer_id = 1 + $1::int % 2 WHERE id = 0),
		renumbered AS (UPDATE items SET id = -id WHERE id = $1::int - 2 AND id % 3 = 1),
		removed AS (DELETE FROM orders WHERE id = $1::int - 9 AND id % 7 = 1),
		ordered AS (INSERT INTO orders VALUES ($1, 2))
		INSERT INTO items VALUES ($1, $1, 'tea')`)
	running := p.start(t, binary, "-file", file)
	killOnceItMoves := func() {
		before := read("SELECT saved FROM position")
		testenv.Eventually(t, patience, "the index to move", func() bool {
			now := read("SELECT saved FROM position")
			return strings.HasPrefix(now, "ub") && now != before
		})
		running.kill()
		require.Equal(t, "0", read("SELECT (SELECT count(*) FROM orders) - count(*) FROM purchases"), "orders without their item")
		running = p.start(t, binary, "-file", file)
	}
	killOnceItMoves()
	killOnceItMoves()

	// Only a new copy takes this row away.
	require.Equal(t, "3", read("INSERT INTO customers VALUES (3, 'stray') RETURNING id"))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := consumer.Open(ctx, consumer.Config{Registry: p.registry, Namespace: p.namespace})
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.RequestSnapshot(ctx))
	killOnceItMoves()
	testenv.Eventually(t, patience, "the copy", func() bool { return read("SELECT count(*) FROM customers") == "2" })

	// Postgres logs the change to the customers, and not the one to the items.
	p.Exec(t, `BEGIN; ALTER TABLE items ALTER product TYPE varchar(20) USING upper(product); UPDATE customers SET name = upper(name); COMMIT`)
	killOnceItMoves()
	testenv.Eventually(t, patience, "the migration", func() bool {
		first := read("SELECT customer || ' ' || product FROM purchases WHERE order_id = 0")
		require.Contains(t, []string{strings.ToLower(first), strings.ToUpper(first)}, first, "half of the migration")
		return strings.HasSuffix(first, "SALT")
	})
	require.Positive(t, stop())

	const all = `SELECT items.id || ' ' || product || ' ' || name || ' ' || coalesce(length(notes), 0)
		FROM items JOIN orders ON orders.id = order_id JOIN customers ON customers.id = customer_id ORDER BY items.id`
	want := p.Query(t, all)
	testenv.Eventually(t, patience, fmt.Sprintf("the index to hold %.200q", want), func() bool { return read(all) == want })
}
