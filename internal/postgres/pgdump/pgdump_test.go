package pgdump

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestArgumentsHoldNoPassword(t *testing.T) {
	for given, want := range map[string]string{
		"postgres://u:se%40cret@h1:1,h2:2/db?sslmode=require&password=secret&search_path=x&sslpassword=secret": "postgres://u@h1:1,h2:2/db?sslmode=require",
		" postgresql://u:se@cret@[::1]:5/db ":        "postgresql://u@[::1]:5/db",
		"postgres://h:5432/db":                       "postgres://h:5432/db",
		"postgres://h:5432?user=a@b&password=secret": "postgres://h:5432?user=a@b",
		"postgres://": "postgres://",
		`host=h password = 'se \' host=cret' dbname='a b' jit=off`: "host=h dbname='a b'",
	} {
		assert.Equal(t, want, addressOnly(given))
	}
}

func TestParseGivesEachStatementItsObject(t *testing.T) {
	var got []string
	for _, e := range Parse(`\restrict abc
SET client_encoding = 'UTF8';
SELECT pg_catalog.set_config('search_path', '', false);
--
-- Name: f(); Type: FUNCTION; Schema: public; Owner: me
--
CREATE FUNCTION public.f() RETURNS int AS $$
-- Name: x; Type: INDEX; Schema: public; Owner: me
SELECT 1; $$;
ALTER FUNCTION public.f() OWNER TO me;
SET default_table_access_method = heap;
-- Name: t; Type: TABLE; Schema: s; Owner: me
CREATE TABLE s.t ();
-- Name: i; Type: INDEX; Schema: s; Owner: me
CREATE INDEX i ON s.t ((1));
-- Name: EVENT TRIGGER e; Type: COMMENT; Schema: -; Owner: me
COMMENT ON EVENT TRIGGER e IS '';
\unrestrict abc
`) {
		line := e.Type + " " + e.Name + " " + e.AccessMethod + ": " + e.First(1)[0].Text
		if e.AfterRows {
			line += " after"
		}
		if e.Local() {
			line += " local"
		}
		got = append(got, line)
	}
	assert.Equal(t, []string{
		"FUNCTION f() : CREATE", "FUNCTION f() : ALTER", "TABLE t heap: CREATE", "INDEX i heap: CREATE after", "COMMENT EVENT TRIGGER e heap: COMMENT after local",
	}, got)
}
