package pgdial_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

func TestAStringOfAnotherKindIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"jdbc:postgresql://db/shop?user=me&password=hunter2":           "JDBC's",
		" JDBC:postgresql://db/shop":                                   "JDBC's",
		"postgresql+psycopg2://me:hunter2@db/shop?sslmode=require":     "not a postgres:// URL",
		"POSTGRES://me:hunter2@db/shop?sslmode=require":                "not a postgres:// URL",
		`"postgres://me:hunter2@db/shop?sslmode=require"`:              "not a postgres:// URL",
		"postgres:/me:hunter2@db/shop?sslmode=require":                 "not a postgres:// URL",
		"db:5432/shop?password=hunter2":                                "not a postgres:// URL",
		"--host=db --password=hunter2":                                 "malformed keyword",
		"DATABASE_URL=postgres://me:hunter2@db/shop":                   "a URL as the value",
		"Host=db;Port=5432;Database=shop;Username=me;Password=hunter2": "the keyword Host",
		"Server=db;Uid=me;Pwd=hunter2":                                 "the keyword Server",
		"PGHOST=db":                                                    "the keyword PGHOST",
		"hostaddr=192.0.2.1 password=hunter2":                          "the keyword hostaddr",
		"host=db;dbname=shop;password=hunter2":                         "its host",
		"host=postgres://me:hunter2@db/shop":                           "its host",
		"postgres://me:at@hunter2@db/shop":                             "its host",
		"postgres://me:hunter2@db:port/shop":                           "its port",
		"me:hunter2@db/shop":                                           "not valid: write postgres://",
	} {
		_, err := pgdial.Parse("source", text)
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "hunter2")
		require.False(t, retry.Transient(err))
	}
}

func TestLibpqStringsAreRead(t *testing.T) {
	for _, text := range []string{
		"postgres://db/shop",
		"  postgresql://db/shop?sslmode=disable \t\r\n",
		"postgres://db,[::1]:5433/shop?target_session_attrs=primary&app.home=https://example.com",
		"host=db\r\ndbname=shop\r\npassword='a=b;c' search_path=app options='-c work_mem=9MB'",
		"host='db,/run/my sockets' dbname=shop",
	} {
		cfg, err := pgdial.Parse("source", text)
		require.NoError(t, err, text)
		require.Equal(t, "db shop", cfg.Host+" "+cfg.Database, text)
	}
}
