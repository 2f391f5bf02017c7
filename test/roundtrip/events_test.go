package roundtrip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/format/position"
	"github.com/unbottle/unbottle/internal/format/wire"
)

const outbox = "CREATE TABLE outbox (id int PRIMARY KEY);"

// eventReader is a consumer that is opened anew for each stretch of the stream.
type eventReader struct {
	*trip
	config consumer.Config
	at     unbottle.Position
	keys   map[string]bool
}

func (tr *trip) eventReader(choose func(*consumer.Config)) *eventReader {
	r := &eventReader{trip: tr, config: tr.consumerConfig(), keys: map[string]bool{}}
	choose(&r.config)
	return r
}

func changesOnly(c *consumer.Config) { c.ChangesOnly = true }

// read describes the transactions and gaps up to now, a line for each.
func (r *eventReader) read(acceptGaps bool) (lines []string, err error) {
	ctx, cancel := context.WithTimeout(r.alive, patience)
	defer cancel()
	config, until := r.config, r.now()
	config.Start = cmp.Or(config.Start, consumer.FromPosition(r.at))
	if acceptGaps && (config.ChangesOnly || len(config.Messages) > 0) {
		config.OnGap = func(_ context.Context, gap *unbottle.GapError) error {
			lines = append(lines, fmt.Sprint("gap ", gap.Tables, gap.AllTables, gap.Prefixes))
			return nil
		}
	}
	c, err := consumer.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	for txn, err := range c.Follow(ctx, r.at) {
		if err != nil {
			return lines, err
		}
		if !txn.Idle {
			lines = append(lines, r.describeEvents(txn))
		}
		if r.at = txn.Position; r.at.LSN() >= until && len(txn.Stale)+len(txn.Joining) == 0 {
			break
		}
	}
	return lines, nil
}

func (r *eventReader) describeEvents(txn *unbottle.Transaction) string {
	var parts []string
	for event, err := range txn.Events() {
		r.must(err)
		var key string
		switch event := event.(type) {
		case unbottle.Change:
			key = txn.IdempotencyKey(event)
			parts = append(parts, strings.TrimSpace(fmt.Sprint(event.Op, " ", event.Table.Name, " ", event.After.Value("id").Text)))
		case unbottle.Message:
			key = txn.MessageIdempotencyKey(event)
			parts = append(parts, fmt.Sprintf("%s %.8q %d", event.Prefix, event.Content, len(event.Content)))
		}
		require.False(r.t, r.keys[key], "the key of %s came before", parts[len(parts)-1])
		r.keys[key] = true
	}
	for _, name := range txn.Removes {
		parts = append(parts, "remove "+name.Name)
	}
	return strings.Join(parts, "; ")
}

func (r *eventReader) expect(want ...string) {
	r.t.Helper()
	got, err := r.read(true)
	r.must(err)
	require.Equal(r.t, want, got)
}

func withAndWithoutDDL(t *testing.T, schema string, test func(*testing.T, *trip)) {
	t.Parallel()
	for _, ddl := range []bool{false, true} {
		t.Run(fmt.Sprint("ddl=", ddl), func(t *testing.T) {
			tr := newTrip(t, schema)
			tr.cfg.DDL = ddl
			test(t, tr)
		})
	}
}

func TestChangesOnlySendsEachOnceThroughMigrations(t *testing.T) {
	withAndWithoutDDL(t, outbox, func(t *testing.T, tr *trip) {
		stop := tr.produce()
		r := tr.eventReader(changesOnly)
		named := tr.eventReader(func(c *consumer.Config) { c.ChangesOnly, c.Tables = true, []string{"outbox"} })
		tr.source.Exec(t, `BEGIN; INSERT INTO outbox VALUES (1), (2), (3); COMMIT;
			BEGIN; ALTER TABLE outbox ADD a int DEFAULT 1; COMMIT;
			BEGIN; INSERT INTO outbox VALUES (4); ALTER TABLE outbox ADD b float DEFAULT random(); INSERT INTO outbox VALUES (5); COMMIT;`)
		want := []string{"insert outbox 1; insert outbox 2; insert outbox 3", "insert outbox 4; insert outbox 5"}
		r.expect(want...)
		named.expect(want...)

		stop()
		tr.source.Exec(t, "BEGIN; TRUNCATE outbox; COMMIT; ALTER TABLE outbox RENAME TO sent")
		tr.produce()
		r.expect("truncate outbox", "remove outbox")
		named.expect("truncate outbox", "gap [public.outbox] false []", "remove outbox")
		tr.source.Exec(t, "INSERT INTO sent VALUES (6)")
		r.expect("insert sent 6")

		rows := tr.eventReader(func(*consumer.Config) {})
		rows.at = r.at
		_, err := rows.read(false)
		require.ErrorIs(t, err, unbottle.ErrPositionMismatch, "the position has passed over snapshots")
	})
}

func TestChangesOnlyAndNewTables(t *testing.T) {
	withAndWithoutDDL(t, outbox, func(t *testing.T, tr *trip) {
		tr.produce()
		r := tr.eventReader(changesOnly)
		tr.source.Exec(t, "CREATE TABLE quiet (id int PRIMARY KEY); CREATE TABLE busy (id int PRIMARY KEY); INSERT INTO busy VALUES (1)")
		if tr.cfg.DDL {
			tr.source.Exec(t, "CREATE TABLE computed AS SELECT 7 AS id")
			r.expect("insert busy 1", "insert computed 7")
		} else {
			_, err := r.read(false)
			gap, stopped := errors.AsType[*unbottle.GapError](err)
			require.True(t, stopped, "the consumer ended with %v", err)
			require.NotZero(t, gap.To)
			r.expect("gap [public.busy] false []")
		}
		tr.source.Exec(t, "INSERT INTO quiet VALUES (2); INSERT INTO busy VALUES (3)")
		r.expect("insert quiet 2", "insert busy 3")
		tr.source.Exec(t, "CREATE UNLOGGED TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (4); ALTER TABLE late SET LOGGED")
		tr.transactions(consumer.FromNow())
		r.expect("gap [public.late] false []")
	})
}

func TestChangesOnlyWithAllTablesPublished(t *testing.T) {
	tr := newTrip(t, outbox+"INSERT INTO outbox VALUES (1)")
	tr.cfg.AllTables = true
	tr.produce()
	tr.source.Exec(t, "CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (2)")
	tr.eventReader(changesOnly).expect("gap [public.outbox] false []", "insert later 2")

	config := tr.consumerConfig()
	config.ChangesOnly = true
	c, err := consumer.Open(t.Context(), config)
	tr.must(err)
	defer c.Close()
	require.ErrorContains(t, pgsink.Mirror(t.Context(), pgsink.Config{Target: tr.target.URL, Name: "mirror", Source: c}, pgsink.MirrorOptions{}), "needs snapshots")
}

func TestChangesOnlyReportsWhatTheStreamLacks(t *testing.T) {
	const parted = `CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE one PARTITION OF parted FOR VALUES IN (1); CREATE TABLE two PARTITION OF parted FOR VALUES IN (2);`
	withAndWithoutDDL(t, outbox+parted, func(t *testing.T, tr *trip) {
		tr.cfg.Messages = []string{"a"}
		stop := tr.produce()
		r := tr.eventReader(func(c *consumer.Config) { c.ChangesOnly, c.Messages = true, []string{"a"} })
		rows := tr.eventReader(func(c *consumer.Config) { c.Tables, c.Messages = []string{"outbox"}, []string{"a"} })
		rows.expect("truncate outbox")
		tr.source.Exec(t, "TRUNCATE one")
		r.expect("gap [public.parted] false []")

		stop()
		tr.source.Exec(t, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE outbox; INSERT INTO outbox VALUES (1)", tr.source.Query(t,
			"SELECT quote_ident(pubname) FROM pg_publication_tables WHERE tablename = 'outbox'")))
		stop = tr.produce()
		if tr.cfg.DDL { // whose trigger lists it again at once
			r.expect("insert outbox 1")
		} else {
			r.expect("gap [public.outbox] false []")
		}
		_, err := rows.read(false)
		tr.must(err)

		stop()
		tr.eventually("the slot to be free", func() bool {
			return tr.source.Query(t, "SELECT pg_drop_replication_slot(slot_name) IS NULL FROM pg_replication_slots WHERE database = current_database() AND NOT active") != ""
		})
		tr.cfg.Reseed = true
		tr.produce()
		tr.source.Exec(t, "INSERT INTO outbox VALUES (2)")
		got, err := r.read(true)
		tr.must(err)
		require.Equal(t, "gap [] true [a]", got[0])
		require.Equal(t, "insert outbox 2", got[len(got)-1])
		rows.expect("gap [] false [a]", "truncate outbox; insert outbox 1", "insert outbox 2")
	})
}

func TestMessages(t *testing.T) {
	withAndWithoutDDL(t, outbox+"CREATE TABLE other (id int PRIMARY KEY);", func(t *testing.T, tr *trip) {
		tr.cfg.Messages = []string{"a", "b"}
		stop := tr.produce()
		all := tr.eventReader(func(c *consumer.Config) { c.ChangesOnly, c.Messages, c.MemoryBytes = true, []string{"a", "b"}, 1 })
		some := tr.eventReader(func(c *consumer.Config) { c.Tables, c.Messages = []string{"other"}, []string{"b"} })
		only := tr.eventReader(func(c *consumer.Config) { c.MessagesOnly, c.Messages = true, []string{"a"} })
		tr.source.Exec(t, `BEGIN; SELECT pg_logical_emit_message(true, 'a', '\x00ff'::bytea); INSERT INTO outbox VALUES (1);
				SELECT pg_logical_emit_message(true, 'ab', 'not chosen'), pg_logical_emit_message(false, 'a', 'not transactional');
				SELECT pg_logical_emit_message(true, 'b', repeat('x', 2000000)); INSERT INTO other VALUES (2);
				SAVEPOINT s; SELECT pg_logical_emit_message(true, 'a', 'undone'); ROLLBACK TO s; COMMIT;
			BEGIN; SELECT pg_logical_emit_message(true, 'a', 'never'); ROLLBACK;
			BEGIN; SELECT pg_logical_emit_message(true, 'a', ''); COMMIT;`)
		all.expect(`a "\x00\xff" 2; insert outbox 1; b "xxxxxxxx" 2000000; insert other 2`, `a "" 0`)
		some.expect("truncate other", `b "xxxxxxxx" 2000000; insert other 2`)
		only.expect(`a "\x00\xff" 2`, `a "" 0`)
		tr.awaitLog("not transactional")

		// A mirror does without them.
		stop()
		tr.cfg.Messages = []string{"b"}
		tr.source.Exec(t, "BEGIN; SELECT pg_logical_emit_message(true, 'b', 'again'); INSERT INTO outbox VALUES (3); COMMIT")
		tr.produce()
		tr.catchUp(pgsink.MirrorOptions{})
		tr.assertEqual()
		some.expect(`b "again" 5`)
		_, err := only.read(true)
		require.ErrorContains(t, err, `carries no messages with the prefix "a"`)
	})
}

func TestMessagesThatWereNotCarriedForAWhile(t *testing.T) {
	tr := newTrip(t, outbox)
	for _, prefixes := range [][]string{{"a"}, nil, {"a"}} {
		tr.cfg.Messages = prefixes
		stop := tr.produce()
		tr.source.Exec(t, "SELECT pg_logical_emit_message(true, 'a', 'm')")
		tr.transactions(consumer.FromNow())
		stop()
	}
	tr.produce()
	tr.eventReader(func(c *consumer.Config) { c.MessagesOnly, c.Messages = true, []string{"a"} }).expect(`a "m" 1`, "gap [] false [a]", `a "m" 1`)
}

func TestChangesOnlyFromTheFirstSnapshotToItsExpiry(t *testing.T) {
	tr := newTrip(t, outbox+"INSERT INTO outbox SELECT -g FROM generate_series(1, 2000) g")
	tr.cfg.Messages, tr.cfg.CopyBytesPerSecond, tr.cfg.CopyWorkers = []string{"a"}, 1, 1
	stop := tr.background("the producer", tr.newProducer().Run)
	tr.awaitLog("taking a snapshot")
	tr.source.Exec(t, "BEGIN; INSERT INTO outbox VALUES (1); SELECT pg_logical_emit_message(true, 'a', 'early'); COMMIT")
	stop()
	tr.cfg.CopyBytesPerSecond = 0
	tr.produce()
	choose := func(c *consumer.Config) { c.ChangesOnly, c.Messages, c.Resnapshot = true, []string{"a"}, true }
	r := tr.eventReader(choose)
	r.expect(`insert outbox 1; a "early" 5`, "gap [public.outbox] false []")

	tr.source.Exec(t, "TRUNCATE outbox")
	tr.eventReader(func(c *consumer.Config) { c.Start = consumer.FromFreshSnapshot() }).expect("truncate outbox")
	client, err := kgo.NewClient(kgo.SeedBrokers(tr.cfg.Brokers...))
	tr.must(err)
	defer client.Close()
	var before kadm.Offsets
	before.AddOffset(wire.MarksTopic(tr.cfg.Namespace), 0, position.Reveal(position.Opaque(r.at)).Mark+1, -1)
	_, err = kadm.NewClient(client).DeleteRecords(t.Context(), before)
	tr.must(err)
	tr.source.Exec(t, "INSERT INTO outbox VALUES (2)")
	r.expect("gap [] true [a]", "insert outbox 2")
	tr.eventReader(choose).expect("gap [] true [a]", "insert outbox 2")
}

func TestChangesOnlyReportsATableThatLeavesThePublication(t *testing.T) {
	tr := newTrip(t, outbox+"CREATE TABLE other (id int PRIMARY KEY);")
	tr.source.Exec(t, "CREATE PUBLICATION mine FOR TABLE outbox, other")
	tr.cfg.Publication = "mine"
	tr.produce()
	tr.source.Exec(t, "ALTER PUBLICATION mine DROP TABLE outbox")
	tr.eventReader(changesOnly).expect("gap [public.outbox] false []", "remove outbox")
}
