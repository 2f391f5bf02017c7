package recipe

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/capture"
)

func TestTheOrdinalCountsOnlyWhatFiresTriggers(t *testing.T) {
	var f Finder
	event := capture.Event{Major: 15, String: `CREATE ROLE r PASSWORD 'p'; GRANT r TO s; GRANT ALL ON DATABASE d TO r; COMMENT ON ROLE r IS '';
		ALTER USER mapping PASSWORD 'p'; WITH w AS (INSERT INTO t VALUES (1)) SELECT 1; REINDEX TABLE t; DROP EVENT TRIGGER e;
		GRANT ALL ON role TO r; SELECT 1 INTO u; CREATE USER MAPPING FOR r SERVER s; create unique index on t (n)`}
	for i, want := range [][2]string{
		{"GRANT", "GRANT ALL ON role TO r"}, {"SELECT INTO", "SELECT 1 INTO u"},
		{"CREATE USER MAPPING", "CREATE USER MAPPING FOR r SERVER s"}, {"CREATE INDEX", "create unique index on t (n)"},
	} {
		event.Tag, event.Ordinal = want[0], i+1
		statement, err := f.Find(&event)
		require.NoError(t, err)
		assert.Equal(t, want[1], statement.Text)
		event.String = ""
	}
}

func TestANestedStatementIsCutFromItsContext(t *testing.T) {
	for _, statement := range []string{`CREATE SCHEMA "a""b"""`, "CREATE SCHEMA \"a\"\n", "COMMENT ON SCHEMA s IS '\"\nPL/pgSQL function f()'"} {
		change, _ := new(Finder).Read(&capture.Event{Tag: statement[:7], Nested: true, Ordinal: 3,
			String: `SQL statement "` + statement + "\"\nPL/pgSQL function f() line 2 at EXECUTE\nSQL statement \"SELECT f('secret')\""})
		assert.Contains(t, []string{change.Statement, change.Statement + "\n"}, statement)
	}
}

func TestWhatIsNotFoundIsAGapThatQuotesNothing(t *testing.T) {
	for _, event := range []capture.Event{
		{Tag: "ALTER TABLE", Ordinal: 1, String: "CREATE USER MAPPING FOR r SERVER s OPTIONS (password 'secret'); ALTER TABLE t ADD n int"},
		{Tag: "ALTER TABLE", Ordinal: 1, Nested: true, String: "SQL-Anweisung »ALTER TABLE secret ADD n int«"},
		{Tag: "ALTER TABLE", Ordinal: 1, NotUTF8: true, String: "ALTER TABLE secret ADD n int"},
		{Tag: "ALTER TABLE", Nested: true, String: `SQL function "f" statement 1`, Bodies: []string{"ALTER TABLE secret ADD a int", "ALTER TABLE secret ADD b int"}},
	} {
		change, traits := new(Finder).Read(&event)
		assert.NotEmpty(t, change.Replay.Gap)
		assert.NotContains(t, change.Statement+change.Replay.Gap, "secret")
		assert.Empty(t, change.Replay.SQL)
		assert.False(t, traits.Converts)
	}
}

func TestOnlyAColumnsOwnValueIsConverted(t *testing.T) {
	for clause, want := range map[string]bool{
		`ALTER n TYPE bigint`: true,
		`ALTER COLUMN "n" TYPE numeric(10, 2) USING "n"::numeric(10, 2), ADD CHECK (n > 0)`:  true,
		`ALTER n SET DATA TYPE timestamp with time zone USING (n::timestamp with time zone)`: true,
		`ALTER n TYPE int USING m::int`:                  false,
		`ALTER n TYPE int USING n::int + 1`:              false,
		`ALTER n TYPE int USING n(1)`:                    false,
		`ALTER n TYPE bigint, ADD at date DEFAULT now()`: false,
	} {
		_, traits := new(Finder).Read(&capture.Event{Tag: "ALTER TABLE", Ordinal: 1, String: "ALTER TABLE t " + clause})
		assert.Equal(t, want, traits.Converts, clause)
	}
}

func TestADefaultThatVariesGivesWayToTheSourcesValue(t *testing.T) {
	fills := []capture.Fill{{Fill: pgstored.Fill{Column: "a", Value: new("it's")}}, {Fill: pgstored.Fill{Column: "B", Value: new("2")}}}
	for clauses, want := range map[string]string{
		`ADD a text DEFAULT f(1, NULL) || 'x' NOT NULL, ADD COLUMN "B" date DEFAULT current_date`: `ADD a text DEFAULT 'it''s' NOT NULL, ADD COLUMN "B" date DEFAULT '2'`,
		`ADD a text DEFAULT 'x', ALTER "B" SET DEFAULT now()`:                                     "",
		`ADD IF NOT EXISTS a text DEFAULT now()`:                                                  "",
	} {
		change, _ := new(Finder).Read(&capture.Event{Tag: "ALTER TABLE", Ordinal: 1, String: "ALTER TABLE t " + clauses, Fills: fills})
		assert.Equal(t, want != "", len(change.Replay.Restates) > 0, clauses)
		if want == "" {
			want = clauses
		}
		assert.Equal(t, []string{"ALTER TABLE t " + want}, change.Replay.SQL)
	}
}
