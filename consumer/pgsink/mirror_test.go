package pgsink_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/postgres/mirror"
	"github.com/unbottle/unbottle/internal/postgres/sinkstate"
)

var plainly pgsink.MirrorOptions

func TestUntilStopsExactly(t *testing.T) {
	l := newLab(t, itemsSchema)
	l.Snapshot(tables(items), insert(1))
	l.Commit(insert(2))
	third := l.Commit(insert(3))
	idle := l.Add(unbottle.Transaction{Idle: true})
	for _, c := range []struct {
		until unbottle.LSN
		want  string
	}{{1, "1"}, {third.LSN, "1 2"}, {1, "1 2"}, {idle.Position.LSN(), "1 2 3"}} {
		l.cfg.Until = c.until
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		require.NoError(l, pgsink.Mirror(ctx, l.cfg, plainly))
		cancel()
		l.expect(allItems, c.want)
		if at := l.position().LSN(); at < c.until {
			t.Errorf("until %s left the position at %s", c.until, at)
		}
	}
	if p := l.state(); p.Transactions != 1 || p.Changes != 1 || !p.CommitTime.Equal(third.Time) || p.Position != idle.Position || p.Active {
		t.Errorf("the last run reported %+v", p)
	}
	l.cfg.Until++
	l.expectError(l.mirror(plainly), "the source ended")
}

func TestFirstSnapshotNeedsReplace(t *testing.T) {
	l := newLab(t, itemsSchema+"INSERT INTO items VALUES (9)")
	l.Snapshot(tables(items), insert(1))
	l.expectError(l.mirror(plainly), "public.items", "MirrorOptions.Replace")
	l.expect(allItems, "9")
	require.NoError(l, l.mirror(pgsink.MirrorOptions{Replace: true}))
	l.expect(allItems, "1")

	reader := l.db.Connect(t)
	_, err := reader.Exec(t.Context(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	require.NoError(l, err)
	l.Snapshot(tables(items), bulky(2)...)
	require.NoError(l, l.mirror(plainly))
	l.expect("SELECT min(id), count(*) FROM items", "2|1500")
	var seen string
	require.NoError(l, reader.QueryRow(t.Context(), allItems).Scan(&seen))
	if seen != "1" {
		t.Errorf("an earlier reader sees %q", seen)
	}
	if rows := l.state().SnapshotRows; rows != 1500 {
		t.Errorf("reported %d rows", rows)
	}
}

func TestATransactionThatFailsMidwayLeavesNothing(t *testing.T) {
	l := newLab(t, itemsSchema)
	lost := &unbottle.DataLossError{Topic: "items"}
	first := l.Commit(insert(1))
	l.Commit(append(bulky(2), ct.Fail(lost))...)
	if err := l.mirror(plainly); !errors.Is(err, lost) || l.position() != first.Position {
		t.Errorf("got %v at %s", err, l.position().LSN())
	}
	l.expect(allItems, "1")
}

func TestDriftIsNamedAndRepaired(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE TABLE others (id int)")
	others := ct.Table("others", "id int")
	l.Snapshot(tables(items, others), insert(1), insert(2))
	require.NoError(l, l.mirror(plainly))
	l.db.Exec(t, "DELETE FROM items WHERE id = 2")
	good := l.Commit(update(1, "a"))
	bad := l.Commit(ct.Insert(others, ct.Row{"id": 1}), update(2, "b"))
	l.Commit(ct.Insert(others, ct.Row{"id": 2}))

	err := l.mirror(plainly)
	l.expectError(err, "public.items", `(id="2")`, bad.LSN.String(), "no such row", "MirrorOptions.Repair public.items")
	if drift, ok := errors.AsType[*pgsink.DriftError](err); !ok || drift.XID != bad.XID || l.position() != good.Position {
		t.Fatalf("got %#v at %s", err, l.position().LSN())
	}
	repair := pgsink.MirrorOptions{Repair: []unbottle.TableName{items.TableName}}
	require.NoError(l, l.mirror(repair))
	l.expect("SELECT count(*) FROM others", "0")

	l.Snapshot(tables(items), insert(1), insert(2), insert(3))
	l.Commit(update(2, "c"))
	require.NoError(l, l.mirror(repair))
	l.expect(allItems, "1 2c 3")
	l.expect("SELECT count(*) FROM others", "2")
}

func TestStaleTablesHoldBackEveryCommit(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE TABLE others (id int)")
	others, stale := ct.Table("others", "id int"), []unbottle.TableName{items.TableName}
	l.startMirror(plainly)
	sound := l.Commit(insert(1))
	l.Add(unbottle.Transaction{Stale: stale}, update(9, "fits no row"), ct.Insert(others, ct.Row{"id": 1}))
	l.Add(unbottle.Transaction{Stale: stale, Idle: true})
	l.await(sound)
	l.eventually("the wait", func() bool { return strings.Contains(l.state().Waiting, "public.items") })
	l.expect("SELECT count(*) FROM others", "0")
	// An open write would block a snapshot on the same server.
	l.expect("SELECT count(backend_xid) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND query NOT LIKE 'INSERT INTO unbottle.sinks%'", "0")

	l.await(l.Snapshot(tables(items), insert(9)))
	l.expect("SELECT items.id, others.id, items.xmin = others.xmin FROM items, others", "9|1|t")

	l.Add(unbottle.Transaction{Stale: stale}, ct.Insert(others, ct.Row{"id": 2}))
	l.await(l.Add(unbottle.Transaction{Idle: true}))
	l.await(l.Add(unbottle.Transaction{Removes: stale}))
	l.expect("SELECT (SELECT count(*) FROM items), count(*) FROM others", "1|2")
	if !l.logged("no longer published") {
		t.Error("the removal was not logged")
	}
}

func TestUntilGoesPastStaleTables(t *testing.T) {
	l := newLab(t, itemsSchema)
	l.cfg.Until = l.Add(unbottle.Transaction{Stale: []unbottle.TableName{items.TableName}}, insert(1)).Position.LSN()
	l.Snapshot(tables(items), insert(2))
	l.Commit(insert(3))
	require.NoError(l, l.mirror(plainly))
	l.expect(allItems, "2")
}

func TestMissingTablesAndColumnsAreWaitedFor(t *testing.T) {
	l := newLab(t, itemsSchema)
	l.startMirror(plainly)
	l.Snapshot(tables(items, ct.Table("app.empty", "id bigint key")), insert(1))
	l.eventually("the DDL", func() bool { return l.logged(`CREATE TABLE \"app\".\"empty\" (\"id\" bigint, PRIMARY KEY (\"id\"));`) })
	l.db.Exec(t, "CREATE SCHEMA app; CREATE TABLE app.empty (id bigint)")

	before := l.Commit(insert(2))
	wider := l.Commit(append(bulky(3), ct.Insert(ct.Table("items", "id integer key", "v text", "n numeric(5,2)"), ct.Row{"id": 0, "n": "1.50"}))...)
	l.eventually("the DDL", func() bool { return l.logged(`ADD COLUMN \"n\" numeric(5,2);`) })
	if l.expect(allItems, "1 2"); l.position() != before.Position {
		t.Errorf("waiting at %s", l.position().LSN())
	}
	l.db.Exec(t, "ALTER TABLE items ADD n numeric")
	l.await(wider)
	l.expect("SELECT count(*), sum(n) FROM items", "1503|1.50")
}

func TestDDLOnTheTargetIsNoticed(t *testing.T) {
	l := newLab(t, "CREATE TABLE items (id int PRIMARY KEY, v date)")
	l.startMirror(pgsink.MirrorOptions{AcceptLoss: map[unbottle.TableName][]string{items.TableName: {"v"}}})
	l.await(l.Commit(insert(1), update(1, "2020-01-01")))
	// The prepared statement would cut this to a date, without any error.
	l.db.Exec(t, "ALTER TABLE items ALTER v TYPE timestamp")
	l.await(l.Commit(update(1, "2020-01-01 12:30:00")))
	l.expect("SELECT v FROM items", "2020-01-01 12:30:00")
	l.db.Exec(t, "BEGIN; DROP TABLE items; CREATE TABLE items (v text, id bigint); INSERT INTO items VALUES (NULL, 1); COMMIT")
	l.await(l.Commit(update(1, "no date")))
	l.expect(allItems, "1no date")
}

func TestARefusedRowIsNamed(t *testing.T) {
	l := newLab(t, "CREATE TABLE items (id int PRIMARY KEY CHECK (id < 3), v text)")
	l.Commit(insert(1))
	bad := l.Commit(insert(2), insert(3))
	l.expectError(l.mirror(plainly), `insert of public.items (id="3")`, bad.LSN.String(), "items_id_check")
	l.expect(allItems, "1")
}

func TestChangesThatCannotBeAppliedAreRefused(t *testing.T) {
	keyless := ct.Table("items", "id int", "v")
	keyless.FullIdentity = false
	for want, change := range map[string]ct.Change{
		"does not say which row": ct.Delete(keyless, nil),
		"never writes to":        ct.Truncate(ct.Table("unbottle.positions")),
		"is not a table":         ct.Truncate(ct.Table("seen")),
	} {
		t.Run(want, func(t *testing.T) {
			l := newLab(t, itemsSchema+"CREATE VIEW seen AS TABLE items")
			l.Commit(insert(1))
			l.Commit(change)
			l.expectError(l.mirror(plainly), want)
			l.expect(allItems, "1")
		})
	}
}

func TestLeastPrivileges(t *testing.T) {
	l := newLab(t, itemsSchema+`ALTER TABLE items ENABLE ROW LEVEL SECURITY;
		CREATE TABLE parts (item int REFERENCES items ON DELETE CASCADE);
		CREATE TRIGGER quiet BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`)
	role, parts := l.useRole(), ct.Table("parts", "item int")
	l.Snapshot(tables(items, parts), ct.Insert(parts, ct.Row{"item": 1}), insert(1), insert(2))
	l.Commit(ct.Delete(items, ct.Row{"id": 1}), ct.Delete(parts, ct.Row{"item": 1}), ct.Update(items, nil, ct.Row{"id": 2}))
	l.expectError(l.mirror(plainly), "CREATE SCHEMA unbottle AUTHORIZATION")

	// Each first fix is what the next check finds wanting, until it finds nothing.
	var fixes []string
	for {
		problems, _, err := mirror.Check(t.Context(), mirror.Checkup{URL: l.cfg.Target, Sink: "test", Tables: tables(items, parts)})
		require.NoError(l, err)
		if len(problems) == 0 || len(fixes) > 5 {
			break
		}
		if len(fixes) == 1 {
			l.expectError(l.mirror(plainly), "session_replication_role", "DISABLE TRIGGER quiet", "DROP CONSTRAINT parts_item_fkey", "BYPASSRLS", "GRANT SELECT")
		}
		fixes = append(fixes, problems[0].Fix)
		l.db.Exec(t, problems[0].Fix)
		if strings.Contains(problems[0].Fix, "SCHEMA unbottle") {
			l.expect("SELECT to_regclass('unbottle.positions')", "")
		}
	}
	if len(fixes) != 5 {
		t.Errorf("the fixes were %q", fixes)
	}
	require.NoError(l, l.mirror(plainly))
	l.expect(allItems, "2")
	l.expect("SELECT rolsuper FROM pg_roles WHERE rolname = '"+role+"'", "f")
}

func TestDeferrableKeysNeedNoReplicaRole(t *testing.T) {
	l := newLab(t, itemsSchema+"CREATE TABLE parts (item int REFERENCES items DEFERRABLE)")
	l.db.Exec(t, fmt.Sprintf("CREATE SCHEMA unbottle AUTHORIZATION %s; GRANT SELECT, INSERT, UPDATE, DELETE ON items, parts TO %[1]s", l.useRole()))
	parts := ct.Table("parts", "item int")
	l.Snapshot(tables(items, parts), append([]ct.Change{ct.Insert(parts, ct.Row{"item": 1500})}, bulky(1)...)...)
	last := l.Snapshot(tables(items), insert(1500))
	l.Commit(ct.Delete(items, ct.Row{"id": 1500}))
	l.expectError(l.mirror(plainly), "parts_item_fkey")
	if l.expect(allItems, "1500"); l.position() != last.Position {
		t.Errorf("stopped at %s", l.position().LSN())
	}
}

func TestReferencedValuesChangeHandsWithoutTheReplicaRole(t *testing.T) {
	l := newLab(t, `CREATE TABLE items (id int PRIMARY KEY, v text UNIQUE); CREATE TABLE parts (v text REFERENCES items (v) DEFERRABLE);
		INSERT INTO items SELECT i, i FROM generate_series(1, 50) i; INSERT INTO parts SELECT v FROM items`)
	l.db.Exec(t, fmt.Sprintf("CREATE SCHEMA unbottle AUTHORIZATION %s; GRANT SELECT, INSERT, UPDATE, DELETE ON items TO %[1]s", l.useRole()))
	rotation := []ct.Change{update(50, "spare")}
	for id := 49; id > 0; id-- {
		rotation = append(rotation, update(id, fmt.Sprint(id+1)))
	}
	l.Commit(append(rotation, update(50, "1"))...)
	require.NoError(l, l.mirror(plainly))
	l.expect("SELECT count(*) FROM items WHERE v::int = id % 50 + 1", "50")
	require.False(l, l.logged("a batch failed"))
}

func TestIdleProgressIsThrottledUnlessAwaited(t *testing.T) {
	l := newLab(t, itemsSchema)
	l.startMirror(plainly)
	first := l.Commit(insert(1))
	l.await(first)
	begun, idle := time.Now(), first
	for range 20 {
		idle = l.Add(unbottle.Transaction{Idle: true})
		time.Sleep(10 * time.Millisecond)
	}
	if l.position() != first.Position && time.Since(begun) < 2*time.Second {
		t.Error("progress that nobody waits for was saved at once")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second) // less than the throttle
	defer cancel()
	require.NoError(l, pgsink.Wait(ctx, l.db.Connect(t), "test", idle.Position.LSN()))
	l.await(l.Add(unbottle.Transaction{Idle: true}))
}

func TestAMovedPositionIsFollowed(t *testing.T) {
	l := newLab(t, itemsSchema)
	l.startMirror(pgsink.MirrorOptions{Replace: true})
	first := l.Snapshot(tables(items), insert(1))
	poison := l.Commit(ct.Truncate(ct.Table("nowhere")))
	last := l.Commit(insert(2))
	l.eventually("the wait", func() bool { return l.state().Waiting != "" })
	require.NoError(l, sinkstate.Move(t.Context(), l.db.URL, "test", first.Position, poison.Position))
	l.await(last)

	l.db.Exec(t, "CREATE TABLE nowhere (); INSERT INTO items VALUES (9)")
	require.NoError(l, sinkstate.Move(t.Context(), l.db.URL, "test", last.Position, unbottle.Position{}))
	l.await(last)
	l.expect(allItems, "1 2")
}

func TestBadConfigurations(t *testing.T) {
	l := newLab(t, "")
	for want, edit := range map[string]func(*pgsink.Config){
		"Config.Target":   func(c *pgsink.Config) { c.Target = "" },
		"Config.Name":     func(c *pgsink.Config) { c.Name = "" },
		"Config.Source":   func(c *pgsink.Config) { c.Source = nil },
		"is not valid":    func(c *pgsink.Config) { c.Target = "postgres://u:secret@127.0.0.1:port/db" },
		"database's name": func(c *pgsink.Config) { c.Target = strings.Replace(c.Target, l.db.Name, "absent", 1) },
	} {
		cfg := l.cfg
		edit(&cfg)
		err := pgsink.Mirror(t.Context(), cfg, plainly)
		if l.expectError(err, want); strings.Contains(err.Error(), "secret") {
			t.Errorf("the password is in %q", err)
		}
	}
}
