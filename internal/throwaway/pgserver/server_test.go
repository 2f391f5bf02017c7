package pgserver_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

func start(t *testing.T, opts pgserver.Options) *pgserver.Server {
	t.Helper()
	testenv.NeedsServer(t)
	server, err := pgserver.Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return server
}

// run returns the first value that sql yields, if any.
func run(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	var value string
	if err := conn.QueryRow(t.Context(), sql).Scan(&value); err != nil && !errors.Is(err, pgx.ErrNoRows) {
		t.Fatal(err)
	}
	return value
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestSettings(t *testing.T) {
	t.Setenv("PGDATESTYLE", "German")
	server := start(t, pgserver.Options{Settings: map[string]string{"max_wal_senders": "7", "cluster_name": `it's a \`}})
	for name, want := range map[string]string{
		"listen_addresses": "127.0.0.1",
		"wal_level":        "logical",
		"server_encoding":  "UTF8",
		"datestyle":        "ISO, MDY",
		"max_wal_senders":  "7",
		"cluster_name":     `it's a \`,
	} {
		if got := run(t, server.URL("postgres"), "SHOW "+name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestLifeCycle(t *testing.T) {
	server := start(t, pgserver.Options{})
	url, err := server.CreateDatabase(t.Context(), "Odd name?")
	if err != nil {
		t.Fatal(err)
	}
	run(t, url, "CREATE TABLE logged AS SELECT 1")
	run(t, url, "CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	restart := func(after, want string) {
		t.Helper()
		if err := server.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		got := run(t, url, "SELECT (SELECT count(*) FROM logged) || ' and ' || (SELECT count(*) FROM unlogged)")
		if got != want {
			t.Fatalf("after %s the tables have %s rows, want %s", after, got, want)
		}
	}
	restart("a fast shutdown", "1 and 1")
	server.Crash()
	restart("a crash", "1 and 0") // Only crash recovery empties unlogged tables.

	if err := server.Shutdown(); err != nil {
		t.Fatal(err)
	}
	second := start(t, pgserver.Options{Dir: server.Dir})
	if got := run(t, second.URL("Odd name?"), "SELECT count(*)::text FROM logged"); got != "1" {
		t.Errorf("a server started on the same directory sees %s rows, want 1", got)
	}
	second.Stop()
	if _, err := os.Stat(server.Dir); err != nil {
		t.Errorf("Stop removed a directory that it was given: %v", err)
	}
	server.Stop()
	if _, err := os.Stat(server.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Stop left its temporary directory: %v", err)
	}
}

func TestStartExplainsFailure(t *testing.T) {
	testenv.NeedsServer(t)
	t.Run("bad setting", func(t *testing.T) {
		_, err := pgserver.Start(t.Context(), pgserver.Options{Settings: map[string]string{"wal_level": "loud"}})
		wantError(t, err, `invalid value for parameter "wal_level"`)
	})
	t.Run("port taken", func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		_, err = pgserver.Start(t.Context(), pgserver.Options{Port: listener.Addr().(*net.TCPAddr).Port})
		wantError(t, err, "stop the program that has port")
	})
	t.Run("directory in use for something else", func(t *testing.T) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "notes"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := pgserver.Start(t.Context(), pgserver.Options{Dir: dir})
		wantError(t, err, "choose an empty directory")
	})
	t.Run("wrong PG_BIN", func(t *testing.T) {
		t.Setenv("PG_BIN", t.TempDir())
		_, err := pgserver.Start(t.Context(), pgserver.Options{})
		wantError(t, err, "PG_BIN is")
		require.NoError(t, pgserver.Need.Check(), "installing would not mend it")
	})
}
