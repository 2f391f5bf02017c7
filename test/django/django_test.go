//go:build django

package django

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

var seedFlag = flag.Uint64("seed", 1, "chooses the moments of the kills; 0 picks one")

func TestMain(m *testing.M) { testenv.Main(m) }

// move is one application's way from the source to the target.
type move struct {
	*pipeline
	source, target *testenv.DB
	upgrade        *upgrade
	random         *rand.Rand
}

func TestWagtailMovesToAnEmptyDatabase(t *testing.T) {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed=%d", seed)
	source, target := testenv.DatabaseOn(t, testenv.Postgres(t, nil)), testenv.DatabaseOn(t, testenv.Postgres(t, nil))
	before, after := newSite(t, source), newSite(t, target)
	target.Exec(t, "CREATE ROLE mirror LOGIN IN ROLE site; ALTER ROLE mirror SET session_replication_role = replica")
	m := &move{pipeline: newPipeline(t, source, as("mirror", target)), source: source, target: target, random: rand.New(rand.NewPCG(seed, 0))}

	before.run("app.py", "install")
	before.db.Exec(t, content)
	stopTraffic := startTraffic(t, before.db)
	m.upgrade = before.startUpgrade()
	m.killDuringTheSnapshot()
	m.killDuringTheMigrations()
	require.Equal(t, "/home/alice/", before.run("app.py", "publish", "alice"))
	visits := stopTraffic()
	t.Logf("%d migrations, among %d transactions", m.upgrade.begun, visits)
	require.Greater(t, m.upgrade.begun, 150)
	require.Greater(t, visits, int64(m.upgrade.begun))

	m.cutOver()
	requireEqual(t, source, target)

	after.run("-m", "django", "migrate", "--check", "--skip-checks")
	require.Equal(t, "/home/bob/", after.run("app.py", "publish", "bob"))
	const authors = "SELECT username FROM wagtailcore_page JOIN auth_user u ON u.id = owner_id WHERE title LIKE 'News%' ORDER BY 1"
	require.Equal(t, "alice\nbob", target.Query(t, authors))
	require.Equal(t, "alice", source.Query(t, authors))
}

// cutOver is the runbook's, once the writes have stopped.
func (m *move) cutOver() {
	m.run("apply", "--ddl", "--until", m.source.LSN(m.t))
	m.sink.stop()
	m.producer.stop()
	m.run("sequences")
	m.run("verify", "--ready")
}

// killDuringTheSnapshot holds each process up in its part of the first snapshot, and kills it there.
func (m *move) killDuringTheSnapshot() {
	// The sink makes this key after it has loaded the rows, and will wait for the name.
	obstacle := m.target.Connect(m.t)
	_, err := obstacle.Exec(m.t.Context(), "BEGIN; CREATE TABLE django_session_pkey ()")
	require.NoError(m.t, err)

	m.producer.start("--copy-rate", "10kB/s")
	m.sink.start()
	m.await("the snapshot to begin", func() bool { return strings.Contains(m.producer.log(), "taking a snapshot") })
	m.upgrade.advance(2 + m.random.IntN(5))
	m.killSoon(m.producer)
	require.NotContains(m.t, m.producer.log(), "a snapshot is complete")
	m.producer.start()
	m.upgrade.advance(2 + m.random.IntN(5))

	m.await("the sink to build the keys", func() bool {
		return m.target.Query(m.t, "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted") != "0"
	})
	require.Contains(m.t, m.producer.log(), "a snapshot is complete")
	m.killSoon(m.sink)
	require.NoError(m.t, obstacle.Close(m.t.Context()))
	m.sink.start()
}

// killDuringTheMigrations kills the two in turn. Before each kill it lets the target come
// near, or it would only ever hit processes that are starting.
func (m *move) killDuringTheMigrations() {
	for turn := 0; m.upgrade.advance(10 + m.random.IntN(15)); turn++ {
		reached := m.migrations(m.source)
		m.await("the target to have "+strconv.Itoa(reached)+" migrations", func() bool { return m.migrations(m.target) >= reached })
		if !m.upgrade.advance(1 + m.random.IntN(5)) {
			return
		}
		victim := []*service{m.producer, m.sink}[turn%2]
		m.killSoon(victim)
		victim.start()
	}
}

func (m *move) killSoon(victim *service) {
	time.Sleep(time.Duration(m.random.IntN(100)) * time.Millisecond)
	victim.kill()
	m.t.Logf("killed %s at %s", victim.args[0], m.upgrade.latest)
}

// migrations counts those that a database has.
func (m *move) migrations(db *testenv.DB) int {
	if db.Query(m.t, "SELECT to_regclass('django_migrations')") == "" {
		return 0
	}
	count, err := strconv.Atoi(db.Query(m.t, "SELECT count(*) FROM django_migrations"))
	require.NoError(m.t, err)
	return count
}
