//go:build ecosystem

package ecosystem

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/unbottle/unbottle/internal/kafka/kafkaio"
	"github.com/unbottle/unbottle/internal/testenv"
)

const storeTables = `
	CREATE TABLE orders (id int PRIMARY KEY, total numeric(10,2), body text, placed timestamptz, due date, seen timestamp, opens time,
		ratio float8, paid bool, scan bytea, tags text[], ref uuid, doc jsonb, wait interval, exact numeric);
	CREATE TABLE prices (amount numeric(6,2) PRIMARY KEY, label text);
	CREATE TABLE visits (id int PRIMARY KEY, page text) PARTITION BY RANGE (id);
	CREATE TABLE visits_old PARTITION OF visits FOR VALUES FROM (0) TO (100);
	CREATE TABLE visits_new PARTITION OF visits FOR VALUES FROM (100) TO (200);`

const changeOfScale = `
	ALTER TABLE orders ALTER total TYPE numeric(12,4);
	ALTER TABLE prices ALTER amount TYPE numeric(8,4);`

const storeRows = `
	CREATE TABLE queue (id bigint PRIMARY KEY, job text);
	SELECT format('ALTER TABLE %I REPLICA IDENTITY FULL', tablename) FROM pg_tables WHERE schemaname = 'public' \gexec
	INSERT INTO orders SELECT i, i * 1.25, (SELECT string_agg(md5(i::text || j), '') FROM generate_series(1, 2000) j),
		'2024-02-29 23:59:59.123456+02', '1969-07-20', '1960-01-02 03:04:05.000006', '08:30:00.5', 0.1, true, '\x01ff41',
		ARRAY['a b', 'say "é"', NULL], md5(i::text)::uuid, '{"a": [1, 2]}', '1 mon 2 days', 12345678901234567890.0123456789
		FROM generate_series(1, 6) i;
	INSERT INTO orders (id) VALUES (7);
	INSERT INTO prices VALUES (1.5, 'low'), (20, 'high');
	INSERT INTO visits SELECT i, 'page ' || i FROM generate_series(95, 105) i;
	INSERT INTO queue VALUES (1, 'gone'), (2, 'kept')`

// readings has each table's columns in Flink, and what to select there and in Postgres to get the same text.
var readings = []struct{ table, columns, flink, postgres string }{
	{
		"orders",
		"id INT, total DECIMAL(12,4), body STRING, placed TIMESTAMP_LTZ(6), due INT, seen BIGINT, opens BIGINT, ratio DOUBLE, paid BOOLEAN, " +
			"scan BYTES, tags ARRAY<STRING>, `ref` STRING, doc STRING, `wait` STRING, `exact` DECIMAL(38,10), added INT, PRIMARY KEY (id) NOT ENFORCED",
		"id, total, MD5(body), CAST(placed AS STRING), due, seen, opens, ratio, paid, TO_BASE64(DECODE(scan, 'ISO-8859-1')), tags[2], CARDINALITY(tags), `ref`, doc, `wait`, `exact`, added",
		"id, total, md5(body), placed AT TIME ZONE 'UTC', due - '1970-01-01', (extract(epoch FROM seen) * 1e6)::bigint, (extract(epoch FROM opens) * 1e6)::bigint, " +
			"ratio, paid::text, encode(convert(scan, 'LATIN1', 'UTF8'), 'base64'), tags[2], cardinality(tags), ref, doc, wait, exact, added",
	},
	{"prices", "amount DECIMAL(8,4), label STRING, PRIMARY KEY (amount) NOT ENFORCED", "*", "*"},
	{"visits", "id INT, page STRING", "*", "*"},
	{"queue", "id BIGINT, job STRING", "*", "*"},
}

func TestFlinkAndAJDBCSinkEndWithTheSourcesTables(t *testing.T) {
	kafka := testenv.KafkaCluster(t, 1, map[string]string{"log.cleaner.backoff.ms": "200"})
	client, err := kafkaio.Dial(t.Context(), kafka.Addrs(), nil)
	require.NoError(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client.Client).CreateTopic(t.Context(), 1, 1, map[string]*string{
		"cleanup.policy": new("compact"), "segment.ms": new("50"), "min.cleanable.dirty.ratio": new("0"), "delete.retention.ms": new("0"),
	}, "compacted.public.orders")
	require.NoError(t, err)

	s := newStore(t, kafka.Addrs(), storeTables+storeRows)
	// The sink makes the table queue and the column added itself, and alters no type.
	target := testenv.TargetDatabase(t)
	target.Exec(t, strings.Split(storeTables, " PARTITION BY")[0]+";"+changeOfScale)
	sink := startSink(t, s.brokers, "tables", target)
	s.run("produce SOURCE")

	relay := "relay --format debezium --topic "
	step := func(flags, script string) {
		t.Helper()
		s.source.Exec(t, script)
		flags += " --until " + s.source.LSN(t)
		s.run(relay + "tables " + flags).Exits(0)
		s.run(relay + "compacted --tables orders " + flags).Exits(0)
	}
	step("", "")
	step("", `
		UPDATE orders SET total = total + 1, paid = false WHERE id <= 3;
		UPDATE orders SET id = 20 WHERE id = 2;
		DELETE FROM orders WHERE id = 4;
		UPDATE prices SET amount = 2.25 WHERE label = 'high';
		BEGIN; INSERT INTO queue VALUES (3, 'brief'); TRUNCATE queue; INSERT INTO queue VALUES (2, 'kept'), (4, 'new'); COMMIT;
		ALTER TABLE orders ADD added int; UPDATE orders SET added = 1 WHERE id = 1`)
	step("", "DROP TABLE visits_old; UPDATE visits SET page = 'home' WHERE id = 100;"+changeOfScale)
	s.run("snapshot --tables orders,queue").Exits(0)
	step("", "UPDATE orders SET total = 0.1234 WHERE id = 3; INSERT INTO prices VALUES (0.0001, 'least')")

	s.source.Exec(t, "UPDATE orders SET ratio = 'NaN' WHERE id = 5")
	s.run(relay+"tables").Exits(3, `table public.orders, key {"id":"5"}`, "--as-text public.orders.ratio")
	step("--as-text public.orders.ratio", "UPDATE orders SET ratio = '-Infinity' WHERE id = 6")
	step("--as-text public.orders.ratio", "DELETE FROM orders WHERE id = 1")

	t.Run("sink", func(t *testing.T) {
		awaitJava(t, sink, func(context.Context) error {
			if target.Query(t, "SELECT to_regclass('queue')") == "" {
				return fmt.Errorf("the sink has not made a table")
			}
			for _, r := range readings {
				query := "SELECT replace(t::text, coalesce(to_json(t)->>'body', ''), md5(coalesce(to_json(t)->>'body', ''))) FROM " + r.table + " t ORDER BY 1"
				if got, want := target.Query(t, query), s.source.Query(t, query); got != want {
					return fmt.Errorf("the sink's %s has\n%s\nand the source's has\n%s", r.table, got, want)
				}
			}
			return nil
		})
		sink.Kill()
	})

	t.Run("flink", func(t *testing.T) {
		testenv.Eventually(t, jvmPatience, "compaction to leave an update as a key's first record", func() bool {
			partition := kafkaio.Partition{Topic: "compacted.public.orders"}
			start, end, err := client.Bounds(t.Context(), partition)
			require.NoError(t, err)
			seen := map[string]bool{}
			for record, err := range client.Committed(t.Context(), partition, start, end, true) {
				require.NoError(t, err)
				if !seen[string(record.Key)] && strings.Contains(string(record.Value), `"op":"u"`) {
					return true
				}
				seen[string(record.Key)] = true
			}
			return false
		})
		const format = "'format' = 'debezium-json', 'debezium-json.schema-include' = 'true', 'debezium-json.timestamp-format.standard' = 'ISO-8601'"
		var script string
		for _, r := range readings {
			script += s.flinkTable(r.table, r.columns, "tables.public."+r.table, format) + "SELECT " + r.flink + " FROM " + r.table + ";\n"
		}
		orders := readings[0]
		script += "SET table.exec.source.cdc-events-duplicate=true;\n" +
			s.flinkTable("compacted", orders.columns, "compacted.public.orders", format) + "SELECT " + orders.flink + " FROM compacted"
		tables := flink(t, script)
		require.Len(t, tables, len(readings)+1)
		for i, r := range append(readings, orders) {
			want := strings.Split(s.source.Query(t, "SELECT "+r.postgres+" FROM "+r.table), "\n")
			require.ElementsMatch(t, want, tables[i], r.table)
		}
	})
}
