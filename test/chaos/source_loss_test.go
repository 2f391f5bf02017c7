package chaos

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/faultproxy"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// refusesThenReseeds requires a producer to stop for a reason, having published
// nothing more, and the remedy to bring the running readers back in line.
func (w *world) refusesThenReseeds(producer *process, reason string) {
	w.t.Helper()
	producer.exits(exitBroken, reason, "with --reseed")
	printed, rows := len(w.output.read()), w.records("pulse")
	w.beat()
	w.produce().exits(exitBroken, reason)
	if w.records("pulse") != rows {
		w.t.Fatal("the producer published a commit from beyond the gap")
	}

	w.produce("--reseed")
	w.await("a snapshot that replaces every table", func() bool {
		lines := w.output.read()
		at := slices.IndexFunc(lines[printed:], func(d delivered) bool { return len(d.replaces) == len(tables) })
		if at >= 0 {
			w.output.lines = lines[printed+at:]
		}
		return at >= 0
	})
	w.transfers(7)
	w.check()
	if slots := w.source.Query(w.t, "SELECT count(*)"+ourSlot); slots != "1" {
		w.t.Errorf("%s slots are left", slots)
	}
}

// stopProducer kills it and waits until its slot is free.
func (w *world) stopProducer(producer *process) {
	producer.kill()
	w.await("the slot to be free", func() bool { return ask[bool](w.source, "SELECT NOT active"+ourSlot) })
}

func TestASlotThatWasTamperedWith(t *testing.T) {
	t.Parallel()
	for reason, statement := range map[string]string{
		"is gone":      "SELECT pg_drop_replication_slot(slot_name)" + ourSlot,
		"has advanced": "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn())" + ourSlot,
	} {
		t.Run(reason, func(t *testing.T) {
			w := scenario(t)
			producer, _, _ := w.run()
			w.stopProducer(producer)
			w.transfers(5)
			w.source.Query(t, statement)
			w.refusesThenReseeds(w.produce(), reason)
		})
	}
}

func TestASlotThatWasInvalidated(t *testing.T) {
	w := scenarioWithOwnSource(t)
	producer, _, _ := w.run()
	producer.freeze()
	w.source.Cut()
	w.source.Exec(t, `SELECT pg_drop_replication_slot('history_' || current_database());
		ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf();`)
	w.await("the slot to be lost", func() bool {
		w.source.Exec(t, "UPDATE pulse SET beat = beat; SELECT pg_switch_wal(); CHECKPOINT")
		return ask[bool](w.source, "SELECT wal_status = 'lost'"+ourSlot)
	})
	w.source.Exec(t, "ALTER SYSTEM RESET max_slot_wal_keep_size; SELECT pg_reload_conf();")
	w.restartHistory()
	producer.wake()
	w.refusesThenReseeds(producer, "invalidated")
}

// restartHistory starts one that begins by writing every row again.
func (w *world) restartHistory() {
	w.recordHistory()
	script := ""
	for _, table := range tables {
		script += "UPDATE " + table + " SET id = id;"
	}
	w.source.Query(w.t, script)
}

// serverDir is a directory that Postgres's own account can reach.
func serverDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "unbottle-postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func startServer(t *testing.T, options pgserver.Options) *pgserver.Server {
	testenv.NeedsServer(t)
	server, err := pgserver.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server
}

func TestASourceRestoredFromAnOlderCopy(t *testing.T) {
	t.Parallel()
	for reason, writesOn := range map[string]bool{"the source's WAL ends at": false, "another past": true} {
		t.Run(reason, func(t *testing.T) {
			w := scenarioWithOwnSource(t)
			producer, _, _ := w.run()
			older := serverDir(t)
			require.NoError(t, w.source.server.Shutdown())
			require.NoError(t, os.CopyFS(older, os.DirFS(w.source.server.Dir)))
			require.NoError(t, w.source.server.Restart(t.Context()))
			w.source.Query(t, rewriteDocuments("DELETE FROM", 500))
			w.catchUp()

			w.source.SetAway(true)
			w.source.server.Stop()
			w.source.moveTo(startServer(t, pgserver.Options{Dir: older}))
			if writesOn {
				w.transfers(5)
				w.source.Query(t, "SELECT pg_switch_wal()")
				w.transfers(6)
			}
			w.source.SetAway(false)
			w.refusesThenReseeds(producer, reason)
		})
	}
}

// standbyOf starts a physical standby that follows through a proxy.
func (w *world) standbyOf(binDir string, settings map[string]string) (*pgserver.Server, *faultproxy.Proxy) {
	t := w.t
	link, dir := faultproxy.New(t, w.source.Network[0].Server()), serverDir(t)
	tool, err := pgserver.Tool("pg_basebackup")
	require.NoError(t, err)
	if binDir != "" {
		tool = filepath.Join(binDir, "pg_basebackup")
	}
	out, err := exec.Command(tool, "--pgdata", dir, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--create-slot", "--slot=standby",
		"--dbname", "postgres://postgres@"+link.Addr+"/postgres?sslmode=disable").CombinedOutput()
	if err != nil {
		t.Fatalf("pg_basebackup: %v\n%s", err, out)
	}
	return startServer(t, pgserver.Options{Dir: dir, BinDir: binDir, Settings: settings}), link
}

// failOver crashes the source and promotes the standby. Before the product gets
// to it, prepare runs.
func (w *world) failOver(standby *pgserver.Server, prepare func()) {
	w.source.SetAway(true)
	w.source.server.Crash()
	w.source.moveTo(standby)
	w.source.Query(w.t, "SELECT pg_promote()")
	prepare()
	w.source.SetAway(false)
}

// Before Postgres 17 no slot reaches a standby.
func TestAFailoverThatLeftTheSlotBehind(t *testing.T) {
	w := scenarioWithOwnSource(t)
	producer, _, _ := w.run()
	standby, _ := w.standbyOf("", nil)
	w.failOver(standby, w.restartHistory)
	w.refusesThenReseeds(producer, "left behind in a failover")
}
