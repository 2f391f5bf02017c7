package cli

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

// These follow the entries of docs/runbook.md.

func TestPoisonTransactionIsSkippedAndPositionMoved(t *testing.T) {
	p := newPipeline(t)
	p.run("position TARGET").Exits(exitFailed, "no sink has run")
	p.stream("")
	p.applyAll("").Exits(exitOK)
	p.target.Exec(t, "ALTER TABLE orders ADD CHECK (note <> 'poison')")
	p.source.Exec(t, "INSERT INTO orders VALUES (2, 'before'); INSERT INTO orders VALUES (3, 'poison'); INSERT INTO orders VALUES (4, 'after')")
	failure := p.applyAll("").Exits(exitFailed, "check constraint").Output()
	lsn := regexp.MustCompile(`at (\w+/\w+) \(xid`).FindStringSubmatch(failure)[1]

	var before struct{ Position string }
	shown := p.run("position TARGET --json").Exits(exitOK).Stdout()
	wantShape(t, shown, "{lsn:string position:string running:bool sink:string tables:[{name:string schema:string}] updated_at:string}")
	require.NoError(t, json.Unmarshal([]byte(shown), &before))
	p.run("position TARGET --sink "+p.name+"x").Exits(exitFailed, "did you mean")
	p.run("position TARGET --skip "+p.source.LSN(t)).Exits(exitFailed, "nothing was skipped")
	p.run("position TARGET --skip "+lsn).Exits(exitOK, "moved the sink")
	p.run("position TARGET --skip "+lsn).Exits(exitFailed, "already past")
	p.run("position TARGET --set " + before.Position).Exits(exitOK)
	p.applyAll("").Exits(exitFailed, lsn)
	p.run("position TARGET --skip " + lsn).Exits(exitOK)
	p.applyAll("").Exits(exitOK)
	equal(t, "the target", p.target.Query(t, allOrders), "1|first\n2|before\n4|after")

	p.target.Exec(t, "ALTER TABLE orders DROP CONSTRAINT orders_note_check")
	start(t, "position --reset --sink "+p.name+" --target "+p.target.URL).Exits(exitOK, "position  none")
	equal(t, "the sinks after a reset", len(p.status("TARGET").Consumers), 1)
	p.run("position TARGET --skip "+lsn).Exits(exitFailed, "skipping it would lose whole tables")
	p.applyAll("").Exits(exitFailed, "--replace")
	p.applyAll("--replace").Exits(exitOK)
	p.awaitMirror()
}

func TestDriftedTargetIsRepaired(t *testing.T) {
	p := newPipeline(t)
	p.stream("")
	p.applyAll("").Exits(exitOK)
	p.target.Exec(t, "DELETE FROM orders")
	p.source.Exec(t, "UPDATE orders SET note = 'changed'")
	p.applyAll("").Exits(exitBroken, "has drifted", "--repair public.orders")
	p.run("snapshot --tables order").Exits(exitFailed, `did you mean "public.orders"?`)
	p.run("snapshot --tables public.orders").Exits(exitOK, "public.orders  1").Omits("items")
	p.applyAll("--repair public.orders").Exits(exitOK)
	p.awaitMirror()
}

func TestLostSlotIsReseeded(t *testing.T) {
	p := newPipeline(t)
	server := testenv.Postgres(t, map[string]string{"max_slot_wal_keep_size": "32MB", "wal_keep_size": "0"})
	p.source = testenv.DatabaseOn(t, server)
	p.source.Exec(t, shopSchema)
	producer := p.stream("")
	p.run("apply TARGET --evolve")
	p.awaitMirror()
	producer.Stop().Exits(exitOK)
	p.run("status SOURCE").Exits(exitOK, "short of its limit")
	p.run("doctor SOURCE").Exits(exitOK, "no producer is running")

	for id := 2; !p.status("SOURCE").Slot.Lost; id++ {
		p.source.Exec(t, "INSERT INTO orders SELECT max(id) + 1 FROM orders; SELECT pg_switch_wal(); CHECKPOINT")
		equal(t, "the slot outlasting its limit", id > 10, false)
	}
	p.run("doctor SOURCE").Exits(exitFound, "invalidated slot")
	p.produce("").Exits(exitBroken, "--reseed")
	producer = p.stream("--reseed")
	p.awaitMirror()

	producer.Stop().Exits(exitOK)
	p.eventually("the slot to be dropped", func() bool {
		p.source.Query(t, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active")
		return p.traces() == "publication"
	})
	p.run("status SOURCE").Exits(exitOK, "is LOST")
	p.run("doctor SOURCE").Exits(exitFound, "gone from the source")
}

func TestRetentionTrimsMarks(t *testing.T) {
	p := newPipeline(t)
	producer := p.stream("")
	p.applyAll("--sink late").Exits(exitOK)
	late := p.target
	p.target = testenv.TargetDatabase(t)
	current := p.run("apply TARGET --evolve")
	p.awaitMirror()
	producer.Stop().Exits(exitOK)

	// Each order is mirrored before the next, so the running sink stays current.
	trimPast := func(offset int64) (start int64) {
		p.eventually("the marks to be trimmed", func() bool {
			p.source.Exec(t, "INSERT INTO orders SELECT max(id) + 1 FROM orders")
			p.awaitMirror()
			starts, err := p.admin.ListStartOffsets(t.Context(), p.name+"._marks")
			require.NoError(t, err)
			start = starts[p.name+"._marks"][0].Offset
			return start > offset
		})
		return start
	}
	producer = p.stream("--retention 3s")
	trimmed := trimPast(10)
	configs, err := p.admin.DescribeTopicConfigs(t.Context(), p.name+".public.orders", p.name+"._marks")
	require.NoError(t, err)
	for _, topic := range configs {
		for _, config := range topic.Configs {
			if config.Key == "retention.ms" {
				equal(t, topic.Name+" expiring by itself", config.MaybeValue() == "3000", topic.Name == p.name+".public.orders")
			}
		}
	}
	producer.Stop().Exits(exitOK).Omits("could not")
	producer = p.stream("--retention 3s")
	trimPast(trimmed)
	current.Stop().Exits(exitOK)

	p.target = late
	p.applyAll("--sink late").Exits(exitBroken, "unbottle snapshot")
	p.run("status TARGET").Exits(exitOK, "EXPIRED")
	producer.Stop().Exits(exitOK, "restating all tables").Omits("could not")

	// A snapshot expires with its first mark, as it may while no producer restates it.
	p.stream("--retention 1h") // so that the new snapshots outlast a slow machine
	p.run("snapshot").Exits(exitOK)
	ends, err := p.admin.ListEndOffsets(t.Context(), p.name+"._marks")
	require.NoError(t, err)
	p.source.Exec(t, "ALTER TABLE orders ADD n int") // for a later mark with the state
	p.run("tail --until " + p.source.LSN(t)).Exits(exitOK)
	_, err = p.admin.DeleteRecords(t.Context(), ends.Offsets())
	require.NoError(t, err)
	p.run("tail").Exits(exitBroken, "unbottle snapshot")
	p.run("status").Exits(exitOK, "snapshot   expired")
	p.run("doctor").Exits(exitOK, "snapshot has expired")
	p.run("snapshot").Exits(exitOK)
	p.applyAll("--sink late --resnapshot").Exits(exitOK)
	p.awaitMirror()
}

func TestCutOver(t *testing.T) {
	p := newPipeline(t)
	for _, db := range []*testenv.DB{p.source, p.target} {
		db.Exec(t, "CREATE TABLE tickets (id serial PRIMARY KEY)")
	}
	producer, apply := p.stream(""), p.run("apply TARGET --evolve")
	p.source.Exec(t, "INSERT INTO tickets DEFAULT VALUES; ALTER DATABASE "+p.source.Name+" SET default_transaction_read_only = on")
	p.run("apply TARGET --evolve --until " + p.source.Query(t, "SELECT pg_current_wal_lsn()")).Exits(exitOK)
	both := " --source " + p.source.URL + " --target " + p.target.URL
	apply.Stop().Exits(exitOK)
	start(t, "verify"+both).Exits(exitOK)
	start(t, "sequences"+both).Exits(exitOK)
	equal(t, "the next ticket", p.target.Query(t, "INSERT INTO tickets DEFAULT VALUES RETURNING id"), "2")
	producer.Stop().Exits(exitOK)
	p.run("drop SOURCE --yes").Exits(exitOK)
	equal(t, "the source", p.traces(), "")
}

func TestProducerFindsThePrimaryAmongHosts(t *testing.T) {
	p := newPipeline(t)
	url := strings.Replace(p.source.URL, "@", "@"+freeAddress(t)+",", 1) + "&target_session_attrs=primary"
	p.stream("--source " + url)
	p.source.Exec(t, "INSERT INTO orders VALUES (2)")
	p.applyAll("").Exits(exitOK)
	p.awaitMirror()
}

func TestRemediesForQuotedNamesSurviveAShell(t *testing.T) {
	p := newPipeline(t)
	// argument returns what a shell makes of the text that follows a flag in a message.
	argument := func(message, flag, end string) string {
		_, text, _ := strings.Cut(message, flag+" ")
		text, _, _ = strings.Cut(text, end)
		word, err := exec.Command("sh", "-c", "printf %s "+text).Output()
		require.NoError(t, err)
		return string(word)
	}
	p.source.Exec(t, `CREATE TABLE "Cart's" (id int PRIMARY KEY, "Sum" numeric); INSERT INTO "Cart's" VALUES (1, 1)`)
	p.target.Exec(t, `CREATE TABLE "Cart's" (id int PRIMARY KEY, "Sum" numeric(5, 2))`)
	p.stream("")
	accept := " --accept-loss " + argument(p.run("doctor SOURCE TARGET").Exits(exitFound).Stdout(), "--accept-loss", " allows")
	p.applyAll(accept).Exits(exitOK)
	equal(t, "the cart", p.target.Query(t, `TABLE "Cart's"`), "1|1.00")

	p.target.Exec(t, `DELETE FROM "Cart's"`)
	p.source.Exec(t, `UPDATE "Cart's" SET "Sum" = 2`)
	drift := p.applyAll(accept).Exits(exitBroken).Output()
	p.run("snapshot --tables " + argument(drift, "snapshot --tables", "`")).Exits(exitOK)
	p.applyAll(accept + " --repair " + argument(drift, "--repair", "`")).Exits(exitOK)
	equal(t, "the cart", p.target.Query(t, `TABLE "Cart's"`), "1|2.00")
}
