package pgsource

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/testenv"
)

// lookAt returns the one table of a schema, and a way to read it.
func lookAt(t *testing.T, db *testenv.DB, schema string) (*pgcatalog.Table, func(Chunk) (string, pgcatalog.Locked, error)) {
	db.Exec(t, schema+"; CREATE PUBLICATION p FOR ALL TABLES")
	source, err := Connect(t.Context(), db.URL)
	require.NoError(t, err)
	t.Cleanup(source.Close)
	catalog, err := pgcatalog.Read(t.Context(), source.Conn, "p")
	require.NoError(t, err)
	return catalog.Published(pgcatalog.Selection{})[0], func(chunk Chunk) (_ string, locked pgcatalog.Locked, _ error) {
		reader, err := source.NewChunkReader(t.Context())
		require.NoError(t, err)
		defer reader.Close()
		var rows bytes.Buffer
		err = reader.Read(t.Context(), chunk, func(l pgcatalog.Locked) { locked = l }, &rows)
		return rows.String(), locked, err
	}
}

// After each of these, a read would get other rows or columns than it stands for.
func TestAMigrationBeforeAReadIsNoticed(t *testing.T) {
	for _, migration := range []string{
		"ALTER TABLE a ALTER x TYPE bigint",
		"ALTER TABLE a RENAME x TO z; ALTER TABLE a RENAME y TO x; ALTER TABLE a RENAME z TO y",
		"ALTER TABLE a DROP y",
		"DROP TABLE a",
		"ALTER TABLE a RENAME TO b; CREATE TABLE a (LIKE b)",
	} {
		db := testenv.Database(t)
		table, read := lookAt(t, db, "CREATE TABLE a (x int, y int); INSERT INTO a VALUES (1, 2)")
		db.Exec(t, migration)
		_, _, err := read(Chunk{Table: table})
		require.ErrorIs(t, err, pgcatalog.ErrMigrated, migration)
	}
}

func TestOnlyARewriteChangesTheFiles(t *testing.T) {
	db := testenv.Database(t)
	table, read := lookAt(t, db, `CREATE TABLE a (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE a1 PARTITION OF a FOR VALUES FROM (0) TO (1000); INSERT INTO a SELECT generate_series(1, 500)`)
	rows, first, err := read(Chunk{Table: table, First: 2, End: 3})
	require.NoError(t, err)
	require.EqualValues(t, 3, first.Pages)
	require.True(t, strings.HasPrefix(rows, "453\n") && strings.HasSuffix(rows, "\n500\n"), rows)
	for statement, same := range map[string]bool{"VACUUM a": true, "VACUUM FULL a": false} {
		_, before, _ := read(Chunk{Table: table, End: 1})
		db.Exec(t, statement)
		_, after, err := read(Chunk{Table: table, End: 1})
		require.NoError(t, err)
		require.Equal(t, same, after.Files == before.Files, statement)
	}
}

func TestRowsAreFoundByAnyKindOfKey(t *testing.T) {
	for typ, values := range map[string][2]string{
		"text": {`it's \`, "other"}, "char(3)": {"abc", "abd"}, "bit(3)": {"101", "100"}, "bytea": {`\x00ff`, `\x00`},
		"int[]": {"{1,2}", "{1}"}, "moody": {"sad", "glad"}, "pair": {"(1,x)", "(1,y)"}, "far.citext": {"Ab", "Ac"}, "numeric": {"1.50", "NaN"},
	} {
		db := testenv.Database(t)
		table, read := lookAt(t, db, fmt.Sprintf(`CREATE SCHEMA far; CREATE EXTENSION citext SCHEMA far;
			CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN moody AS mood; CREATE TYPE pair AS (a int, b text);
			CREATE TABLE queued (column1 %s, n int, v int, PRIMARY KEY (n, column1) INCLUDE (v));
			INSERT INTO queued VALUES ($$%s$$, 1, 7), ($$%[2]s$$, 2, 8), ($$%s$$, 1, 9)`, typ, values[0], values[1]))
		key := []pgtext.Cell{{Kind: unbottle.Present, Text: []byte("1")}, {Kind: unbottle.Present, Text: []byte(values[0])}}
		rows, _, err := read(Chunk{Table: table, Keys: [][]pgtext.Cell{key}})
		require.NoError(t, err, typ)
		require.Equal(t, strings.ReplaceAll(values[0], `\`, `\\`)+"\t1\t7\n", rows, typ)
	}
}
