//go:build chaos

package chaos

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

// inBulkRead selects the source's process while it sends a bulk read's rows.
const inBulkRead = "query LIKE '%peek_binary_changes%' AND backend_type = 'walsender' AND wait_event = 'ClientWrite'"

// readingInBulk returns a producer that is in the middle of a bulk read. These tests do
// not run in parallel, since a producer that is short of CPU has no reason to make one.
func readingInBulk(t *testing.T) (*world, *process) {
	w := scenarioOn(t, ownDatabase(t, testenv.Postgres(t, nil)))
	first, _, _ := w.run()
	first.kill()
	w.source.Exec(t, `DO $$ BEGIN FOR i IN 1..2000 LOOP
		INSERT INTO documents SELECT n, repeat(md5(n::text), 3) FROM generate_series(i * 200, i * 200 + 199) n;
		UPDATE accounts SET tier = i WHERE id = 1;
		COMMIT;
	END LOOP; END $$`)
	producer := w.produce()
	w.await("a bulk read", func() bool { return len(w.source.connsWhere(inBulkRead)) > 0 })
	return w, producer
}

func TestKillDuringABulkRead(t *testing.T) {
	w, producer := readingInBulk(t)
	producer.kill()
	w.produce()
	w.check()
}

func TestAHalfOpenConnectionDuringABulkRead(t *testing.T) {
	w, producer := readingInBulk(t)
	w.source.connsWhere("backend_type = 'walsender'")[0].HalfOpen()
	producer.awaitLog("producing failed")
	w.check()
}

func TestAProducerFrozenDuringABulkReadIsReplacedAndHoldsNothing(t *testing.T) {
	w, old := readingInBulk(t)
	old.freeze()
	standby := w.produce()
	w.takesOver(w.source, standby, old, promisedThaw)
	w.await("the source to end the read", func() bool { return len(w.source.connsWhere(inBulkRead)) == 0 })

	old.wake()
	old.awaitLog("producing failed")
	w.transfers(5)
	w.check()
}

func TestFastShutdownDuringABulkRead(t *testing.T) {
	w, producer := readingInBulk(t)
	producer.freeze()
	begun := time.Now()
	require.NoError(t, w.source.server.Shutdown())
	require.Less(t, time.Since(begun), 10*time.Second)
	producer.wake()
	require.NoError(t, w.source.server.Restart(t.Context()))
	w.check()
}

// A reader that is too slow for the read's time limit would otherwise fail at each try.
func TestAfterABulkReadIsCancelledTheBacklogIsStreamed(t *testing.T) {
	w, producer := readingInBulk(t)
	producer.freeze()
	w.source.Query(t, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE backend_type = 'walsender'")
	producer.wake()
	producer.awaitLog("a backlog is streamed")
	w.check()
	require.Equal(t, 1, strings.Count(producer.log(), "reading a backlog in bulk"))
}
