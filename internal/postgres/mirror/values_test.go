package mirror

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/internal/testenv"
)

const awkwardTypes = `
	CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext;
	CREATE TYPE mood AS ENUM ('', 'NULL', 'a,b');
	CREATE DOMAIN temper AS mood;
	CREATE TYPE pair AS (a text, b int[]);
	CREATE DOMAIN short AS varchar(3);
	CREATE DOMAIN shorts AS short[];
	DO $$ BEGIN
		CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
	EXCEPTION WHEN feature_not_supported THEN -- a build without ICU has no such collations
		CREATE COLLATION caseless FROM "C";
	END $$;
	SELECT format('ALTER DATABASE %I SET %s', current_database(), setting) FROM unnest(ARRAY[
		'array_nulls = off', 'xmloption = document', 'standard_conforming_strings = off', 'extra_float_digits = -3',
		'DateStyle = ''SQL, DMY''', 'TimeZone = ''Asia/Kolkata''', 'IntervalStyle = sql_standard', 'client_encoding = LATIN1']) setting \gexec
`

const asTheSourcePrints = `SET search_path = pg_catalog; SET extra_float_digits = 3; SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = postgres; `

// Neighbours are equal, or nearly, and still must not be taken for each other.
var awkwardValues = map[string][]string{
	"text":                  {"", "NULL", `\N`, "a\n\\.\nb", "\t\r", `"é\`, "{,}", " "},
	"text COLLATE caseless": {"a", "A"},
	"bpchar":                {"ab", "ab  ", ""},
	"character(3)":          {"ab ", "   "},
	`"char"`:                {"a", `\`, ""},
	"bit(3)":                {"101", "010"},
	"bit(2)[]":              {"{10,01}", "{}"},
	"character(2)[]":        {`{"a ",bc}`, "{NULL}"},
	"numeric":               {"1.0", "1.00", "NaN"},
	"numeric(5,2)":          {"1.50", "-999.99"},
	"short":                 {"abc", ""},
	"timestamp(1)":          {"2021-03-04 05:06:07.8", "infinity", "-infinity"},
	"float8":                {"0", "-0", "0.30000000000000004", "0.3"},
	"interval":              {"1 day", "24:00:00", "-1 mons +2 days -00:00:03"},
	"timestamptz":           {"2021-03-04 05:06:07.8+00", "4714-11-24 00:00:00+00 BC", "infinity"},
	"bytea":                 {`\x`, `\x5c00`},
	"json":                  {`{"a":1}`, `{"a": 1}`, "null"},
	"xml":                   {"loose <b/> <c/>", ""},
	"box":                   {"(1,1),(0,0)", "(3,3),(2,2)"},
	"box[]":                 {"{(1,1),(0,0);(3,3),(2,2)}", "{}"},
	"text[]":                {`{NULL,"NULL","a\\b"}`, "[0:0][2:3]={{a,b}}", "{}"},
	"int2vector":            {"1 2 3", ""},
	"regclass":              {"public.pair", "pg_class", "-"},
	"inet":                  {"192.0.2.7", "192.0.2.7/24"},
	"temper":                {"", "NULL", "a,b"},
	"pair":                  {"(,)", `("",{})`, `("a""b","{1,2}")`},
	"pair[]":                {`{"(,)",NULL}`, "{}"},
	"shorts":                {"{abc}", "{{a},{b}}"},
	"ext.citext":            {"beta", "BETA"},
}

func TestValuesArriveExactly(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, awkwardTypes)
	for typeName, texts := range awkwardValues {
		values := []any{nil}
		for _, text := range texts {
			values = append(values, text)
		}
		value := func(i int) any { return values[i%len(values)] }
		for lane, ordered := range lanes {
			t.Run(typeName+" "+lane, func(t *testing.T) {
				db.Query(t, fmt.Sprintf("DROP TABLE IF EXISTS t, twins; CREATE TABLE t (id int PRIMARY KEY, a %s, b %[1]s); CREATE TABLE twins (v %[1]s, n int)", typeName))
				keyed, keyless := ct.Table("t", "id int key", "a", "b"), ct.Table("twins", "v", "n int")
				var source ct.Source
				source.Commit(times(func(i int) ct.Change { return ct.Insert(keyed, row{"id": i, "a": value(i)}) })...)
				source.Commit(times(func(i int) ct.Change { return ct.Insert(keyless, row{"v": value(i)}) })...)
				applyAll(t, db, &source, ordered)
				source.Commit(times(func(i int) ct.Change { return ct.Update(keyed, nil, row{"id": i, "b": value(i)}) })...)
				source.Commit(times(func(i int) ct.Change { // backwards, so that the first equal row is a wrong one
					return ct.Update(keyless, row{"v": value(2*bulkFrom - 1 - i)}, row{"n": 2*bulkFrom - 1 - i})
				})...)
				applyAll(t, db, &source, ordered)

				var want []string
				for i := range 2 * bulkFrom {
					want = append(want, fmt.Sprintf("%[1]v|%[1]v|%[1]v", value(i)))
				}
				show := func(column string) string {
					return "CASE WHEN num_nulls(" + column + ") = 1 THEN '<nil>' ELSE format('%s', " + column + ") END"
				}
				expect(t, db, asTheSourcePrints+"SELECT "+list([]string{"a", "b", "v"}, show)+" FROM public.t JOIN public.twins ON n = id ORDER BY id", strings.Join(want, "\n"))
			})
		}
	}
}

func TestKeysAreMatchedByTheirIndex(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, awkwardTypes)
	for lane, ordered := range lanes {
		t.Run(lane, func(t *testing.T) {
			db.Exec(t, `DROP TABLE IF EXISTS t; CREATE TABLE t (name ext.citext, path ext.ltree, m temper, p pair, c char(4), v text, PRIMARY KEY (name, path, m, p, c))`)
			table := ct.Table("t", "name key", "path key", "m key", "p key", "c key", "v")
			key := func(name string, i int, v any) row {
				return row{"name": fmt.Sprint(name, i), "path": "a.b", "m": "a,b", "p": "(x,)", "c": "ab  ", "v": v}
			}
			var source ct.Source
			for _, changes := range [][]ct.Change{
				times(func(i int) ct.Change { return ct.Insert(table, key("beta", i, "old")) }),
				times(func(i int) ct.Change { return ct.Update(table, nil, key("beta", i, "new")) }),
				times(func(i int) ct.Change {
					return ct.Update(table, key("beta", i, nil), row{"name": fmt.Sprint("BETA", i)})
				}),
				times(func(i int) ct.Change { return ct.Delete(table, key("BETA", i, nil)) })[1:],
			} {
				source.Commit(changes...)
				applyAll(t, db, &source, ordered)
			}
			expect(t, db, "SELECT name, v FROM t", "BETA0|new")
		})
	}
}

func TestValuesAreNeverCutShort(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, awkwardTypes)
	for typeName, long := range map[string]string{
		"varchar(3)": "abcd", "char(3)": "abcd", "bit(3)": "1010", "short": "abcd", "varchar(3)[]": "{abcd}", "short[]": "{abcd}", "shorts": "{abcd}",
	} {
		for lane, ordered := range lanes {
			t.Run(typeName+" "+lane, func(t *testing.T) {
				db.Query(t, "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v "+typeName+"); INSERT INTO t SELECT generate_series(0, 99)")
				table := ct.Table("t", "id int key", "v")
				var source ct.Source
				source.Commit(times(func(i int) ct.Change { return ct.Update(table, nil, row{"id": i, "v": long}) })...)
				outcome, err := applyOnce(t, db, &source, ordered)
				if ordered {
					require.ErrorContains(t, err, "SQLSTATE 22")
				} else {
					require.Contains(t, outcome.BatchFailure, "SQLSTATE 22")
				}
				expect(t, db, "SELECT count(v) FROM t", "0")
			})
		}
	}
}

func TestAwkwardTables(t *testing.T) {
	odd := &unbottle.Table{TableName: unbottle.TableName{Schema: `My "S"`, Name: `it's; a \ t`},
		Columns: []unbottle.Column{{Name: "$1", Key: true}, {Name: "two\nlines"}, {Name: "t"}, {Name: "100%s"}}}
	bare, generated := ct.Table("bare"), ct.Table("generated", "name", "slug", "n")
	parent, ticket := ct.Table("parent", "id key", "v"), ct.Table("ticket", "id key", "body")
	logged, queue := ct.Table("logged", "id key", "v"), ct.Table("queue", "pos", "item")
	wideColumns, wideRow := []string{"id key"}, row{}
	for i := range 1599 {
		wideColumns, wideRow[fmt.Sprint("c", i)] = append(wideColumns, fmt.Sprint("c", i)), i
	}
	wide, wideKeyless := ct.Table("wide", wideColumns...), ct.Table("wide", append([]string{"id"}, wideColumns[1:]...)...)
	inserts := func(table *unbottle.Table, key string) []ct.Change {
		return times(func(i int) ct.Change { return ct.Insert(table, row{key: i}) })
	}
	const logging = `CREATE TABLE logged (id int PRIMARY KEY, v text); CREATE TABLE log (what text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (TG_OP); RETURN NULL; END';
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON logged FOR EACH ROW EXECUTE FUNCTION note();
		CREATE RULE note AS ON INSERT TO logged DO ALSO INSERT INTO log VALUES ('rule');`
	logs := [][]ct.Change{{ct.Insert(logged, row{"id": -1})},
		append(inserts(logged, "id"), ct.Update(logged, nil, row{"id": 1}), ct.Delete(logged, row{"id": 1}))}

	db := testenv.Database(t)
	for name, c := range map[string]struct {
		schema      string
		commits     [][]ct.Change
		query, want string
	}{
		"names": {`DROP SCHEMA IF EXISTS "My ""S""" CASCADE; CREATE SCHEMA "My ""S""";
			CREATE TABLE "My ""S"""."it's; a \ t" ("$1" int PRIMARY KEY, U&"two\000Alines" text, t text, "100%s" text)`,
			[][]ct.Change{inserts(odd, "$1"), times(func(i int) ct.Change {
				return ct.Update(odd, nil, row{"$1": i, "two\nlines": "a", "t": "b", "100%s": "c"})
			})},
			`SELECT * FROM "My ""S"""."it's; a \ t" WHERE "$1" = 7`, "7|a|b|c"},
		"no columns": {"CREATE TABLE bare (extra int DEFAULT 5)",
			[][]ct.Change{times(func(int) ct.Change { return ct.Insert(bare, nil) }), {ct.Delete(bare, nil), ct.Update(bare, nil, nil)}},
			"SELECT count(*), min(extra) FROM bare", "47|5"},
		"1600 columns": {"CREATE TABLE wide (id int PRIMARY KEY, " + strings.Join(wideColumns[1:], " int2, ") + " int2)",
			[][]ct.Change{inserts(wide, "id"), times(func(i int) ct.Change { return ct.Update(wide, row{"id": i}, wideRow) })[1:], {ct.Delete(wideKeyless, row{"id": 0})}},
			"SELECT count(*), min(c1598) FROM wide", "47|1598"},
		"generated": {"CREATE TABLE generated (name text, slug text GENERATED ALWAYS AS (name || '!') STORED PRIMARY KEY, n int)",
			[][]ct.Change{inserts(generated, "name"), {ct.Update(generated, row{"name": 7, "slug": "7!"}, row{"name": "x", "slug": "x!", "n": 1})}},
			"SELECT * FROM generated WHERE n = 1", "x|x!|1"},
		"inheritance": {"CREATE TABLE parent (id int PRIMARY KEY, v text); CREATE TABLE child () INHERITS (parent); INSERT INTO child SELECT generate_series(0, 99)",
			[][]ct.Change{inserts(parent, "id"), times(func(i int) ct.Change { return ct.Update(parent, nil, row{"id": i, "v": "x"}) }),
				{ct.Delete(parent, row{"id": 1}), ct.Truncate(parent)}},
			"SELECT count(*), count(v) FROM parent", "100|0"},
		"renumbered": {"CREATE TABLE ticket (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text, extra serial)",
			[][]ct.Change{{ct.Insert(ticket, row{"id": 5, "body": "kept"})}, {ct.Update(ticket, row{"id": 5}, row{"id": 6})}, {ct.Update(ticket, nil, row{"id": 6})}},
			"TABLE ticket", "6|kept|1"},
		"deferrable key": {"CREATE TABLE queue (pos int PRIMARY KEY DEFERRABLE, item text); INSERT INTO queue VALUES (1, 'a'), (2, 'b')",
			[][]ct.Change{{ct.Update(queue, row{"pos": 1, "item": "a"}, row{"pos": 2}), ct.Update(queue, row{"pos": 2, "item": "b"}, row{"pos": 1})}},
			"SELECT * FROM queue ORDER BY 1", "1|b\n2|a"},
		"silent triggers": {logging, logs, "SELECT count(*) FROM log", "0"},
		"replica triggers": {logging + "ALTER TABLE logged ENABLE REPLICA TRIGGER note, ENABLE ALWAYS RULE note", logs,
			"SELECT what, count(*) FROM log GROUP BY 1 ORDER BY lower(what)", "DELETE|1\nINSERT|49\nrule|49\nUPDATE|1"},
		"16 MB": {"CREATE TABLE parent (id int PRIMARY KEY, v text)",
			[][]ct.Change{slices.Concat(inserts(parent, "id"), []ct.Change{ct.Insert(parent, row{"id": -1, "v": strings.Repeat(`\`, 16<<20)}), ct.Delete(parent, row{"id": 1})})},
			"SELECT count(*), max(length(v)) FROM parent", "48|16777216"},
	} {
		for lane, ordered := range lanes {
			t.Run(name+" "+lane, func(t *testing.T) {
				db.Exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public; "+c.schema)
				var source ct.Source
				for _, changes := range c.commits {
					source.Commit(changes...)
					applyAll(t, db, &source, ordered)
				}
				expect(t, db, c.query, c.want)
			})
		}
	}
}

func TestAKeylessRowIsFoundByIndex(t *testing.T) {
	db := testenv.Database(t)
	db.Exec(t, "CREATE TABLE t (doc json, n numeric); CREATE INDEX by_n ON t (n)")
	source, conn := ct.Table("t", "doc json", "n numeric"), db.Connect(t)
	target, err := describe(t.Context(), conn, source.TableName)
	require.NoError(t, err)
	s := newBinding(source, target, nil)
	st := s.statement(pattern{byte(deleteRow), 0, 0, 0})
	plan := db.Query(t, "SET enable_seqscan = off; PREPARE q (numeric, json) AS "+st.sql+"; EXPLAIN EXECUTE q (1, '{}')")
	if !strings.Contains(plan, "by_n") || !strings.Contains(plan, "Tid Scan") {
		t.Errorf("the plan is:\n%s", plan)
	}
}
