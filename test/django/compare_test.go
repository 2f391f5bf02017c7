//go:build django

package django

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
)

// requireEqual compares two databases with none of unbottle's code.
func requireEqual(t *testing.T, source, target *testenv.DB) {
	t.Helper()
	require.Equal(t, schemaOf(t, source), schemaOf(t, target))
	tables := strings.Fields(source.Query(t, "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public'"))
	require.Contains(t, tables, "wagtailcore_revision")
	for _, table := range tables {
		rows := "SELECT t::text FROM " + table + " t ORDER BY 1"
		require.Equal(t, source.Query(t, rows), target.Query(t, rows), "the rows of %s", table)
	}
	const sequences = "SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'public' ORDER BY 1"
	require.Equal(t, source.Query(t, sequences), target.Query(t, sequences))
}

// noise is comments, and the random key with which pg_dump guards psql.
var noise = regexp.MustCompile(`^(--|\\(un)?restrict |$)`)

func schemaOf(t *testing.T, db *testenv.DB) string {
	pgDump, err := pgserver.Tool("pg_dump")
	require.NoError(t, err)
	dump := output(t, exec.Command(pgDump, "--schema-only", "--schema=public", db.URL))
	require.Contains(t, dump, "FOREIGN KEY")
	return strings.Join(slices.DeleteFunc(strings.Split(dump, "\n"), noise.MatchString), "\n")
}
