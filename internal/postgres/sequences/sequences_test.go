package sequences

import (
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type lab struct {
	*testing.T
	source, target *testenv.DB
	Options
}

func newLab(t *testing.T, script string) *lab {
	source, target := testenv.Database(t), testenv.TargetDatabase(t)
	source.Exec(t, script)
	target.Exec(t, script)
	return &lab{t, source, target, Options{Source: source.URL, Target: target.URL}}
}

func (l *lab) copy() []Move {
	l.Helper()
	moves, err := Copy(l.Context(), l.Options)
	if err != nil {
		l.Fatal(err)
	}
	return moves
}

func (l *lab) expect(query, want string) {
	l.Helper()
	if got := l.target.Query(l, query); got != want {
		l.Errorf("%s gave %s, want %s", query, got, want)
	}
}

func (l *lab) expectError(wants ...string) {
	l.Helper()
	_, err := Copy(l.Context(), l.Options)
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			l.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func asRole(t *testing.T, db *testenv.DB, grants string) string {
	role := "role_" + db.Name
	db.Exec(t, "CREATE ROLE "+role+" LOGIN; "+grants+" TO "+role)
	return strings.Replace(db.URL, "postgres@", role+"@", 1)
}

const (
	several = `CREATE SEQUENCE used; CREATE SEQUENCE fresh; CREATE SEQUENCE down INCREMENT -10; CREATE SEQUENCE "it's ""odd"""`
	advance = `SELECT setval('used', 41), nextval('down'), setval('"it''s ""odd"""', 7, false)`
	next    = `SELECT nextval('used'), nextval('fresh'), nextval('down'), nextval('"it''s ""odd"""')`
)

func TestTheTargetGoesOnWhereTheSourceWould(t *testing.T) {
	for margin, want := range map[int64]string{0: "42|1|-11|7", 100: "142|101|-1011|107"} {
		l := newLab(t, several)
		l.source.Exec(t, advance)
		l.Margin = margin
		l.copy()
		l.expect(next, want)
	}
}

func TestADryRunSetsNothing(t *testing.T) {
	l := newLab(t, several)
	l.source.Exec(t, advance)
	l.DryRun = true
	if used := l.copy()[3]; used.From != (State{1, false}) || used.To != (State{41, true}) {
		t.Errorf("got %+v", used)
	}
	l.expect(next, "1|1|-1|1")
}

func TestAColumnCountsForMoreThanAName(t *testing.T) {
	l := newLab(t, "CREATE TABLE a (id int GENERATED ALWAYS AS IDENTITY); CREATE TABLE b (id serial)")
	l.source.Exec(t, "SELECT setval('a_id_seq', 10), setval('b_id_seq', 20)")
	l.target.Exec(t, "ALTER SEQUENCE a_id_seq RENAME TO other; ALTER SEQUENCE b_id_seq RENAME TO a_id_seq")
	l.copy()
	l.expect("INSERT INTO a DEFAULT VALUES RETURNING id; INSERT INTO b DEFAULT VALUES RETURNING id", "11\n21")

	l.target.Exec(t, "ALTER TABLE a ALTER id DROP IDENTITY")
	l.expectError(`no sequence public.a_id_seq, and none that belongs to its column "id" of public.a`)
}

func TestItRewindsOnlyIfAsked(t *testing.T) {
	l := newLab(t, several)
	l.source.Exec(t, advance)
	l.target.Exec(t, `SELECT setval('used', 50), nextval('fresh'), setval('down', -21), setval('"it''s ""odd"""', 99, false)`)
	if moves := l.copy(); !moves[0].Ahead || moves[2].Ahead {
		t.Errorf("got %+v", moves)
	}
	l.expect(next, "51|2|-31|7")
	l.Rewind = true
	l.copy()
	l.expect(next, "42|1|-11|7")
}

func TestItNamesEveryProblemAndSetsNothing(t *testing.T) {
	l := newLab(t, "CREATE SEQUENCE fine; CREATE SEQUENCE x_hidden; CREATE SEQUENCE x_locked; CREATE SEQUENCE x_full")
	l.source.Exec(t, `CREATE SEQUENCE x_absent; CREATE SEQUENCE x_small START 40000; CREATE SEQUENCE x_turned;
		SELECT setval('fine', 5), setval('x_full', 9223372036854775807)`)
	l.target.Exec(t, "CREATE SEQUENCE x_small AS smallint; CREATE SEQUENCE x_turned INCREMENT -1")
	l.Source = asRole(t, l.source, "GRANT SELECT ON fine, x_locked, x_full, x_absent, x_small, x_turned")
	l.Target = asRole(t, l.target, "GRANT SELECT, UPDATE ON fine, x_hidden, x_full, x_small, x_turned")
	l.Margin = 1
	l.expectError("no sequence public.x_absent", "GRANT SELECT ON SEQUENCE public.x_hidden", "GRANT SELECT, UPDATE ON SEQUENCE public.x_locked",
		"cannot be set to 40001", "cannot be set to 9223372036854775808", "x_turned counts by 1")
	l.expect("SELECT last_value FROM fine", "1")

	l.Exclude = []string{"x_*"}
	l.copy()
	l.expect("SELECT nextval('fine')", "7")

	l.Target = l.source.URL
	l.expectError("one database")
}

func TestAFailureMidwayIsRolledBack(t *testing.T) {
	l := newLab(t, several)
	l.source.Exec(t, advance)
	l.target.Exec(t, `CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS
		$$BEGIN IF current_query() LIKE '%"used"%' THEN RAISE 'not this one'; END IF; END$$;
		CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse()`)
	l.expectError("public.used", "not this one", "none was set")
	l.expect(next, "1|1|-1|1")
}
