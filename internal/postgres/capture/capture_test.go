package capture

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func installed(t *testing.T) *testenv.DB {
	db := testenv.Database(t)
	db.Exec(t, Script("postgres")+"CREATE PUBLICATION p")
	require.NoError(t, Register(t.Context(), db.Connect(t), "p", pgcatalog.Selection{}))
	return db
}

// Others may have the right to create in the schema, as a sink's role does.
func TestNoOtherFunctionRunsInPlaceOfOurs(t *testing.T) {
	db := installed(t)
	db.Exec(t, `CREATE TABLE called (name text);
		SELECT format($$CREATE FUNCTION unbottle.%I(%s) RETURNS %s LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.called VALUES (''%1$s''); RETURN NULL; END'$$,
		  proname, regexp_replace(oidvectortypes(proargtypes), '\moid\M', 'regclass', 'g'), replace(prorettype::regtype::text, 'void', 'text'))
		FROM pg_proc WHERE pronamespace = 'unbottle'::regnamespace AND oidvectortypes(proargtypes) ~ 'oid' \gexec
		CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
		ALTER TABLE t ADD r float8 DEFAULT random(); ALTER TABLE t ADD n int DEFAULT 1, ADD PRIMARY KEY (id); CREATE TABLE u AS TABLE t`)
	require.NotEqual(t, "0", db.Query(t, "SELECT count(*) FROM pg_proc WHERE proname = 'ddl_key' AND proargtypes[0] = 'regclass'::regtype"))
	require.Empty(t, db.Query(t, "TABLE called"))
	require.Equal(t, "t1|d\nu|f", db.Query(t, "SELECT relname, relreplident FROM pg_class WHERE relname IN ('t1', 'u') ORDER BY 1"))
}

func TestRowsAreLoggedOnlyUpToTheirSizeAsText(t *testing.T) {
	db := installed(t)
	db.Exec(t, `CREATE TABLE small AS SELECT repeat('x', 1000000) v; CREATE TABLE large AS SELECT repeat('x', 1000000) v FROM generate_series(1, 70);
		SELECT pg_create_logical_replication_slot(current_database(), 'test_decoding');
		ALTER TABLE small ADD r float8 DEFAULT random(); ALTER TABLE large ADD r float8 DEFAULT random()`)
	require.Equal(t, "2|1", db.Query(t, `SELECT count(*) FILTER (WHERE data LIKE '%"tag"%'), count(*) FILTER (WHERE data LIKE '%"logged"%')
		FROM pg_logical_slot_get_changes(current_database(), NULL, NULL)`))
}
