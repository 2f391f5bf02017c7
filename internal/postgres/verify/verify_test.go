package verify

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// lab is two databases that have run the same script.
type lab struct {
	*testing.T
	source, target *testenv.DB
	Options
}

func newLab(t *testing.T, script string) *lab {
	return labOf(t, testenv.Database(t), testenv.TargetDatabase(t), script)
}

func labOf(t *testing.T, source, target *testenv.DB, script string) *lab {
	source.Exec(t, script)
	target.Exec(t, script)
	return &lab{t, source, target, Options{Source: source.URL, Target: target.URL, Logger: slog.New(slog.DiscardHandler)}}
}

func (l *lab) report() *Report {
	l.Helper()
	report, err := Run(l.Context(), l.Options)
	if err != nil {
		l.Fatal(err)
	}
	return report
}

func (l *lab) expect(want ...string) {
	l.Helper()
	report := l.report()
	if got := report.Text(); got != strings.Join(want, "\n")+"\n" || report.Equal != strings.HasPrefix(got, "Equal") {
		l.Errorf("equal is %t, and the report is:\n%swant:\n%s", report.Equal, got, strings.Join(want, "\n"))
	}
}

func (l *lab) expectError(want string) {
	l.Helper()
	if _, err := Run(l.Context(), l.Options); err == nil || !strings.Contains(err.Error(), want) {
		l.Errorf("got %v, want an error with %q", err, want)
	}
}

// asRole returns the database's URL for a new role with these attributes.
func asRole(t *testing.T, db *testenv.DB, attributes string) (url, role string) {
	role = "role_" + db.Name
	db.Exec(t, "CREATE ROLE "+role+" LOGIN "+attributes+"; GRANT SELECT ON ALL TABLES IN SCHEMA public TO "+role)
	return strings.Replace(db.URL, "postgres@", role+"@", 1), role
}

func TestNamesTheRowsThatDifferInOrderOfKey(t *testing.T) {
	l := newLab(t, `CREATE TABLE t (v text, id int PRIMARY KEY, w text); CREATE TABLE same (id int PRIMARY KEY);
		INSERT INTO t SELECT 'v', n, '' FROM generate_series(1, 20000) n`)
	l.expect("Equal: 2 tables, 20000 rows.")
	l.target.Exec(t, `DELETE FROM t WHERE id IN (9, 20000); INSERT INTO t VALUES ('v', 0, ''), ('v', 20001, '');
		UPDATE t SET v = 'NULL', w = NULL WHERE id = 10; UPDATE t SET v = '', w = 'v' WHERE id = 11`)
	l.expect(`public.t: 20000 rows in the source, 20000 in the target; 2 missing, 2 extra, 2 changed`,
		`  extra    (id="0")`,
		`  missing  (id="9")`,
		`  changed  (id="10")`,
		`           v: "v" in the source, "NULL" in the target`,
		`           w: "" in the source, NULL in the target`,
		`  changed  (id="11")`,
		`           v: "v" in the source, "" in the target`,
		`           w: "" in the source, "v" in the target`,
		`  missing  (id="20000")`,
		`  extra    (id="20001")`,
		`Different: 1 of 2 tables.`)

	l.target.Exec(t, "UPDATE t SET v = 'other'")
	var searched []string
	l.OnProgress = func(p Progress) {
		if p.Searching != nil {
			searched = append(searched, p.Searching.Table)
		}
	}
	if got := l.report().Tables[1]; got.Changed != 19998 || len(got.Rows) != maxRows || fmt.Sprint(searched) != "[public.t]" {
		t.Errorf("%d rows changed, and %d are kept, after searching %s", got.Changed, len(got.Rows), searched)
	}
}

func TestTellsApartValuesThatAreEasilyConfused(t *testing.T) {
	l := newLab(t, "")
	pairs := [][3]string{
		{"a text, b text", `'x'',''y', 'z'`, `'x', 'y'',''z'`},
		{"a text", `NULL`, `'NULL'`},
		{"a text", `NULL`, `''`},
		{"a numeric", `1.0`, `1.00`},
		{"a float8", `0`, `'-0'`},
		{"a float8", `0.1`, `0.10000000000000002`},
		{"a bpchar", `'x'`, `'x '`},
		{"a interval", `'1 day'`, `'24 hours'`},
		{"a json", `'{"a":1}'`, `'{"a": 1}'`},
		{"a xml", `'<a/>'`, `'<a></a>'`},
		{"a point", `'(1,2)'`, `'(1,3)'`},
		{"a int[]", `'{1}'`, `'[0:0]={1}'`},
		{"a pair", `NULL`, `'(,)'`},
		{"h text, hash text, r text", `'a', 'b', 'c'`, `'a', 'b', 'd'`},
	}
	create := "CREATE TYPE pair AS (x int, y int);"
	var first, second string
	for i, pair := range pairs {
		create += fmt.Sprintf("CREATE TABLE t%d (%s);", i, pair[0])
		first += fmt.Sprintf("INSERT INTO t%d VALUES (%s);", i, pair[1])
		second += fmt.Sprintf("DELETE FROM t%d; INSERT INTO t%[1]d VALUES (%s);", i, pair[2])
	}
	l.source.Exec(t, create+first)
	l.target.Exec(t, create+first)
	l.expect("Equal: 14 tables, 14 rows.")
	l.target.Exec(t, second)
	for _, table := range l.report().Tables {
		if table.Equal || table.Missing != 1 || table.Extra != 1 {
			t.Errorf("got %+v", table)
		}
	}
}

func TestCountsDuplicates(t *testing.T) {
	l := newLab(t, "CREATE TABLE bare (); CREATE TABLE keyless (v json)")
	l.source.Exec(t, "INSERT INTO bare SELECT FROM generate_series(1, 3); INSERT INTO keyless VALUES ('1'), ('1'), ('1'), ('2')")
	l.target.Exec(t, "INSERT INTO bare SELECT FROM generate_series(1, 2); INSERT INTO keyless VALUES ('1'), ('2'), ('2'), ('2')")
	tables := l.report().Tables
	if bare, keyless := tables[0], tables[1]; bare.Missing != 1 || bare.Extra != 0 || keyless.Missing != 2 || keyless.Extra != 2 {
		t.Errorf("got %+v", tables)
	}
	l.source.Exec(t, "INSERT INTO keyless VALUES ('2'), ('2')")
	l.target.Exec(t, "INSERT INTO bare DEFAULT VALUES; INSERT INTO keyless VALUES ('1'), ('1')")
	l.expect("Equal: 2 tables, 9 rows.")
}

func TestATargetMayRepeatAKey(t *testing.T) {
	l := newLab(t, "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, 0 FROM generate_series(1, 20) n")
	l.target.Exec(t, `ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET v = -1 WHERE id > 15;
		INSERT INTO t SELECT id, n FROM t, generate_series(1, 3) n`)
	if got := l.report().Tables[0]; got.Missing != 0 || got.Extra != 60 || got.Changed != 5 {
		t.Errorf("got %+v", got)
	}
}

func TestComparesTheWidestTable(t *testing.T) {
	var columns []string
	for i := range 1599 {
		columns = append(columns, fmt.Sprintf("c%d smallint DEFAULT 1", i))
	}
	l := newLab(t, "CREATE TABLE t (id int PRIMARY KEY, "+strings.Join(columns, ", ")+"); INSERT INTO t VALUES (1), (2)")
	l.expect("Equal: 1 table, 2 rows.")
	l.target.Exec(t, "UPDATE t SET c1598 = 2 WHERE id = 2")
	l.expect("public.t: 2 rows in the source, 2 in the target; 0 missing, 0 extra, 1 changed",
		`  changed  (id="2")`, `           c1598: "1" in the source, "2" in the target`, "Different: 1 of 1 table.")
}

func TestReadsALargeTableInStepsThatMissNoRow(t *testing.T) {
	l := newLab(t, "CREATE TABLE t (id int, pad char(500) DEFAULT '') WITH (fillfactor = 10)")
	l.source.Exec(t, "INSERT INTO t SELECT generate_series(1, 9000)") // a page for each
	l.target.Exec(t, "ALTER TABLE t SET (fillfactor = 100); INSERT INTO t SELECT generate_series(1, 9000)")
	var seen []int64
	l.OnProgress = func(p Progress) { seen = append(seen, p.Rows) }
	if l.expect("Equal: 1 table, 9000 rows."); fmt.Sprint(seen) != "[0 4096 8192 9000]" {
		t.Errorf("progress went %v", seen)
	}
}

func TestIgnoresEncodingsCollationsAndSettings(t *testing.T) {
	server := testenv.Postgres(t, nil)
	admin := testenv.DatabaseOn(t, server)
	encoded := func(encoding string) *testenv.DB {
		admin.Exec(t, fmt.Sprintf(`CREATE DATABASE %q ENCODING %[1]s TEMPLATE template0`, encoding))
		return &testenv.DB{URL: server.URL(encoding), Name: encoding}
	}
	const script = `CREATE TABLE "é" (id text PRIMARY KEY, at timestamptz DEFAULT '2020-03-04 05:06Z', f float8 DEFAULT 1/3.0,
		b bytea DEFAULT '\x00', i interval DEFAULT '-1 day +2 hours', other text COLLATE "POSIX");
		INSERT INTO "é" VALUES ('ab'), ('AB'), ('Zz'), ('€'), ('é'), ('ÿ'), ('ž')`
	for _, encoding := range []string{"WIN1252", "SQL_ASCII"} {
		l := labOf(t, encoded(encoding), testenv.TargetDatabase(t), script)
		// Not every build of Postgres has ICU.
		collation := l.target.Query(t, `SELECT quote_ident(collname) FROM pg_collation
			WHERE collname IN ('und-x-icu', 'en_US.utf8', 'ucs_basic') ORDER BY collname = 'ucs_basic', collname DESC LIMIT 1`)
		l.target.Exec(t, `ALTER TABLE "é" ALTER id TYPE text COLLATE `+collation+";"+strings.ReplaceAll(
			"@TimeZone = 'Asia/Tokyo'; @DateStyle = German; @extra_float_digits = -5; @bytea_output = escape; @IntervalStyle = iso_8601",
			"@", "ALTER DATABASE "+l.target.Name+" SET "))
		l.expect("Equal: 1 table, 7 rows.")
		l.target.Exec(t, `UPDATE "é" SET other = 'x'`)
		if got := l.report().Tables[0]; got.Changed != 7 || got.Missing+got.Extra != 0 {
			t.Errorf("from %s got %+v", encoding, got)
		}
		if encoding == "SQL_ASCII" {
			l.source.Exec(t, `INSERT INTO "é" VALUES (E'\xff')`)
			if text := l.report().Text(); !strings.Contains(text, `missing  (id="\xff")`) {
				t.Errorf("got %s", text)
			}
		}
	}
}

func TestMatchesTablesAndColumnsByName(t *testing.T) {
	l := newLab(t, "")
	l.source.Exec(t, `CREATE TABLE absent (); CREATE TABLE narrow (id int PRIMARY KEY, "A" int, v int); CREATE TABLE wide (a int, b text);
		INSERT INTO narrow VALUES (1, 1, 1); INSERT INTO wide VALUES (1, 'x')`)
	l.target.Exec(t, `CREATE TABLE other (); CREATE TABLE narrow (v int); CREATE UNLOGGED TABLE wide (more int, b varchar, a bigint);
		INSERT INTO narrow VALUES (1); INSERT INTO wide VALUES (7, 'x', 1)`)
	l.expect("public.absent: the target has no such table",
		"public.narrow: 1 row in the source, 1 in the target; 0 missing, 0 extra, 0 changed",
		"  the target has no column id", `  the target has no column "A"`,
		`public.wide: only the target has the column more; if the source dropped it, run: ALTER TABLE public.wide DROP COLUMN "more";`, "Different: 2 of 3 tables.")
}

func TestReadsPartitionsThroughTheirRootAndHeirsApart(t *testing.T) {
	l := newLab(t, `CREATE TABLE parent (n int); CREATE TABLE heir () INHERITS (parent); INSERT INTO heir VALUES (1)`)
	l.source.Exec(t, `CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
		CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2); CREATE TABLE u (n int); INSERT INTO u VALUES (1)`)
	l.target.Exec(t, `CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2);
		CREATE TABLE u (n int) PARTITION BY LIST (n); CREATE TABLE rest PARTITION OF u DEFAULT; INSERT INTO u VALUES (1)`)
	l.expect("Equal: 4 tables, 4 rows.")
	l.target.Exec(t, "DELETE FROM heir; INSERT INTO parent VALUES (1)")
	l.expect("public.heir: 1 row in the source, 0 in the target; 1 missing, 0 extra, 0 changed", `  missing  (n="1")`,
		"public.parent: 0 rows in the source, 1 in the target; 0 missing, 1 extra, 0 changed", `  extra    (n="1")`,
		"Different: 2 of 4 tables.")
}

func TestComparesGeneratedColumnsThatBothHave(t *testing.T) {
	l := newLab(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (3)")
	l.source.Exec(t, "ALTER TABLE t ADD g int GENERATED ALWAYS AS (id * 2) STORED")
	l.target.Exec(t, "ALTER TABLE t ADD g int GENERATED ALWAYS AS (id + 2) STORED")
	l.expect("public.t: 1 row in the source, 1 in the target; 0 missing, 0 extra, 1 changed",
		`  changed  (id="3")`, `           g: "6" in the source, "5" in the target`, "Different: 1 of 1 table.")
}

func TestFollowsAPublication(t *testing.T) {
	l := newLab(t, "CREATE TABLE t (id int PRIMARY KEY, secret text, g int GENERATED ALWAYS AS (length(secret)) STORED)")
	l.Publication = "p"
	l.expectError(`no publication "p"`)
	l.source.Exec(t, "CREATE TABLE private (); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	if l.source.Query(t, "SHOW server_version_num") < "15" { // no column lists or row filters yet
		l.source.Exec(t, "CREATE PUBLICATION p FOR TABLE t")
		l.target.Exec(t, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
		l.expect("Equal: 1 table, 2 rows.")
		return
	}
	l.source.Exec(t, "CREATE PUBLICATION p FOR TABLE t (id) WHERE (id > 1)")
	l.target.Exec(t, "INSERT INTO t VALUES (2)")
	l.expect("Equal: 1 table, 1 row.")
	l.target.Exec(t, "INSERT INTO t VALUES (1)")
	l.expect("public.t: 1 row in the source, 2 in the target; 0 missing, 1 extra, 0 changed", `  extra    (id="1")`, "Different: 1 of 1 table.")
}

func TestRefusesToCompareNothing(t *testing.T) {
	l := newLab(t, "")
	l.expectError("no table to compare")
	l.source.Exec(t, "CREATE TABLE orders ()")
	l.Exclude = []string{"*"}
	l.expectError("no table to compare")
	l.Tables, l.Exclude = []string{"order"}, nil
	l.expectError(`did you mean "public.orders"`)
}

func TestRowSecurityThinsNeitherSide(t *testing.T) {
	l := newLab(t, `CREATE TABLE t (id int); INSERT INTO t VALUES (1); ALTER TABLE t ENABLE ROW LEVEL SECURITY`)
	l.Source, _ = asRole(t, l.source, "")
	l.expectError("in the source: ERROR: query would be affected by row-level security")
	l.Source = l.source.URL
	var role string
	l.Target, role = asRole(t, l.target, "")
	l.expectError("in the target: ERROR: query would be affected by row-level security")
	l.target.Exec(t, "ALTER ROLE "+role+" BYPASSRLS")
	l.expect("Equal: 1 table, 1 row.")
}

func TestEachSideIsOneSnapshot(t *testing.T) {
	l := newLab(t, "CREATE TABLE a (n int); CREATE TABLE b (n int)")
	l.OnProgress = func(Progress) {
		_, _ = l.source.Connect(t).Exec(t.Context(), "INSERT INTO b VALUES (1)")
		_, _ = l.target.Connect(t).Exec(t.Context(), "INSERT INTO b VALUES (2)")
	}
	l.expect("Equal: 2 tables, 0 rows.")
	if l.OnProgress = nil; l.report().Equal {
		t.Error("the writes did not happen")
	}
}

func TestNoticesAMigrationBetweenSnapshotAndLock(t *testing.T) {
	for _, migration := range []string{
		"TRUNCATE leaf",
		"ALTER TABLE t ADD r float8 DEFAULT random()",
		"ALTER TABLE t RENAME TO old; CREATE TABLE t (n int)",
		"DROP TABLE t; CREATE TABLE t (n int)",
		"DROP TABLE t",
	} {
		db := testenv.Database(t)
		db.Exec(t, "CREATE TABLE t (n int) PARTITION BY LIST (n); CREATE TABLE leaf PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)")
		conn := db.Connect(t)
		if _, err := conn.Exec(t.Context(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT"); err != nil {
			t.Fatal(err)
		}
		db.Exec(t, migration)
		if err := new(comparison).openSource(t.Context(), conn); !outrun(err) {
			t.Errorf("after %s got %v", migration, err)
		}
	}
}

func TestShowsWhereLongValuesPartAndEscapesThem(t *testing.T) {
	l := newLab(t, "CREATE TABLE \"t\x1b\" (id text PRIMARY KEY, \"v\x1b\" text)")
	const insert = "INSERT INTO \"t\x1b\" VALUES (E'\\x1b[2J\\n\u202e', repeat('é', 5000) || '%s' || repeat('é', 5000))"
	l.source.Exec(t, fmt.Sprintf(insert, "a"))
	l.target.Exec(t, fmt.Sprintf(insert, "b"))
	l.expect(`public.U&"t\+00001B": 1 row in the source, 1 in the target; 0 missing, 0 extra, 1 changed`,
		`  changed  (id="\x1b[2J\n\u202e")`,
		`           "v\x1b": "…ééééééaééééééééééééééééé…" in the source, "…éééééébééééééééééééééééé…" in the target`,
		"Different: 1 of 1 table.")
}
