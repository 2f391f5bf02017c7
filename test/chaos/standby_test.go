package chaos

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

// The slot sends a commit before a synchronous standby has it, and a failover could still undo it.
func TestNoRecordIsWrittenWhileItsCommitWaitsForAStandby(t *testing.T) {
	t.Parallel()
	w := scenarioOn(t, ownDatabase(t, testenv.Postgres(t, map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"})))
	w.run()
	w.source.Query(t, "UPDATE documents SET body = 'known' WHERE id = 1") // a table's first change waits anyway
	w.catchUp()
	before, writer, committed := w.records("documents"), w.source.Connect(t), make(chan error)
	go func() {
		_, err := writer.Exec(t.Context(), "SET synchronous_commit = on; UPDATE documents SET body = 'unsure' WHERE id = 1")
		committed <- err
	}()
	const waiting = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	w.await("the commit to wait", func() bool { return ask[bool](w.source, "SELECT true"+waiting) })
	flushed := ask[string](w.source, "SELECT pg_current_wal_flush_lsn()::text")
	w.await("the commit to be sent", func() bool {
		return ask[bool](w.source, fmt.Sprintf("SELECT sent_lsn >= '%s' FROM pg_stat_replication", flushed))
	})
	time.Sleep(500 * time.Millisecond)
	written := w.records("documents") - before

	w.source.Query(t, "SELECT pg_cancel_backend(pid)"+waiting)
	require.NoError(t, <-committed)
	require.Zero(t, written)
	w.check()
}
