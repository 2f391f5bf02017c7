package mirror

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/pgproxy"
)

func TestReadingTheCatalogKeepsASearchPathThatAProxyDropped(t *testing.T) {
	url := pgproxy.URL(t, testenv.Database(t).URL+"&search_path=app", pgproxy.Options{})
	conn, err := pgdial.Connect(t.Context(), "target", url)
	require.NoError(t, err)
	defer pgdial.Close(conn)
	var during, after string
	require.NoError(t, inCatalog(t.Context(), conn, &during, "SHOW search_path"))
	require.NoError(t, conn.QueryRow(t.Context(), "SHOW search_path").Scan(&after))
	require.Equal(t, []string{"pg_catalog", "app"}, []string{during, after})
}
