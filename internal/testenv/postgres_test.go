package testenv_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

func wantRows(t *testing.T, db *testenv.DB, sql, want string) {
	t.Helper()
	if got := db.Query(t, sql); got != want {
		t.Errorf("%s\n got %q\nwant %q", sql, got, want)
	}
}

func TestExecAndQuery(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, "CREATE TABLE t (id int, name text);\n"+
		"BEGIN; INSERT INTO t VALUES (0, 'undone'); ROLLBACK;\n"+
		"COPY t FROM stdin;\n1\tcafé\n2\t\\N\n\\.\n")
	wantRows(t, db, "SELECT * FROM t ORDER BY id", "1|café\n2|")
}

func TestLSNLiesBetweenCommits(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, "CREATE TABLE t (id int); SELECT pg_create_logical_replication_slot('between', 'test_decoding');")
	db.Exec(t, "SET synchronous_commit = off; INSERT INTO t VALUES (1);")
	lsn := db.LSN(t)
	wantRows(t, db, fmt.Sprintf("SELECT pg_current_wal_flush_lsn() >= '%s'", lsn), "t")
	db.Exec(t, "INSERT INTO t VALUES (2);")
	wantRows(t, db, fmt.Sprintf(
		"SELECT lsn < '%s' FROM pg_logical_slot_peek_changes('between', NULL, NULL) WHERE data LIKE 'table%%'", lsn), "t\nf")
}

func TestCleanupDropsABusyDatabase(t *testing.T) {
	observer := testenv.Database(t)
	var name string
	var stream *pgconn.PgConn
	if !t.Run("busy", func(t *testing.T) {
		db := testenv.Database(t)
		name = db.Name
		db.Exec(t, "SELECT pg_create_logical_replication_slot('busy', 'test_decoding');")
		db.Exec(t, "BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'left behind';")
		var err error
		stream, err = pgconn.Connect(t.Context(), db.URL+"&replication=database")
		require.NoError(t, err)
		stream.Exec(context.Background(), "START_REPLICATION SLOT busy LOGICAL 0/0")
		testenv.Eventually(t, 10*time.Second, "the slot to be in use", func() bool {
			return db.Query(t, "SELECT active FROM pg_replication_slots WHERE slot_name = 'busy'") == "t"
		})
	}) {
		return
	}
	stream.Conn().Close()
	wantRows(t, observer, "SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'busy'", "0")
	wantRows(t, observer, "SELECT count(*) FROM pg_database WHERE datname = '"+name+"'", "0")
}

func TestTargetIsAnotherServer(t *testing.T) {
	const identity = "SELECT system_identifier FROM pg_control_system()"
	if source := testenv.Database(t).Query(t, identity); source == testenv.TargetDatabase(t).Query(t, identity) {
		t.Errorf("source and target are both system %s", source)
	}
}

func TestPrivatePostgres(t *testing.T) {
	server := testenv.Postgres(t, map[string]string{"wal_level": "replica"})
	wantRows(t, testenv.DatabaseOn(t, server), "SHOW wal_level", "replica")
	server.Crash() // Cleanup must cope with a server that is down.
}
