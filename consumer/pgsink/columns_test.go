package pgsink_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
	ct "github.com/unbottle/unbottle/consumer/consumertest"
	"github.com/unbottle/unbottle/consumer/pgsink"
)

func TestALossyColumnIsWaitedFor(t *testing.T) {
	l := newLab(t, "CREATE DOMAIN cents AS numeric(10,2)")
	l.startMirror(plainly)
	for i, c := range []struct{ target, source, value string }{
		{"numeric(10,2)", "numeric(14,6)", "0.004999"},
		{"date", "timestamp without time zone", "2020-01-01 12:30:00"},
		{"cents[]", "numeric(14,6)[]", "{0.004999}"},
		{"character varying(2)", "text", "ab  "},
		{"jsonb", "json", `{"b":1, "a":2}`},
		{"boolean", "uuid", "12c977c0-aa18-40ec-ad6b-ce4d7a3876ee"},
	} {
		table := ct.Table(fmt.Sprint("t", i), "v "+c.source)
		l.db.Exec(t, "CREATE TABLE "+table.Name+" (v "+c.target+")")
		txn := l.Commit(ct.Insert(table, ct.Row{"v": c.value}))
		ddl := l.awaitDDL(table.String() + ".v is ")
		l.expect("SELECT count(*) FROM "+table.Name, "0")
		l.db.Exec(t, ddl)
		l.await(txn)
		l.expect("TABLE "+table.Name, c.value)
	}
}

func TestANarrowerDomainOfTheSameNameIsNotTrusted(t *testing.T) {
	l := newLab(t, "CREATE DOMAIN price AS numeric(10,2); CREATE TABLE t (v price)")
	table := ct.Table("t", "v public.price")
	table.Columns[0].OID, table.Columns[0].Modifier = 1700, 14<<16+6+4
	l.Commit(ct.Insert(table, ct.Row{"v": "0.004999"}))
	require.NoError(t, l.mirror(evolving))
	l.expect("SELECT v, pg_typeof(v) FROM t", "0.004999|numeric")
}

func TestALossIsAcceptedForNamedColumns(t *testing.T) {
	l := newLab(t, "CREATE TABLE t (a numeric(10,2), b numeric(10,2))")
	table := ct.Table("t", "a numeric", "b numeric")
	l.Commit(ct.Insert(table, ct.Row{"a": "0.004", "b": "0.004"}))
	require.NoError(t, l.mirror(pgsink.MirrorOptions{Evolve: true, AcceptLoss: map[unbottle.TableName][]string{table.TableName: {"a"}}}))
	l.expect("TABLE t", "0.00|0.004")
}

func TestTypesAreFoundInOtherSchemas(t *testing.T) {
	l := newLab(t, `CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext; CREATE TYPE ext.mood AS ENUM ('glad');
		CREATE SCHEMA "it's"; CREATE TABLE "it's".t (a ext.citext, b ext.ltree[], c ext.mood)`)
	table := tableT("a public.citext", "b public.ltree[]", "c public.mood", `d "My.Schema".ltree`, "e public.mood")
	l.Snapshot(tables(table), ct.Insert(table, ct.Row{"a": "A", "b": "{a.b}", "c": "glad"}))
	require.NoError(t, l.mirror(evolving))
	l.expect(columnsOfT, "a ext.citext, b ext.ltree[], c ext.mood, d ext.ltree, e text")
	l.Commit(ct.Insert(table, nil))
	require.NoError(t, l.mirror(plainly))
}

func TestAColumnThatTheTargetComputesMustComeOutTheSame(t *testing.T) {
	const (
		generated = "CREATE TABLE t (id int PRIMARY KEY, double int GENERATED ALWAYS AS (2 * id) STORED)"
		// Postgres 18 is the first with virtual columns.
		virtual = `SELECT 'CREATE TABLE t (id int PRIMARY KEY, double int GENERATED ALWAYS AS (2 * id) ' ||
			CASE WHEN current_setting('server_version_num')::int < 180000 THEN 'STORED)' ELSE 'VIRTUAL)' END \gexec`
		triggered = `CREATE TABLE t (id int PRIMARY KEY, double int);
			CREATE FUNCTION double() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.double = 2 * NEW.id; RETURN NEW; END';
			CREATE TRIGGER double BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION double(); ALTER TABLE t ENABLE ALWAYS TRIGGER double`
	)
	table := ct.Table("t", "id integer key", "double integer")
	accepting := pgsink.MirrorOptions{AcceptLoss: map[unbottle.TableName][]string{table.TableName: {"double"}}}
	var inserts, updates []ct.Change
	for id := range 50 {
		inserts = append(inserts, ct.Insert(table, ct.Row{"id": id, "double": 2 * id}))
		updates = append(updates, ct.Update(table, nil, ct.Row{"id": id, "double": 99}))
	}
	oddInsert := []ct.Change{ct.Delete(table, ct.Row{"id": 10}), ct.Insert(table, ct.Row{"id": 10, "double": 99})}
	for name, c := range map[string]struct {
		schema  string
		options pgsink.MirrorOptions
		changes []ct.Change
		waits   bool
		want    string
	}{
		"generated":         {generated, plainly, oddInsert, true, "99"},
		"generated, bulk":   {generated, plainly, updates, true, "99"},
		"generated, evolve": {generated, evolving, updates[10:11], false, "99"},
		"virtual":           {virtual, plainly, oddInsert, true, "99"},
		"trigger":           {triggered, evolving, updates, true, "99"},
		"accepted":          {triggered, accepting, oddInsert, false, "20"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, c.schema)
			l.startMirror(c.options)
			l.await(l.Snapshot(tables(table), inserts...))
			last := l.Commit(c.changes...)
			if c.waits {
				l.db.Exec(t, l.awaitDDL("computes another value for public.t.double"))
			}
			l.await(last)
			l.expect("SELECT double FROM t WHERE id = 10", c.want)
			l.expect("SELECT count(double) FROM t", "50")
		})
	}
}

func TestAColumnThatTheSourceDroppedIsNamed(t *testing.T) {
	l := newLab(t, "")
	person, anonymous := ct.Table("people", "id integer key", "email"), ct.Table("people", "id integer key")
	l.Snapshot(tables(person), ct.Insert(person, ct.Row{"id": 1, "email": "a@example.org"}))
	l.Commit(ct.Insert(anonymous, ct.Row{"id": 2}))
	require.NoError(t, l.mirror(evolving))
	require.True(t, l.logged(`ddl="ALTER TABLE \"public\".\"people\" DROP COLUMN \"email\";"`))
	l.expect("SELECT count(email) FROM people", "1")
}
