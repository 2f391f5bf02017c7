package pgsource

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSlotNamesFitAndDiffer(t *testing.T) {
	if got := SlotName("my-shop", "0123456789abcdef", 7); got != "unbottle_my_shop_01234567_7" {
		t.Errorf("the slot is named %s", got)
	}
	long := strings.Repeat("n", 99)
	a, b := SlotName(long+"a", "ffffffffffffffff", 999_999_999_999), SlotName(long+"b", "ffffffffffffffff", 999_999_999_999)
	if len(a) > 63 || a == b {
		t.Errorf("long namespaces get %s and %s", a, b)
	}
}

func TestHistoryContains(t *testing.T) {
	h := History{Timeline: 3, End: 500, Forks: map[uint32]unbottle.LSN{1: 100}}
	for _, c := range []struct {
		timeline uint32
		lsn      unbottle.LSN
		want     bool
	}{{3, 500, true}, {3, 501, false}, {1, 100, true}, {1, 101, false}, {2, 50, false}, {4, 50, false}} {
		if err := h.Contains(c.timeline, c.lsn); (err == nil) != c.want {
			t.Errorf("timeline %d at %s: %v", c.timeline, c.lsn, err)
		}
	}
}

func snapshotOf(t *testing.T, db *testenv.DB) (*Snapshot, []*pgcatalog.Table) {
	t.Helper()
	source, err := Connect(t.Context(), db.URL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(source.Close)
	snapshot, err := source.TakeSnapshot(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(snapshot.Close)
	catalog, err := pgcatalog.Read(t.Context(), snapshot.Conn, "p")
	if err != nil {
		t.Fatal(err)
	}
	return snapshot, catalog.Published(pgcatalog.Selection{})
}

// After each of these, the snapshot would read other rows than it stands for.
func TestAMigrationBetweenSnapshotAndCopyIsNoticed(t *testing.T) {
	for _, migration := range []string{
		"TRUNCATE a",
		"ALTER TABLE a ALTER x TYPE bigint",
		"ALTER TABLE a RENAME x TO z; ALTER TABLE a RENAME y TO x; ALTER TABLE a RENAME z TO y",
		"DROP TABLE a",
		"ALTER TABLE a RENAME TO b; CREATE TABLE a (LIKE b)",
	} {
		db := testenv.Database(t)
		db.Exec(t, "CREATE TABLE a (x int, y int); INSERT INTO a VALUES (1, 2); CREATE PUBLICATION p FOR ALL TABLES")
		snapshot, tables := snapshotOf(t, db)
		db.Exec(t, migration)
		if err := snapshot.Lock(t.Context(), pgcatalog.Policy{Publication: "p"}, tables); !errors.Is(err, ErrSnapshotOutrun) {
			t.Errorf("after %s: %v", migration, err)
		}
		snapshot.Close()
	}
}

type rowCounter struct{ atomic.Int64 }

func (c *rowCounter) WriteRow([]pgtext.Cell) error { c.Add(1); return nil }

// Flush is slow, so that the other connections get their share of the tables.
func (c *rowCounter) Flush() error { time.Sleep(200 * time.Millisecond); return nil }

func TestAWaitingMigrationDoesNotDeadlockTheCopy(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, `CREATE PUBLICATION p FOR ALL TABLES;
		DO $$ BEGIN FOR i IN 1..4 LOOP EXECUTE format('CREATE TABLE t%s AS SELECT 1 AS x', i); END LOOP; END $$`)
	snapshot, tables := snapshotOf(t, db)
	db.Exec(t, "INSERT INTO t1 VALUES (2)")
	if err := snapshot.Lock(t.Context(), pgcatalog.Policy{Publication: "p"}, tables); err != nil {
		t.Fatal(err)
	}
	migrated := make(chan error)
	for _, table := range tables {
		conn := db.Connect(t)
		go func() { migrated <- conn.PgConn().Exec(t.Context(), "DROP TABLE "+table.Name.String()).Close() }()
	}
	testenv.Eventually(t, time.Minute, "the migrations to wait", func() bool {
		return db.Query(t, "SELECT count(*) FROM pg_locks WHERE NOT granted") == "4"
	})
	var rows rowCounter
	err := snapshot.Copy(t.Context(), tables, 4, func(int) RowWriter { return &rows })
	snapshot.Close()
	for range tables {
		err = errors.Join(err, <-migrated)
	}
	if err != nil || rows.Load() != 4 {
		t.Fatalf("copied %d rows: %v", rows.Load(), err)
	}
}
