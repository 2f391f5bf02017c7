package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/pgproxy"
)

// behindProxy returns db as reached through a proxy, by a role and in a database
// that have those settings.
func behindProxy(t *testing.T, db *testenv.DB, forDatabase, forRole []string) *testenv.DB {
	var script string
	for _, setting := range forDatabase {
		script += fmt.Sprintf("ALTER DATABASE %s SET %s;", db.Name, setting)
	}
	for _, setting := range forRole {
		script += fmt.Sprintf("ALTER ROLE postgres IN DATABASE %s SET %s;", db.Name, setting)
	}
	db.Exec(t, script)
	return &testenv.DB{Name: db.Name, URL: pgproxy.URL(t, db.URL, pgproxy.Options{})}
}

func TestEveryCommandWorksThroughAProxy(t *testing.T) {
	p := newPipeline(t)
	const (
		values = `'2024-03-04', '2024-03-04 05:06:07+00', '-1 day -2 hours', 0.1::float8 + 0.2, '\x5c00', 'é\', '{a,NULL}', 'public.orders'`
		want   = `2024-03-04|2024-03-04 05:06:07+00|-1 days -02:00:00|0.30000000000000004|\x5c00|é\|t|public.orders`
		plain  = "&options=-cdatestyle%3DISO%20-ctimezone%3DUTC%20-cintervalstyle%3Dpostgres%20-cextra_float_digits%3D1%20" +
			"-cbytea_output%3Dhex%20-csearch_path%3D%20-cstandard_conforming_strings%3Don%20-carray_nulls%3Don"
	)
	source, target := &testenv.DB{URL: p.source.URL + plain}, &testenv.DB{URL: p.target.URL + plain}
	source.Exec(t, `CREATE TABLE public.hard (id serial PRIMARY KEY, d date, ts timestamptz, i interval, f float8, b bytea, s text, a text[], r regclass);
		INSERT INTO public.hard VALUES (1, `+values+")")
	p.source = behindProxy(t, p.source,
		[]string{"datestyle = 'SQL, DMY'", "timezone = 'Asia/Kolkata'", "intervalstyle = sql_standard", "extra_float_digits = -3"},
		[]string{"bytea_output = escape", "client_encoding = LATIN1", "quote_all_identifiers = on", "idle_session_timeout = '1s'"})
	p.target = behindProxy(t, p.target,
		[]string{"datestyle = 'Postgres, MDY'", "array_nulls = off", "standard_conforming_strings = off"},
		[]string{"client_encoding = WIN1252", "default_transaction_isolation = serializable", "idle_in_transaction_session_timeout = '1s'"})

	p.run("doctor SOURCE TARGET --evolve --brokers " + p.brokers).Exits(exitOK)
	producer := p.stream("")
	sink := p.run("apply TARGET --evolve")
	source.Exec(t, "INSERT INTO public.hard VALUES (2, "+values+")")
	p.run("apply TARGET --evolve --until " + source.LSN(t)).Exits(exitOK)
	require.Equal(t, want+"\n"+want, target.Query(t, "SELECT d, ts, i, f, b, s, a[2] IS NULL, r FROM public.hard"))

	start(t, "verify --source "+p.source.URL+" --target "+p.target.URL).Exits(exitOK, "Equal")
	target.Exec(t, "CREATE SEQUENCE public.hard_id_seq")
	start(t, "sequences --source "+p.source.URL+" --target "+p.target.URL).Exits(exitOK)
	p.run("snapshot").Exits(exitOK)
	p.run("status SOURCE TARGET").Exits(exitOK)
	sink.Stop().Exits(exitOK).Omits("trying again")
	producer.Stop().Exits(exitOK).Omits("trying again")
	p.run("drop SOURCE --yes").Exits(exitOK)
}

func TestASourceOfAnUnknownVersionIsRefusedUntouched(t *testing.T) {
	p := newPipeline(t)
	direct, next := p.source, fmt.Sprint(pgdial.NewestVersion+1)
	p.source = &testenv.DB{URL: pgproxy.URL(t, direct.URL, pgproxy.Options{Version: next + "beta1"})}
	p.run("doctor SOURCE").Exits(exitFound, "runs Postgres "+next)
	p.produce("").Exits(exitFailed, "runs Postgres "+next, "upgrade unbottle")
	require.Empty(t, direct.Query(t, "SELECT pubname FROM pg_publication"))
}
