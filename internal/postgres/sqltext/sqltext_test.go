package sqltext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func texts(l Lexer, text string) (found []string) {
	for statement := range l.Split(text) {
		found = append(found, statement.Text)
	}
	return found
}

func TestSplitKeepsEachStatementWhole(t *testing.T) {
	for _, statement := range []string{
		`SELECT 'a;''b', "c;""d"`,
		`SELECT E'a\';', e'\\'`,
		"SELECT E'a' -- ;\n 'b\\';'",
		`SELECT $$;$$, $a1$ $$; $a$ $a1$, $1, a$b$c`,
		`SELECT /* ; /* ; */ ; */ 1`,
		`CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)`,
		`CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN t.end END AS case FROM t; SELECT 1; END`,
		`BEGIN`,
		`SELECT CASE WHEN true THEN 1 END`,
	} {
		assert.Equal(t, []string{"A", statement, "Z"}, texts(Lexer{}, "A;; -- x;\r\n/* y */ "+statement+" /* z */\n; Z -- end"))
	}
	assert.Equal(t, []string{`SELECT 'a\';'`, "Z"}, texts(Lexer{Backslashes: true}, `SELECT 'a\';'; Z`))
	assert.Equal(t, []string{`SELECT 'a\'`, "Z"}, texts(Lexer{}, `SELECT 'a\'; Z`))
}

func TestValueReadsOnlyPlainStrings(t *testing.T) {
	for text, want := range map[string]string{`'it''s\'`: `it's\`, `$x$a'$x$`: "a'", `E'a'`: "a", `E'a\n'`: "", "'a'\n'b'": ""} {
		value, plain := Lexer{}.Value(Statement{Text: text}.Tokens()[0])
		if assert.Equal(t, want != "", plain, text) && plain {
			assert.Equal(t, want, value)
		}
	}
}

func TestGistSurvivesADump(t *testing.T) {
	gist := func(text string) string { return Statement{Text: text}.Gist() }
	printed := `CHECK (((k)::text = ANY ((ARRAY['a'::character varying, 'b'::character varying])::text[])))`
	assert.Equal(t, gist(printed), gist(`CHECK (((k)::text = ANY (ARRAY[('a'::character varying)::text, ('b'::character varying)::text])))`))
	assert.NotEqual(t, gist(printed), gist(strings.Replace(printed, "'b'", "'c'", 1)))
}

func FuzzTokensCoverTheText(f *testing.F) {
	f.Add(`SELECT 'a', "b", $c$ /* E'\`)
	f.Add("'a' --\n'")
	f.Fuzz(func(t *testing.T, text string) {
		end := 0
		for token := range (Lexer{}).Tokens(text) {
			require.Empty(t, strings.Trim(text[end:token.At], " \t\n\v\f\r"))
			_ = token.Name() // neither may panic
			Lexer{}.Value(token)
			end = token.End()
		}
		require.Empty(t, strings.Trim(text[end:], " \t\n\v\f\r"))
		for statement := range (Lexer{}).Split(text) {
			statement.Gist()
		}
	})
}
