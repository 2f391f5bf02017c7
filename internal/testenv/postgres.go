package testenv

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

var (
	sharedSource = sharedServer(startPostgres)
	sharedTarget = sharedServer(startPostgres)
)

func startPostgres() (*pgserver.Server, error) {
	return pgserver.Start(context.Background(), pgserver.Options{})
}

// Database returns a fresh database on the shared Postgres, which is dropped
// with its replication slots when the test ends.
//
// Roles and slot names belong to the whole server, and creating a slot waits
// for open writes in every database. A parallel test that holds a transaction
// open for long should use [Postgres].
func Database(t testing.TB) *DB {
	t.Helper()
	return sharedDatabase(t, sharedSource(t))
}

// TargetDatabase is like [Database], on a second shared server.
func TargetDatabase(t testing.TB) *DB {
	t.Helper()
	return sharedDatabase(t, sharedTarget(t))
}

func sharedDatabase(t testing.TB, server *pgserver.Server) *DB {
	t.Helper()
	db := DatabaseOn(t, server)
	t.Cleanup(func() { db.drop(t, server) })
	return db
}

// Postgres starts a server for this test alone. settings may be nil.
func Postgres(t testing.TB, settings map[string]string) *pgserver.Server {
	t.Helper()
	NeedsServer(t)
	server, err := pgserver.Start(t.Context(), pgserver.Options{Settings: settings})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server
}

// DatabaseOn returns a fresh database that lasts as long as server.
func DatabaseOn(t testing.TB, server *pgserver.Server) *DB {
	t.Helper()
	name := fmt.Sprintf("test_%d", names.Add(1))
	url, err := server.CreateDatabase(t.Context(), name)
	require.NoError(t, err)
	return &DB{URL: url, Name: name}
}
