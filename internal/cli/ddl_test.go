package cli

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

// ownedBy gives a database to a new role that is no superuser, and returns it as that role sees it.
func ownedBy(t *testing.T, db *testenv.DB, role, attributes string) *testenv.DB {
	db.Exec(t, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret' "+attributes+"; ALTER DATABASE "+db.Name+" OWNER TO "+role)
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(role, "secret")
	return &testenv.DB{URL: address.String(), Name: db.Name}
}

// followRemedies runs the SQL that doctor has printed under the findings of an area.
func followRemedies(t *testing.T, report, area string, db *testenv.DB) {
	within := false
	for line := range strings.Lines(report) {
		if !strings.HasPrefix(line, " ") {
			within = strings.Fields(line)[1] == area
			_, line, _ = strings.Cut(line, ": run ")
		}
		if within && line != "" && !strings.HasPrefix(line, "`") {
			db.Exec(t, line)
		}
	}
}

func (p *pipeline) follow(flags string) *command.Process {
	return p.run("apply TARGET --ddl --until " + p.source.LSN(p.t) + " " + flags)
}

func (p *pipeline) verify(flags string) *command.Process {
	return start(p.t, "verify --source "+p.source.URL+" --target "+p.target.URL+" "+flags)
}

func (p *pipeline) eventTriggers() string {
	return p.source.Query(p.t, "SELECT count(*) FROM pg_event_trigger WHERE starts_with(evtname, '0_unbottle')")
}

// This follows the runbook's cut-over.
func TestOrdinaryRolesCarryDDLAndCutOver(t *testing.T) {
	p := newPipeline(t)
	sourceAdmin, targetAdmin, role := p.source, p.target, "app_"+p.source.Name
	source, target := ownedBy(t, p.source, role, "REPLICATION"), ownedBy(t, p.target, "sink_"+p.target.Name, "")
	sourceAdmin.Exec(t, "ALTER TABLE orders OWNER TO "+role+"; ALTER TABLE items OWNER TO "+role+`;
		CREATE SCHEMA tools; CREATE EXTENSION pageinspect SCHEMA tools; CREATE EXTENSION citext; CREATE TABLE private (id serial PRIMARY KEY)`)
	p.source, p.target = source, target
	both, flags := " --source "+source.URL+" --target "+target.URL, " --ddl --exclude private"

	doctor := "doctor SOURCE TARGET --brokers " + p.brokers + flags
	report := p.run(doctor).Exits(exitFound, "may not install the event triggers", "may not read public.private:", "sequences public.private_id_seq",
		"may not set session_replication_role", `may not create the source's extension "pageinspect"`, "lacks roles of the source ("+role+")").
		Omits("citext", "lacks public.").Stdout()
	equal(t, "doctor's traces", source.Query(t, "SELECT to_regnamespace('unbottle')"), "")
	p.run(doctor+" --create-roles").Exits(exitFound, "give it CREATEROLE")
	followRemedies(t, report, "ddl", sourceAdmin)
	followRemedies(t, report, "target", targetAdmin)
	p.produce(flags).Exits(exitFailed, "--print-sql")
	sourceAdmin.Exec(t, p.produce(flags+" --print-sql").Exits(exitOK).Stdout())
	p.run(doctor).Exits(exitOK, "installed and sound", "it can follow DDL").Omits("lacks")

	producer, apply := p.stream(flags), p.run("apply TARGET --ddl").Await("loading a snapshot")
	p.follow("").Exits(exitOK)
	source.Exec(t, `CREATE TABLE tickets (id serial PRIMARY KEY, "order" int REFERENCES orders); INSERT INTO tickets ("order") VALUES (1)`)
	p.verify("--schema --exclude private").Exits(exitOK, "Equal: 3 tables", "objects of the schema, at ", "warning: table private in public: its owner")
	p.verify("--ready --exclude private").Exits(exitFound, "is still running")

	p.run("apply TARGET --ddl --until " + source.Query(t, "SELECT pg_current_wal_lsn()")).Exits(exitOK)
	apply.Stop().Exits(exitOK)
	start(t, "sequences"+both).Exits(exitOK)
	p.verify("--ready --exclude private").Exits(exitOK, "Ready: ")
	equal(t, "the next ticket", target.Query(t, "INSERT INTO tickets DEFAULT VALUES RETURNING id"), "2")

	producer.Stop().Exits(exitOK)
	p.run("drop SOURCE").Exits(exitOK, "may not remove them")
	_, script, _ := strings.Cut(p.run("drop SOURCE --yes").Exits(exitOK, "may not remove them").Stdout(), "in the source:\n")
	sourceAdmin.Exec(t, script)
	equal(t, "what is left", p.eventTriggers()+p.traces()+source.Query(t, "SELECT to_regnamespace('unbottle')"), "0")
}

func TestOperatingANamespaceThatCarriesDDL(t *testing.T) {
	p := newPipeline(t)
	const mighty = "--allow-superuser "
	p.stream("").Stop().Exits(exitOK)
	p.run("status").Exits(exitOK).Omits("carried")
	producer := p.stream("--ddl")
	p.follow(mighty).Exits(exitOK)
	p.run("status").Exits(exitOK, "carried: the schema")
	equal(t, "ddl in the status", p.status("").DDL, true)
	p.run("doctor SOURCE TARGET").Exits(exitFound, "installed and sound", "--allow-superuser")
	p.run("doctor SOURCE TARGET --ddl=false").Exits(exitOK, "it can mirror 2 tables")

	p.source.Exec(t, "BEGIN; INSERT INTO items VALUES (1); ALTER TABLE items\nADD \"a\x1bb\" int DEFAULT 7; INSERT INTO items VALUES (2); COMMIT")
	tail := "tail --until " + p.source.LSN(t)
	p.run(tail).Exits(exitOK, "  schema   6 statements", `  insert   public.items id=1
  ddl      ALTER TABLE items
           | ADD "a\x1bb" int DEFAULT 7
           by postgres
           column added: public.items column="a\x1bb" type=integer value=7
  insert   public.items id=2`).Omits("\x1b", "CREATE TABLE")
	lines := slices.Collect(strings.Lines(p.run(tail+" --json").Exits(exitOK, "CREATE TABLE public.items").Stdout()))
	var last struct {
		SchemaChanges json.RawMessage `json:"schema_changes"`
	}
	require.NoError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
	require.JSONEq(t, `[{"after_changes": 1, "command": "ALTER TABLE", "role": "postgres", "statement": "ALTER TABLE items\nADD \"a\u001bb\" int DEFAULT 7",
		"effects": [{"kind": "column added", "table": {"schema": "public", "name": "items"}, "column": "a\u001bb", "type": "integer", "value": "7"}]}]`, string(last.SchemaChanges))

	// The target is ahead of two migrations: one is skipped by itself, and one with its transaction.
	const first, second = "CREATE INDEX notes ON orders (note);", "ALTER TABLE orders RENAME note TO remark;"
	p.target.Exec(t, first+second)
	p.source.Exec(t, "CREATE INDEX notes ON orders (id); ALTER TABLE orders RENAME note TO remark")
	stoppedAt := regexp.MustCompile(`--skip-ddl ((\w+/\w+):\d+)`)
	id := stoppedAt.FindStringSubmatch(p.follow(mighty).Exits(exitFailed, "CREATE INDEX").Output())[1]
	p.follow(mighty+"--skip-ddl "+id+"x").Exits(exitUsage, "--skip-ddl takes")
	p.target.Exec(t, "DROP INDEX notes; CREATE INDEX notes ON orders (id)")
	lsn := stoppedAt.FindStringSubmatch(p.follow(mighty+"--skip-ddl "+id).Exits(exitFailed, "RENAME").Output())[2]
	p.run("position TARGET --skip "+lsn).Exits(exitOK, "is skipped too")

	p.source.Exec(t, "ALTER TABLE items RENAME TO things")
	p.run("snapshot").Exits(exitOK, "public.things  2")
	p.follow(mighty).Exits(exitOK)
	p.run("prune SOURCE TARGET --yes").Exits(exitOK, p.name+".public.items")

	p.source.Exec(t, `ALTER EVENT TRIGGER "0_unbottle_5_end" DISABLE`)
	producer.Exits(exitBroken, "--reseed")
	p.run("doctor SOURCE").Exits(exitFound, "0_unbottle_5_end is disabled", "--ddl --reseed")
	p.source.Exec(t, `ALTER EVENT TRIGGER "0_unbottle_5_end" ENABLE ALWAYS; INSERT INTO things VALUES (3)`)
	p.run("doctor SOURCE").Exits(exitFound, "look sound now")
	p.stream("--ddl --reseed")
	p.follow(mighty).Exits(exitOK)
	p.run("doctor SOURCE TARGET " + mighty).Exits(exitOK)
	p.verify("--ready").Exits(exitOK, "Ready: ")
}

func TestDoctorLooksAroundBeforeDDLIsCarried(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, `CREATE PUBLICATION theirs FOR ALL TABLES; CREATE PUBLICATION few FOR TABLE orders;
		CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'; CREATE EVENT TRIGGER audited ON sql_drop EXECUTE FUNCTION audit()`)
	doctor := "doctor SOURCE TARGET --ddl --allow-superuser --brokers " + p.brokers
	p.run(doctor).Exits(exitOK, "can install the event triggers", "publication theirs is FOR ALL TABLES", "not carried (audited)")
	p.run(doctor+" --publication few").Exits(exitFound, `publication "few" must be FOR ALL TABLES`)

	role := "reader_" + p.source.Name
	p.source.Exec(t, "CREATE ROLE "+role+"; CREATE POLICY own ON orders TO "+role+" USING (true);"+
		"CREATE EXTENSION citext; UPDATE pg_extension SET extname = 'homemade' WHERE extname = 'citext'")
	p.target.Exec(t, "CREATE TABLE items (id int PRIMARY KEY)")
	p.run(doctor).Exits(exitFound, "policies name ("+role+")", `"homemade", which the target's server lacks`, "some of the source's tables (public.items)")
	p.run(doctor + " --create-roles").Exits(exitFound).Omits(role)

	// The catalog takes a language that this machine may lack.
	p.source.Exec(t, "ALTER ROLE "+role+" IN DATABASE "+p.source.Name+" SET lc_messages = 'C';"+
		"UPDATE pg_db_role_setting SET setconfig = '{lc_messages=de_DE.UTF-8}' WHERE setrole = '"+role+"'::regrole")
	script := p.produce("--ddl --print-sql").Exits(exitOK).Stdout()
	p.source.Exec(t, script)
	p.run(doctor).Exits(exitFound).Omits("lc_messages")
	p.source.Exec(t, "ALTER FUNCTION unbottle.ddl_end RESET lc_messages")
	p.run(doctor).Exits(exitFound, `lc_messages is "de_DE.UTF-8"`)
}

func TestTheTriggersGoWithTheLastNamespace(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "CREATE PUBLICATION theirs FOR ALL TABLES")
	if p.source.Query(t, "SELECT current_setting('server_version_num')::int >= 180000") == "t" {
		p.source.Exec(t, "ALTER PUBLICATION theirs SET (publish_generated_columns = stored)")
	}
	namespace := func(flags string) *pipeline {
		other := *p
		other.name = testenv.Namespace(t)
		other.where = strings.Replace(p.where, p.name, other.name, 1)
		producer := other.stream("--ddl " + flags)
		other.run("tail --until 0/0").Exits(exitOK, "  schema ")
		producer.Stop().Exits(exitOK)
		return &other
	}
	own, first, second := namespace(""), namespace("--publication theirs"), namespace("--publication theirs")
	p.run("drop SOURCE --yes").Exits(exitFailed, "nothing to drop")
	for _, dropped := range []*pipeline{own, first} {
		dropped.run("drop SOURCE").Exits(exitOK, "another namespace uses them")
		dropped.run("drop SOURCE --yes").Exits(exitOK, "another namespace uses them")
	}
	equal(t, "who gets events", p.source.Query(t, "SELECT publication FROM unbottle.ddl_publications"), "theirs")

	_, err := p.admin.DeleteTopics(t.Context(), second.name+"._marks")
	require.NoError(t, err)
	second.run("drop SOURCE").Exits(exitOK, "  the event triggers")
	equal(t, "the triggers after a dry run", p.eventTriggers(), "5")
	p.source.Exec(t, "ALTER DATABASE "+p.source.Name+" SET default_transaction_read_only = on")
	second.run("drop SOURCE --yes").Exits(exitOK, "  the event triggers")
	equal(t, "what is left", p.eventTriggers()+p.traces(), "0publication")
}
