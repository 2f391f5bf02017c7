package testenv

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// A DB is a database, reached as the superuser. Each call makes its own
// connection, so a DB survives restarts of its server. The methods ignore the
// test's context, which has ended by the time that cleanup functions run.
type DB struct {
	URL  string
	Name string
}

// Exec runs a script through psql and fails the test at the first error. The
// script may hold several transactions, COPY FROM stdin and psql's commands.
func (db *DB) Exec(t testing.TB, script string) {
	t.Helper()
	psql, err := pgserver.Tool("psql")
	require.NoError(t, err)
	cmd := exec.Command(psql, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-", db.URL)
	cmd.Env = append(os.Environ(), "PGCLIENTENCODING=UTF8")
	cmd.Stdin = strings.NewReader(script)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("psql: %v\n%s", err, &stderr)
	}
}

// Query returns the rows of sql as psql -At prints them: a line per row, "|"
// between columns and nothing for NULL. There is no final newline.
func (db *DB) Query(t testing.TB, sql string) string {
	t.Helper()
	rows, err := query(db.URL, sql)
	if err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
	return strings.Join(rows, "\n")
}

// Connect returns a connection that is closed when the test ends.
func (db *DB) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(context.Background(), db.URL)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// LSN returns a flushed WAL position that lies after every commit so far and
// before every later one.
func (db *DB) LSN(t testing.TB) string {
	t.Helper()
	// Committing a message flushes the WAL past it, and touches no table.
	return db.Query(t, "SET synchronous_commit = local; SELECT pg_catalog.pg_logical_emit_message(true, 'testenv', '')")
}

// drop removes the database, and so its slots, whatever the test left running.
func (db *DB) drop(t testing.TB, server *pgserver.Server) {
	t.Helper()
	admin := &DB{URL: server.URL("postgres")}
	rollbacks := admin.Query(t, fmt.Sprintf(
		"SELECT format('ROLLBACK PREPARED %%L;', gid) FROM pg_prepared_xacts WHERE database = '%s'", db.Name))
	if rollbacks != "" {
		db.Exec(t, rollbacks)
	}
	// FORCE ends ordinary sessions, but gives up if a slot is in use.
	admin.Query(t, fmt.Sprintf("ALTER DATABASE %s ALLOW_CONNECTIONS false", db.Name))
	Eventually(t, time.Minute, "the slots of "+db.Name+" to be released", func() bool {
		return admin.Query(t, fmt.Sprintf(
			"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE active AND database = '%s'", db.Name)) == ""
	})
	admin.Query(t, fmt.Sprintf("DROP DATABASE %s WITH (FORCE)", db.Name))
}

func query(url, sql string) ([]string, error) {
	ctx := context.Background()
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	var rows []string
	for _, result := range results {
		for _, row := range result.Rows {
			rows = append(rows, string(bytes.Join(row, []byte("|"))))
		}
	}
	return rows, nil
}
