package roundtrip

// The source's application comes first.

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer"
	"github.com/unbottle/unbottle/registry"
)

func TestNoStatementFailsBecauseATableIsNew(t *testing.T) {
	for _, keyless := range []producer.Keyless{producer.KeylessRefuse, producer.KeylessFull} {
		t.Run(string(keyless), func(t *testing.T) {
			tr := newTrip(t, "")
			tr.cfg.Keyless = keyless
			// These partitions' keys are their own, so a new one is born without.
			tr.source.Exec(t, `CREATE TABLE logs (day int, id int) PARTITION BY LIST (day);
				CREATE TABLE logs_1 PARTITION OF logs (PRIMARY KEY (day, id)) FOR VALUES IN (1);
				CREATE TABLE later (day int) PARTITION BY LIST (day)`)
			tr.produce()
			tr.source.Exec(t, `BEGIN; CREATE TABLE x AS SELECT 1 AS id, 0 AS n; UPDATE x SET n = 1;
				CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2); INSERT INTO logs VALUES (2, 1); UPDATE logs SET id = 2;
				CREATE TABLE later_1 PARTITION OF later FOR VALUES IN (1); INSERT INTO later VALUES (1); UPDATE later SET day = 1; COMMIT`)
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			if keyless == producer.KeylessRefuse {
				require.Equal(t, "later unfit, logs unfit, x unfit", tr.leftOut())
			}
			tr.source.Exec(t, `UPDATE x SET n = 2; UPDATE logs SET id = 3; ALTER TABLE x ADD PRIMARY KEY (id);
				ALTER TABLE logs_2 ADD PRIMARY KEY (day, id); ALTER TABLE later_1 ADD PRIMARY KEY (day)`)
			tr.catchUp(pgsink.MirrorOptions{Evolve: true})
			tr.assertEqual()
			require.Empty(t, tr.leftOut())
		})
	}
}

func TestAllTablesIsRefusedWhereItWouldFailWrites(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE scratch (id int)")
	tr.cfg.AllTables, tr.cfg.Exclude = true, []string{"scratch"}
	_ = tr.refusal("public.scratch", "not even with Config.Exclude", "ALTER TABLE public.scratch REPLICA IDENTITY FULL")
	tr.assertQuery(tr.source, traces, "0|0")
	tr.source.Exec(t, "ALTER TABLE public.scratch REPLICA IDENTITY FULL")
	tr.produce()
	tr.assertQuery(tr.source, "SELECT puballtables FROM pg_publication", "t")
}

// This is the runbook's procedure.
func TestAPublicationOfAllTablesIsKeptUntilItIsConverted(t *testing.T) {
	tr := newTrip(t, "CREATE TABLE a (id int PRIMARY KEY)")
	tr.cfg.AllTables = true
	tr.produce()()
	tr.cfg.AllTables = false
	tr.produce()
	tr.assertQuery(tr.source, "SELECT puballtables FROM pg_publication", "t")
	require.Contains(t, tr.doctor(admin.Warning), "FOR ALL TABLES")

	name := pgsource.PublicationName(tr.cfg.Namespace)
	tr.source.Exec(t, "INSERT INTO a VALUES (1); BEGIN; DROP PUBLICATION "+name+"; CREATE PUBLICATION "+name+"; COMMIT; INSERT INTO a VALUES (2)")
	tr.catchUp(pgsink.MirrorOptions{})
	tr.assertEqual()
	require.NotContains(t, tr.doctor(admin.Warning), "FOR ALL TABLES")
}

func TestDoctorFindsThePublicationsThatFailWrites(t *testing.T) {
	tr := newTrip(t, "")
	tr.needsPostgres(15)
	tr.source.Exec(t, `CREATE TABLE a (id int PRIMARY KEY, region text); CREATE TABLE other (id int PRIMARY KEY, v text); CREATE TABLE keyless (id int);
		CREATE TABLE logs (day int PRIMARY KEY, region text) PARTITION BY LIST (day); CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
		INSERT INTO logs VALUES (1)`)
	tr.cfg.Publication, tr.cfg.Tables = "p", []string{"a"}
	conn := tr.source.Connect(t)
	for definition, failing := range map[string]string{
		"p FOR TABLE a WHERE (id > 1), other (id)":                                          "",
		"p FOR TABLE a WHERE (region = 'eu')":                                               "a",
		"p FOR TABLE a, other (v)":                                                          "other",
		"p FOR TABLE a, keyless":                                                            "keyless",
		"p FOR TABLE a, logs WHERE (region = 'eu') WITH (publish_via_partition_root)":       "logs_1",
		"p FOR TABLES IN SCHEMA public":                                                     "keyless",
		"p FOR TABLE a; CREATE PUBLICATION unbottle_another FOR TABLE other WHERE (v > '')": "other",
	} {
		tr.source.Exec(t, "DROP PUBLICATION IF EXISTS p, unbottle_another; CREATE PUBLICATION "+definition)
		problems := tr.doctor(admin.Problem)
		for _, table := range []string{"a", "other", "keyless", "logs_1"} {
			_, err := conn.Exec(t.Context(), "DELETE FROM "+table+" WHERE false")
			require.Equal(t, table == failing, err != nil, "Postgres on %s under %s: %v", table, definition, err)
			require.Equal(t, table == failing, strings.Contains(problems, "on public."+table+" fail"), "%s: %s", definition, problems)
		}
	}
}

func TestALockedTableHoldsUpNoOther(t *testing.T) {
	tr := newTrip(t, "")
	tr.needsPostgres(15)
	tr.source.Exec(t, `CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE filtered (id int PRIMARY KEY);
		CREATE PUBLICATION p FOR TABLE a, filtered WHERE (id > 0)`)
	tr.cfg.Publication = "p"
	tr.produce()
	at := tr.expect(unbottle.Position{}, "snapshot; truncate a; truncate filtered")
	locker := tr.source.Connect(t)
	tr.must(locker.PgConn().Exec(t.Context(), "BEGIN; LOCK filtered").Close())
	tr.source.Exec(t, "ALTER TABLE a ADD v int; INSERT INTO a VALUES (1, 2)")
	tr.expect(at, "insert a 1 2")
}

func TestStagingTablesCauseNoCopyOfAnother(t *testing.T) {
	for name, publication := range ownPublications {
		t.Run(name, func(t *testing.T) {
			tr, at := lagging(t, publication)
			tr.source.Exec(t, `CREATE TABLE narrow (id int PRIMARY KEY); INSERT INTO narrow VALUES (1); DROP TABLE narrow;
				CREATE TABLE alike (LIKE logs INCLUDING ALL); INSERT INTO alike VALUES (1, 1); INSERT INTO logs SELECT * FROM alike; DROP TABLE alike`)
			tr.produce()
			lines, _ := tr.transactions(consumer.FromPosition(at))
			require.Contains(t, lines, "insert logs 1 1")
			require.NotContains(t, strings.Join(lines, "\n"), "truncate logs")
		})
	}
}

// doctor returns the source's findings of one level.
func (tr *trip) doctor(level admin.Level) (text string) {
	selection, err := pgcatalog.ParseSelection(tr.cfg.Tables, tr.cfg.Exclude)
	tr.must(err)
	exam := admin.Exam{Source: tr.source.URL, Policy: pgcatalog.Policy{Selection: selection, Publication: tr.cfg.Publication}}
	exam.Namespace = tr.cfg.Namespace
	for _, finding := range admin.Examine(tr.alive, exam) {
		if finding.Level == level {
			text += finding.Text + "\n"
		}
	}
	return text
}

// leftOut returns the tables and causes that status shows, once all so far is published.
func (tr *trip) leftOut() string {
	tr.t.Helper()
	tr.transactions(consumer.FromNow())
	namespace, err := admin.Open(tr.alive, admin.Config{
		Registry: registry.Config{Address: tr.cfg.Registry, Logger: tr.cfg.Logger}, Namespace: tr.cfg.Namespace,
	})
	tr.must(err)
	defer namespace.Close()
	status, err := namespace.Status(tr.alive, "", nil)
	tr.must(err)
	var tables []string
	for _, table := range status.LeftOut {
		tables = append(tables, table.Name+" "+table.Cause)
	}
	return strings.Join(tables, ", ")
}
