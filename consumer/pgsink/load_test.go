package pgsink_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/internal/preload"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
)

const (
	pingsSchema = "CREATE TABLE pings (id int PRIMARY KEY);"
	noStages    = "SELECT count(*) FROM pg_class WHERE relpersistence = 't'"
)

var pings = ct.Table("pings", "id integer key")

func ping(id int) ct.Change           { return ct.Insert(pings, ct.Row{"id": id}) }
func item(id int, v string) ct.Change { return ct.Insert(items, ct.Row{"id": id, "v": v}) }

// randomFold takes steps over a few keys, and keeps the rows that they lead to.
type randomFold struct {
	*rand.Rand
	source   *backfills
	backfill *preload.Backfill
	keyless  bool
	rows     []ct.Row
}

func (f *randomFold) take(steps int) {
	texts := []any{nil, "", "a\tb\\\n\"é\x01", strings.Repeat("long", 50)}
	for range steps {
		// 1.0 and 1.00 are equal, and not the same.
		number := strconv.Itoa(f.IntN(40))
		row := ct.Row{"id": number + []string{".0", ".00"}[f.IntN(2)], "v": texts[f.IntN(len(texts))], "j": `{"n":  ` + strconv.Itoa(f.IntN(2)) + "}"}
		at := slices.IndexFunc(f.rows, func(r ct.Row) bool { return strings.HasPrefix(r["id"].(string), number+".") })
		switch dice := f.IntN(100); {
		case dice == 0:
			f.source.step(f.backfill, preload.Empty, nil)
			f.rows = nil
		case at < 0 || f.keyless && dice < 40:
			f.source.step(f.backfill, preload.Read, row)
			f.rows = append(f.rows, row)
		case f.keyless && dice < 60:
			f.source.step(f.backfill, preload.Put, f.rows[at])
			f.rows = append(f.rows, f.rows[at])
		case f.keyless || dice < 30:
			f.source.step(f.backfill, preload.Remove, f.rows[at])
			f.rows = slices.Delete(f.rows, at, at+1)
		default:
			row["id"] = f.rows[at]["id"]
			if dice < 70 {
				delete(row, "v")
			}
			f.source.step(f.backfill, preload.Put, row)
			f.rows[at] = maps.Clone(f.rows[at])
			maps.Copy(f.rows[at], row)
		}
	}
}

func (f *randomFold) expect() {
	conn := f.source.db.Connect(f.source)
	defer conn.Close(f.source.Context())
	rows, err := conn.Query(f.source.Context(), "SELECT id::text, v, j::text FROM things")
	require.NoError(f.source, err)
	var got []ct.Row
	for rows.Next() {
		values, err := rows.Values()
		require.NoError(f.source, err)
		got = append(got, ct.Row{"id": values[0], "v": values[1], "j": values[2]})
	}
	require.ElementsMatch(f.source, f.rows, got)
}

func TestATableEndsAsTheFoldOfItsBackfill(t *testing.T) {
	const columns = "CREATE TABLE things (id numeric, v text, j json, own int DEFAULT 7"
	for name, schema := range map[string]string{
		"keyed":       columns + ", PRIMARY KEY (id))",
		"unindexed":   columns + ")",
		"keyless":     columns + ")",
		"partitioned": columns + ", PRIMARY KEY (id)) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF things FOR VALUES FROM (0) TO (20); CREATE TABLE high PARTITION OF things DEFAULT",
		"triggered": columns + ", PRIMARY KEY (id)); CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';" +
			"CREATE TRIGGER keep BEFORE INSERT ON things FOR EACH ROW EXECUTE FUNCTION keep(); ALTER TABLE things ENABLE ALWAYS TRIGGER keep",
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, schema)
			things := ct.Table("things", "id numeric key", "v text", "j json")
			things.Columns[0].Key = name != "keyless"
			b := l.withBackfills()
			b.seeding = true
			l.startMirror(plainly)
			for round, standing := range []preload.Standing{preload.Awaited, preload.Current, preload.Awaited, preload.Joining, preload.Current} {
				f := &randomFold{Rand: rand.New(rand.NewPCG(uint64(round), 1)), source: b, backfill: b.begin(things, standing), keyless: name == "keyless"}
				if round == 2 {
					l.Add(unbottle.Transaction{Idle: true, Stale: []unbottle.TableName{things.TableName}})
				}
				f.take(100)
				if round > 0 || name != "triggered" {
					b.awaitRead(200*round + 100)
				}
				f.take(100)
				l.await(b.end())
				b.awaitRows("SELECT count(*) FROM unbottle.deferred", "0")
				f.expect()
				l.Add(unbottle.Transaction{Idle: true})
			}
			l.expect(noStages, "0")
			b.expectNoFallback()
		})
	}
}

func TestASnapshotWritesOnlyRowsThatDiffer(t *testing.T) {
	const untouched = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM items WHERE own"
	for _, backfilled := range []bool{false, true} {
		t.Run(fmt.Sprint("backfilled ", backfilled), func(t *testing.T) {
			l := newLab(t, "CREATE TABLE items (id bigint PRIMARY KEY, v text UNIQUE, own bool);"+
				"INSERT INTO items VALUES (1, 'a', true), (2, 'c', true), (3, 'b', true), (4, 'gone', true)")
			if backfilled {
				b := l.withBackfills()
				b.rows(b.begin(items, preload.Awaited), "1", "a", "2", "b", "3", "c", "5", "e")
				b.end()
			} else {
				l.Snapshot(tables(items), item(1, "a"), item(2, "b"), item(3, "c"), item(5, "e"))
			}
			require.NoError(t, l.mirror(pgsink.MirrorOptions{Replace: true}))
			l.expect(allItems, "1a 2b 3c 5e")
			l.expect(untouched, "1")
		})
	}
}

func TestTheFirstSnapshotIsLoadedOnceAndShownWhole(t *testing.T) {
	l := newLab(t, itemsSchema)
	b := l.withBackfills()
	b.seeding = true
	b.rows(b.begin(items, preload.Awaited), "1", "abandoned")
	l.startMirror(evolving)
	b.awaitRead(1)
	again := b.begin(items, preload.Awaited)
	b.rows(again, "2", "b")
	b.awaitRead(2)
	l.eventually("progress", func() bool { return l.state().Loading == "public.items" })
	l.expect("SELECT pg_relation_size('items') > 0, count(*) FROM items", "t|0")
	b.rows(again, "3", "c")
	l.await(b.end())
	l.expect(allItems, "2b 3c")
	l.eventually("its end, and a Truncate and two Inserts", func() bool { return l.state().Loading == "" && l.state().Changes == 3 })
	b.expectNoFallback()
}

func TestAStalledFirstLoadLeavesNoTransactionOpen(t *testing.T) {
	const writers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL"
	l := newLab(t, itemsSchema)
	b := l.withBackfills()
	b.seeding = true
	backfill := b.begin(items, preload.Awaited)
	b.rows(backfill, "1", "a")
	l.startMirror(plainly)
	b.awaitRead(1)
	b.awaitRows(writers, "1")
	b.mu.Lock()
	b.quiet = time.Hour
	b.mu.Unlock()
	b.awaitRows(writers, "0")
	b.rows(backfill, "2", "b")
	l.await(b.end())
	l.expect(allItems, "1a 2b")
	b.expectNoFallback()
}

func TestTheFirstSnapshotsTablesShareAStage(t *testing.T) {
	l := newLab(t, itemsSchema+`CREATE TABLE others (LIKE items INCLUDING ALL); CREATE SEQUENCE stages;
		CREATE FUNCTION count_stage() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		  PERFORM nextval('public.stages') FROM pg_event_trigger_ddl_commands() WHERE object_identity ~ 'unbottle_stage_[0-9]+$';
		END $$;
		CREATE EVENT TRIGGER count_stage ON ddl_command_end EXECUTE FUNCTION count_stage(); ALTER EVENT TRIGGER count_stage ENABLE ALWAYS`)
	b := l.withBackfills()
	b.seeding = true
	for _, table := range tables(items, ct.Table("others", "id integer key", "v text")) {
		b.rows(b.begin(table, preload.Awaited), "1", "old", "1", table.Name)
	}
	l.startMirror(plainly)
	b.awaitRead(4)
	l.await(b.end())
	l.expect("SELECT items.v, others.v, last_value, is_called FROM items, others, stages", "items|others|1|t")
	b.expectNoFallback()
}

func TestRowsOfDifferentTimesThatCollideAreLoadedFromChanges(t *testing.T) {
	l := newLab(t, "CREATE TABLE items (id int PRIMARY KEY, v text UNIQUE)")
	b := l.withBackfills()
	b.rows(b.begin(items, preload.Awaited), "1", "a", "1", "b", "2", "a")
	b.end(item(1, "b"), item(2, "a"))
	require.NoError(t, l.mirror(plainly))
	l.expect(allItems, "1b 2a")
}

func TestAValueThatABackfillLacksIsNotLeftOut(t *testing.T) {
	for _, rows := range []string{"", "INSERT INTO items VALUES (1, 'old')"} {
		t.Run(rows, func(t *testing.T) {
			l := newLab(t, itemsSchema+rows)
			b := l.withBackfills()
			b.step(b.begin(items, preload.Awaited), preload.Put, ct.Row{"id": "1"})
			b.end(ct.Fail(&unbottle.DataLossError{Reason: "the library's own account"}))
			l.expectError(l.mirror(replacing), "the library's own account")
			require.Zero(t, l.position())
		})
	}
}

// deferredLab has a mirror that has passed a snapshot of items, and cannot read its backfill.
func deferredLab(t *testing.T, standing preload.Standing) (b *backfills, stop func()) {
	l := newLab(t, itemsSchema+pingsSchema)
	b = l.withBackfills()
	stop = l.startMirror(evolving)
	if standing == preload.Current {
		l.await(l.Snapshot(tables(items, pings), item(1, "a"), item(2, "b"), item(3, "c"), item(4, "d")))
		l.db.Exec(t, "UPDATE items SET v = 'edited' WHERE id < 3; DELETE FROM items WHERE id = 4; INSERT INTO items VALUES (9, 'stray')")
	} else {
		l.await(l.Snapshot(tables(pings)))
		l.db.Exec(t, "DROP TABLE items")
	}
	b.reading.Lock()
	b.rows(b.begin(items, standing), "1", "a", "2", "b", "3", "c", "4", "d")
	b.end()
	// The first of these leaves the edited value alone.
	l.Commit(ct.Update(items, nil, ct.Row{"id": 1}), item(5, "e"), ping(1))
	l.await(l.Commit(ct.Update(items, ct.Row{"id": 3}, ct.Row{"id": 6, "v": "f"}), ping(2)))
	l.expect("SELECT count(*) FROM pings", "2")
	return b, stop
}

func TestOtherTablesDoNotWaitForALoad(t *testing.T) {
	const (
		settled = "SELECT count(*) FROM unbottle.deferred"
		want    = "1a 2b 4d 5e 6f"
	)
	for name, standing := range map[string]preload.Standing{"a repair": preload.Current, "a join": preload.Joining} {
		t.Run(name, func(t *testing.T) {
			b, _ := deferredLab(t, standing)
			if standing == preload.Joining {
				b.expect("SELECT to_regclass('items')", "")
			}
			b.reading.Unlock()
			b.awaitRows(settled, "0")
			b.expect(allItems, want)
			b.await(b.Commit(update(2, "later")))
			b.expect(allItems, "1a 2later 4d 5e 6f")
			b.expect(noStages, "0")
			b.expectNoFallback()
		})
		t.Run(name+" that a rival has settled", func(t *testing.T) {
			b, _ := deferredLab(t, standing)
			b.db.Exec(t, "DELETE FROM unbottle.deferred")
			b.reading.Unlock()
			b.eventually("a refusal", func() bool { return b.logged("someone else has settled") })
			require.False(t, b.logged("are in place"))
		})
		t.Run(name+" that a crash interrupts", func(t *testing.T) {
			b, stop := deferredLab(t, standing)
			stop()
			b.startMirror(evolving)
			b.await(b.Commit(ping(3)))
			b.reading.Unlock()
			b.awaitRows(settled, "0")
			b.expect(allItems, want)
			b.expectNoFallback()
		})
		t.Run(name+" that Until waits for", func(t *testing.T) {
			b, stop := deferredLab(t, standing)
			stop()
			b.reading.Unlock()
			b.cfg.Until = 1
			require.NoError(t, b.mirror(evolving))
			b.expect(allItems, want)
			require.EqualValues(t, 1+4, b.state().Changes)
		})
		t.Run(name+" before changes that it cannot follow", func(t *testing.T) {
			b, _ := deferredLab(t, standing)
			b.Commit(update(4, "was missing"), ct.Update(items, ct.Row{"id": 2}, ct.Row{"id": 7}))
			last := b.Commit(ct.Insert(ct.Table("items", "id integer key", "v text", "w text"), ct.Row{"id": 8}))
			b.reading.Unlock()
			b.await(last)
			b.expect(allItems, "1a 4was missing 5e 6f 7b 8")
			b.expectNoFallback()
		})
		t.Run(name+" that is no longer subscribed to", func(t *testing.T) {
			b, stop := deferredLab(t, standing)
			stop()
			b.leftOut = items.TableName
			clear(b.ended)
			b.Commit(ping(3))
			require.NoError(t, b.mirror(evolving))
			b.expect("SELECT count(*), ("+settled+") FROM pings", "3|0")
			require.True(t, b.logged("no longer subscribed to"))
		})
		t.Run(name+" whose backfill is gone, under Until", func(t *testing.T) {
			b, stop := deferredLab(t, standing)
			stop()
			clear(b.ended)
			b.Snapshot(tables(items), item(1, "z"))
			b.cfg.Until = 1
			require.NoError(t, b.mirror(evolving))
			b.expect(allItems, "1z")
		})
		t.Run(name+" whose backfill is gone", func(t *testing.T) {
			b, stop := deferredLab(t, standing)
			stop()
			b.reading.Unlock()
			clear(b.ended)
			b.Commit(ping(3))
			b.startMirror(evolving)
			b.eventually("a wait", func() bool { return b.state().WaitingFor == "snapshot" })
			b.await(b.Snapshot(tables(items), item(1, "z")))
			b.expect(allItems, "1z")
			b.expect(settled, "0")
		})
	}
}

func TestALostDeferralLeavesTheOthersAlone(t *testing.T) {
	b, stop := deferredLab(t, preload.Joining)
	b.step(b.begin(ct.Table("others", "id integer key"), preload.Joining), preload.Read, ct.Row{"id": "1"})
	lost := b.end()
	b.await(lost)
	stop()
	b.reading.Unlock()
	delete(b.ended, lost.Position)
	b.Commit(ping(3))
	b.startMirror(evolving)
	b.awaitRows("SELECT table_name FROM unbottle.deferred", "others")
	b.expect(allItems, "1a 2b 4d 5e 6f")
	b.eventually("a wait", func() bool { return b.state().Waiting == "a snapshot of [public.others]" })
}

func TestUntilWaitsForATableThatIsJoiningAtTheSavedPosition(t *testing.T) {
	l := newLab(t, itemsSchema+pingsSchema)
	l.withBackfills()
	l.cfg.Until = l.Snapshot(tables(pings)).Position.LSN() + 1
	passed := l.Add(unbottle.Transaction{Joining: []unbottle.TableName{items.TableName}}, ping(1))
	for range 2 { // on passing Until, and on resuming there
		stop := l.startMirror(plainly)
		l.await(passed)
		l.eventually("a wait", func() bool { return l.state().Waiting == "a snapshot of the joining tables [public.items]" })
		stop()
	}
	l.Snapshot(tables(items), item(1, "a"))
	l.Commit(item(2, "too late"))
	require.NoError(t, l.mirror(plainly))
	l.expect(allItems, "1a")
}

func TestATableStaysReadableWhileItGainsAFilledColumn(t *testing.T) {
	l := newLab(t, pingsSchema)
	items := ct.Table("items", "id integer key", "v character varying(5)") // and a longer one
	b := l.withBackfills()
	l.startMirror(evolving)
	l.await(l.Snapshot(tables(items, pings), ct.Insert(items, ct.Row{"id": 1})))
	l.db.Exec(t, "INSERT INTO items SELECT generate_series(2, 40000)")
	l.Add(unbottle.Transaction{Stale: []unbottle.TableName{items.TableName}}, ping(1))
	b.step(b.begin(ct.Table("items", "id integer key", "v text", "w text"), preload.Awaited), preload.Read, ct.Row{"id": "1", "v": "a", "w": "new"})
	b.awaitRead(1)
	require.Equal(t, "snapshot", l.state().WaitingFor)

	blocker := l.db.Connect(t)
	_, err := blocker.Exec(t.Context(), "BEGIN; LOCK pings IN SHARE MODE")
	require.NoError(t, err)
	last := b.end()
	l.awaitBlocked(1)
	reader := l.db.Connect(t)
	_, err = reader.Exec(t.Context(), "BEGIN; SELECT FROM items WHERE id = 2 FOR UPDATE")
	require.NoError(t, err)
	require.NoError(t, blocker.Close(t.Context()))
	l.eventually("the delete", func() bool {
		return l.db.Query(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'") == "1"
	})
	l.expect("SELECT count(*), count(w), (SELECT count(*) FROM pings) FROM items", "40000|0|0")
	require.NoError(t, reader.Close(t.Context()))
	l.await(last)
	l.expect("TABLE items", "1|a|new")
}

func TestARoleWithoutTemporaryTablesRewritesTheTable(t *testing.T) {
	l := newLab(t, itemsSchema+"INSERT INTO items VALUES (1)")
	role := l.useRole()
	l.db.Exec(t, fmt.Sprintf("REVOKE TEMPORARY ON DATABASE %s FROM PUBLIC; GRANT CREATE ON DATABASE %[1]s TO %s; GRANT ALL ON items TO %[2]s", l.db.Name, role))
	problems, warnings, err := mirror.Check(t.Context(), mirror.Checkup{URL: l.cfg.Target, Options: mirror.Options{Replace: true}, Tables: tables(items)})
	require.NoError(t, err)
	require.Empty(t, problems)
	require.Contains(t, fmt.Sprint(warnings), "GRANT TEMPORARY")

	b := l.withBackfills()
	for _, id := range []int{2, 3} {
		b.rows(b.begin(items, preload.Current), strconv.Itoa(id), "a")
		b.end(item(id, "a"))
	}
	require.NoError(t, l.mirror(replacing))
	l.expect(allItems, "3a")
	b.expectNoFallback()
}
