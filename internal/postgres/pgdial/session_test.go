package pgdial_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/pgproxy"
)

func TestASilentStatementOutlastsTheWatchThroughAProxy(t *testing.T) {
	t.Parallel()
	cfg, err := pgdial.Config("source", pgproxy.URL(t, testenv.Database(t).URL, pgproxy.Options{}))
	require.NoError(t, err)
	watched, err := pgdial.ConnectWatched(t.Context(), "source", cfg, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer watched.Close()
	_, err = watched.Conn.Exec(t.Context(), "SELECT pg_sleep(12)")
	require.NoError(t, err)
}

func TestSettingsHoldThroughAProxy(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	for _, setting := range []string{
		"datestyle = 'SQL, DMY'", "client_encoding = SJIS", "standard_conforming_strings = off", "search_path = public, pg_catalog",
		"client_min_messages = error", "row_security = on", "lock_timeout = 7", "jit = on", "default_transaction_read_only = on",
	} {
		db.Query(t, "SET default_transaction_read_only = off; ALTER ROLE postgres IN DATABASE "+db.Name+" SET "+setting)
	}
	const given = "&app.name=%C3%A9%5C%27&work_mem=9MB&log_disconnections=true&options=-ctimezone%3DJapan&replication=database"
	for name, url := range map[string]string{
		"directly":               db.URL + given,
		"through a usual proxy":  pgproxy.URL(t, db.URL+given, pgproxy.Options{}),
		"through a stingy proxy": pgproxy.URL(t, db.URL+given, pgproxy.Options{Drop: []string{"options", "application_name"}}),
	} {
		t.Run(name, func(t *testing.T) {
			conn, err := pgdial.Connect(t.Context(), "source", url, pgdial.Reading, pgdial.Settings{"idle_session_timeout": "15000"})
			require.NoError(t, err)
			defer pgdial.Close(conn)
			for name, want := range map[string]string{
				"DateStyle": "ISO, MDY", "TimeZone": "UTC", "client_encoding": "UTF8", "search_path": "pg_catalog", "row_security": "off",
				"client_min_messages": "notice", "lock_timeout": "0", "idle_session_timeout": "15s", "application_name": "unbottle",
				"app.name": `é\'`, "work_mem": "9MB", "jit": "off",
			} {
				var got string
				require.NoError(t, conn.QueryRow(t.Context(), "SELECT current_setting($1)", name).Scan(&got))
				require.Equal(t, want, got, name)
			}
			var pid uint32
			require.NoError(t, conn.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
			require.Equal(t, pid, pgdial.SessionOf(conn).PID)
		})
	}
}

func TestACancelledStatementEndsThroughAProxy(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	conn, err := pgdial.Connect(t.Context(), "source", pgproxy.URL(t, db.URL, pgproxy.Options{}))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = conn.Exec(ctx, "SELECT pg_sleep(600)")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	pgdial.Close(conn)
	testenv.Eventually(t, time.Minute, "the statement to end", func() bool {
		return db.Query(t, fmt.Sprint("SELECT pid FROM pg_stat_activity WHERE pid = ", pgdial.SessionOf(conn).PID)) == ""
	})
}

func TestWhatCannotWorkIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	for want, url := range map[string]string{
		"forwards replication=database":               pgproxy.URL(t, db.URL, pgproxy.Options{Drop: []string{"replication"}}),
		"runs Postgres 13: upgrade it":                pgproxy.URL(t, db.URL, pgproxy.Options{Version: "13.9"}),
		"check the settings in the connection string": pgproxy.URL(t, db.URL+"&currentSchema=app", pgproxy.Options{}),
	} {
		_, err := pgdial.Connect(t.Context(), "source", url, pgdial.Settings{"replication": "database"})
		require.ErrorContains(t, err, want)
		require.False(t, retry.Transient(err), want)
	}
}

// A transaction pooler that lets start-up parameters pass gives itself away by
// answering from another session.
func TestASettingThatDoesNotLastIsRefused(t *testing.T) {
	t.Parallel()
	cfg, err := pgdial.Config("target", pgproxy.URL(t, testenv.Database(t).URL, pgproxy.Options{}), pgdial.Settings{"work_mem": "9MB"})
	require.NoError(t, err)
	cfg.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		return forgetful{conn}, nil
	}
	_, err = pgdial.ConnectConfig(t.Context(), "target", cfg)
	require.ErrorContains(t, err, `its work_mem changed from "9MB" to "4MB"`)
}

// forgetful makes one setting last only for its transaction.
type forgetful struct{ net.Conn }

func (f forgetful) Write(p []byte) (int, error) {
	return f.Conn.Write(bytes.Replace(p, []byte("'9MB', false"), []byte("'9MB', true "), 1))
}
