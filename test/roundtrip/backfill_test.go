package roundtrip

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
)

// slowRate makes a table of bigRows take some seconds.
const (
	slowRate = 1 << 20
	bigRows  = "INSERT INTO big SELECT i, repeat('x', 100) FROM generate_series(1, 25000) i"
)

// startSlowly returns once rows of the first snapshot have been written.
func (tr *trip) startSlowly() (p *producer.Producer, stop func()) {
	tr.cfg.CopyBytesPerSecond = slowRate
	p = tr.newProducer()
	stop = tr.background("the producer", p.Run)
	tr.eventually("the first chunks", func() bool { return p.Stats().CopiedRows > 2000 })
	return p, stop
}

// keepRunning runs statements on the source, one after another, until stop is called.
func (tr *trip) keepRunning(next func() string) (stop func()) {
	conn := tr.source.Connect(tr.t)
	return tr.background("the application", func(ctx context.Context) (err error) {
		for err == nil && ctx.Err() == nil {
			err = conn.PgConn().Exec(context.Background(), next()+"; SELECT pg_sleep(0.005)").Close()
		}
		return err
	})
}

func TestABackfillUnderWritesAndRestarts(t *testing.T) {
	for name, key := range map[string]string{
		"keyed": "ALTER TABLE docs ADD PRIMARY KEY (id)", "keyless": "ALTER TABLE docs REPLICA IDENTITY FULL",
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "CREATE TABLE docs (id int, n int, filler text, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;"+key)
			// The gaps at the front are where updated rows go, behind the read.
			tr.source.Exec(t, `INSERT INTO docs SELECT i, 0, repeat('f', 900), repeat(md5(i::text), 70) FROM generate_series(1, 1500) i;
				DELETE FROM docs WHERE id <= 300`)
			tr.source.Exec(t, "VACUUM docs")
			random := rand.New(rand.NewPCG(1, 2))
			stopWriting := tr.keepRunning(func() string {
				statement := []string{"UPDATE docs SET n = n + 1", "UPDATE docs SET n = n + 1", "UPDATE docs SET id = -id", "DELETE FROM docs"}
				return fmt.Sprintf("%s WHERE id = %d", statement[random.IntN(len(statement))], random.IntN(1500))
			})
			tr.cfg.CopyBytesPerSecond = 2 * slowRate
			for range 2 {
				p := tr.newProducer()
				stop := tr.background("the producer", p.Run)
				tr.eventually("some chunks", func() bool { return p.Stats().Records > 350 || p.Stats().Phase == producer.PhaseStreaming })
				stop()
			}
			tr.produce()
			stopWriting()
			tr.catchUp(pgsink.MirrorOptions{})
			tr.assertEqual()
			require.Equal(t, 1, strings.Count(tr.log.String(), "taking a snapshot"))
		})
	}
}

func TestMigrationsInMidBackfill(t *testing.T) {
	for migration, beginsAgain := range map[string]bool{
		"TRUNCATE big; INSERT INTO big VALUES (1)": false,
		"VACUUM FULL big":                          false,
		"ALTER TABLE big ADD n int":                true,
		"ALTER TABLE big ADD n int DEFAULT 7":      true,
		"ALTER TABLE big RENAME TO large":          true,
		"DROP TABLE big":                           true,
	} {
		t.Run(migration, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.source.Exec(t, `CREATE TABLE big (id int PRIMARY KEY, v text); CREATE TABLE other (LIKE big INCLUDING ALL); `+bigRows+`;
				INSERT INTO other SELECT * FROM big LIMIT 3000`)
			tr.startSlowly()
			tr.source.Exec(t, migration)
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertEqual()
			require.Equal(t, beginsAgain, strings.Contains(tr.log.String(), "is abandoned"))
			require.NotContains(t, tr.log.String(), `abandoned" namespace=`+tr.cfg.Namespace+" table=public.other")
		})
	}
}

func TestAKeylessReadGivesWayToALock(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE big (id int, v text); ALTER TABLE big REPLICA IDENTITY FULL")
	tr.source.Exec(t, strings.Replace(bigRows, "25000", "400000", 1)) // more than sockets hold
	_, stop := tr.startSlowly()
	tr.source.Exec(t, "BEGIN; SET LOCAL lock_timeout = '15s'; LOCK big; DELETE FROM big WHERE id > 5000; COMMIT")
	tr.awaitLog("gave way")
	stop()
	tr.cfg.CopyBytesPerSecond = 0
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
}

func TestATableThatIsTruncatedAllTheTimeDoesNotHoldUpTheFirstSnapshot(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE big (id int PRIMARY KEY, v text); CREATE TABLE jobs (id int PRIMARY KEY)")
	tr.source.Exec(t, bigRows)
	stopWriting := tr.keepRunning(func() string { return "TRUNCATE jobs; INSERT INTO jobs VALUES (1); COMMIT; SELECT pg_sleep(0.1)" })
	tr.produce()
	stopWriting()
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
}

// Under --keyless allow, the stream and the catalog may disagree about a table's key.
func TestInsertsInMidBackfillWhoseKeyIsNotTheTables(t *testing.T) {
	const partitioned = "CREATE TABLE big (id int NOT NULL, v text) PARTITION BY %s; CREATE TABLE leaf PARTITION OF big (PRIMARY KEY (id)) DEFAULT;"
	for name, schema := range map[string]string{
		"no identity":        "CREATE TABLE big (id int PRIMARY KEY, v text); ALTER TABLE big REPLICA IDENTITY NOTHING; CREATE PUBLICATION p FOR TABLE big",
		"only a leaf's key":  fmt.Sprintf(partitioned, "LIST (v)") + "CREATE PUBLICATION p FOR TABLE big",
		"via a keyless root": fmt.Sprintf(partitioned, "LIST (id)") + "CREATE PUBLICATION p FOR TABLE big WITH (publish_via_partition_root)",
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.source.Exec(t, schema+";"+bigRows)
			tr.cfg.Publication, tr.cfg.Keyless = "p", producer.KeylessAllow
			tr.startSlowly()
			tr.source.Exec(t, "INSERT INTO big VALUES (0, 'new')")
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertQuery(tr.target, "SELECT count(*), min(id) FROM big", "25001|0")
			require.NotContains(t, tr.log.String(), "is abandoned")
		})
	}
}

func TestATableThatCannotBeRestatedDoesNotStopTheStream(t *testing.T) {
	tr := newTrip(t, "")
	role := "reader_" + tr.source.Name
	tr.source.Exec(t, "CREATE ROLE "+role+" LOGIN REPLICATION; CREATE TABLE a (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE a; GRANT SELECT ON a TO "+role)
	tr.cfg.Source, tr.cfg.Publication = asRole(tr.source.URL, role), "p"
	tr.produce()()
	tr.source.Exec(t, "REVOKE SELECT ON a FROM "+role)
	tr.cfg.Retention = 6 * time.Second
	p := tr.newProducer()
	tr.background("the producer", p.Run)
	tr.awaitLog("GRANT SELECT ON public.a")
	tr.source.Exec(t, "INSERT INTO a VALUES (1)")
	tr.eventually("the insert", func() bool { return p.Stats().Transactions > 0 })
	tr.source.Exec(t, "GRANT SELECT ON a TO "+role)
	tr.eventually("the restating", func() bool { return p.Stats().CopiedRows > 0 })
}

func TestOnlyATablesOwnWritersDelayItsJoining(t *testing.T) {
	t.Parallel()
	tr := tripBetween(t, testenv.DatabaseOn(t, testenv.Postgres(t, nil)), testenv.TargetDatabase(t))
	tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE later (id int PRIMARY KEY)")
	tr.cfg.Exclude = []string{"later"}
	tr.produce()()
	long := tr.source.Connect(t)
	tr.must(long.PgConn().Exec(t.Context(), "BEGIN; INSERT INTO a VALUES (1); INSERT INTO later VALUES (1)").Close())
	tr.cfg.Exclude = nil
	tr.produce()
	stop := tr.background("the mirror", func(ctx context.Context) error { return tr.mirror(ctx, 0, pgsink.MirrorOptions{Evolve: true}) })

	tr.source.Exec(t, "CREATE TABLE made AS SELECT 1 AS id; ALTER TABLE made ADD PRIMARY KEY (id); INSERT INTO a VALUES (2)")
	tr.eventually("the new table", func() bool { return tr.target.Query(t, "SELECT to_regclass('made') IS NOT NULL") == "t" })
	tr.source.Exec(t, "DROP TABLE made; INSERT INTO a VALUES (3)")
	tr.eventually("the stream", func() bool { return tr.target.Query(t, "SELECT sum(id) FROM a") == "5" })
	tr.awaitLog(fmt.Sprintf("of process %d may have written to it", long.PgConn().PID()))

	// The mirror has passed any early position, but not with all its tables.
	wait := func(patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return pgsink.Wait(ctx, tr.target.Connect(t), "mirror", 1)
	}
	require.ErrorIs(t, wait(time.Second), context.DeadlineExceeded)
	tr.must(long.PgConn().Exec(t.Context(), "INSERT INTO later VALUES (2); COMMIT").Close())
	require.NoError(t, wait(patience))
	tr.assertQuery(tr.target, "SELECT sum(id) FROM later", "3")
	stop()
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertEqual()
}

func TestAnUpdateUnderAKeyThatIsNotPublishedMakesItsTableStale(t *testing.T) {
	tr := newTrip(t, "")
	tr.source.Exec(t, "CREATE TABLE a (id int PRIMARY KEY, v text, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO a VALUES (1, 'old')")
	if tr.hasPostgres(18) {
		t.Skip("it refuses such an update")
	}
	tr.produce()()
	tr.source.Exec(t, `ALTER TABLE a DROP CONSTRAINT a_pkey, ADD PRIMARY KEY (twice); UPDATE a SET v = 'new';
		ALTER TABLE a DROP CONSTRAINT a_pkey, ADD PRIMARY KEY (id)`)
	tr.produce()
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertQuery(tr.target, "SELECT v FROM a", "new")
}

func TestADroppedTableIsNeverStale(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
	stop := tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a; truncate b")
	stop()
	tr.source.Exec(t, "INSERT INTO a VALUES (1); COMMIT; DROP TABLE b")
	tr.produce()
	tr.expect(at, "insert a 1", "snapshot; remove b")
	require.NotContains(t, tr.log.String(), "stale")
}

// A row that comes into a row filter arrives without its large values, and so makes its
// table stale. That must not keep the table's backfill from ending.
func TestRowsThatEnterARowFilterInMidBackfill(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE big (id int PRIMARY KEY, v text); ALTER TABLE big ALTER v SET STORAGE EXTERNAL")
	tr.needsPostgres(15)
	tr.source.Exec(t, bigRows+`; INSERT INTO big SELECT -i, repeat('y', 3000) FROM generate_series(30001, 30005) i;
		CREATE PUBLICATION positive FOR TABLE big WHERE (id > 0)`)
	tr.cfg.Publication = "positive"
	tr.startSlowly()
	tr.source.Exec(t, "UPDATE big SET id = -id WHERE id < 0")
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
	require.NotContains(t, tr.log.String(), "is abandoned")
}

// onLine is a log that runs something at each line with a text.
type onLine struct {
	*logBuffer
	text string
	run  func()
}

func (o onLine) Write(line []byte) (int, error) {
	if strings.Contains(string(line), o.text) {
		o.run()
	}
	return o.logBuffer.Write(line)
}

func TestATypeThatIsAlteredUnderABackfillIsReadAgain(t *testing.T) {
	for name, migration := range map[string]string{
		"enum":      "ALTER TYPE mood RENAME VALUE 'cross' TO 'angry'",
		"composite": "ALTER TYPE pair DROP ATTRIBUTE x",
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrip(t, "")
			tr.source.Exec(t, lagSchema)
			conn := tr.source.Connect(t)
			tr.cfg.Logger = slog.New(slog.NewTextHandler(onLine{&tr.log, "taking a snapshot", sync.OnceFunc(func() {
				if _, err := conn.Exec(t.Context(), migration); err != nil {
					tr.fail(err)
				}
			})}, nil))
			tr.produce()
			require.Contains(t, tr.log.String(), `is abandoned" namespace=`+tr.cfg.Namespace+" table=public.typed")
			lines, _ := tr.transactions(consumer.FromSnapshot())
			require.Len(t, lines, 1)
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertEqual()
		})
	}
}
