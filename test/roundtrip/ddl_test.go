package roundtrip

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/throwaway/pgserver"
	"github.com/unbottle/unbottle/producer"
)

var withDDL = pgsink.MirrorOptions{DDL: true, AllowSuperuser: true, CreateRoles: true}

// newDDLTrip makes the schema on the source alone.
func newDDLTrip(t *testing.T, schema string) *trip {
	t.Parallel()
	tr := tripBetween(t, testenv.Database(t), testenv.TargetDatabase(t))
	tr.cfg.DDL, tr.cfg.Keyless = true, producer.KeylessFull
	tr.source.Exec(t, schema)
	return tr
}

var notCompared = regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|ALTER TABLE .* REPLICA IDENTITY .*|(CREATE|ALTER) EVENT TRIGGER [^;]*;|)\n`)

func (tr *trip) dump(db *testenv.DB) string {
	tr.t.Helper()
	tool, err := pgserver.Tool("pg_dump")
	tr.must(err)
	out, err := exec.Command(tool, "--schema-only", "--no-publications", "--no-subscriptions", "--exclude-schema=unbottle", db.URL).Output()
	tr.must(err)
	return notCompared.ReplaceAllString(string(out), "")
}

// follow catches up, and compares the rows and the schemas without the product's help.
func (tr *trip) follow() {
	tr.t.Helper()
	tr.catchUp(withDDL)
	require.Equal(tr.t, tr.dump(tr.source), tr.dump(tr.target))
	tr.assertEqual()
}

func (tr *trip) mirrorToNow(options pgsink.MirrorOptions) error {
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	return tr.mirror(ctx, tr.now(), options)
}

// Each script runs while the producer is down, so that the catalog is far ahead of the stream.
func TestDDLScripts(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("testdata/ddl/*.sql")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			before, changes, _ := strings.Cut(string(text), "-- @changes\n")
			// One statement of them is meant to fail.
			changes = strings.Replace(changes, "CREATE UNIQUE INDEX CONCURRENTLY t_n ON t (n);", "\\unset ON_ERROR_STOP\nCREATE UNIQUE INDEX CONCURRENTLY t_n ON t (n);\n\\set ON_ERROR_STOP 1", 1)
			tr := newDDLTrip(t, before)
			tr.produce()()
			tr.source.Exec(t, changes)
			tr.produce()
			tr.follow()
			if !strings.Contains(changes, "DROP EXPRESSION") { // before Postgres 18, consumers lack those values
				assert.NotContains(t, tr.log.String(), "is stale")
			}
		})
	}
}

// The catalog is the same before and after, so only a new look tells where the stream is to compare it.
func TestATableThatComesAndGoesIsNeverStale(t *testing.T) {
	tr := newDDLTrip(t, "CREATE TABLE t (id int PRIMARY KEY)")
	tr.produce()
	tr.source.Exec(t, strings.Repeat("CREATE TABLE brief (id int); INSERT INTO brief VALUES (1); DROP TABLE brief; SELECT pg_sleep(random() / 50);", 40))
	tr.follow()
	assert.NotContains(t, tr.log.String(), "is stale")
}

// events describes what follows a position, for a consumer of schema changes.
func (tr *trip) events(from unbottle.Position) (lines []string) {
	tr.t.Helper()
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	cfg, until := tr.consumerConfig(), tr.now()
	cfg.SchemaChanges = true
	c, err := consumer.Open(ctx, cfg)
	tr.must(err)
	defer c.Close()
	for txn, err := range c.Follow(ctx, from) {
		tr.must(err)
		for event, err := range txn.Events() {
			tr.must(err)
			switch event := event.(type) {
			case unbottle.Change:
				lines = append(lines, event.Op.String()+" "+event.Table.Name)
			case unbottle.SchemaChange:
				lines = append(lines, event.Command+": "+event.Statement)
				for _, e := range event.Effects {
					lines = append(lines, describeEffect(e))
				}
			}
		}
		if txn.Position.LSN() >= until && len(txn.Stale) == 0 {
			break
		}
	}
	return lines
}

func describeEffect(e unbottle.Effect) string {
	parts := []string{e.Table.Name, e.Other.Name, e.Column, e.Type, e.From, e.To}
	if e.Value != nil {
		parts = append(parts, "= "+*e.Value)
	}
	for _, bound := range e.Bounds {
		parts = append(parts, fmt.Sprint(bound.Columns, " ", bound.Bound))
	}
	return "  " + string(e.Kind) + ": " + strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}

const eventsSchema = `CREATE TYPE mood AS ENUM ('calm', 'cross');
	CREATE TABLE events (id int, day int, moods mood[], PRIMARY KEY (id, day)) PARTITION BY LIST (day);
	CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1); CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
	CREATE TABLE other (id int PRIMARY KEY); INSERT INTO events VALUES (1, 1, '{cross}'), (2, 2, NULL);`

func TestSchemaChangesComeAsEventsInOrder(t *testing.T) {
	tr := newDDLTrip(t, eventsSchema)
	tr.produce()
	_, from := tr.transactions(consumer.FromSnapshot())
	tr.source.Exec(t, `BEGIN; INSERT INTO other VALUES (1); ALTER TABLE events ADD seen bool DEFAULT false; INSERT INTO events VALUES (3, 1); COMMIT;
		ALTER TYPE mood RENAME VALUE 'cross' TO 'it''s'; TRUNCATE events_1; ALTER TABLE events DETACH PARTITION events_2;
		ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES IN (2, 3); DROP TABLE events_1;
		BEGIN; ALTER TABLE other RENAME TO another; ALTER TABLE another RENAME id TO n; ALTER TABLE another ALTER n TYPE bigint; INSERT INTO another VALUES (2); COMMIT;
		CREATE TABLE made AS SELECT random(); DROP TABLE made;
		CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;
		CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (password 'hunter2') \; /* hunter2 */ COMMENT ON TABLE events IS 'x' \; SELECT 'hunter2';
		CREATE SUBSCRIPTION sub CONNECTION 'password=hunter2' PUBLICATION p WITH (connect = false, slot_name = NONE); DROP SUBSCRIPTION sub;`)
	assert.Equal(t, strings.Split(`insert other
ALTER TABLE: ALTER TABLE events ADD seen bool DEFAULT false
  column added: events seen boolean = f
insert events
ALTER TYPE: ALTER TYPE mood RENAME VALUE 'cross' TO 'it''s'
  label renamed: events moods cross it's
TRUNCATE TABLE: TRUNCATE ONLY "public"."events_1"
  partition removed: events events_1 [day] FOR VALUES IN (1)
ALTER TABLE: ALTER TABLE events DETACH PARTITION events_2
  table created: events_2
  partition detached: events events_2 [day] FOR VALUES IN (2)
ALTER TABLE: ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES IN (2, 3)
  partition attached: events events_2
DROP TABLE: DROP TABLE events_1
  partition removed: events events_1 [day] FOR VALUES IN (1)
ALTER TABLE: ALTER TABLE other RENAME TO another
  table renamed: other another
ALTER TABLE: ALTER TABLE another RENAME id TO n
  column renamed: another id n
ALTER TABLE: ALTER TABLE another ALTER n TYPE bigint
  column retyped: another n bigint
insert another
CREATE TABLE AS: CREATE TABLE made AS SELECT random()
  table created: made
truncate made
insert made
DROP TABLE: DROP TABLE made
  table dropped: made
CREATE FOREIGN DATA WRAPPER: CREATE FOREIGN DATA WRAPPER w
CREATE SERVER: CREATE SERVER s FOREIGN DATA WRAPPER w
CREATE USER MAPPING: 
COMMENT: COMMENT ON TABLE events IS 'x'
CREATE SUBSCRIPTION: 
DROP SUBSCRIPTION: `, "\n"), tr.events(from))

	// The whole of what is stored, with a second snapshot's dump, has no password.
	ctx, cancel := context.WithTimeout(tr.alive, patience)
	defer cancel()
	for _, start := range []consumer.Start{consumer.FromPosition(from), consumer.FromFreshSnapshot()} {
		cfg, until, seen := tr.consumerConfig(), tr.now(), 0
		cfg.SchemaChanges, cfg.Start = true, start
		c, err := consumer.Open(ctx, cfg)
		tr.must(err)
		for txn, err := range c.Follow(ctx, unbottle.Position{}) {
			tr.must(err)
			for _, change := range txn.SchemaChanges {
				assert.NotContains(t, change.Statement+string(change.Replay), "hunter2")
				seen += strings.Count(change.Command, "USER MAPPING")
			}
			if txn.Position.LSN() >= until {
				break
			}
		}
		c.Close()
		assert.Equal(t, 1, seen)
	}
	assert.NotContains(t, tr.log.String(), "hunter2")
}

func TestAConsumerOfRowsStopsWhereItWouldBeWrong(t *testing.T) {
	tr := newDDLTrip(t, eventsSchema)
	tr.produce()
	evolve := pgsink.MirrorOptions{Evolve: true}
	tr.source.Exec(t, `ALTER TABLE other ADD note text; CREATE INDEX ON other (note); CREATE TABLE fresh AS SELECT 1 AS id;
		ALTER TABLE fresh ADD r float8 DEFAULT random(); INSERT INTO other VALUES (1, 'a')`)
	tr.catchUp(evolve)
	tr.assertEqual()
	_, from := tr.transactions(consumer.FromNow())

	tr.source.Exec(t, "INSERT INTO other VALUES (2, 'before'); ALTER TABLE events ADD seen bool DEFAULT true; INSERT INTO other VALUES (3, 'after')")
	stopped, ok := errors.AsType[*unbottle.SchemaChangeError](tr.mirrorToNow(evolve))
	require.True(t, ok)
	assert.Equal(t, "public.events: column added", stopped.Table.String()+": "+string(stopped.Kind))
	tr.assertQuery(tr.target, "SELECT max(id) FROM other", "2")

	tr.tables = []string{"other"}
	tr.expect(from, "insert other 2 before", "insert other 3 after")
}

func TestCopiesServeAConsumerOfRows(t *testing.T) {
	tr := newDDLTrip(t, eventsSchema)
	tr.cfg.OnRewrite = producer.RewriteCopy
	tr.produce()
	tr.source.Exec(t, `ALTER TABLE events ADD seen bool DEFAULT true; ALTER TYPE mood ADD VALUE 'glad'; INSERT INTO other VALUES (1);
		CREATE TABLE moods (m mood PRIMARY KEY); INSERT INTO moods VALUES ('glad'); ALTER TABLE other RENAME TO another; TRUNCATE events_1`)
	tr.follow()
	tr.target = testenv.TargetDatabase(t)
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	tr.assertQuery(tr.target, "SELECT id, seen FROM events UNION ALL SELECT id, NULL FROM another", "2|t\n1|")
}

func TestWhatCannotBeFollowedStopsTheMirrorUntilItIsSkipped(t *testing.T) {
	tr := newDDLTrip(t, "CREATE TABLE t (id int PRIMARY KEY, n int)")
	tr.produce()
	require.ErrorContains(t, tr.mirrorToNow(pgsink.MirrorOptions{DDL: true}), "MirrorOptions.AllowSuperuser")
	tr.follow()
	failure := func(options pgsink.MirrorOptions) *pgsink.ReplayError {
		failed, ok := errors.AsType[*pgsink.ReplayError](tr.mirrorToNow(options))
		require.True(t, ok)
		return failed
	}

	tr.target.Exec(t, "ALTER TABLE t ADD note text")
	tr.source.Exec(t, "INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2); CREATE INDEX ON t (n); ALTER TABLE t ADD note text; COMMIT")
	differs := failure(withDDL)
	assert.Contains(t, differs.Error(), "only the target has its column note")
	assert.Equal(t, "CREATE INDEX ON t (n)", differs.Statement)
	tr.assertQuery(tr.target, "SELECT id FROM t", "1")

	tr.target.Exec(t, "CREATE INDEX ON t (n)")
	options := withDDL
	options.SkipDDL = []string{differs.ID}
	refused := failure(options)
	assert.Regexp(t, `ALTER TABLE t ADD note text.*`+refused.LSN.String()+`.*already exists.*MirrorOptions.SkipDDL `+refused.ID, refused.Error())
	options.SkipDDL = append(options.SkipDDL, refused.ID)
	tr.catchUp(options)
	tr.follow()
	assert.Contains(t, tr.log.String(), "skipping a schema change")
}

func TestAFaultInTheTriggersSparesTheUserAndStopsTheMirror(t *testing.T) {
	tr := newDDLTrip(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	tr.produce()
	tr.follow()
	tr.source.Exec(t, "BEGIN; SET LOCAL unbottle.notes_0 = 'not JSON'; ALTER TABLE t ADD r float8 DEFAULT random(); COMMIT")
	failed, ok := errors.AsType[*pgsink.ReplayError](tr.mirrorToNow(withDDL))
	require.True(t, ok)
	assert.Contains(t, failed.Reason, "the source's trigger failed")

	tr.target.Exec(t, "ALTER TABLE t ADD r float8 DEFAULT random()")
	options := withDDL
	options.SkipDDL = []string{failed.ID}
	tr.catchUp(options)
	tr.follow()
}

func TestDDLIsTurnedOnForANamespaceAndStopsIfItsTriggersAreTouched(t *testing.T) {
	tr := newDDLTrip(t, "CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES")
	tr.cfg.DDL = false
	tr.produce()()
	tr.source.Exec(t, "ALTER TABLE t ADD n int DEFAULT 1")
	tr.cfg.DDL = true
	stop := tr.produce()
	tr.follow()
	tr.source.Exec(t, "ALTER TABLE t RENAME n TO m; INSERT INTO t DEFAULT VALUES")
	tr.follow()
	tr.assertQuery(tr.target, "SELECT last_value FROM t_id_seq", "2")
	stop()

	tr.cfg.DDL = false
	require.ErrorIs(t, tr.refusal("carries DDL", "Config.DDL"), producer.ErrCannotResume)
	tr.cfg.DDL = true
	tr.source.Exec(t, `ALTER EVENT TRIGGER "0_unbottle_5_end" DISABLE; ALTER TABLE t ADD unseen int`)
	require.ErrorIs(t, tr.refusal("0_unbottle_5_end is disabled"), producer.ErrCannotResume)
	tr.source.Exec(t, `ALTER EVENT TRIGGER "0_unbottle_5_end" ENABLE ALWAYS`)
	require.ErrorIs(t, tr.refusal("look sound now", "Config.Reseed"), producer.ErrCannotResume)

	tr.cfg.Reseed = true
	tr.produce()
	require.ErrorContains(t, tr.mirrorToNow(withDDL), "the target lacks its column unseen")
	tr.target.Exec(t, "ALTER TABLE t ADD unseen int")
	tr.follow()
}

// A function in an index keeps the trigger from logging the rows, as a large table does.
func TestARewriteThatIsNotLoggedIsCopiedBesideLaterMigrations(t *testing.T) {
	tr := newDDLTrip(t, `CREATE TYPE mood AS ENUM ('calm'); CREATE FUNCTION same(bigint) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT $1';
		CREATE TABLE big (id int PRIMARY KEY, n int); CREATE INDEX ON big (same(id)); CREATE TABLE small (big int, m mood);
		CREATE TABLE child (big int CONSTRAINT k REFERENCES big); COMMENT ON CONSTRAINT k ON child IS 'kept';
		INSERT INTO big SELECT i, i FROM generate_series(1, 100) i; INSERT INTO child VALUES (5)`)
	stop := tr.produce()
	tr.follow()
	tr.source.Exec(t, "ALTER TABLE big ALTER n TYPE numeric(10, 2) USING n::numeric(10, 2)")
	tr.follow()
	require.NotContains(t, tr.log.String(), "is stale")
	stop()
	tr.source.Exec(t, `ALTER TABLE big ADD token float8 DEFAULT random(), ADD note text; UPDATE big SET note = id; ALTER TABLE big ALTER note SET NOT NULL;
		ALTER TYPE mood ADD VALUE 'glad'; INSERT INTO big VALUES (101, 1, 1, ''); INSERT INTO small VALUES (101, 'glad');
		ALTER TABLE small ADD FOREIGN KEY (big) REFERENCES big; ALTER TABLE big RENAME TO bigger; ALTER TABLE bigger ALTER id TYPE bigint;
		CREATE MATERIALIZED VIEW counted AS SELECT count(note) FROM bigger`)
	tr.produce()
	tr.follow()
	tr.assertQuery(tr.target, "TABLE counted", "101")
	assert.Contains(t, tr.log.String(), "is stale")
}

func TestRowsThatANotValidCheckSparesCanBeSentAgain(t *testing.T) {
	tr := newDDLTrip(t, `CREATE FUNCTION same(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
		CREATE TABLE logged (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF logged DEFAULT;
		CREATE TABLE copied (id int PRIMARY KEY); CREATE INDEX ON copied (same(id));
		INSERT INTO logged VALUES (-1), (1); INSERT INTO copied VALUES (-1), (1);
		ALTER TABLE logged ADD CONSTRAINT positive CHECK (id > 0) NOT VALID; COMMENT ON CONSTRAINT positive ON logged IS 'kept';
		ALTER TABLE part ADD CHECK (id > 1) NOT VALID; ALTER TABLE copied ADD CHECK (id > 0) NOT VALID`)
	tr.produce()
	tr.follow()
	tr.source.Exec(t, "ALTER TABLE logged ADD token float8 DEFAULT random(); ALTER TABLE logged RENAME CONSTRAINT positive TO natural_id")
	tr.source.Exec(t, "ALTER TABLE logged ADD other float8 DEFAULT random()")
	tr.follow()
	require.NotContains(t, tr.log.String(), "is stale")
	tr.source.Exec(t, "ALTER TABLE copied ADD token float8 DEFAULT random()")
	tr.follow()
	require.Contains(t, tr.log.String(), "is stale")
}

func TestAnExcludedTableIsMadeEmpty(t *testing.T) {
	tr := newDDLTrip(t, `CREATE TABLE secret_a (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY REFERENCES secret_a);
		INSERT INTO secret_a VALUES (1); INSERT INTO t VALUES (1)`)
	tr.cfg.Exclude = []string{"secret_*"}
	tr.produce()
	tr.source.Exec(t, `CREATE TABLE secret_b AS SELECT 1 AS id; ALTER TABLE secret_b ADD PRIMARY KEY (id); ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES secret_b;
		CREATE TABLE secretive (id int); INSERT INTO secretive VALUES (1)`)
	tr.catchUp(withDDL)
	tr.assertQuery(tr.target, `SELECT (SELECT count(*) FROM secret_a), (SELECT count(*) FROM secret_b), (SELECT count(*) FROM secretive),
		(SELECT count(*) FROM pg_constraint WHERE NOT convalidated)`, "0|0|1|2")
	tr.source.Exec(t, "ALTER TABLE secret_b RENAME TO told")
	tr.catchUp(withDDL)
	tr.assertQuery(tr.target, "SELECT id FROM told", "1")
}

// Postgres lets one transaction at a time add to a publication.
func TestOneMigrationDoesNotWaitForAnother(t *testing.T) {
	t.Parallel()
	tr := tripBetween(t, testenv.DatabaseOn(t, testenv.Postgres(t, nil)), testenv.TargetDatabase(t))
	tr.cfg.DDL = true
	tr.produce()
	open := tr.source.Connect(t)
	_, err := open.Exec(t.Context(), "BEGIN; CREATE TABLE slow (id int PRIMARY KEY); INSERT INTO slow VALUES (1)")
	tr.must(err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, err = tr.source.Connect(t).Exec(ctx, "CREATE TABLE quick (id int); INSERT INTO quick VALUES (1), (2); DELETE FROM quick WHERE id = 1")
	tr.must(err)
	_, err = open.Exec(t.Context(), "COMMIT")
	tr.must(err)
	tr.follow()
}

func TestOwnersAndGrantsAreFollowed(t *testing.T) {
	t.Parallel()
	tr := tripBetween(t, testenv.Database(t), testenv.TargetDatabase(t))
	tr.cfg.DDL = true
	roles := strings.NewReplacer("maker", "maker_"+tr.source.Name, "reader", "reader_"+tr.source.Name).Replace
	tr.source.Exec(t, roles(`CREATE ROLE maker SUPERUSER; CREATE ROLE reader; CREATE TABLE first (id int PRIMARY KEY); GRANT SELECT ON first TO reader;
		CREATE SCHEMA AUTHORIZATION maker`))
	tr.produce()
	tr.source.Exec(t, roles(`SET ROLE maker; CREATE TABLE own (id serial PRIMARY KEY); CREATE TABLE public.beyond (id serial PRIMARY KEY REFERENCES first);
		ALTER TABLE own ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON own TO reader USING (true); INSERT INTO own DEFAULT VALUES;
		CREATE TABLE gone (id int); ALTER TABLE gone OWNER TO reader; RESET ROLE; DROP OWNED BY reader`))
	tr.follow()

	// An application's backups go on working, and it cannot forge an event.
	app := tr.source.Connect(t)
	_, err := app.Exec(t.Context(), roles("GRANT pg_write_all_data TO reader; SET ROLE reader; SELECT FROM unbottle.ddl, unbottle.ddl_publications, unbottle.ddl_identities, unbottle.ddl_count"))
	require.NoError(t, err)
	_, err = app.Exec(t.Context(), "INSERT INTO unbottle.ddl (body) VALUES ('{}')")
	require.ErrorContains(t, err, "check constraint")
}

func TestAFaultInTheTriggerLeavesAKeylessTableWritable(t *testing.T) {
	tr := newDDLTrip(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	tr.produce()()
	tr.source.Exec(t, "BEGIN; SET LOCAL unbottle.fault = 'injected'; ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET id = 2; COMMIT")
	tr.produce()
	require.ErrorContains(t, tr.mirrorToNow(withDDL), "injected")
}

func TestSessionsThatOverlap(t *testing.T) {
	t.Parallel()
	tr := tripBetween(t, testenv.DatabaseOn(t, testenv.Postgres(t, map[string]string{"max_prepared_transactions": "1"})), testenv.TargetDatabase(t))
	tr.cfg.DDL, tr.cfg.Keyless = true, producer.KeylessFull
	tr.source.Exec(t, `CREATE TYPE mood AS ENUM ('cross'); CREATE TABLE t (id int PRIMARY KEY, m mood)`)
	tr.produce()
	tr.source.Exec(t, "CREATE TABLE keyless (id int NOT NULL); INSERT INTO keyless VALUES (1)")
	slow := tr.source.Connect(t)
	around := func(before, meanwhile, after string) {
		t.Helper()
		_, err := slow.Exec(t.Context(), before)
		tr.must(err)
		tr.source.Exec(t, meanwhile)
		_, err = slow.Exec(t.Context(), after)
		tr.must(err)
	}
	around("BEGIN; INSERT INTO t VALUES (1, 'cross')", "ALTER TYPE mood RENAME VALUE 'cross' TO 'angry'", "COMMIT")
	around("BEGIN; ALTER TABLE t ADD n int", "ALTER TYPE mood RENAME TO temper", "COMMIT")
	around("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1", "ALTER TABLE keyless ADD PRIMARY KEY (id), ADD n int",
		"ALTER TABLE keyless DROP CONSTRAINT keyless_pkey; UPDATE keyless SET n = 1; COMMIT")
	around("BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE a (n int)", "BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE b (n int); COMMIT", "CREATE TABLE c (n int); COMMIT")
	around("CREATE TEMP TABLE p (n int DEFAULT 1)", "", "SELECT")
	around("BEGIN; CREATE TABLE pp (p int); PREPARE TRANSACTION 'x'", "COMMIT PREPARED 'x'", "SELECT")
	tr.source.Exec(t, "ALTER TABLE t ADD absent text DEFAULT nullif(current_setting('application_name'), 'psql')")
	tr.follow()
}
