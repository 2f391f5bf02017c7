package cli

import (
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
)

// databasePair returns two databases that have run a script, and their flags.
func databasePair(t *testing.T, script string) (source, target *testenv.DB, flags string) {
	server := testenv.Postgres(t, nil)
	source, target = testenv.DatabaseOn(t, server), testenv.DatabaseOn(t, server)
	source.Exec(t, script)
	target.Exec(t, script)
	return source, target, " --source " + source.URL + " --target " + target.URL
}

// expectCommand runs a command line, split at spaces, and returns all its output.
func expectCommand(t *testing.T, line string, code int, want string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := Run(t.Context(), strings.Fields(line), &stdout, &stderr)
	output := stdout.String() + stderr.String()
	if got != code || !strings.Contains(output, want) {
		t.Errorf("%s exited %d, want %d and %q; it printed:\n%s", line, got, code, want, output)
	}
	return output
}

func TestVerifyTellsADifferenceFromAFailure(t *testing.T) {
	source, target, both := databasePair(t, "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (); INSERT INTO a VALUES (1, 'x')")
	expectCommand(t, "verify"+both, exitOK, "Equal: 2 tables, 1 row.")
	target.Exec(t, "UPDATE a SET v = NULL")
	expectCommand(t, "verify"+both, exitFound, `v: "x" in the source, NULL in the target`)
	expectCommand(t, "verify --json --tables a"+both, exitFound, `{"equal":false,"tables":[{"table":"public.a","equal":false,`+
		`"source_rows":1,"target_rows":1,"missing":0,"extra":0,"changed":1,"rows":[{"kind":"changed",`+
		`"row":[{"column":"id","value":"1"}],"changes":[{"column":"v","source":"x","target":null}]}]}]}`)
	expectCommand(t, "verify --exclude a"+both, exitOK, "Equal: 1 table")
	expectCommand(t, "verify"+both+" --target "+source.URL, exitOK, "one database")

	expectCommand(t, "verify --tables z*"+both, exitFailed, "no table to compare")
	expectCommand(t, "verify --sink shop"+both, exitFailed, `no sink "shop"`)
	expectCommand(t, "verify"+both+" --target "+strings.Replace(target.URL, target.Name, "absent", 1), exitFailed, "check the database's name")
	expectCommand(t, "verify --tables a.b.c"+both, exitUsage, "not a table name")
	expectCommand(t, "verify"+both+" --target=", exitUsage, "--target is empty")
}

func TestVerifyComparesSchemasAndChecksACutOver(t *testing.T) {
	t.Parallel()
	source, target := testenv.Database(t), testenv.TargetDatabase(t)
	both := " --source " + source.URL + " --target " + target.URL
	const tables = "CREATE TABLE a (id serial PRIMARY KEY, v varchar); CREATE TABLE b (a int, n int); CREATE SEQUENCE down INCREMENT -1;"
	const key = "ALTER TABLE b ADD CONSTRAINT \"To a\" FOREIGN KEY (a) REFERENCES a"
	source.Exec(t, tables+key+`; ALTER TABLE a ADD CONSTRAINT known CHECK (v IN ('x', 'y')); ALTER TABLE b REPLICA IDENTITY FULL;
		GRANT SELECT ON a TO PUBLIC; CREATE INDEX ON a (v); SELECT nextval('a_id_seq'), setval('down', -5);
		CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (password 'hush')`)
	target.Exec(t, tables+key+" NOT VALID; ALTER TABLE a ADD CONSTRAINT known "+source.Query(t, "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'known'")+
		"; ALTER TABLE b ALTER n SET NOT NULL; CREATE VIEW \"v\x1b\" AS SELECT; SELECT setval('down', -2); CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w")

	const validate = `ALTER TABLE ONLY public.b VALIDATE CONSTRAINT "To a";`
	start(t, "verify"+both).Exits(exitOK, "Equal: 2 tables, 0 rows.")
	start(t, "verify --schema"+both).Exits(exitFound, "index a_v_idx in public: the target lacks it", `view v\x1b in public: only the target has it`,
		"table b in public: its definition differs\n  source: n integer\n  target: n integer NOT NULL\n", "run in the target: "+validate,
		"warning: table a in public: it differs only in brackets", "warning: acl TABLE a in public", "Different: 0 of 2 tables, 4 objects of the schema.").
		Omits("\x1b", "hush", "REPLICA", "DDL kept coming")
	wantShape(t, start(t, "verify --ready --json"+both).Exits(exitFound, "the schemas differ").Stdout(), `{cut_over:{problems:[string] ready:bool} equal:bool
		schema:{differences:[{kind:string name:string schema:string target:[string] type:string}] equal:bool objects:number
		warnings:[{kind:string name:string schema:string source:[string] target:[string] type:string}]}
		tables:[{changed:number equal:bool extra:number missing:number source_rows:number table:string target_rows:number}]}`)

	target.Exec(t, validate+"CREATE INDEX ON a (v); ALTER TABLE b ALTER n DROP NOT NULL; DROP VIEW \"v\x1b\"")
	start(t, "verify --ready"+both).Exits(exitFound, "Equal: ", "a_id_seq is at 1 (unused) in the target and at 1 in the source", "down is at -2")
	start(t, "sequences --margin 3"+both).Exits(exitOK)
	start(t, "verify --ready"+both).Exits(exitOK, "Ready: ")
	start(t, "verify --ready"+both+" --target "+source.URL).Exits(exitFound, "Not ready:\n  the source and the target are one database")
	source.Exec(t, "INSERT INTO b VALUES (NULL, 1)")
	start(t, "verify --ready"+both).Exits(exitFound, "rows differ")
}
